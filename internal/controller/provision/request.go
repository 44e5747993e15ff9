// Package provision turns a claim into a reserved directory, and a Released PV into the task that wipes or archives it.
package provision

import (
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"local-path-provisioner/config"
	"local-path-provisioner/internal/api/storageclass"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/creating"
)

// Request is what a claim asks of the controller.
type Request struct {
	creating.Request
	// Selected is the node that the scheduler or the user chose, or nil.
	Selected *corev1.Node
	Owner    volume.Owner

	subpaths []string
}

// NewRequest checks a claim. It needs nothing but its arguments. A request that is refused still has its Warnings.
func NewRequest(cfg config.Config, sc *storagev1.StorageClass, claim *corev1.PersistentVolumeClaim, selected *corev1.Node) (Request, error) {
	req := Request{Selected: selected}
	class, err := storageclass.Parse(sc)
	if err != nil {
		req.Warnings = class.Warnings
		return req, err
	}
	if req.Request, err = creating.NewRequest(cfg, class, claim, volume.PVName(claim)); err != nil {
		return req, err
	}
	if req.Owner, err = req.Subject().Owner(class); err != nil {
		return req, err
	}
	req.subpaths, err = req.Subject().Subpaths()
	return req, err
}
