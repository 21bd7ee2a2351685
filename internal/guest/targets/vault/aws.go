package vault

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/tokenjoin/tokenjoin/internal/fault"
	"github.com/tokenjoin/tokenjoin/internal/guest/imds"
	"github.com/tokenjoin/tokenjoin/internal/secret"
)

// ErrNoRole means that the EC2 instance has no IAM role to log in with.
var ErrNoRole = errors.New("this instance has no IAM role")

const (
	stsBody       = "Action=GetCallerIdentity&Version=2011-06-15"
	metadataLimit = 5 * time.Second
)

type awsCredentials struct {
	AccessKeyID     string `json:"AccessKeyId"`
	SecretAccessKey secret.Value
	Token           secret.Value
}

// signIdentity signs a request that asks STS who we are. Vault is what sends it, so the machine needs no route
// to AWS. The signature is dated by Vault's clock.
func (c *client) signIdentity(ctx context.Context) (map[string]any, error) {
	o := c.options.AWS
	credentials, err := instanceCredentials(ctx, cmp.Or(o.Metadata, imds.LinkLocal))
	if err != nil {
		return nil, err
	}
	host := "sts.amazonaws.com"
	if o.Region != "" {
		host = "sts." + o.Region + ".amazonaws.com"
		if strings.HasPrefix(o.Region, "cn-") {
			host += ".cn"
		}
	}
	header := http.Header{"Content-Type": {"application/x-www-form-urlencoded; charset=utf-8"}}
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

func instanceCredentials(ctx context.Context, address string) (a awsCredentials, err error) {
	base, err := imds.URL(address)
	if err != nil {
		return a, err
	}
	const folder = "meta-data/iam/security-credentials/"
	ec2 := imds.NewEC2(imds.New(base, metadataLimit))
	data, err := ec2.Get(ctx, folder)
	if role, _, _ := strings.Cut(strings.TrimSpace(string(data)), "\n"); err == nil && role != "" {
		data, err = ec2.Get(ctx, folder+role)
	}
	switch {
	case err != nil && !errors.Is(err, imds.ErrNotFound):
		return a, fault.New(fault.Unreachable, "cannot get the instance's credentials: %w", err).
			Next("check that this is an EC2 instance, and that its metadata service is on")
	case err != nil || json.Unmarshal(data, &a) != nil || a.AccessKeyID == "":
		return a, fault.New(fault.NoToken, "%w", ErrNoRole).Next("attach an instance profile, then run again")
	}
	return a, nil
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
