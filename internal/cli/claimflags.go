package cli

import (
	"cmp"
	"strings"

	"github.com/spf13/cobra"

	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
)

// policyRecorded is the value of --reclaim-policy that stands for the one in the metadata.
const policyRecorded = "recorded"

// claimFlags outrank what a metadata file, or an export, says of the claim to be made.
type claimFlags struct {
	class, size, accessMode, volumeType, policy string
}

func (f *claimFlags) define(cmd *cobra.Command, policy string) {
	flags := cmd.Flags()
	flags.StringVar(&f.class, "class", "", "the claim's StorageClass (default: as recorded)")
	flags.StringVar(&f.size, "size", "", "its size (default: as recorded)")
	flags.StringVar(&f.accessMode, "access-mode", "", "its access modes, separated by commas (default: as recorded, or ReadWriteOnce)")
	flags.StringVar(&f.volumeType, "volume-type", "", "local or hostPath (default: as recorded, or the class's)")
	flags.StringVar(&f.policy, "reclaim-policy", policy, "the PV's: Retain, Delete or "+policyRecorded)
}

// check is for before a command has connected.
func (f claimFlags) check() error {
	_, err := f.over(wire.Metadata{})
	return err
}

func (f claimFlags) over(m wire.Metadata) (volume.Recorded, error) {
	if f.class != "" && f.class != m.StorageClass {
		m.StorageClass, m.OnDelete, m.ArchiveFor = f.class, "", ""
	}
	m.Size, m.VolumeType = cmp.Or(f.size, m.Size), cmp.Or(f.volumeType, m.VolumeType)
	if f.accessMode != "" {
		m.AccessModes = strings.Split(f.accessMode, ",")
	}
	if !strings.EqualFold(f.policy, policyRecorded) {
		m.ReclaimPolicy = f.policy
	}
	return volume.ParseRecorded(m)
}
