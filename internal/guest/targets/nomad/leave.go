package nomad

import (
	"strings"

	"github.com/tokenjoin/tokenjoin/internal/guest/journal"
	"github.com/tokenjoin/tokenjoin/internal/quote"
)

// Chores implements [join.Leaver]. Nomad lets neither a token delete itself nor a node purge itself.
func (s *session) Chores(attempt *journal.Attempt) ([]journal.ManualStep, error) {
	m, err := decodeMembership(attempt.Answer)
	if err != nil {
		return nil, err
	}
	region := ""
	if m.Region != "" {
		region = "-region=" + quote.Shell(m.Region) + " "
	}
	if m.Mode != modeClient {
		return []journal.ManualStep{{What: "the ACL token is still valid", Command: "nomad acl token delete " + region + quote.Shell(m.Accessor)}}, nil
	}
	a, err := s.agent(m)
	if err != nil {
		return nil, err
	}
	data, err := s.FS.ReadIfPresent(a.own(idFile), maxState)
	id := strings.TrimSpace(string(data))
	if err != nil || id == "" {
		return nil, err // an agent that never ran has no node
	}
	return []journal.ManualStep{{
		What:    "once its agent is stopped, the node is still registered",
		Command: "nomad operator api " + region + "-X POST " + quote.Shell("/v1/node/"+id+"/purge") + " </dev/null",
	}}, nil
}
