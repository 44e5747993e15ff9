package provision

import (
	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/api/task"
)

// awaitImport keeps a claim that was made during an import under its name, as by a StatefulSet, from getting an empty volume.
// The command binds the claim when it has the data.
func (r Reserver) awaitImport(claim *corev1.PersistentVolumeClaim) error {
	for _, op := range r.Operations.List(task.Filter{Action: task.Import}) {
		if op.State != task.Failed && op.Volume.Claim.Namespace == claim.Namespace && op.Volume.Claim.Name == claim.Name {
			// Not blocked on the import's PV: the helper pod goes just before that is made, which would be the worst moment for a try.
			return task.BlockedOn(op.Volume.Claim.String(), "waiting for helper pod %s, which is importing this claim's data to %s", op.Name, op.Volume.Where())
		}
	}
	return nil
}
