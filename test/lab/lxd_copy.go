package lab

import (
	"fmt"
	"net/http"
	"path/filepath"
	"time"
)

// Copy copies the instance with the stock client, and serves the copy's own socket.
func (i *Instance) Copy(t T) *Instance {
	t.Helper()
	s := i.server
	c := &Instance{Name: UniqueName("copy"), Project: i.Project, server: s}
	c.Socket = filepath.Join(Dir(t), s.Name, "sock")
	s.Admin(t, "copy", i.Name, c.Name, "--project", i.Project)
	c.ServeAt(t, c.Socket)
	return c
}

// NoteStart stores the time of a start where the daemon would, since the lab's instances never have one.
func (i *Instance) NoteStart(t T) {
	t.Helper()
	query := fmt.Sprintf("UPDATE instances SET last_use_date = '%s' WHERE name = '%s'",
		time.Now().UTC().Format(time.RFC3339Nano), i.Name)
	i.server.Call(t, http.MethodPost, "/internal/sql", map[string]string{"database": "global", "query": query}, nil)
}
