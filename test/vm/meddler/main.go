//go:build vm

// Command meddler runs in the guest. It relays TCP to LXD, and adds a key to an
// instance before it passes on anything that the client sends. An edit thus
// lands between every two of the client's requests, however fast they follow
// each other. It prints each key that LXD has accepted.
//
//	meddler LISTEN_ADDRESS LXD_ADDRESS INSTANCE
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"time"
)

// maxEdits outlasts a join and several tries at the erase. After that the relay
// only relays, so that a client that keeps trying gets through.
const maxEdits = 40

func main() {
	if len(os.Args) != 4 {
		log.Fatal("usage: meddler LISTEN_ADDRESS LXD_ADDRESS INSTANCE")
	}
	listener, err := net.Listen("tcp", os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	e := &editor{instance: os.Args[3]}
	e.lxd.Transport = &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
		return net.Dial("unix", "/var/lib/lxd/unix.socket")
	}}
	for {
		client, err := listener.Accept()
		if err != nil {
			log.Fatal(err)
		}
		server, err := net.Dial("tcp", os.Args[2])
		if err != nil {
			log.Fatal(err)
		}
		go relay(client, server, func() {})
		go relay(server, client, func() {
			if err := e.edit(); err != nil {
				log.Fatal(err)
			}
		})
	}
}

func relay(to, from net.Conn, before func()) {
	defer to.Close()
	buffer := make([]byte, 64<<10)
	for {
		n, err := from.Read(buffer)
		if err != nil {
			return
		}
		before()
		if _, err := to.Write(buffer[:n]); err != nil {
			return
		}
	}
}

type editor struct {
	instance string
	lxd      http.Client

	mu    sync.Mutex
	edits int
}

func (e *editor) edit() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.edits == maxEdits {
		return nil
	}
	if err := e.awaitTasks(); err != nil {
		return err
	}
	e.edits++
	key := fmt.Sprintf("user.edit%d", e.edits)
	if _, err := e.request(http.MethodPatch, "/1.0/instances/"+e.instance,
		`{"config":{"`+key+`":"kept"}}`); err != nil {
		return err
	}
	_, err := fmt.Println(key)
	return err
}

// awaitTasks waits for updates that LXD has accepted and is still applying.
// LXD 5.0 does not order those against new ones, which no client can help.
func (e *editor) awaitTasks() error {
	for ; ; time.Sleep(50 * time.Millisecond) {
		body, err := e.request(http.MethodGet, "/1.0/operations?recursion=1", "")
		if err != nil {
			return err
		}
		var reply struct {
			Metadata struct{ Pending, Running []struct{ Class string } }
		}
		if err := json.Unmarshal(body, &reply); err != nil {
			return err
		}
		busy := len(reply.Metadata.Pending) > 0
		for _, operation := range reply.Metadata.Running {
			busy = busy || operation.Class == "task"
		}
		if !busy {
			return nil
		}
	}
}

func (e *editor) request(method, path, body string) ([]byte, error) {
	request, err := http.NewRequest(method, "http://lxd"+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	response, err := e.lxd.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s %s: %s", method, path, reply)
	}
	return reply, err
}
