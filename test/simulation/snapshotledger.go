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

// snapshotLedger knows what must hold of snapshots. It goes by what the disks hold, and by what was done to the VolumeSnapshots.
type snapshotLedger struct {
	*world
	// entries are known by their VolumeSnapshots, whose names are used again only for the same snapshot.
	entries map[string]*snapshotEntry
	// cached has where claims pointed before the restores of etcd that the controller has outlived. Its caches may still say so.
	cached []map[string]pointer
}

type snapshotEntry struct {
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

func (e *snapshotEntry) object() *snapshotv1.VolumeSnapshot {
	return named[*snapshotv1.VolumeSnapshot](e.api, tenant, e.name)
}

// has reports whether the snapshot was taken with just this data.
func (e *snapshotEntry) has(content history) bool {
	return slices.ContainsFunc(e.folders, func(f *snapshotFolder) bool { return f.content == content })
}

func (e *snapshotEntry) String() string {
	text := e.name
	for _, f := range e.folders {
		text += fmt.Sprintf(" (%s with [%s], which exists: %t)", f.handle(), f.content, f.exists())
	}
	return text
}

func (l *snapshotLedger) sorted() (entries []*snapshotEntry) {
	for _, name := range slices.Sorted(maps.Keys(l.entries)) {
		entries = append(entries, l.entries[name])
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
			d.machine.snapshots.appeared(known)
		}
		d.snapshots[id] = known
		d.machine.snapshots.compare(known, data)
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

func (l *snapshotLedger) withID(id string) *snapshotEntry {
	entries := l.sorted()
	i := slices.IndexFunc(entries, func(e *snapshotEntry) bool { return e.id == id && e.name != id })
	if i < 0 {
		l.t.Fatalf("seed %d: a disk has %s, for which nobody has asked", l.seed, id)
	}
	return entries[i]
}

// appeared is the fourth invariant: a snapshot holds one instant of its volume, from after it was asked for.
func (l *snapshotLedger) appeared(f *snapshotFolder) {
	e := l.withID(f.id)
	e.folders = append(e.folders, f)
	if alias := l.entries[f.id]; alias != nil {
		alias.folders = e.folders
	}
	l.detail("%s on %s holds [%s]", e.name, f.disk.machine.name, f.content)
	if !f.whole || !e.states[f.content] {
		l.ledger.violated(e.claim, "WRONG SNAPSHOT: %s is not whole, or %s has not held that since it was asked for", e, e.claim)
	}
	// A volume is torn itself if an admin has promoted a copy that was made while it was in use.
	if f.busy.torn() && !slices.ContainsFunc(l.copiesOf(e.claim), func(c *volumeCopy) bool { return readBusy(c.folder()) == f.busy }) {
		l.ledger.violated(e.claim, "TORN SNAPSHOT: %s has both of %q", e, f.busy)
	}
	if f.busy[0] != "" {
		l.count("a snapshot was paused")
	}
}

// compare is the fifth invariant: a snapshot never changes.
func (l *snapshotLedger) compare(f *snapshotFolder, now snapshotData) {
	if now.whole && now != f.snapshotData {
		e := l.withID(f.id)
		l.ledger.violated(e.claim, "SNAPSHOT CHANGED: %s had %q, and now has [%s] and %q", e, f.busy, now.content, now.busy)
	}
	f.whole = now.whole
}

func (l *snapshotLedger) noteState(e *snapshotEntry) {
	e.states[l.ledger.inUse(e.claim).content] = true
	for _, pointed := range l.cached {
		if content := l.copyAt(e.claim, pointed[e.claim].place).content; content != "" {
			e.states[content] = true
		}
	}
}

func (l *snapshotLedger) saw(claim string, content history) {
	for _, e := range l.entries {
		if e.claim == claim {
			e.states[content] = true
		}
	}
}

// verify is the sixth invariant: a snapshot that has been ready exists until its VolumeSnapshot is deleted, and a retained one for good.
func (l *snapshotLedger) verify() {
	for _, e := range l.sorted() {
		l.noteState(e)
		e.mayStay = e.mayStay || slices.ContainsFunc(e.folders, func(f *snapshotFolder) bool { return !f.disk.shown })
		switch {
		case e.ready == nil || e.ready.exists() && e.ready.whole:
		case !e.deleted || e.retained:
			l.ledger.violated(e.claim, "SNAPSHOT LOST: %s", e)
		default:
			e.ready = nil
			l.count("a snapshot was removed")
		}
	}
}

func (l *snapshotLedger) observeSnapshot(object *snapshotv1.VolumeSnapshot, c change) {
	switch e := l.entries[object.Name]; {
	case e == nil && object.Spec.Source.VolumeSnapshotContentName != nil:
		// `restore` gives a snapshot its ID as its name, if its own is taken.
		alias := *l.withID(object.Name)
		alias.name, alias.ready, alias.mayStay = object.Name, nil, true
		l.entries[alias.name] = &alias
		l.revive(&alias)
	case e == nil:
		e = &snapshotEntry{
			api: l.api, name: object.Name, id: "snapshot-" + string(object.UID), claim: valueOf(object.Spec.Source.PersistentVolumeClaimName),
			retained: valueOf(object.Spec.VolumeSnapshotClassName) == retainedClass, states: map[history]bool{},
		}
		l.entries[e.name] = e
		l.noteState(e)
	case c.before == nil:
		l.revive(e)
	case c.after == nil || object.DeletionTimestamp != nil:
		e.deleted, e.wasDeleted = true, true
	}
}

func (l *snapshotLedger) observeContent(content *snapshotv1.VolumeSnapshotContent, c change) {
	before, _ := c.before.(*snapshotv1.VolumeSnapshotContent)
	if !snapshot.Taken(content) || before != nil && snapshot.Taken(before) {
		return
	}
	e := l.entries[content.Spec.VolumeSnapshotRef.Name]
	l.step("  %s is ready at %s", e.name, snapshot.HandleOf(content))
	i := slices.IndexFunc(e.folders, func(f *snapshotFolder) bool { return f.exists() && f.whole && f.handle() == snapshot.HandleOf(content) })
	switch {
	case i >= 0:
		e.ready = e.folders[i]
	case !e.wasDeleted:
		l.ledger.violated(e.claim, "SNAPSHOT LOST: %s is called ready, and is not there", e)
	}
	if content.Spec.Source.SnapshotHandle != nil {
		l.count("a snapshot was found again")
	} else {
		l.count("a snapshot was ready")
	}
}

// revive follows the return of a VolumeSnapshot. What has been removed meanwhile, or is about to be, does not come back with it.
func (l *snapshotLedger) revive(e *snapshotEntry) {
	e.deleted = e.deleted && l.removalOrdered(e)
}

// removalOrdered reports whether a kubelet has a helper that is to remove the snapshot.
func (l *snapshotLedger) removalOrdered(e *snapshotEntry) bool {
	return slices.ContainsFunc(l.machines, func(m *machine) bool {
		return slices.ContainsFunc(m.helpers, func(h *helper) bool {
			work, err := podspec.MetadataOf(h.pod)
			return err == nil && work.Action == task.RemoveSnapshot && work.Subject == e.id
		})
	})
}

// etcdRestored follows a restore, which can bring deleted VolumeSnapshots back, and take others away without a deletion.
func (l *snapshotLedger) etcdRestored() {
	for _, e := range l.entries {
		e.mayStay = true
		switch object := e.object(); {
		case object == nil:
		case object.DeletionTimestamp == nil:
			l.revive(e)
		default:
			e.deleted = true
		}
	}
}

// checkLeaks is the last invariant: a snapshot does not outlast its objects, unless it is retained or the cluster could not know of it.
func (l *snapshotLedger) checkLeaks() {
	for _, e := range l.sorted() {
		left := slices.ContainsFunc(e.folders, func(f *snapshotFolder) bool { return f.exists() && !f.disk.destroyed })
		if left && e.object() == nil && !e.retained && !e.mayStay {
			l.ledger.violated(e.claim, "SNAPSHOT LEAKED: %s", e)
		}
	}
}
