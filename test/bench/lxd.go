package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

func lxdScenarios() []scenario {
	const peer = "lxc remote add"
	b := &lxdBench{}
	return []scenario{
		{name: "join", unit: "ms", ours: b.join(wallTime, false), peer: b.remoteAdd(wallTime, false), peerName: peer,
			goal: 0.4},
		{
			name: "dead-address", unit: "ms", ours: b.join(wallTime, true), peer: b.remoteAdd(wallTime, true),
			peerName: peer + ", run once", peerRounds: 1, goal: 0.02,
		},
		{name: "already-joined", unit: "ms", ours: b.rerun, peer: b.remoteAdd(wallTime, false), peerName: peer,
			goal: 0.15},
		{name: "memory", unit: "MiB", ours: b.join(peakMemory, false), peer: b.remoteAdd(peakMemory, false),
			peerName: peer, goal: 1},
		{name: "floor", unit: "ms", ours: b.join(wallTime, false), peer: b.bare,
			peerName: "a program that makes one bare request and its fsyncs", goal: 1.5},
		{name: "floor-warm", unit: "ms", ours: b.join(wallTime, false), peer: b.floor,
			peerName: "one request and four fsyncs, in a running process"},
	}
}

type lxdBench struct {
	server *lab.Server
	dead   string
}

func (b *lxdBench) mint(t lab.T, deadFirst bool) lab.Token {
	if b.server == nil {
		b.server, b.dead = lab.StartServer(t, lab.LXD), lab.BlackHole(t)
	}
	token := b.server.Mint(t)
	if deadFirst {
		return token.At(b.dead, b.server.Address)
	}
	return token
}

// settle checks that the round joined, and undoes it: the server slows down with each certificate it holds.
func (b *lxdBench) settle(t lab.T, token lab.Token) {
	if n := len(b.server.Certificates(t, token.Name)); n != 1 {
		t.Fatalf("the round left %d certificates", n)
	}
	b.server.Revoke(t, token.Name)
}

func (b *lxdBench) join(measure meter, deadFirst bool) sample {
	return func(t lab.T) float64 {
		m, token := lab.NewMachine(t), b.mint(t, deadFirst)
		defer b.settle(t, token)
		m.GiveToken(t, token.Text())
		return measure(t, m.JoinCommand())
	}
}

func (b *lxdBench) remoteAdd(measure meter, deadFirst bool) sample {
	return func(t lab.T) float64 {
		token := b.mint(t, deadFirst)
		defer b.settle(t, token)
		return measure(t, lab.LXD.Client(t, lab.NewMachine(t).Out, "remote", "add", "host", token.Text()))
	}
}

func (b *lxdBench) rerun(t lab.T) float64 {
	m, token := lab.NewMachine(t), b.mint(t, false)
	defer b.settle(t, token)
	m.GiveToken(t, token.Text())
	m.Join(t).Expect(t, 0)
	return wallTime(t, m.JoinCommand())
}

func (b *lxdBench) bare(t lab.T) float64 {
	dir, token, pair := lab.Dir(t), b.mint(t, false), lab.NewKeyPair(t, time.Now().Add(-time.Hour))
	defer b.settle(t, token)
	request := lab.WriteFile(t, filepath.Join(dir, "request"),
		fmt.Sprintf(`{"type": "client", "password": %q}`, token.Text()))
	pem := lab.WriteFile(t, filepath.Join(dir, "pair"), pair.Certificate+pair.Key)
	return wallTime(t, exec.Command(built(t, "bare"), b.server.Address, pem, request, dir))
}

// floor leaves out even the start of a process: save the key, make one request, and save the answer.
func (b *lxdBench) floor(t lab.T) float64 {
	dir, token, pair := lab.Dir(t), b.mint(t, false), lab.NewKeyPair(t, time.Now().Add(-time.Hour))
	defer b.settle(t, token)
	began := time.Now()
	save(t, filepath.Join(dir, "key"), pair.Key)
	b.server.Redeem(t, pair, token)
	save(t, filepath.Join(dir, "answer"), pair.Certificate)
	return milliseconds(time.Since(began))
}

func save(t lab.T, path, content string) {
	for _, written := range []string{lab.WriteFile(t, path, content), filepath.Dir(path)} {
		file, err := os.Open(written)
		lab.Must(t, err)
		lab.Must(t, errors.Join(file.Sync(), file.Close()))
	}
}
