package lab

import (
	"bytes"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"slices"
)

// ConsulReply is the answer to one request.
type ConsulReply struct {
	Status int
	Body   string
}

// A string is sent as it is, and any other body as JSON.
func consulExchange(client *http.Client, token, method, address string, body any) (ConsulReply, error) {
	var encoded []byte
	if text, ok := body.(string); ok {
		encoded = []byte(text)
	} else if body != nil {
		var err error
		if encoded, err = json.Marshal(body); err != nil {
			return ConsulReply{}, err
		}
	}
	request, err := http.NewRequest(method, address, bytes.NewReader(encoded))
	if err != nil {
		return ConsulReply{}, err
	}
	request.Header.Set("X-Consul-Token", token)
	response, err := client.Do(request)
	if err != nil {
		return ConsulReply{}, err
	}
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	return ConsulReply{response.StatusCode, string(content)}, err
}

func (r ConsulReply) decode(result any) error {
	switch {
	case r.Status != http.StatusOK:
		return fmt.Errorf("consul: HTTP %d: %s", r.Status, r.Body)
	case result == nil:
		return nil
	}
	return json.Unmarshal([]byte(r.Body), result)
}

func (c *Consul) callAt(s *ConsulServer, method, path string, body, result any) error {
	reply, err := consulExchange(c.client, c.Management, method, "https://"+s.HTTPS()+path, body)
	if err != nil {
		return err
	}
	return reply.decode(result)
}

// CallAs makes a request with the given ACL token. It waits out an election.
func (c *Consul) CallAs(t T, token, method, path string, body any) (reply ConsulReply) {
	t.Helper()
	Eventually(t, func() (err error) {
		reply, err = consulExchange(c.client, token, method, "https://"+c.running()[0].HTTPS()+path, body)
		if electing(reply.Status, reply.Body) {
			return errors.New(reply.Body)
		}
		return err
	})
	return reply
}

// Call makes a request as the operator, which must succeed, and decodes the answer into result.
func (c *Consul) Call(t T, method, path string, body, result any) {
	t.Helper()
	if err := c.CallAs(t, c.Management, method, path, body).decode(result); err != nil {
		t.Fatalf("%s %s: %v", method, path, err)
	}
}

// Keys returns the keys in the KV store that start with prefix.
func (c *Consul) Keys(t T, prefix string) (keys []string) {
	t.Helper()
	if reply := c.CallAs(t, c.Management, http.MethodGet, "/v1/kv/"+prefix+"?keys", nil); reply.Status != http.StatusNotFound {
		Must(t, reply.decode(&keys))
	}
	return keys
}

// ConsulToken is an ACL token, without its secret.
type ConsulToken struct {
	AccessorID, Description, AuthMethod string
	NodeIdentities                      []struct{ NodeName, Datacenter string }
	Policies                            []struct{ Name string }
}

// Tokens returns the ACL tokens that match.
func (c *Consul) Tokens(t T, match func(ConsulToken) bool) (tokens []ConsulToken) {
	t.Helper()
	c.Call(t, http.MethodGet, "/v1/acl/tokens", nil, &tokens)
	return slices.DeleteFunc(tokens, func(token ConsulToken) bool { return !match(token) })
}

// AgentTokens returns the ACL tokens that have the node's identity.
func (c *Consul) AgentTokens(t T, node string) []ConsulToken {
	t.Helper()
	return c.Tokens(t, func(token ConsulToken) bool {
		return len(token.NodeIdentities) > 0 && token.NodeIdentities[0].NodeName == node
	})
}

// Policies returns the names of the ACL policies.
func (c *Consul) Policies(t T) (names []string) {
	t.Helper()
	var policies []struct{ Name string }
	c.Call(t, http.MethodGet, "/v1/acl/policies", nil, &policies)
	for _, policy := range policies {
		names = append(names, policy.Name)
	}
	return names
}

// CA returns the certificate that signs for the servers.
func (c *Consul) CA(t T) *x509.Certificate {
	t.Helper()
	block, _ := pem.Decode([]byte(ReadFile(t, c.CAFile)))
	certificate, err := x509.ParseCertificate(block.Bytes)
	Must(t, err)
	return certificate
}

// Front returns the address of a proxy that has a server's certificate, as a load balancer may. Each request
// goes to intercept first, and on to the cluster unless that returns true.
func (c *Consul) Front(t T, intercept func(http.ResponseWriter, *http.Request) bool) string {
	t.Helper()
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "https", Host: c.Servers[0].HTTPS()})
	proxy.Transport = c.client.Transport
	base := filepath.Join(filepath.Dir(c.CAFile), ConsulDatacenter+"-server-consul-0")
	identity := KeyPair{ReadFile(t, base+".pem"), ReadFile(t, base+"-key.pem")}
	return ServeTLS(t, identity, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !intercept(w, r) {
			proxy.ServeHTTP(w, r)
		}
	}))
}

// Objects names every ACL token, policy and key in the cluster, in order.
func (c *Consul) Objects(t T) []string {
	t.Helper()
	names := slices.Concat(c.Policies(t), c.Keys(t, ""))
	for _, token := range c.Tokens(t, func(ConsulToken) bool { return true }) {
		names = append(names, token.AccessorID+" "+token.Description)
	}
	slices.Sort(names)
	return names
}
