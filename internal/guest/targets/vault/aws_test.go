package vault

import "testing"

func TestSTSHostOfEachPartition(t *testing.T) {
	for region, want := range map[string]string{
		"":                "sts.amazonaws.com",
		"eu-west-1":       "sts.eu-west-1.amazonaws.com",
		"us-gov-west-1":   "sts.us-gov-west-1.amazonaws.com",
		"cn-north-1":      "sts.cn-north-1.amazonaws.com.cn",
		"eusc-de-east-1":  "sts.eusc-de-east-1.amazonaws.eu",
		"eu-isoe-west-1":  "sts.eu-isoe-west-1.cloud.adc-e.uk",
		"us-iso-east-1":   "sts.us-iso-east-1.c2s.ic.gov",
		"us-isob-east-1":  "sts.us-isob-east-1.sc2s.sgov.gov",
		"us-isof-south-1": "sts.us-isof-south-1.csp.hci.ic.gov",
	} {
		if got := stsHost(region); got != want {
			t.Errorf("%q gave %s", region, got)
		}
	}
}
