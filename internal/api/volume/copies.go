package volume

import (
	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/api/wire"
)

// Proof returns what the volume's directory must show before it is read.
func (v Volume) Proof() wire.Proof {
	return wire.Proof{PV: v.Owner(), Epoch: v.Epoch, HasMetadata: v.HasMetadata, Since: v.Since}
}

// DiskState says how the nodes' disks disagree with a PV. It is empty if they do not.
type DiskState string

const (
	// Missing says that the PV's directory is absent or is not the volume's, as when its disk is not mounted.
	Missing DiskState = "Missing"
	// Outdated says that the disks are ahead of the cluster: the volume has been promoted since the PV was as it is.
	Outdated DiskState = "Outdated"
)

// DiskStateOf returns what the controller last found.
func DiskStateOf(pv *corev1.PersistentVolume) DiskState {
	if state := DiskState(pv.Annotations[AnnDiskState]); state == Missing || state == Outdated {
		return state
	}
	return ""
}

// StaysFenced reports whether the PV's fence keeps a workload from a copy that the disks have shown to be outdated.
// A promotion lifts that, and so does the verifier once no node has a newer copy.
func StaysFenced(pv *corev1.PersistentVolume) bool { return Fenced(pv) && DiskStateOf(pv) == Outdated }
