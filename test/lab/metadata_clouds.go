package lab

import (
	"encoding/base64"
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

// Cloud is a provider as its guests see it.
type Cloud struct {
	Name   string
	DMI    map[string]string
	answer func(*Metadata, *http.Request) (status int, body string)
}

// The providers.
var (
	EC2 = Cloud{"ec2", map[string]string{"sys_vendor": "Amazon EC2", "product_name": "t3.micro"}, answerEC2}
	GCE = Cloud{"gce", map[string]string{"sys_vendor": "Google", "product_name": "Google Compute Engine"},
		answerGCE}
	Azure = Cloud{"azure", map[string]string{"sys_vendor": "Microsoft Corporation",
		"chassis_asset_tag": "7783-7084-3265-9085-8269-3286-77"}, answerAzure}
	OpenStack = Cloud{"openstack",
		map[string]string{"sys_vendor": "OpenStack Foundation", "product_name": "OpenStack Nova"}, answerOpenStack}
	Hetzner = Cloud{"hetzner", map[string]string{"sys_vendor": "Hetzner", "product_name": "vServer"},
		answerHetzner}
	DigitalOcean = Cloud{"digitalocean", map[string]string{"sys_vendor": "DigitalOcean", "product_name": "Droplet"},
		answerDigitalOcean}
)

// serve answers a GET from a table of paths, in which an empty value is a missing one.
func serve(r *http.Request, paths map[string]string) (int, string) {
	switch body := paths[r.URL.Path]; {
	case r.Method != http.MethodGet:
		return http.StatusMethodNotAllowed, ""
	case body == "":
		return http.StatusNotFound, "not found"
	default:
		return http.StatusOK, body
	}
}

func asJSON(value any) string {
	text, _ := json.Marshal(value) // It is given only maps, lists and strings.
	return string(text)
}

// answerEC2 is an instance whose metadata options require IMDSv2.
func answerEC2(m *Metadata, r *http.Request) (int, string) {
	if r.Method == http.MethodPut && r.URL.Path == "/latest/api/token" {
		if ttl, _ := strconv.Atoi(r.Header.Get("X-aws-ec2-metadata-token-ttl-seconds")); ttl < 1 || ttl > 21600 {
			return http.StatusBadRequest, ""
		}
		if r.Header.Get("X-Forwarded-For") != "" {
			return http.StatusForbidden, ""
		}
		session := UniqueName("AQAEA-session-")
		m.sessions[session] = true
		return http.StatusOK, session
	}
	if !m.sessions[r.Header.Get("X-aws-ec2-metadata-token")] {
		return http.StatusUnauthorized, ""
	}
	paths := map[string]string{
		"/latest/user-data":                  m.userData,
		"/latest/meta-data/ami-launch-index": "0",
		"/latest/meta-data/instance-id":      "i-0abc",
		"/latest/meta-data/placement/region": "eu-west-1",
		"/latest/meta-data/tags/instance":    strings.Join(slices.Sorted(maps.Keys(m.labels)), "\n"),
	}
	for name, value := range m.labels {
		paths["/latest/meta-data/tags/instance/"+name] = value
	}
	return serve(r, paths)
}

func answerGCE(m *Metadata, r *http.Request) (int, string) {
	if r.Header.Get("Metadata-Flavor") != "Google" || r.Header.Get("X-Forwarded-For") != "" {
		return http.StatusForbidden, "Missing Metadata-Flavor:Google header."
	}
	attributes := maps.Clone(m.labels)
	if m.userData != "" {
		attributes["user-data"] = m.userData
	}
	listing := strings.Join(slices.Sorted(maps.Keys(attributes)), "\n") + "\n"
	if r.URL.Query().Get("recursive") == "true" {
		listing = asJSON(attributes)
	}
	return serve(r, map[string]string{
		"/computeMetadata/v1/instance/attributes/": listing,
		"/computeMetadata/v1/instance/name":        "web-1",
		"/computeMetadata/v1/instance/zone":        "projects/1234/zones/europe-west1-b",
		"/computeMetadata/v1/project/project-id":   "shop",
	})
}

func answerAzure(m *Metadata, r *http.Request) (int, string) {
	version := r.URL.Query().Get("api-version")
	if r.Header.Get("Metadata") != "true" || r.Header.Get("X-Forwarded-For") != "" || version == "" {
		return http.StatusBadRequest, `{"error": "Bad request."}`
	}
	tags := []map[string]string{}
	for name, value := range m.labels {
		tags = append(tags, map[string]string{"name": name, "value": value})
	}
	compute := map[string]any{
		"resourceId": "/subscriptions/1234/resourceGroups/shop/providers/Microsoft.Compute/virtualMachines/web-1",
		"customData": "",
		"tagsList":   tags,
	}
	if version >= "2021-01-01" {
		compute["userData"] = base64.StdEncoding.EncodeToString([]byte(m.userData))
	}
	return serve(r, map[string]string{"/metadata/instance/compute": asJSON(compute)})
}

func answerOpenStack(m *Metadata, r *http.Request) (int, string) {
	server := map[string]any{"uuid": "83679162-1378-4288-a2d4-70e13ec132aa", "name": "web-1", "launch_index": 0}
	if len(m.labels) > 0 {
		server["meta"] = m.labels
	}
	return serve(r, map[string]string{
		"/openstack/latest/meta_data.json": asJSON(server),
		"/openstack/latest/user_data":      m.userData,
	})
}

func answerHetzner(m *Metadata, r *http.Request) (int, string) {
	if r.URL.Path == "/hetzner/v1/userdata" && m.userData == "" {
		return http.StatusNoContent, ""
	}
	return serve(r, map[string]string{"/hetzner/v1/userdata": m.userData})
}

func answerDigitalOcean(m *Metadata, r *http.Request) (int, string) {
	return serve(r, map[string]string{"/metadata/v1/user-data": m.userData})
}
