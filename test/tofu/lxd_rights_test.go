//go:build lab

package tofu_test

import (
	"net/http"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/lab"
)

func TestLXDJoinDoesNotWidenAnEarlierClient(t *testing.T) {
	t.Parallel()
	h := startHost(t)
	instance := h.NewInstance(t)
	h.declare(t, instance, `projects = ["default"]`)
	h.tofu.Apply(t).Expect(t, 0)
	h.Call(t, http.MethodDelete, instance.Path(), nil, nil)
	instance = h.NewInstanceIn(t, instance.Project, instance.Name)

	second := host{h.Server, lab.NewTofu(t, h.tofu.Env...)}
	second.declare(t, instance, "")
	second.tofu.Apply(t).Expect(t, 1)
	wantNoKey(t, instance)
	second.declare(t, instance, "restricted = false")
	second.tofu.Apply(t).Expect(t, 0)
	boot(t, instance)
	h.onlyCertificate(t, instance.Name)
}
