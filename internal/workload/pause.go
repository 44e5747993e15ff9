package workload

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"local-path-provisioner/internal/api/storageclass"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/kube"
)

// PausesOff is the wire.Pause.Forbidden of an install that does not allow pauses.
const PausesOff = "pauses are switched off: set the chart value allowPause or add deploy/pause to your kustomization, or stop the workload first"

// Copied is a volume that is about to be read, with what bounds its pause.
type Copied struct {
	volume.Volume
	// Annotations are its claim's. Its class may be nil.
	Annotations  map[string]string
	StorageClass *storagev1.StorageClass
}

// PauseFor returns the pause for volumes that are copied together, given the live pods of their namespace. The strictest claim sets its limit.
func PauseFor(volumes []Copied, pods []corev1.Pod, allowed bool) (*wire.Pause, error) {
	pause := &wire.Pause{}
	for _, pod := range pods {
		if pod.Spec.NodeName != "" && slices.ContainsFunc(volumes, func(v Copied) bool { return mayWrite(&pod, v.Claim) }) {
			pause.Pods = append(pause.Pods, string(pod.UID))
		}
	}
	slices.Sort(pause.Pods)
	if !allowed {
		pause.Forbidden = PausesOff
		return pause, nil
	}
	for i, v := range volumes {
		limit, err := storageclass.MaxPause(v.Annotations, v.StorageClass)
		switch {
		case err != nil:
			return nil, fmt.Errorf("claim %s: %w", v.Claim, err)
		case v.Shared:
			pause.Forbidden = "the volume is on a shared filesystem, where no one node can pause its writers; stop the workload first"
		case limit == 0:
			pause.Forbidden = fmt.Sprintf("the annotation %s of claim %s or its class forbids a pause; raise that, or stop the workload first", wire.AnnMaxPause, v.Claim)
		}
		if i == 0 || limit < pause.Limit {
			pause.Limit = limit
		}
	}
	return pause, nil
}

func mayWrite(pod *corev1.Pod, claim volume.Claim) bool {
	return slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool {
		key, _ := kube.ClaimOf(pod, v)
		return key == claim.String() && (v.PersistentVolumeClaim == nil || !v.PersistentVolumeClaim.ReadOnly)
	})
}
