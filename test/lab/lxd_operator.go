package lab

import (
	"net/http"
	"path/filepath"
)

// NewOperator returns a machine whose stock client, and so whose tokenjoin, finds the server's socket.
func (s *Server) NewOperator(t T) *Machine {
	t.Helper()
	m := s.NewRemoteOperator(t)
	m.Env = append(m.Env, s.variables+"_DIR="+s.dir)
	return m
}

// NewRemoteOperator returns a machine with no daemon. Its stock client keeps its settings in Out, and has no remote
// yet.
func (f Flavor) NewRemoteOperator(t T) *Machine {
	t.Helper()
	m := NewMachine(t)
	WriteFile(t, filepath.Join(m.Out, "config.yml"), "remotes: {}\n")
	m.Env = []string{f.variables + "_CONF=" + m.Out}
	return m
}

// PendingSecrets returns the secrets of the tokens that the server holds for a client name, or with "" for any.
func (s *Server) PendingSecrets(t T, name string) (secrets []string) {
	t.Helper()
	var operations struct {
		Running []struct {
			Class    string
			Metadata struct {
				Secret  string
				Request struct{ Name string }
			}
		}
	}
	s.Call(t, http.MethodGet, "/1.0/operations?recursion=1", nil, &operations)
	for _, operation := range operations.Running {
		if m := operation.Metadata; operation.Class == "token" && m.Request.Name != "" &&
			(name == "" || name == m.Request.Name) {
			secrets = append(secrets, m.Secret)
		}
	}
	return secrets
}

// Records returns the JSON of each record in tokenjoin's ledger, which must exist, by the name of its profile.
func (s *Server) Records(t T) map[string]string {
	t.Helper()
	var profiles []struct{ Name, Description string }
	s.Call(t, http.MethodGet, "/1.0/profiles?recursion=1&project=tokenjoin", nil, &profiles)
	records := map[string]string{}
	for _, profile := range profiles {
		if profile.Name != "default" {
			records[profile.Name] = profile.Description
		}
	}
	return records
}

// Contents returns all that an operator's command could change, for comparing with what it was.
func (s *Server) Contents(t T) map[string]any {
	t.Helper()
	contents := map[string]any{}
	read := func(path string) {
		var value any
		s.Call(t, http.MethodGet, path, nil, &value)
		contents[path] = value
	}
	read("/1.0/certificates?recursion=1")
	var projects []struct{ Name, Description string }
	s.Call(t, http.MethodGet, "/1.0/projects?recursion=1", nil, &projects)
	for _, project := range projects {
		contents["project "+project.Name] = project.Description
		read("/1.0/images?project=" + project.Name)
		read("/1.0/images/aliases?recursion=1&project=" + project.Name)
		for _, collection := range []string{"profiles", "instances"} {
			var members []struct {
				Name, Description string
				Config            map[string]string
			}
			s.Call(t, http.MethodGet, "/1.0/"+collection+"?recursion=1&project="+project.Name, nil, &members)
			for _, member := range members {
				contents[project.Name+"/"+collection+"/"+member.Name] = member.Config
				if collection == "profiles" {
					contents[project.Name+"/descriptions/"+member.Name] = member.Description
				}
			}
		}
	}
	for _, secret := range s.PendingSecrets(t, "") {
		contents["token "+secret] = true
	}
	return contents
}
