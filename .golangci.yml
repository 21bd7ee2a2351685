version: "2"

run:
  build-tags: [lab, packaging, vm]
  allow-serial-runners: true

linters:
  default: standard
  enable:
    - bidichk
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errname
    - errorlint
    - gocheckcompilerdirectives
    - gochecknoinits
    - gocritic
    - intrange
    - lll
    - makezero
    - misspell
    - nilnesserr
    - nolintlint
    - reassign
    - revive
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    depguard:
      rules:
        guest:
          files: ["**/internal/guest/**"]
          deny:
            - &operator
              pkg: github.com/tokenjoin/tokenjoin/internal/operator
              desc: only the operator's own packages, internal/cli and internal/provider may import the operator's side
        operator:
          files: ["**/internal/operator/**"]
          deny:
            - &guest
              pkg: github.com/tokenjoin/tokenjoin/internal/guest
              desc: only the guest's own packages, internal/cli and internal/provider may import the guest's side
        shared:
          files:
            - "**/internal/**"
            - "!**/internal/guest/**"
            - "!**/internal/operator/**"
            - "!**/internal/cli/**"
            - "!**/internal/provider/**"
          deny: [*guest, *operator]
    lll:
      line-length: 120
      tab-width: 4
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets: [std-error-handling]
    rules:
      # A test's sample text is easier to read unbroken.
      - path: (^test/|_test\.go$)
        linters: [lll]
        source: "[`\"]|^<|^\\s*(find|tar) "
      # These are tests' helpers, exported only so that several packages of tests can share them.
      - path: ^test/e2e/[^/]+\.go$
        linters: [revive]
        text: "^exported:"

formatters:
  enable: [gofmt, goimports]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
