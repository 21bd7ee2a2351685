//go:build lab

package lxd_test

import (
	"encoding/binary"
	"io"
	"net"
	"sync/atomic"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

// countTokens returns another address of a server, and counts the tokens that are sent through it. TLS stays between
// the client and the real daemon: a token is told by its size, as no other request is padded to 4 KiB.
func countTokens(t *testing.T, s *lab.Server, tokens *atomic.Int32) string {
	listener := lab.Listen(t, lab.FreeAddress())
	relay := func(client net.Conn) {
		defer client.Close()
		server, err := net.Dial("tcp", s.Address)
		if err != nil {
			return
		}
		defer server.Close()
		go func() { _, _ = io.Copy(client, server) }()
		for header := make([]byte, 5); err == nil; {
			if _, err := io.ReadFull(io.TeeReader(client, server), header); err != nil {
				return
			}
			size := binary.BigEndian.Uint16(header[3:])
			if size > 4096 {
				tokens.Add(1)
			}
			_, err = io.CopyN(server, client, int64(size))
		}
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go relay(client)
		}
	}()
	return listener.Addr().String()
}

func TestUnknownTokenIsSentOnceToEachServer(t *testing.T) {
	e2e.OnEach(t, func(t *testing.T, s *lab.Server, _ *lab.Machine) {
		var toFirst, toTwin atomic.Int32
		one, alias := countTokens(t, s, &toFirst), countTokens(t, s, &toFirst)
		twin := countTokens(t, s.StartTwin(t), &toTwin)
		virtual := lab.NewProxy(t, lab.FreeAddress(), one, one, one, twin).Address
		spent := s.Mint(t)
		s.Redeem(t, e2e.NewPair(t), spent)
		offer := func(addresses ...string) [2]int32 {
			m := lab.NewMachine(t)
			m.GiveToken(t, spent.At(addresses...).Text())
			m.Join(t).Expect(t, e2e.ExitRefused)
			return [2]int32{toFirst.Swap(0), toTwin.Swap(0)}
		}
		if got := offer(one); got != [2]int32{1, 0} {
			t.Errorf("with one address, the servers got it %v times", got)
		}
		if got := offer(one, twin, alias); got != [2]int32{1, 1} {
			t.Errorf("with three addresses for two servers, they got it %v times", got)
		}
		if got := offer(virtual); got[0] == 0 || got[1] == 0 || got[0]+got[1] > 8 {
			t.Errorf("behind one address, the servers got it %v times", got)
		}
	})
}
