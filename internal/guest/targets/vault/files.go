package vault

import (
	"encoding/json"

	"github.com/tokenjoin/tokenjoin/internal/api/hashi"
	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/guest/targets/credfolder"
	"github.com/tokenjoin/tokenjoin/internal/pinned"
)

// Files implements [join.Session].
func (s *session) Files(answer *journal.Grant) ([]disk.File, error) {
	m, err := decodeMembership(answer)
	if err != nil {
		return nil, err
	}
	files, err := s.files(m, answer.Details["out"])
	if err == nil && s.Spec.Out != "" {
		answer.Details["out"] = s.Spec.Out
	}
	return files, err
}

func (s *session) files(m *membership, known string) ([]disk.File, error) {
	out, err := credfolder.Open(s.FS, s.Spec, m.Dir, "")
	if err != nil {
		return nil, err
	}
	// The CLI has no variable for a token's file, so the token itself is here.
	env := map[string]string{"VAULT_TOKEN": m.Token, "VAULT_NAMESPACE": m.Namespace, "VAULT_TLS_SERVER_NAME": m.ServerName}
	if len(m.Addresses) > 0 {
		env["VAULT_ADDR"] = pinned.URL(m.Addresses[0])
	}
	files := make([]disk.File, 1, 3)
	if m.Bundle != "" {
		env["VAULT_CACERT"] = out.Path(credfolder.CAFile)
		files = append(files, out.CA(m.Bundle))
	}
	if m.Mode == modeKV {
		data, err := json.MarshalIndent(hashi.Fields(m.Data), "", "  ")
		if err != nil {
			return nil, err
		}
		files = append(files, out.Secret(credfolder.DataFile, string(data)+"\n"))
	} else {
		files = append(files, out.Secret(credfolder.TokenFile, m.Token))
	}
	if files[0], err = out.Env(env); err != nil {
		return nil, err
	}
	return files, out.CheckOurs(known, files)
}
