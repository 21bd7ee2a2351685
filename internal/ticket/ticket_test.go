package ticket_test

import (
	"errors"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/secret"
	"github.com/tokenjoin/tokenjoin/internal/ticket"
)

func sample() ticket.Ticket {
	return ticket.Ticket{
		Kind: "consul", Mode: "m", Secret: secret.New("hunter2"), Addresses: []string{"a:1", "b:2"},
		Pins: [][]byte{{1, 2}}, CAs: [][]byte{{3}}, ServerName: "s", Name: "n", Realm: "r",
		Issued: time.Unix(1000, 0).UTC(), Expires: time.Unix(2000, 0).UTC(), Extra: []byte("{}"),
	}
}

// Tickets are minted by one release and spent by another, so this text must never stop parsing.
const released = "tj1.consul.AQFtAgdodW50ZXIyAwNhOjEDA2I6MgQCAQIFAXMGAW4HAXIIAtAPCQKgHwoCe30LAQP5yh_W"

func TestFormatIsStable(t *testing.T) {
	if got := sample().Encode().Reveal(); got != released {
		t.Errorf("encoded as %s", got)
	}
	got, err := ticket.Parse("consul", secret.New(released))
	if err != nil || !reflect.DeepEqual(*got, sample()) {
		t.Errorf("parsed as %+v, %v", got, err)
	}
}

func TestDamageIsRefusedAndNotQuoted(t *testing.T) {
	start := len("tj1.consul.")
	// The last character has bits that base64 ignores.
	for i := start; i < len(released)-1; i++ {
		other := "A"
		if released[i] == 'A' {
			other = "B"
		}
		for _, text := range []string{released[:i], released[:i] + other + released[i+1:], released + released[i:]} {
			_, err := ticket.Parse("consul", secret.New(text))
			if !errors.Is(err, ticket.ErrDamaged) || !fault.Is(err, fault.Usage) ||
				strings.Contains(err.Error(), released[start:start+8]) {
				t.Fatalf("%s: %v", text, err)
			}
		}
	}
}

func TestKindCannotBeSwapped(t *testing.T) {
	if _, err := ticket.Parse("vault", secret.New(released)); !errors.Is(err, ticket.ErrOtherKind) {
		t.Errorf("as another kind: %v", err)
	}
	_, err := ticket.Parse("vault", secret.New(strings.Replace(released, "consul", "vault", 1)))
	if !errors.Is(err, ticket.ErrDamaged) {
		t.Errorf("relabelled: %v", err)
	}
}

func TestUnreadableCAProvesNothing(t *testing.T) {
	route := ticket.Ticket{CAs: [][]byte{[]byte("junk")}}.Route()
	if len(route.Pins) == 0 || route.Trust().Plain {
		t.Errorf("%+v falls back on the system's roots or plain HTTP", route)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(released)
	f.Fuzz(func(t *testing.T, text string) {
		parsed, err := ticket.Parse("consul", secret.New(text))
		if err != nil {
			return
		}
		canonical := parsed.Encode()
		if again, err := ticket.Parse("consul", canonical); err != nil || !again.Encode().Equal(canonical) {
			t.Errorf("does not survive encoding: %v", err)
		}
	})
}
