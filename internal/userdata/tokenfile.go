package userdata

import (
	"cmp"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"github.com/tokenjoin/tokenjoin/internal/config"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/paste"
	"github.com/tokenjoin/tokenjoin/internal/redact"
)

// Errors for a document that is given where one token belongs.
var (
	ErrSeveralTokens = errors.New("it holds several tokens")
	ErrHasSettings   = errors.New("it is a cloud-config with settings, which would be lost")
	ErrDelivered     = errors.New("it is the report of a mint that delivered its token elsewhere")
)

const asUserData = "pass it with --user-data, which gives each join its own token and settings; nothing was spent"

// minted is what `mint --json` prints.
type minted struct{ Token, Delivered string }

// Unwrap returns the token in the output of `mint --json` or `mint --cloud-config`, which is empty once it is
// redacted. Any other text is returned as it is, and is not wrapped. [ErrHasSettings] comes with the token.
func Unwrap(text string) (token string, wrapped bool, err error) {
	clean := strings.TrimSpace(paste.Text([]byte(text)))
	if reports := mintReports(clean); len(reports) > 0 {
		token, err = fromReports(reports)
		return token, true, err
	}
	if !strings.HasPrefix(clean, "#cloud-config") && !strings.Contains("\n"+clean, "\n"+config.BlockKey+":\n") ||
		!strings.Contains(clean, config.BlockKey) {
		return text, false, nil
	}
	found, err := Read("the cloud-config", []byte(text))
	for _, doc := range found.Configs {
		err = cmp.Or(err, doc.Check())
	}
	switch {
	case err != nil:
		return "", true, err
	case len(found.Held) > 0:
		return "", true, found.Undecided
	case len(found.Tokens) > 1:
		return "", true, fault.New(fault.Usage, "%w", ErrSeveralTokens).Next(asUserData)
	case len(found.Tokens) == 0 && len(found.Ignored) > 0:
		return "", true, fault.New(fault.Usage, "%s", found.Ignored[0]).Next("correct it, then run again")
	case len(found.Tokens) == 0:
		return "", true, nil
	case slices.ContainsFunc(found.Configs, config.Document.HasSettings):
		err = fault.New(fault.Usage, "%w", ErrHasSettings).Next(asUserData)
	}
	return found.Tokens[0].Text.Reveal(), true, err
}

func mintReports(text string) (reports []minted) {
	if !strings.HasPrefix(text, "{") {
		return nil
	}
	for decoder := json.NewDecoder(strings.NewReader(text)); decoder.More(); {
		var report minted
		if decoder.Decode(&report) != nil || report == (minted{}) {
			return nil
		}
		reports = append(reports, report)
	}
	return reports
}

func fromReports(reports []minted) (token string, err error) {
	for _, report := range reports {
		switch {
		case report.Token == "":
			return "", fault.New(fault.Usage, "%w", ErrDelivered).
				Next("take the token from the place named under \"delivered\"")
		case redact.IsMark(report.Token):
		case token != "" && token != report.Token:
			return "", fault.New(fault.Usage, "%w", ErrSeveralTokens).
				Next("keep each in a file of its own; none was spent")
		default:
			token = report.Token
		}
	}
	return token, nil
}
