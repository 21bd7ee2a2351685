//go:build lab

package hints_test

import (
	"fmt"
	"os"
	"strings"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

var inputCures = []cure{
	{2, "not valid YAML", corrected("joins:\n\tdefault: {}\n", "joins:\n  default: {}\n")},
	{2, "unknown key", corrected("joins: {default: {onwer: app}}", "joins: {default: {owner: app}}")},
	{2, "invalid value", corrected("joins: {default: {out: relative}}", "joins: {default: {out: /run/absolute}}")},
	{2, "over a limit", corrected(strings.Repeat("# log\n", 200_000), "joins: {default: {}}")},
	{2, "does not exist on this machine", corrected("joins: {default: {owner: w}}", "joins: {default: {owner: 12}}")},
	{2, "does not exist on this machine", func(s *scene) {
		s.give(s.anyToken())
		s.configure("owner: late")
		s.fails()
		passwd, err := os.OpenFile("/etc/passwd", os.O_WRONLY|os.O_APPEND, 0) // the lab's own
		lab.Must(s, err)
		defer passwd.Close()
		_, err = fmt.Fprintln(passwd, "late:x:1235:1235::/run/late:/bin/sh")
		lab.Must(s, err)
		s.cured()
	}},
	{2, "a token does not belong in this config", func(s *scene) {
		s.token = s.anyToken()
		s.configure("token: %s", s.token)
		s.fails()
		s.configure("")
		s.give(s.token)
		s.cured()
	}},
	{2, "this is no kind of token that tokenjoin knows", copiedAgain(func(token string) string { return token[2:] })},
	{2, "is truncated or damaged", copiedAgain(func(token string) string { return token[:len(token)-20] })},
	{2, "two different tokens", func(s *scene) {
		first, second := s.userData("first", s.anyToken()), s.userData("second", s.anyToken())
		s.fails("--user-data", first, "--user-data", second)
		s.cured("--user-data", first)
	}},
	{3, "no token found in …", func(s *scene) {
		s.fails()
		s.join("--if-present").Expect(s, 0)
		s.replace(s.anyToken())
		s.cured()
	}},
}

func corrected(wrong, right string) func(*scene) {
	return func(s *scene) {
		s.give(s.anyToken())
		s.GiveConfig(s, wrong)
		s.fails()
		s.GiveConfig(s, right)
		s.cured()
	}
}

func copiedAgain(miscopy func(string) string) func(*scene) {
	return func(s *scene) {
		s.give(s.anyToken())
		s.GiveToken(s, miscopy(s.token))
		s.fails()
		s.give(s.token)
		s.cured()
	}
}
