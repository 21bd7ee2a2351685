//go:build lab

package sources_test

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tokenjoin/tokenjoin/test/e2e"
	"github.com/tokenjoin/tokenjoin/test/lab"
)

// A guest is a machine with firmware of its own and a real LXD to join.
type guest struct {
	*lab.Machine
	lab.Firmware
	server *lab.Server
}

func newGuest(t *testing.T) guest {
	t.Helper()
	return guest{lab.NewMachine(t), lab.NewFirmware(t), e2e.SharedServer(t, lab.LXD)}
}

func (g guest) join(t *testing.T, args ...string) lab.Result {
	t.Helper()
	return g.Exec(t, g.JoinCommand(append(args, "--json")...))
}

func (g guest) status(t *testing.T, args ...string) lab.Result {
	t.Helper()
	return g.Exec(t, g.Command(append(append([]string{"status", "--json", "--state-dir", g.State}, g.Flags...),
		args...)...)).Expect(t, 0)
}

func (g guest) wantSpent(t *testing.T, token lab.Token, result lab.Result) {
	t.Helper()
	result.Expect(t, 0)
	if g.server.Pending(t, token) || len(g.server.Certificates(t, token.Name)) != 1 {
		t.Fatalf("want the token spent once after %v", result)
	}
	if strings.Contains(result.Stdout+result.Stderr, token.Text()) {
		t.Errorf("the token is shown by %v", result)
	}
}

func (g guest) wantUnspent(t *testing.T, result lab.Result, tokens ...lab.Token) {
	t.Helper()
	for _, token := range tokens {
		if !g.server.Pending(t, token) || strings.Contains(result.Stdout+result.Stderr, token.Text()) {
			t.Fatalf("a token is spent or shown after %v", result)
		}
	}
}

// A cloudGuest is one whose DMI names a cloud, and whose config gives the address of a stand-in for it.
type cloudGuest struct {
	guest
	service *lab.Metadata
}

func onCloud(t *testing.T, cloud lab.Cloud) cloudGuest {
	t.Helper()
	g := cloudGuest{newGuest(t), lab.StartMetadata(t, cloud, lab.FreeAddress())}
	g.SetDMI(t, cloud.DMI)
	g.SetDMI(t, map[string]string{"product_uuid": lab.UniqueName("uuid")})
	g.configure(t, "")
	return g
}

func (g cloudGuest) configure(t *testing.T, more string) {
	t.Helper()
	g.GiveConfig(t, fmt.Sprintf("metadata:\n  address: %s\n%s", g.service.Address, more))
}

func userDataWith(token string) string {
	return "#cloud-config\ntokenjoin:\n  token: " + token + "\n"
}

func packedUserData(t *testing.T, text string) string {
	t.Helper()
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, err := w.Write([]byte(text))
	lab.Must(t, err)
	lab.Must(t, w.Close())
	return packed.String()
}

// ownLXD is a server for one contract, whose many clients would slow the other tests.
func ownLXD(t *testing.T) e2e.Target {
	s := lab.StartServer(t, lab.LXD)
	return e2e.LXDTarget{Store: s, Listens: s.Address, NewToken: func(t *testing.T) lab.Token { return s.Mint(t) },
		Client: lab.LXD}
}

func TestMetadataContract(t *testing.T) {
	t.Parallel()
	e2e.Contract{Target: ownLXD(t), Deliver: func(t *testing.T, m *lab.Machine, token string) func() bool {
		service := lab.StartMetadata(t, lab.EC2, lab.FreeAddress())
		service.Set(userDataWith(token), nil)
		m.GiveConfig(t, fmt.Sprintf("metadata: {cloud: ec2, address: %q}", service.Address))
		// The copy can never go, so it counts as dealt with once the journal has it as read-only.
		return func() bool {
			record, _ := os.ReadFile(filepath.Join(m.State, "default.json"))
			return !bytes.Contains(record, []byte(`"read-only"`))
		}
	}}.RunForSource(t)
}

func TestMetadataOfEachCloud(t *testing.T) {
	t.Parallel()
	const vm = "/subscriptions/1234/resourceGroups/shop/providers/Microsoft.Compute/virtualMachines/web-1"
	const gcloud = "gcloud compute instances remove-metadata web-1 --project shop --zone europe-west1-b --keys "
	for _, c := range []struct {
		cloud          lab.Cloud
		place, command string
	}{
		{lab.EC2, "user-data",
			"aws ec2 modify-instance-attribute --region eu-west-1 --instance-id i-0abc --user-data 'Value='"},
		{lab.EC2, "tags/tokenjoin.token",
			"aws ec2 delete-tags --region eu-west-1 --resources i-0abc --tags 'Key=tokenjoin.token'"},
		{lab.GCE, "user-data", gcloud + "user-data"},
		{lab.GCE, "attributes/tokenjoin-token", gcloud + "tokenjoin-token"},
		{lab.GCE, "attributes/tokenjoin-my-host-token", gcloud + "tokenjoin-my-host-token"},
		{lab.Azure, "user-data", "az vm update --ids " + vm + " --user-data ''"},
		{lab.Azure, "tags/tokenjoin.host.token",
			"az tag update --resource-id " + vm + " --operation Delete --tags tokenjoin.host.token"},
		{lab.OpenStack, "user-data", ""},
		{lab.OpenStack, "properties/tokenjoin.token",
			"openstack server unset --property tokenjoin.token 83679162-1378-4288-a2d4-70e13ec132aa"},
		{lab.Hetzner, "user-data", ""},
		{lab.DigitalOcean, "user-data", ""},
	} {
		t.Run(c.cloud.Name+"/"+c.place, func(t *testing.T) {
			t.Parallel()
			g := onCloud(t, c.cloud)
			empty := g.join(t)
			e2e.WantFailure(t, empty, e2e.ExitNoToken, "the metadata of "+c.cloud.Name)
			if strings.Contains(empty.Stderr, "ignored") {
				t.Errorf("a service that holds nothing is taken for a broken one: %v", empty)
			}

			token := g.server.Mint(t)
			if _, label, ok := strings.Cut(c.place, "/"); ok {
				g.service.Set("#!/bin/sh\necho hello\n", map[string]string{label: token.Text(), "Name": "web-1"})
			} else {
				g.service.Set(userDataWith(token.Text()), nil)
			}
			result := g.join(t)
			g.wantSpent(t, token, result)
			left := e2e.WantCopy(t, result, "read-only")
			if left.Place != "metadata:"+c.cloud.Name+"/"+c.place || left.Command != c.command || left.Reason == "" {
				t.Errorf("the copy is reported as %+v", left)
			}
		})
	}
}

func TestMetadataPackedUserData(t *testing.T) {
	t.Parallel()
	for name, encode := range map[string]func(string) string{
		"gzip":        func(text string) string { return text },
		"gzip base64": func(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) },
	} {
		t.Run(name, func(t *testing.T) {
			g := onCloud(t, lab.Hetzner)
			token := g.server.Mint(t)
			g.service.Set(encode(packedUserData(t, userDataWith(token.Text()))), nil)
			g.wantSpent(t, token, g.join(t))
		})
	}
}

func TestMetadataAtItsUsualAddressWithNoConfig(t *testing.T) {
	t.Parallel()
	g := newGuest(t)
	service := lab.StartLinkLocalMetadata(t, lab.EC2)
	proxy := lab.StartMetadata(t, lab.EC2, lab.FreeAddress())
	g.Env = []string{"HTTP_PROXY=http://" + proxy.Address, "http_proxy=http://" + proxy.Address}
	token := g.server.Mint(t)
	service.Set(userDataWith(token.Text()), nil)
	g.SetDMI(t, lab.EC2.DMI)
	g.wantSpent(t, token, g.join(t))
	if proxy.Requests() != 0 {
		t.Error("the proxy was used")
	}
}

// It changes the lab's routes, so it runs alone.
func TestMetadataOverIPv6Alone(t *testing.T) {
	for _, cloud := range []lab.Cloud{lab.EC2, lab.OpenStack} {
		t.Run(cloud.Name, func(t *testing.T) {
			g := newGuest(t)
			service, impostor := lab.StartIPv6Metadata(t, cloud)
			token := g.server.Mint(t)
			service.Set(userDataWith(token.Text()), nil)
			g.SetDMI(t, cloud.DMI)
			if g.wantSpent(t, token, g.join(t, "--if-present")); impostor.Requests() != 0 {
				t.Error("a container's link was asked")
			}
		})
	}
}

func TestMetadataIsAskedOnlyOnItsCloud(t *testing.T) {
	t.Parallel()
	xen := func(uuid string) map[string]string {
		return map[string]string{"sys_vendor": "Xen", "product_uuid": uuid + "-9099-7caf-fd21-012345abcdef"}
	}
	for _, c := range []struct {
		name           string
		dmi            map[string]string
		marker, config string
		asked          bool
	}{
		{name: "no DMI"},
		{name: "QEMU with a UUID like EC2's",
			dmi: map[string]string{"sys_vendor": "QEMU", "product_uuid": xen("ec2e1916")["product_uuid"]}},
		{name: "Hyper-V",
			dmi: map[string]string{"sys_vendor": "Microsoft Corporation", "product_name": "Virtual Machine"}},
		{name: "Chromebook", dmi: map[string]string{"sys_vendor": "Google", "product_name": "Eve"}},
		{name: "Xen", dmi: xen("12345678")},
		{name: "EC2 on Xen", dmi: xen("EC2E1916"), asked: true},
		{name: "EC2 on Xen, little-endian", dmi: xen("45e12aec"), asked: true},
		{name: "GCE by serial", dmi: map[string]string{"sys_vendor": "Google", "product_serial": "GoogleCloud-1F"},
			asked: true},
		{name: "OpenStack by asset tag", dmi: map[string]string{"chassis_asset_tag": "OpenTelekomCloud"}, asked: true},
		{name: "system container", dmi: lab.EC2.DMI, marker: "/run/systemd/container"},
		{name: "Podman", dmi: lab.EC2.DMI, marker: "/run/.containerenv"},
		{name: "container that names it", dmi: lab.EC2.DMI, marker: "/run/systemd/container", config: "  cloud: ec2",
			asked: true},
		{name: "turned off", dmi: lab.EC2.DMI, config: "  cloud: none"},
		{name: "named by a join", config: "joins: {default: {source: {metadata: ec2}}}", asked: true},
	} {
		t.Run(c.name, func(t *testing.T) {
			g := cloudGuest{newGuest(t), lab.StartMetadata(t, lab.EC2, lab.FreeAddress())}
			g.SetDMI(t, c.dmi)
			g.configure(t, c.config)
			if c.marker != "" {
				lab.WriteFile(t, g.Path(c.marker), "")
			}
			result := g.join(t).Expect(t, e2e.ExitNoToken)
			if n := g.service.Requests(); n > 0 != c.asked {
				t.Errorf("%d requests from %v", n, result)
			}
		})
	}
}

func TestMetadataTwoTokens(t *testing.T) {
	t.Parallel()
	g := onCloud(t, lab.EC2)
	one, other := g.server.Mint(t), g.server.Mint(t)
	refused := func(places ...string) {
		t.Helper()
		result := g.join(t)
		e2e.WantFailure(t, result, e2e.ExitUsage, append(places, "two different tokens")...)
		g.wantUnspent(t, result, one, other)
	}

	g.service.Set(userDataWith(one.Text()), map[string]string{"tokenjoin.token": other.Text()})
	refused("metadata:ec2/user-data", "metadata:ec2/tags/tokenjoin.token")
	g.configure(t, "joins: {default: {source: {metadata: ec2}}}")
	refused("metadata:ec2/user-data", "metadata:ec2/tags/tokenjoin.token")

	g.configure(t, "")
	g.service.Set(userDataWith(one.Text()), nil)
	lab.WriteFile(t, g.Path("/run/tokenjoin/token"), other.Text())
	refused("metadata:ec2/user-data", "file:/run/tokenjoin/token")

	lab.WriteFile(t, g.Path("/run/tokenjoin/token"), one.Text())
	result := g.join(t)
	g.wantSpent(t, one, result)
	if copies := e2e.OnlyJoin(t, result).Copies; len(copies) != 2 || copies[0].State != "erased" ||
		copies[1].State != "read-only" {
		t.Errorf("want the file erased and the user-data read-only from %v", result)
	}
}

func TestMetadataNamedTag(t *testing.T) {
	t.Parallel()
	const joins = "joins: {default: {source: {metadata: ec2/tags/lxd}}}"
	for _, where := range []string{"file", "user-data"} {
		t.Run("named in the "+where, func(t *testing.T) {
			g := onCloud(t, lab.EC2)
			token, other := g.server.Mint(t), g.server.Mint(t)
			userData := "#cloud-config\ntokenjoin:\n  " + joins
			if where == "file" {
				g.configure(t, joins)
				userData = ""
			}
			g.service.Set(userData, map[string]string{"lxd": token.Text(), "tokenjoin.token": other.Text()})
			result := g.join(t)
			g.wantSpent(t, token, result)
			g.wantUnspent(t, result, other)
			e2e.WantCopy(t, result, "read-only")
		})
	}
}

func TestMetadataBadConfig(t *testing.T) {
	t.Parallel()
	for config, word := range map[string]string{
		"metadata: {cloud: aws}":                              "ec2",
		"metadata: {clouds: ec2}":                             `"cloud"`,
		"metdata: {cloud: ec2}":                               `"metadata"`,
		"metadata: {address: 'ftp://lab'}":                    "address",
		"metadata: {address: 'lab/latest'}":                   "address",
		"joins: {a: {source: {metadata: aws}}}":               "ec2",
		"joins: {a: {source: {metadata: gce/tags/x}}}":        "gce/attributes/KEY",
		"joins: {a: {source: {metadata: hetzner//x}}}":        "hetzner/user-data",
		"joins: {a: {source: {credential: /run/credstore/}}}": "name of a systemd credential",
	} {
		m := lab.NewMachine(t)
		m.GiveConfig(t, config)
		e2e.WantFailure(t, m.Join(t), e2e.ExitUsage, "line 1", word)
	}
}
