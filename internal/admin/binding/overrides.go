package binding

import (
	"cmp"
	"strings"

	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
)

// PolicyRecorded is the Policy that stands for the one in the metadata.
const PolicyRecorded = "recorded"

// Overrides outrank what a metadata file, or an export, says of the claim to be made. They are as the admin typed them.
type Overrides struct {
	Class, Size, VolumeType string
	// AccessModes are separated by commas.
	AccessModes string
	// Policy is the PV's reclaim policy. Unlike the others it counts when it is empty, too.
	Policy string
}

// Check finds what is wrong with the overrides themselves.
func (o Overrides) Check() error {
	_, err := o.Over(wire.Metadata{})
	return err
}

// Over returns the metadata with the overrides applied, or all that is wrong with it then.
func (o Overrides) Over(m wire.Metadata) (volume.Recorded, error) {
	if o.Class != "" && o.Class != m.StorageClass {
		// What a delete does was the old class's choice.
		m.StorageClass, m.OnDelete, m.ArchiveFor = o.Class, "", ""
	}
	m.Size, m.VolumeType = cmp.Or(o.Size, m.Size), cmp.Or(o.VolumeType, m.VolumeType)
	if o.AccessModes != "" {
		m.AccessModes = strings.Split(o.AccessModes, ",")
	}
	if !strings.EqualFold(o.Policy, PolicyRecorded) {
		m.ReclaimPolicy = o.Policy
	}
	return volume.ParseRecorded(m)
}
