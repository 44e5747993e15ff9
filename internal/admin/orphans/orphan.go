// Package orphans finds the archives, and the directories below a base path that no PV names. It ranks those that are copies of a
// live volume, says whether anything holds one, and removes one.
package orphans

import (
	"path"
	"regexp"
	"slices"
	"strconv"
	"time"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/admin"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/copies"
)

// Orphan is an archive, or a directory below a base that no PV names. Its JSON is what `orphans -o json` prints.
type Orphan struct {
	// Node is empty for a shared filesystem.
	Node string `json:"node,omitempty"`
	Path string `json:"path"`
	// QuotedPath is set for a path that is not UTF-8, which Path cannot show in JSON.
	QuotedPath string    `json:"quotedPath,omitempty"`
	Base       string    `json:"base"`
	Archive    bool      `json:"archive"`
	Bytes      int64     `json:"bytes"`
	Changed    time.Time `json:"changed"`
	// Volume, Namespace and Claim are those that its metadata file or else its name tells.
	Volume     string `json:"volume,omitempty"`
	Namespace  string `json:"namespace,omitempty"`
	Claim      string `json:"claim,omitempty"`
	PurgeAfter string `json:"purgeAfter,omitempty"`
	// UnfinishedCopy says that it holds a part of a clone, an import or a move, or a standby.
	UnfinishedCopy bool `json:"unfinishedCopy,omitempty"`
	// Role and Epoch are those of its metadata file.
	Role  wire.Role `json:"role,omitempty"`
	Epoch int64     `json:"epoch,omitempty"`
	// AsOf is the instant that a whole standby holds.
	AsOf time.Time `json:"asOf,omitzero"`

	// Found is all that the node said of it.
	Found wire.Found `json:"-"`
	// PurgePV is the stand-in that will have the archive purged, or nil.
	PurgePV *corev1.PersistentVolume `json:"-"`
	// Held says why it may be neither removed nor restored.
	Held error `json:"-"`
	// Rank is how it stands to the directory of its live volume.
	Rank copies.Rank `json:"-"`

	// heldBy is the PV of another node that has its path.
	heldBy string
	// carried says that it has the metadata file of its live volume, whose own node is gone or lacks the directory.
	carried bool
}

var usualPV = regexp.MustCompile(`^pvc-[0-9a-f-]{36}$`)

// New describes what a node has found in a base, as far as the disk alone tells.
func New(site, base string, found wire.Found) Orphan {
	o := Orphan{
		Node: site, Path: path.Join(base, found.Dir), Base: base, Found: found,
		Archive: found.Archive, Bytes: found.Bytes, Changed: found.Changed, UnfinishedCopy: found.UnfinishedCopy,
	}
	if !utf8.ValidString(o.Path) {
		o.QuotedPath = strconv.Quote(o.Path)
	}
	pv, claim := volume.ParseDefaultName(path.Base(found.Dir))
	o.Volume, o.Namespace, o.Claim = pv, claim.Namespace, claim.Name
	m := found.Metadata
	if m == nil {
		return o
	}
	o.Role, o.Epoch = m.CopyRole(), m.Epoch
	if o.Role == wire.Standby {
		o.AsOf = m.ReadAt
	}
	if volume.ValidClaim(m.Claim.Namespace, m.Claim.Name) {
		o.Namespace, o.Claim = m.Claim.Namespace, m.Claim.Name
		if usualPV.MatchString(m.PV) {
			o.Volume = m.PV
		}
	}
	return o
}

func (o Orphan) String() string { return copies.Quote(o.Path) + " on " + admin.SiteName(o.Node) }

// Kind says in one word what it is.
func (o Orphan) Kind() string {
	switch {
	case o.Rank == copies.Newer:
		return "newer-copy"
	case o.Archive:
		return "archive"
	case o.WholeStandby():
		return "standby"
	case o.Role == wire.Standby:
		return "partial-standby"
	case o.UnfinishedCopy:
		return "unfinished-copy"
	case o.Role == wire.Retired:
		return "retired-copy"
	}
	return "orphan"
}

// WholeStandby reports whether it is a standby that holds one instant of its volume.
func (o Orphan) WholeStandby() bool { return o.Role == wire.Standby && !o.AsOf.IsZero() }

// AsVolume describes the orphan for a helper. Its limit counts only where helpers may handle limits.
func (o Orphan) AsVolume(allowQuotas bool) volume.Volume {
	v := volumeAt(o.Node, o.Base, o.Path)
	v.RequireBase = true
	if o.Found.LimitID != "" && allowQuotas {
		v.EnforceSize, v.LimitID = true, o.Found.LimitID
	}
	return v
}

func volumeAt(site, base, dir string) volume.Volume {
	return volume.Volume{Node: volume.Node{Name: site}, Shared: site == admin.SharedSite, Base: base, Path: dir}
}

// AsListed has the node refuse a task if another volume has come to the orphan since it was listed.
func (o Orphan) AsListed(t task.Task) task.Task {
	t.Request.Owner, t.Request.Orphan, t.Request.SeenOwners = "", true, o.Found.Owners
	return t
}

// NotInUse leaves out the directories that are, or may be, what a PV of another node names.
func NotInUse(all []Orphan) []Orphan {
	return slices.DeleteFunc(all, func(o Orphan) bool {
		mayBeSame := o.Held != nil && o.Rank == copies.Unranked && !o.carried
		return o.Rank == copies.Same || mayBeSame
	})
}
