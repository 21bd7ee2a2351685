package metadata

import (
	"strings"

	"github.com/tokenjoin/tokenjoin/internal/disk"
	"github.com/tokenjoin/tokenjoin/internal/guest/machine"
)

// detect names the cloud that this machine runs on, or none.
func detect(fs *disk.FS) string {
	name := identify(func(field string) string {
		data, _ := fs.Read("/sys/class/dmi/id/"+field, 4096)
		return strings.TrimSpace(string(data))
	})
	if name != "" && machine.InContainer(fs) {
		return ""
	}
	return name
}

func identify(dmi func(field string) string) string {
	switch dmi("sys_vendor") {
	case "Amazon EC2":
		return "ec2"
	case "Hetzner":
		return "hetzner"
	case "DigitalOcean":
		return "digitalocean"
	case "Google":
		// Google's laptops have this vendor too, and its servers do not always have the product name.
		if strings.HasPrefix(dmi("product_serial"), "GoogleCloud-") {
			return "gce"
		}
	case "Xen":
		// EC2's older instance types show only in the UUID, whose first group may be in either byte order.
		first, _, _ := strings.Cut(strings.ToLower(dmi("product_uuid")), "-")
		if len(first) == 8 && (first[:3] == "ec2" || first[6:]+first[4:5] == "ec2") {
			return "ec2"
		}
	}
	switch dmi("product_name") {
	case "Google Compute Engine":
		return "gce"
	case "OpenStack Nova", "OpenStack Compute":
		return "openstack"
	}
	switch dmi("chassis_asset_tag") {
	case "7783-7084-3265-9085-8269-3286-77":
		return "azure"
	case "OpenStack Nova", "OpenStack Compute", "OpenTelekomCloud", "SAP CCloud VM", "HUAWEICLOUD",
		"Samsung Cloud Platform":
		return "openstack"
	}
	return ""
}
