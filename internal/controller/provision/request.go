// Package provision turns a claim into a reserved directory, and a Released PV into the task that wipes or archives it.
package provision

import (
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"local-path-provisioner/config"
	"local-path-provisioner/internal/api/storageclass"
	"local-path-provisioner/internal/api/volume"
)

// Request is what a claim asks for, as its class and one version of the config have it.
type Request struct {
	Claim *corev1.PersistentVolumeClaim
	Class storageclass.Class
	// Selected is the node that the scheduler or the user chose, or nil.
	Selected  *corev1.Node
	PVOptions volume.PVOptions
	Owner     volume.Owner
	// Warnings are worth telling even if the request is refused.
	Warnings []string

	config   config.Config
	storage  config.Storage
	dir      string
	subpaths []string
}

// NewRequest checks a claim. It needs nothing but its arguments.
func NewRequest(cfg config.Config, sc *storagev1.StorageClass, claim *corev1.PersistentVolumeClaim, selected *corev1.Node) (req Request, err error) {
	req = Request{Claim: claim, Selected: selected, config: cfg}
	req.Class, err = storageclass.Parse(sc)
	req.Warnings = req.Class.Warnings
	if err != nil {
		return req, err
	}
	if req.storage, err = cfg.Storage(sc.Name); err != nil {
		return req, err
	}
	var warnings []string
	if req.PVOptions, warnings, err = req.Class.Admit(claim, req.shared()); err != nil {
		return req, err
	}
	req.Warnings = append(req.Warnings, warnings...)

	subject := storageclass.Subject{PVName: volume.PVName(claim), PVC: claim.ObjectMeta}
	if req.dir, err = subject.Directory(req.Class.PathPattern, req.Class.Shareable); err != nil {
		return req, err
	}
	if req.Owner, err = subject.Owner(req.Class); err != nil {
		return req, err
	}
	req.subpaths, err = subject.Subpaths()
	return req, err
}

func (req Request) shared() bool { return req.storage.SharedFileSystemPath != "" }
