// Package order turns a claim into a draft of its volume, checking all that can be checked before any pod starts.
package order

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"local-path-provisioner/config"
	"local-path-provisioner/internal/class"
	"local-path-provisioner/internal/layout"
	"local-path-provisioner/internal/record"
)

// Order is what a claim asks for, as its class and one version of the config have it.
type Order struct {
	Claim *corev1.PersistentVolumeClaim
	Class class.Class
	// Selected is the node that the scheduler or the user chose, or nil.
	Selected *corev1.Node
	Form     record.Form
	Owner    layout.Owner
	// Warnings are worth telling even if the order is refused.
	Warnings []string

	config   config.Config
	storage  config.Storage
	dir      string
	subpaths []string
}

// Read checks a claim. It needs nothing but its arguments.
func Read(cfg config.Config, sc *storagev1.StorageClass, claim *corev1.PersistentVolumeClaim, selected *corev1.Node) (o Order, err error) {
	o = Order{Claim: claim, Selected: selected, config: cfg}
	o.Class, err = class.Parse(sc)
	o.Warnings = o.Class.Warnings
	if err != nil {
		return o, err
	}
	if o.storage, err = cfg.Storage(sc.Name); err != nil {
		return o, err
	}
	var warnings []string
	if o.Form, warnings, err = o.Class.Admit(claim, o.shared()); err != nil {
		return o, err
	}
	o.Warnings = append(o.Warnings, warnings...)

	subject := layout.Subject{PVName: record.PVName(claim), PVC: claim.ObjectMeta}
	if o.dir, err = subject.Directory(o.Class.PathPattern, o.Class.Shareable); err != nil {
		return o, err
	}
	if o.Owner, err = subject.Owner(o.Class); err != nil {
		return o, err
	}
	o.subpaths, err = subject.Subpaths()
	return o, err
}

func (o Order) shared() bool { return o.storage.SharedFileSystemPath != "" }

// offers reports whether the config still has the base that a volume was given on its node.
func (o Order) offers(v record.Volume, node *corev1.Node) bool {
	if v.Shared {
		return v.Base == o.storage.SharedFileSystemPath
	}
	return node != nil && slices.Contains(o.storage.PathsFor(node.Name, node.Labels), v.Base)
}
