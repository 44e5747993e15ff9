package kubetest

import (
	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/api/volume"
)

// Standby returns a volume's standby in a group, at the same path on another node, and with its directory made.
func Standby(v volume.Volume, node, group string) volume.Standby {
	v.Node, v.HasMetadata = Volume("", node, "").Node, true
	return volume.Standby{ID: "first", Group: group, Copy: v, Prepared: true}
}

// WithStandby has the PV record the standby, and returns it.
func WithStandby(pv *corev1.PersistentVolume, s volume.Standby) *corev1.PersistentVolume {
	pv.Annotations[volume.AnnStandbyCopy] = s.Encode()
	return pv
}
