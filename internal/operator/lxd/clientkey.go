package lxd

import (
	"crypto/ed25519"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"io"
	"os"

	"golang.org/x/crypto/ssh"
	"golang.org/x/term"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/lxcconfig"
	"github.com/tokenjoin/tokenjoin/internal/setting"
)

// Errors that callers and tests tell apart.
var (
	ErrNoTerminal = errors.New("has a passphrase, and there is no terminal to ask for it")
	ErrPassphrase = errors.New("cannot be decrypted with that passphrase")
)

// keyPair loads the certificate with which lxc would reach a remote.
func (c *clientConfig) keyPair(remote string) (pair tls.Certificate, err error) {
	certPath, keyPath := c.path(lxcconfig.CertFile), c.path(lxcconfig.KeyFile)
	// Incus may keep a pair for one remote alone.
	if own := c.path("clientcerts/" + remote); exists(own + ".crt") {
		certPath, keyPath = own+".crt", own+".key"
	}
	cert, _ := readText(certPath) // a file that cannot be read is no pair
	key, _ := readText(keyPath)
	if _, err = ssh.ParseRawPrivateKey(key); errors.As(err, new(*ssh.PassphraseMissingError)) {
		if key, err = decryptKey(keyPath, key); err != nil {
			return pair, err
		}
	}
	if pair, err = tls.X509KeyPair(cert, key); err != nil {
		return pair, fault.New(fault.Local, "%s and %s %w", certPath, keyPath, lxcconfig.ErrKeyPair).
			Next("check that `lxc list %s:` works; a passphrase must be one that ssh-keygen -p has set", remote)
	}
	return pair, nil
}

// decryptKey reads the same two formats as incus: OpenSSH's, and PEM with a Proc-Type header.
func decryptKey(path string, encrypted []byte) ([]byte, error) {
	// Terraform gives a provider its own stdin, but keeps the provider's stderr.
	if !term.IsTerminal(int(os.Stdin.Fd())) || !term.IsTerminal(int(os.Stderr.Fd())) {
		return nil, fault.New(fault.Local, "%s %w", path, ErrNoTerminal).
			Next("run this on a terminal or on the host, or set %s to a folder whose key has no passphrase",
				setting.LXDConf)
	}
	passphrase, err := askPassphrase("Passphrase for " + path + ": ")
	if err != nil {
		return nil, fault.New(fault.Local, "no passphrase was given for %s", path).Next("run again")
	}
	key, err := ssh.ParseRawPrivateKeyWithPassphrase(encrypted, []byte(passphrase))
	if err != nil {
		return nil, fault.New(fault.Local, "%s %w", path, ErrPassphrase).Next("run again")
	}
	if pointer, ok := key.(*ed25519.PrivateKey); ok {
		key = *pointer
	}
	der, err := x509.MarshalPKCS8PrivateKey(key)
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), err
}

// askPassphrase uses raw mode, in which Ctrl-C ends the reading. As a signal, the command would catch it.
func askPassphrase(prompt string) (string, error) {
	before, err := term.MakeRaw(int(os.Stdin.Fd()))
	if err != nil {
		return "", err
	}
	defer term.Restore(int(os.Stdin.Fd()), before) //nolint:errcheck // Nothing else could restore it.
	terminal := struct {
		io.Reader
		io.Writer
	}{os.Stdin, os.Stderr}
	return term.NewTerminal(terminal, "").ReadPassword(prompt)
}
