package lab

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
)

// NomadReply is the answer to one request.
type NomadReply struct {
	Status int
	Body   string
}

func (r NomadReply) decode(result any) error {
	switch {
	case r.Status != http.StatusOK:
		return fmt.Errorf("nomad: HTTP %d: %s", r.Status, r.Body)
	case result == nil:
		return nil
	}
	return json.Unmarshal([]byte(r.Body), result)
}

func (n *Nomad) exchange(s *NomadServer, token, method, path string, body any) (reply NomadReply, err error) {
	var encoded []byte
	if body != nil {
		if encoded, err = json.Marshal(body); err != nil {
			return reply, err
		}
	}
	request, err := http.NewRequest(method, "https://"+s.HTTPS()+path, bytes.NewReader(encoded))
	if err != nil {
		return reply, err
	}
	request.Header.Set("X-Nomad-Token", token)
	response, err := n.client.Do(request)
	if err != nil {
		return reply, err
	}
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	return NomadReply{response.StatusCode, string(content)}, err
}

// CallAs makes a request with the given ACL token. It waits out an election.
func (n *Nomad) CallAs(t T, token, method, path string, body any) (reply NomadReply) {
	t.Helper()
	Eventually(t, func() (err error) {
		reply, err = n.exchange(n.first(t), token, method, path, body)
		if electing(reply.Status, reply.Body) {
			return errors.New(reply.Body)
		}
		return err
	})
	return reply
}

// Call makes a request as the operator, which must succeed, and decodes the answer into result.
func (n *Nomad) Call(t T, method, path string, body, result any) {
	t.Helper()
	if err := n.CallAs(t, n.Management, method, path, body).decode(result); err != nil {
		t.Fatalf("%s %s: %v", method, path, err)
	}
}

// NewPolicy makes an ACL policy, and returns its name.
func (n *Nomad) NewPolicy(t T, rules string) string {
	t.Helper()
	name := UniqueName("policy")
	n.Call(t, http.MethodPost, "/v1/acl/policy/"+name, map[string]string{"Name": name, "Rules": rules}, nil)
	return name
}

// NomadToken is an ACL token, without its secret.
type NomadToken struct {
	AccessorID, Name, Type string
	Policies               []string
}

// Tokens returns the ACL tokens that have the name.
func (n *Nomad) Tokens(t T, name string) (tokens []NomadToken) {
	t.Helper()
	n.Call(t, http.MethodGet, "/v1/acl/tokens", nil, &tokens)
	return slices.DeleteFunc(tokens, func(token NomadToken) bool { return token.Name != name })
}

// Front returns the address of a proxy that has a server's certificate, as a load balancer may. Each request
// goes to intercept first, and on to the cluster unless that returns true.
func (n *Nomad) Front(t T, intercept func(http.ResponseWriter, *http.Request) bool) string {
	t.Helper()
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "https", Host: n.Servers[0].HTTPS()})
	proxy.Transport = n.client.Transport
	return ServeTLS(t, n.identity, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !intercept(w, r) {
			proxy.ServeHTTP(w, r)
		}
	}))
}

// Objects names every ACL token, policy and variable in the cluster, in order.
func (n *Nomad) Objects(t T) (names []string) {
	t.Helper()
	for _, list := range []string{"acl/tokens", "acl/policies", "vars?namespace=*"} {
		var objects []struct{ Name, Path string }
		n.Call(t, http.MethodGet, "/v1/"+list, nil, &objects)
		for _, o := range objects {
			names = append(names, list+" "+o.Name+o.Path)
		}
	}
	slices.Sort(names)
	return names
}
