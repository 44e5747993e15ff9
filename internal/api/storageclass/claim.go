package storageclass

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"local-path-provisioner/internal/api/volume"
)

const annDefaultVolumeType = "defaultVolumeType"

// Admit checks that the class can give the claim all that it asks for, and returns the options of its PV and any warnings.
func (c Class) Admit(claim *corev1.PersistentVolumeClaim, shared bool) (volume.PVOptions, []string, error) {
	if err := c.check(claim, shared); err != nil {
		return volume.PVOptions{}, nil, err
	}
	kind, err := c.VolumeType(claim.Annotations[volume.AnnVolumeType])
	if err != nil {
		return volume.PVOptions{}, nil, err
	}
	options := volume.PVOptions{
		Type:          kind,
		Capacity:      *claim.Spec.Resources.Requests.Storage(),
		AccessModes:   claim.Spec.AccessModes,
		ReclaimPolicy: corev1.PersistentVolumeReclaimDelete,
		MountOptions:  c.MountOptions,
	}
	if c.ReclaimPolicy != nil {
		options.ReclaimPolicy = *c.ReclaimPolicy
	}
	var warnings []string
	if kind == volume.HostPath && len(options.MountOptions) > 0 {
		// With them on the PV, the kubelet would never start the pod.
		options.MountOptions = nil
		warnings = append(warnings, fmt.Sprintf(
			"class %s: mountOptions have no effect on a hostPath volume; annotate the class %s=local", c.Name, annDefaultVolumeType))
	}
	return options, warnings, nil
}

func (c Class) check(claim *corev1.PersistentVolumeClaim, shared bool) error {
	if _, err := volume.Bytes(*claim.Spec.Resources.Requests.Storage()); err != nil {
		return err
	}
	_, wasBound := claim.Annotations[volume.AnnBindCompleted]
	switch attributes := ptr.Deref(claim.Spec.VolumeAttributesClassName, ""); {
	case wasBound:
		return fmt.Errorf("the claim has the annotation %s but no volumeName, so it is Lost and gets no new volume; "+
			"create it again with its old volumeName, bring its data back with `kubectl local-path restore`, or remove the annotation", volume.AnnBindCompleted)
	case attributes != "":
		return fmt.Errorf("volumeAttributesClassName %q is not supported, since only CSI volumes have such attributes; remove it from the claim", attributes)
	case claim.Spec.VolumeMode != nil && *claim.Spec.VolumeMode == corev1.PersistentVolumeBlock:
		return errors.New("volumeMode Block is not supported, since a volume is a directory; use Filesystem")
	case claim.Spec.Selector != nil && !shared:
		return errors.New("spec.selector is not supported, since it picks among existing PVs; remove it from the claim")
	case c.EnforceSize && shared:
		return fmt.Errorf("class %s: enforceSize is not supported on a shared filesystem", c.Name)
	case shared || c.SingleNodeSharing:
		return nil
	}
	for _, mode := range claim.Spec.AccessModes {
		if mode != corev1.ReadWriteOnce && mode != corev1.ReadWriteOncePod {
			return fmt.Errorf("access mode %s is not supported on a node's own disk; use ReadWriteOnce, "+
				`or a class with allowSingleNodeSharing: "true" or a sharedFileSystemPath`, mode)
		}
	}
	return nil
}

// VolumeType returns the PV type for a claim whose volumeType annotation is override.
func (c Class) VolumeType(override string) (volume.Type, error) {
	name := strings.TrimSpace(cmp.Or(override, c.Annotations[annDefaultVolumeType], string(volume.HostPath)))
	for _, kind := range []volume.Type{volume.HostPath, volume.Local} {
		if strings.EqualFold(name, string(kind)) {
			return kind, nil
		}
	}
	return "", fmt.Errorf("volume type %q is unknown; set the claim's annotation %s, or the class's %s, to local or hostPath",
		name, volume.AnnVolumeType, annDefaultVolumeType)
}
