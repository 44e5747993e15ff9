// Package snapshots has the rules of the admin's commands that take, list, roll back to and recover snapshots.
package snapshots

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/admin"
	"local-path-provisioner/internal/admin/orphans"
	"local-path-provisioner/internal/api/snapshot"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/copies"
	"local-path-provisioner/internal/kube"
)

// State says in one word whether a snapshot can be used.
type State string

const (
	// Ready can be used.
	Ready State = "Ready"
	// Pending has not been taken yet.
	Pending State = "Pending"
	// Failed has been tried in vain. The controller goes on trying.
	Failed State = "Failed"
	// Deleting has a VolumeSnapshot that is being deleted.
	Deleting State = "Deleting"
	// Retained has a content, and no VolumeSnapshot.
	Retained State = "Retained"
	// Missing has its objects, and is not on its disk, or its node is gone.
	Missing State = "Missing"
	// OnDiskOnly has no content, as after a restore of etcd.
	OnDiskOnly State = "OnDiskOnly"
	// Damaged is a folder that cannot be used.
	Damaged State = "Damaged"
)

// Snapshot is what the cluster and the disks know of one. Either may know nothing.
type Snapshot struct {
	// Stored is zero for one that has no place yet, but for its Claim.
	snapshot.Stored
	Object  *snapshotv1.VolumeSnapshot
	Content *snapshotv1.VolumeSnapshotContent
	// OnDisk is nil if its node has not been asked, has not answered or does not have it.
	OnDisk *wire.FoundSnapshot

	lookedFor bool
}

// ObjectName is that of its VolumeSnapshot, which may be gone.
func (s Snapshot) ObjectName() string {
	if s.Content != nil {
		return s.Content.Spec.VolumeSnapshotRef.Name
	}
	return cmp.Or(s.OnDisk.Name, s.ID)
}

// Namespace is that of its VolumeSnapshot.
func (s Snapshot) Namespace() string {
	if s.Content != nil {
		return s.Content.Spec.VolumeSnapshotRef.Namespace
	}
	return s.Claim.Namespace
}

// Name is the one that the snapshots of several claims may have in common.
func (s Snapshot) Name() string {
	switch {
	case s.Object != nil:
		return snapshot.NameOf(s.Object)
	case s.OnDisk != nil:
		return cmp.Or(s.OnDisk.Labels[snapshot.LabelName], s.ObjectName())
	}
	return s.ObjectName()
}

// State also says why, if it is not Ready and there is more to tell.
func (s Snapshot) State() (state State, why string) {
	switch {
	case s.OnDisk != nil && s.OnDisk.Damage != "" && (s.Content == nil || s.Content.DeletionTimestamp == nil):
		return Damaged, s.OnDisk.Damage
	case s.Content == nil:
		return OnDiskOnly, ""
	case s.Object != nil && s.Object.DeletionTimestamp != nil, s.Object == nil && s.Content.DeletionTimestamp != nil:
		return Deleting, ""
	case !snapshot.Taken(s.Content) && snapshot.Failure(s.Content) != "":
		return Failed, snapshot.Failure(s.Content)
	case !snapshot.Taken(s.Content):
		return Pending, ""
	case !snapshot.Ready(s.Content), s.lookedFor && s.OnDisk == nil:
		return Missing, snapshot.Failure(s.Content)
	case s.Object == nil:
		return Retained, ""
	}
	return Ready, ""
}

// Known returns the snapshots that have a content of the install's. It takes a cache that has no Snapshots.
func Known(cache *kube.Cache) (all []Snapshot) {
	if cache.Snapshots == nil {
		return nil
	}
	for _, content := range cache.Snapshots.Contents.List() {
		if !cache.ServesDriver(content.Spec.Driver) {
			continue
		}
		s := Snapshot{Content: content}
		if stored, err := snapshot.StoredOf(content); err == nil {
			// One whose node is gone keeps the name that this had.
			s.Stored, _ = cache.Nodes.LocateSnapshot(stored)
		}
		if object, ok := cache.Snapshots.BoundTo(content); ok {
			s.Object = object
			if claim := object.Spec.Source.PersistentVolumeClaimName; claim != nil {
				s.Claim.Namespace, s.Claim.Name = object.Namespace, *claim
			}
		}
		all = append(all, s)
	}
	return sorted(all)
}

func sorted(all []Snapshot) []Snapshot {
	slices.SortFunc(all, func(a, b Snapshot) int {
		return cmp.Or(cmp.Compare(a.Namespace(), b.Namespace()), a.Time().Compare(b.Time()), cmp.Compare(a.ObjectName(), b.ObjectName()))
	})
	return all
}

// Time is the instant that it shows or, until it is taken, when it was asked for.
func (s Snapshot) Time() time.Time {
	switch {
	case s.Content == nil:
		return s.OnDisk.TakenAt
	case snapshot.Taken(s.Content):
		return snapshot.TakenAt(s.Content)
	}
	return s.Content.CreationTimestamp.Time
}

// Scope says where to look for snapshots.
type Scope struct {
	// Sites are nil for all.
	Sites []string
	// Besides has the base paths that are looked at besides those that the config, the PVs and the contents name.
	Besides orphans.Scope
	Measure bool
}

// Survey is what the cluster and the nodes say together.
type Survey struct {
	Snapshots []Snapshot
	// Reports are by site.
	Reports map[string][]wire.BaseReport
}

// Find asks the nodes. If some fail, it returns what the others have along with the error.
func Find(ctx context.Context, s *admin.Session, inv *admin.Inventory, scope Scope) (Survey, error) {
	version, err := s.Version()
	if err != nil {
		return Survey{}, err
	}
	all, bases := Known(inv.Cache), inv.BasesBySite(version.Config)
	if err := scope.Besides.AddBases(bases, inv); err != nil {
		return Survey{}, err
	}
	for _, one := range all {
		if _, exists := inv.Cache.Nodes.Get(one.Node.Name); one.Base != "" && (exists || one.Shared) {
			bases[one.Node.Name] = append(bases[one.Node.Name], one.Base)
		}
	}
	work := admin.Observation{
		Action: admin.ActionScan, Verb: wire.ListSnapshots, Doing: "looking at nodes", Sites: map[string][][]wire.Base{},
		Snapshots: wire.SnapshotSearch{Measure: scope.Measure},
	}
	for site, paths := range bases {
		if scope.Sites == nil || slices.Contains(scope.Sites, site) {
			// Only the first list has every base. What the volumes in a further one share with their snapshots counts as those's.
			work.Sites[site] = task.ListingsWithProofs(volumesAt(inv, site, scope), paths...)[:1]
		}
	}
	reports, incomplete := s.Observe(ctx, inv, work)
	for _, site := range slices.Sorted(maps.Keys(reports)) {
		for _, report := range reports[site] {
			all = withDisk(all, site, report)
		}
	}
	return Survey{Snapshots: sorted(all), Reports: reports}, incomplete
}

// volumesAt returns the volumes in use whose blocks a measure must know.
func volumesAt(inv *admin.Inventory, site string, scope Scope) (volumes []volume.Volume) {
	for _, h := range inv.Holders {
		if scope.Measure && inv.Ours(h) && h.Lost == nil && h.Node.Name == site && h.Stored.Status.Phase == corev1.VolumeBound {
			volumes = append(volumes, h.Volume)
		}
	}
	return volumes
}

// withDisk adds what one base has.
func withDisk(all []Snapshot, site string, report wire.BaseReport) []Snapshot {
	here := func(s Snapshot) bool { return s.ID != "" && s.Node.Name == site && s.Base == report.Path }
	for i := range all {
		all[i].lookedFor = all[i].lookedFor || here(all[i]) && report.Error == ""
	}
	for _, found := range report.Snapshots {
		known := false
		for i, s := range all {
			if here(s) && s.ID == found.ID {
				all[i].OnDisk = &found
			}
			known = known || s.ID == found.ID && (here(s) || s.isSeenAgainAs(found))
		}
		if !known {
			at := snapshot.Stored{ID: found.ID, Node: volume.Node{Name: site}, Shared: site == admin.SharedSite, Base: report.Path, PV: found.Volume.PV}
			at.Claim = volume.Claim{Namespace: found.Volume.Claim.Namespace, Name: found.Volume.Claim.Name}
			all = append(all, Snapshot{Stored: at, OnDisk: &found})
		}
	}
	return all
}

// isSeenAgainAs takes a folder with the snapshot's ID, under another path or from another node. It is another folder if an earlier
// try has left it there, and may be on a disk that has been carried there if the snapshot's node is gone.
func (s Snapshot) isSeenAgainAs(found wire.FoundSnapshot) bool {
	return (s.Content == nil || snapshot.Ready(s.Content)) && (found.Damage != "" || s.Time().Equal(found.TakenAt))
}

// Named returns, by the name of its claim, each snapshot of a namespace that has this name. It fails unless there is one.
func Named(cache *kube.Cache, namespace, name string) (map[string]Snapshot, error) {
	found := map[string]Snapshot{}
	for _, s := range Known(cache) {
		if s.Object == nil || s.Namespace() != namespace || s.Name() != name && s.Object.Name != name {
			continue
		}
		if s.Claim.Name == "" && !snapshot.Taken(s.Content) {
			// Only its node can tell whose a pre-provisioned one is.
			return nil, s.CheckReady()
		}
		if other, twice := found[s.Claim.Name]; twice {
			return nil, fmt.Errorf("both %s and %s are snapshots of claim %s with that name; give the name of one VolumeSnapshot", other.Object.Name, s.Object.Name, s.Claim)
		}
		found[s.Claim.Name] = s
	}
	if len(found) == 0 {
		return nil, fmt.Errorf("there is no snapshot %.300q in namespace %s; `snapshots` lists them", name, namespace)
	}
	return found, nil
}

// CheckReady says why the snapshot cannot be read.
func (s Snapshot) CheckReady() error {
	switch state, why := s.State(); {
	case state == Ready:
		return nil
	case why != "":
		return fmt.Errorf("VolumeSnapshot %s is %s: %s", s.ObjectName(), state, copies.Quote(why))
	default:
		return fmt.Errorf("VolumeSnapshot %s is %s", s.ObjectName(), state)
	}
}
