package lab

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
)

// ECS stands in for the agent of a task that has the role, and returns the task's variables.
func (role AWSRole) ECS(t T) []string {
	t.Helper()
	path := "/v2/credentials/" + rand.Text()
	startMetadataAt(t, Cloud{answer: func(_ *Metadata, r *http.Request) (int, string) {
		return serve(r, map[string]string{path: asJSON(role)})
	}}, "169.254.170.2")
	return []string{"AWS_CONTAINER_CREDENTIALS_RELATIVE_URI=" + path}
}

// PodIdentity stands in for the agent of EKS Pod Identity, and returns the pod's variables.
func (role AWSRole) PodIdentity(t T) []string {
	t.Helper()
	token := rand.Text()
	agent := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/v1/credentials" || r.Header.Get("Authorization") != token {
			w.WriteHeader(http.StatusBadRequest)
			return
		}
		fmt.Fprint(w, asJSON(role))
	}))
	t.Cleanup(agent.Close)
	return []string{
		"AWS_CONTAINER_CREDENTIALS_FULL_URI=" + agent.URL + "/v1/credentials",
		"AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE=" + WriteFile(t, filepath.Join(Dir(t), "token"), token),
	}
}

// WebIdentity stands in for an STS that gives the role for a service account's token, and returns the pod's variables.
func (role AWSRole) WebIdentity(t T) []string {
	t.Helper()
	const arn, action = "arn:aws:iam::123456789012:role/web", "AssumeRoleWithWebIdentity"
	token := rand.Text()
	sts := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Body = http.MaxBytesReader(w, r.Body, 1<<20)
		switch {
		case r.FormValue("Action") != action || r.FormValue("RoleSessionName") == "" ||
			r.FormValue("RoleArn") != arn || r.FormValue("WebIdentityToken") != token:
			w.WriteHeader(http.StatusForbidden)
			fmt.Fprint(w, `{"Error": {"Code": "AccessDenied"}}`)
		case r.Header.Get("Accept") != "application/json":
			fmt.Fprintf(w, "<%sResponse/>", action)
		default:
			fmt.Fprintf(w, `{"%[1]sResponse": {"%[1]sResult": {"Credentials": `+
				`{"AccessKeyId": %q, "SecretAccessKey": %q, "SessionToken": %q}}}}`,
				action, role.AccessKeyID, role.SecretAccessKey, role.Token)
		}
	}))
	t.Cleanup(sts.Close)
	return []string{
		"AWS_ENDPOINT_URL_STS=" + sts.URL, "AWS_ROLE_ARN=" + arn,
		"AWS_WEB_IDENTITY_TOKEN_FILE=" + WriteFile(t, filepath.Join(Dir(t), "token"), token),
	}
}
