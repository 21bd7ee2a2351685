package vault

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"
)

const (
	stsVersion = "2011-06-15"
	stsBody    = "Action=GetCallerIdentity&Version=" + stsVersion
	stsForm    = "application/x-www-form-urlencoded; charset=utf-8"
)

// stsHost is that of a region, whose name tells its partition, or with "" the global one.
func stsHost(region string) string {
	if region == "" {
		return "sts.amazonaws.com"
	}
	for prefix, domain := range map[string]string{
		"cn-": "amazonaws.com.cn", "eusc-": "amazonaws.eu", "eu-isoe-": "cloud.adc-e.uk",
		"us-iso-": "c2s.ic.gov", "us-isob-": "sc2s.sgov.gov", "us-isof-": "csp.hci.ic.gov",
	} {
		if strings.HasPrefix(region, prefix) {
			return "sts." + region + "." + domain
		}
	}
	return "sts." + region + ".amazonaws.com"
}

// signIdentity signs a request that asks STS who we are. Vault is what sends it, so the machine needs no route
// to AWS. The signature is dated by Vault's clock.
func (c *client) signIdentity(ctx context.Context) (map[string]any, error) {
	o := c.options.AWS
	credentials, err := c.roleCredentials(ctx)
	if err != nil {
		return nil, err
	}
	host, header := stsHost(o.Region), http.Header{"Content-Type": {stsForm}}
	if o.ServerID != "" {
		header.Set("X-Vault-AWS-IAM-Server-ID", o.ServerID)
	}
	credentials.sign(header, host, cmp.Or(o.Region, "us-east-1"), cmp.Or(c.now(), time.Now()))
	headers, err := json.Marshal(header)
	encode := base64.StdEncoding.EncodeToString
	return map[string]any{
		"role":                    o.Role,
		"iam_http_request_method": http.MethodPost,
		"iam_request_url":         encode([]byte("https://" + host + "/")),
		"iam_request_body":        encode([]byte(stsBody)),
		"iam_request_headers":     encode(headers),
	}, err
}

// sign adds AWS Signature Version 4 to the headers of the one request that is ever signed here, which is too
// little to link an SDK for.
func (a awsCredentials) sign(header http.Header, host, region string, now time.Time) {
	stamp := now.UTC().Format("20060102T150405Z")
	header.Set("X-Amz-Date", stamp)
	if !a.Token.Empty() {
		header.Set("X-Amz-Security-Token", a.Token.Reveal())
	}
	signed := map[string]string{"host": host}
	for name := range header {
		signed[strings.ToLower(name)] = strings.Join(strings.Fields(header.Get(name)), " ")
	}
	names := slices.Sorted(maps.Keys(signed))
	request := []string{http.MethodPost, "/", ""}
	for _, name := range names {
		request = append(request, name+":"+signed[name])
	}
	request = append(request, "", strings.Join(names, ";"), hexSum(stsBody))

	const algorithm = "AWS4-HMAC-SHA256"
	scope := []string{stamp[:8], region, "sts", "aws4_request"}
	digest := hexSum(strings.Join(request, "\n"))
	toSign := strings.Join([]string{algorithm, stamp, strings.Join(scope, "/"), digest}, "\n")
	key := []byte("AWS4" + a.SecretAccessKey.Reveal())
	for _, part := range slices.Concat(scope, []string{toSign}) {
		mac := hmac.New(sha256.New, key)
		mac.Write([]byte(part))
		key = mac.Sum(nil)
	}
	header.Set("Authorization", algorithm+" Credential="+a.AccessKeyID+"/"+strings.Join(scope, "/")+
		", SignedHeaders="+strings.Join(names, ";")+", Signature="+hex.EncodeToString(key))
}

func hexSum(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:])
}
