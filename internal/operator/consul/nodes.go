package consul

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"

	"github.com/tokenjoin/tokenjoin/internal/api/hashi"
	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/ticket"
)

// ErrHidden means that Consul would leave a node out of its lists, whether or not it is there.
var ErrHidden = errors.New("the token may not read")

func hiddenNodes(which string) error {
	return fault.New(fault.Refused, "%w %s", ErrHidden, which).
		Next(`give %s read on node_prefix ""`, hashi.Consul.TokenVariable)
}

// The values of member.Status.
const (
	memberAlive  = 1
	memberLeft   = 3
	memberFailed = 4
)

// member is an agent as the gossip shows it. The gossip forgets one a day after it has left, and three days after it
// has failed.
type member struct {
	Name, Addr   string
	Port, Status int
	Tags         struct{ Role, Port, ID string }
}

func (m member) gone() bool { return m.Status == memberLeft || m.Status == memberFailed }

// identity tells the agent from others that have had its name.
func (m member) identity() string {
	return m.Tags.ID + " " + net.JoinHostPort(m.Addr, strconv.Itoa(m.Port))
}

// catalogNode is a node as the catalog shows it. The leader takes one out as soon as it has left.
type catalogNode struct {
	Node, ID, Address, Datacenter string
	Meta                          map[string]string
}

// gossipCheck is the leader's verdict on an agent.
type gossipCheck struct {
	Node, Status string
	ModifyIndex  uint64
}

// node is what Consul shows under one name. Each part is zero if it shows none.
type node struct {
	member member
	entry  catalogNode
	check  gossipCheck
}

func (n node) known() bool { return n.member.Name != "" || n.entry.Node != "" }

func (n node) server() bool { return n.member.Tags.Role == kind }

func (n node) marked() bool { return n.entry.Meta[ticket.NodeMeta] != "" }

// present holds unless the operator's agent and the leader agree that the node is gone, since either may be behind.
func (n node) present() bool {
	if n.member.Name != "" && !n.member.gone() || n.check.Status == "passing" {
		return true
	}
	return n.member.Name == "" && n.entry.Node != "" && n.check.Node == "" // it was registered without an agent
}

// absence describes a node that is known and not present. It changes if the node has been back, as far as Consul tells.
func (n node) absence() string {
	if n.member.Status != memberLeft && n.check.Node != "" {
		return fmt.Sprintf("failed at index %d", n.check.ModifyIndex)
	}
	return n.member.identity()
}

// nodes are those of one datacenter.
type nodes struct {
	datacenter string
	byName     map[string]node
}

// look reads all nodes, and makes sure that those of the names that it did not find are not merely hidden.
func (o *Operator) look(ctx context.Context, names ...string) (*nodes, error) {
	var entries []catalogNode
	var checks []gossipCheck
	var members []member
	checksPath := "/v1/health/state/any?consistent&filter=" + url.QueryEscape(`CheckID == "serfHealth"`)
	if err := o.conn.Do(ctx, http.MethodGet, "/v1/catalog/nodes?consistent", nil, &entries); err != nil {
		return nil, err
	} else if len(entries) == 0 { // the catalog always holds the servers
		return nil, hiddenNodes("any node")
	}
	if err := o.conn.Do(ctx, http.MethodGet, checksPath, nil, &checks); err != nil {
		return nil, err
	}
	if err := o.ask(ctx, http.MethodGet, "/v1/agent/members", nil, &members); err != nil {
		return nil, err
	}
	found := &nodes{datacenter: entries[0].Datacenter, byName: map[string]node{}}
	for _, entry := range entries {
		found.byName[entry.Node] = node{entry: entry}
	}
	for _, check := range checks {
		n := found.byName[check.Node]
		n.check = check
		found.byName[check.Node] = n
	}
	for _, m := range members {
		n := found.byName[m.Name]
		n.member = m
		found.byName[m.Name] = n
	}
	missing := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return found.byName[name].known() })
	return found, o.mayRead(ctx, missing)
}

// mayRead passes if the token may read all those nodes, whether or not they exist.
func (o *Operator) mayRead(ctx context.Context, names []string) error {
	const most = 64 // that Consul takes in one request
	for batch := range slices.Chunk(names, most) {
		var questions []object
		for _, name := range batch {
			questions = append(questions, object{"Resource": "node", "Segment": name, "Access": "read"})
		}
		var answers []struct{ Allow bool }
		if err := o.ask(ctx, http.MethodPost, "/v1/internal/acl/authorize", questions, &answers); err != nil {
			return err
		}
		for i, name := range batch {
			if i >= len(answers) || !answers[i].Allow {
				return hiddenNodes("the node " + name)
			}
		}
	}
	return nil
}
