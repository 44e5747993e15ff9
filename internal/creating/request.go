// Package creating takes a claim to a new volume's node and directory: it checks the claim against its class and the config, and places it.
// The controller does so for each claim that it provisions, and `import` for a claim that it will make. It changes nothing.
package creating

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/config"
	"local-path-provisioner/internal/api/storageclass"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
)

// Request is what a claim asks for, as its class and one version of the config have it.
type Request struct {
	// Claim need not be stored yet.
	Claim *corev1.PersistentVolumeClaim
	// PV is the name that its PV will have.
	PV        string
	Class     storageclass.Class
	Storage   config.Storage
	PVOptions volume.PVOptions
	// Dir is the volume's directory, below whichever base path it gets.
	Dir string
	// Warnings are worth telling even if the request is refused.
	Warnings []string

	allBases []string
}

// PatternError says that the class's pathPattern gives the claim no directory.
type PatternError struct{ error }

func (p PatternError) Unwrap() error { return p.error }

// NewRequest checks a claim. It needs nothing but its arguments.
func NewRequest(cfg config.Config, class storageclass.Class, claim *corev1.PersistentVolumeClaim, pv string) (Request, error) {
	r := Request{Claim: claim, PV: pv, Class: class, Warnings: class.Warnings, allBases: cfg.BasePaths()}
	var err error
	if r.Storage, err = cfg.Storage(class.Name); err != nil {
		return r, err
	}
	options, warnings, err := class.Admit(claim, r.Shared())
	if err != nil {
		return r, err
	}
	r.PVOptions, r.Warnings = options, slices.Concat(r.Warnings, warnings)
	if r.Dir, err = r.Subject().Directory(class.PathPattern, class.Shareable); err != nil {
		return r, PatternError{err}
	}
	return r, nil
}

// Subject is what the class's patterns may read.
func (r Request) Subject() storageclass.Subject {
	return storageclass.Subject{PVName: r.PV, PVC: r.Claim.ObjectMeta}
}

// Shared reports whether the volume goes on a shared filesystem.
func (r Request) Shared() bool { return r.Storage.SharedFileSystemPath != "" }

// DirIsUnique reports whether the directory has the PV's name in it, so that nothing else can have had it.
func (r Request) DirIsUnique() bool { return strings.Contains(r.Dir, r.PV) }

// LacksLimit reports whether the task that made a volume has ended without confirming the limit that its class asks for.
func LacksLimit(v volume.Volume, result task.Result) bool {
	return v.EnforceSize && result.LimitID == ""
}
