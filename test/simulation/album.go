//go:build linux

package simulation

import (
	"fmt"
	"maps"
	"os"
	"path"
	"slices"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"

	"local-path-provisioner/internal/api/snapshot"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/helperpod/podspec"
)

// album is the ledger of snapshots. It goes by what the disks hold, and by what was done to the VolumeSnapshots.
type album struct {
	*world
	// entries are known by their VolumeSnapshots, whose names are used again only for the same snapshot.
	entries map[string]*albumEntry
}

type albumEntry struct {
	api             *apiServer
	name, id, claim string
	retained        bool
	// states has all that the claim has held since the snapshot was asked for.
	states map[history]bool
	// folders has each that was ever made for it. A restore of etcd can have it taken twice.
	folders []*snapshotFolder
	// ready is the one that its content has called ready.
	ready *snapshotFolder
	// wasDeleted stays set when the VolumeSnapshot comes back.
	deleted, wasDeleted bool
	// mayStay says that the cluster may have lost track of a folder, for a reason that the docs give.
	mayStay bool
}

// snapshotFolder is one in a disk's store, as it was first seen.
type snapshotFolder struct {
	disk     *disk
	id       string
	identity directoryID
	snapshotData
}

type snapshotData struct {
	content history
	busy    busyState
	// whole is false once its removal has begun.
	whole bool
}

func (f *snapshotFolder) exists() bool { return f.disk.snapshots[f.id] == f }

func (f *snapshotFolder) usable() bool {
	return f.exists() && f.whole && f.disk.shown && !f.disk.destroyed
}

func (f *snapshotFolder) handle() string {
	return f.disk.machine.name + ":" + wire.SnapshotFolder(f.disk.base, f.id)
}

func (e *albumEntry) object() *snapshotv1.VolumeSnapshot {
	return named[*snapshotv1.VolumeSnapshot](e.api, tenant, e.name)
}

// has reports whether the snapshot was taken with just this data.
func (e *albumEntry) has(content history) bool {
	return slices.ContainsFunc(e.folders, func(f *snapshotFolder) bool { return f.content == content })
}

func (e *albumEntry) String() string {
	text := e.name
	for _, f := range e.folders {
		text += fmt.Sprintf(" (%s with [%s], which exists: %t)", f.handle(), f.content, f.exists())
	}
	return text
}

func (a *album) sorted() (entries []*albumEntry) {
	for _, name := range slices.Sorted(maps.Keys(a.entries)) {
		entries = append(entries, a.entries[name])
	}
	return entries
}

func (d *disk) scanSnapshots() {
	entries, err := os.ReadDir(path.Join(d.folder(), wire.SnapshotStore))
	d.machine.check(unlessMissing(err))
	before := d.snapshots
	d.snapshots = map[string]*snapshotFolder{}
	for _, entry := range entries {
		id, folder := entry.Name(), wire.SnapshotFolder(d.folder(), entry.Name())
		identity, err := identify(folder)
		if err != nil {
			// A helper has just removed it.
			d.machine.check(unlessMissing(err))
			continue
		}
		data, known := readSnapshot(folder), before[id]
		if known == nil || known.identity != identity {
			known = &snapshotFolder{disk: d, id: id, identity: identity, snapshotData: data}
			d.machine.album.appeared(known)
		}
		d.snapshots[id] = known
		d.machine.album.compare(known, data)
	}
}

// readSnapshot looks for the metadata file last, since a removal takes that first.
func readSnapshot(folder string) snapshotData {
	tree := path.Join(folder, wire.SnapshotTree)
	content, _ := os.ReadFile(path.Join(tree, logFile))
	busy := readBusy(tree)
	_, err := os.Stat(path.Join(folder, "snapshot.json"))
	return snapshotData{content: history(content), busy: busy, whole: err == nil}
}

func (a *album) withID(id string) *albumEntry {
	entries := a.sorted()
	i := slices.IndexFunc(entries, func(e *albumEntry) bool { return e.id == id && e.name != id })
	if i < 0 {
		a.t.Fatalf("seed %d: a disk has %s, for which nobody has asked", a.seed, id)
	}
	return entries[i]
}

// appeared is the fourth invariant: a snapshot holds one instant of its volume, from after it was asked for.
func (a *album) appeared(f *snapshotFolder) {
	e := a.withID(f.id)
	e.folders = append(e.folders, f)
	if alias := a.entries[f.id]; alias != nil {
		alias.folders = e.folders
	}
	a.detail("%s on %s holds [%s]", e.name, f.disk.machine.name, f.content)
	if !f.whole || !e.states[f.content] {
		a.ledger.violated(e.claim, "WRONG SNAPSHOT: %s is not whole, or %s has not held that since it was asked for", e, e.claim)
	}
	// A volume is torn itself if an admin has promoted a copy that was made while it was in use.
	if f.busy.torn() && !slices.ContainsFunc(a.copiesOf(e.claim), func(c *volumeCopy) bool { return readBusy(c.folder()) == f.busy }) {
		a.ledger.violated(e.claim, "TORN SNAPSHOT: %s has both of %q", e, f.busy)
	}
	if f.busy[0] != "" {
		a.count("a snapshot was paused")
	}
}

// compare is the fifth invariant: a snapshot never changes.
func (a *album) compare(f *snapshotFolder, now snapshotData) {
	if now.whole && now != f.snapshotData {
		e := a.withID(f.id)
		a.ledger.violated(e.claim, "SNAPSHOT CHANGED: %s had %q, and now has [%s] and %q", e, f.busy, now.content, now.busy)
	}
	f.whole = now.whole
}

func (a *album) saw(claim string, content history) {
	for _, e := range a.entries {
		if e.claim == claim {
			e.states[content] = true
		}
	}
}

// verify is the sixth invariant: a snapshot that has been ready exists until its VolumeSnapshot is deleted, and a retained one for good.
func (a *album) verify() {
	for _, e := range a.sorted() {
		e.states[a.ledger.inUse(e.claim).content] = true
		e.mayStay = e.mayStay || slices.ContainsFunc(e.folders, func(f *snapshotFolder) bool { return !f.disk.shown })
		switch {
		case e.ready == nil || e.ready.exists() && e.ready.whole:
		case !e.deleted || e.retained:
			a.ledger.violated(e.claim, "SNAPSHOT LOST: %s", e)
		default:
			e.ready = nil
			a.count("a snapshot was removed")
		}
	}
}

func (a *album) observeSnapshot(object *snapshotv1.VolumeSnapshot, c change) {
	switch e := a.entries[object.Name]; {
	case e == nil && object.Spec.Source.VolumeSnapshotContentName != nil:
		// `restore` gives a snapshot its ID as its name, if its own is taken.
		alias := *a.withID(object.Name)
		alias.name, alias.ready, alias.mayStay = object.Name, nil, true
		a.entries[alias.name] = &alias
		a.revive(&alias)
	case e == nil:
		claim := valueOf(object.Spec.Source.PersistentVolumeClaimName)
		a.entries[object.Name] = &albumEntry{
			api: a.api, name: object.Name, id: "snapshot-" + string(object.UID), claim: claim,
			retained: valueOf(object.Spec.VolumeSnapshotClassName) == retainedClass, states: map[history]bool{a.ledger.inUse(claim).content: true},
		}
	case c.before == nil:
		a.revive(e)
	case c.after == nil || object.DeletionTimestamp != nil:
		e.deleted, e.wasDeleted = true, true
	}
}

func (a *album) observeContent(content *snapshotv1.VolumeSnapshotContent, c change) {
	before, _ := c.before.(*snapshotv1.VolumeSnapshotContent)
	if !snapshot.Taken(content) || before != nil && snapshot.Taken(before) {
		return
	}
	e := a.entries[content.Spec.VolumeSnapshotRef.Name]
	a.step("  %s is ready at %s", e.name, snapshot.HandleOf(content))
	i := slices.IndexFunc(e.folders, func(f *snapshotFolder) bool { return f.exists() && f.whole && f.handle() == snapshot.HandleOf(content) })
	switch {
	case i >= 0:
		e.ready = e.folders[i]
	case !e.wasDeleted:
		a.ledger.violated(e.claim, "SNAPSHOT LOST: %s is called ready, and is not there", e)
	}
	if content.Spec.Source.SnapshotHandle != nil {
		a.count("a snapshot was found again")
	} else {
		a.count("a snapshot was ready")
	}
}

// revive follows the return of a VolumeSnapshot. What has been removed meanwhile, or is about to be, does not come back with it.
func (a *album) revive(e *albumEntry) {
	e.deleted = e.deleted && a.removalOrdered(e)
}

// removalOrdered reports whether a kubelet has a helper that is to remove the snapshot.
func (a *album) removalOrdered(e *albumEntry) bool {
	return slices.ContainsFunc(a.machines, func(m *machine) bool {
		return slices.ContainsFunc(m.helpers, func(h *helper) bool {
			work, err := podspec.MetadataOf(h.pod)
			return err == nil && work.Action == task.RemoveSnapshot && work.Subject == e.id
		})
	})
}

// etcdRestored follows a restore, which can bring deleted VolumeSnapshots back, and take others away without a deletion.
func (a *album) etcdRestored() {
	for _, e := range a.entries {
		e.mayStay = true
		if object := e.object(); object != nil {
			if object.DeletionTimestamp == nil {
				a.revive(e)
			} else {
				e.deleted = true
			}
		}
	}
}

// checkLeaks is the last invariant: a snapshot does not outlast its objects, unless it is retained or the cluster could not know of it.
func (a *album) checkLeaks() {
	for _, e := range a.sorted() {
		left := slices.ContainsFunc(e.folders, func(f *snapshotFolder) bool { return f.exists() && !f.disk.destroyed })
		if left && e.object() == nil && !e.retained && !e.mayStay {
			a.ledger.violated(e.claim, "SNAPSHOT LEAKED: %s", e)
		}
	}
}
