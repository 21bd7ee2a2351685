package bootstrap

import (
	"bytes"
	"cmp"
	"io"
	"strings"

	"filippo.io/age"
	"filippo.io/age/armor"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/setting"
)

func encrypt(plain []byte, recipients []age.Recipient) ([]byte, error) {
	var out bytes.Buffer
	armored := armor.NewWriter(&out)
	w, err := age.Encrypt(armored, recipients...)
	if err != nil {
		return nil, fault.New(fault.Usage, "cannot encrypt: %w", err).Next("check %s", setting.AgeRecipient)
	}
	_, err = w.Write(plain)
	err = cmp.Or(err, w.Close(), armored.Close())
	return out.Bytes(), err
}

// decrypt gives no reason, since the library's may quote the start of a file that is not encrypted.
func decrypt(data []byte, identities ...age.Identity) (plain []byte, ok bool) {
	var in io.Reader = bytes.NewReader(data)
	if bytes.HasPrefix(bytes.TrimSpace(data), []byte(armor.Header)) {
		in = armor.NewReader(in)
	}
	in, err := age.Decrypt(in, identities...)
	if err == nil {
		plain, err = io.ReadAll(in)
	}
	return plain, err == nil
}

// readers returns how many recipients an age file has, or 0 for any other data. The format does not name them.
func readers(data []byte) int {
	var n counter
	decrypt(data, &n)
	return int(n)
}

type counter int

func (n *counter) Unwrap(stanzas []*age.Stanza) ([]byte, error) {
	for _, stanza := range stanzas {
		if !strings.HasSuffix(stanza.Type, "-grease") { // a decoy, which some writers add
			*n++
		}
	}
	return nil, age.ErrIncorrectIdentity
}
