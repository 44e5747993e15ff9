// Package ledger knows who holds which directory: stored PVs, helper pods, and the drafts that are neither yet.
package ledger

import (
	"maps"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"local-path-provisioner/internal/cluster"
	"local-path-provisioner/internal/record"
	"local-path-provisioner/internal/task"
)

// Draft is a volume that has its directory but no stored PV. Its helper pod outlives a crash; the draft outlives the pod.
type Draft struct {
	record.Volume
	// Started says that something may be on the disk.
	Started bool
	// Saving says that the library has the PV, and will store it.
	Saving bool
	// Abandoned says that the claim is to get another directory once this one is rolled back.
	Abandoned bool
	// Withdrawn says that its rollback has begun, so that nobody may come to share its directory.
	Withdrawn bool

	failedRollbacks int
}

// Note takes in how far a try at making the volume got.
func (d *Draft) Note(result task.Result) {
	d.Started = d.Started || result.Started
	// A clone's Prepare passes only on an empty directory.
	d.Making.OwnCopy = d.IsClone() && (d.Making.OwnCopy || result.Prepared)
}

// Ledger is safe for use by many goroutines.
type Ledger struct {
	cache *cluster.Cache

	mu     sync.Mutex
	drafts map[string]Draft
	busy   sets.Set[string]
	// leaving are the PVs that go without wiping, since another holds their directory.
	leaving sets.Set[types.UID]
	// wiping are the PVs whose teardown has been allowed, and bound those that this controller has seen Bound.
	wiping, bound sets.Set[types.UID]
}

// New returns a ledger that follows the cache.
func New(cache *cluster.Cache) *Ledger {
	l := Over(cache)
	cache.Volumes.OnChange(func(change cluster.Change[*corev1.PersistentVolume]) {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.drafts, change.Object.Name)
		if change.Gone || !record.Doomed(change.Object) {
			l.leaving.Delete(change.Object.UID)
			l.wiping.Delete(change.Object.UID)
		}
		if change.Gone {
			l.bound.Delete(change.Object.UID)
		} else if change.Object.Status.Phase == corev1.VolumeBound {
			l.bound.Insert(change.Object.UID)
		}
	})
	return l
}

// Over returns a ledger over a cache that does not change.
func Over(cache *cluster.Cache) *Ledger {
	return &Ledger{
		cache: cache, drafts: map[string]Draft{}, busy: sets.New[string](),
		leaving: sets.New[types.UID](), wiping: sets.New[types.UID](), bound: sets.New[types.UID](),
	}
}

// SeenBound reports whether this controller has seen that very PV Bound.
func (l *Ledger) SeenBound(pv *corev1.PersistentVolume) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.bound.Has(pv.UID)
}

// Begin takes the sole right to work on a PV's directory, unless someone has it.
func (l *Ledger) Begin(pv string) (end func(), ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.busy.Has(pv) {
		return nil, false
	}
	l.busy.Insert(pv)
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.busy.Delete(pv)
	}, true
}

// Draft returns what is known of a volume in the making. Its helper has the last word on where it is.
func (l *Ledger) Draft(pv string) (Draft, bool) {
	l.mu.Lock()
	draft, ok := l.drafts[pv]
	l.mu.Unlock()
	helper, found := l.cache.Helpers.Find(task.Create, pv)
	if !found || ok && draft.SamePlace(helper.Volume) {
		return draft, ok
	}
	draft = Draft{Volume: helper.Volume, Started: true}
	draft.Note(helper.Verdict().Result)
	return draft, true
}

// Update notes how far a draft has come, unless its PV is stored already.
func (l *Ledger) Update(draft Draft) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if _, stored := l.cache.Volumes.Get(draft.PV); !stored {
		l.drafts[draft.PV] = draft
	}
}

// Withdraw begins a draft's rollback. From then on nobody may come to share its directory.
func (l *Ledger) Withdraw(draft Draft) {
	l.mu.Lock()
	defer l.mu.Unlock()
	draft.Withdrawn = true
	l.drafts[draft.PV] = draft
}

// Drafts returns the PV names of the drafts that are in memory.
func (l *Ledger) Drafts() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Collect(maps.Keys(l.drafts))
}

// FailRollback notes that a withdrawn draft's rollback has failed, and returns how many have.
func (l *Ledger) FailRollback(pv string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	draft, ok := l.drafts[pv]
	if draft.failedRollbacks++; ok {
		l.drafts[pv] = draft
	}
	return draft.failedRollbacks
}

// Forget frees a draft's directory.
func (l *Ledger) Forget(pv string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.drafts, pv)
}

// Promised returns every volume of ours that is stored on a node, and every one on its way there. Nil stands for shared filesystems.
func (l *Ledger) Promised(node *corev1.Node) (stored, coming []record.Volume) {
	name := ""
	if node != nil {
		name = node.Name
	}
	// Drafts come first: one that becomes a PV meanwhile is then seen twice, not missed.
	drafts := map[string]record.Volume{}
	note := func(v record.Volume) {
		if v.Shared == (node == nil) && (v.Shared || v.Node.Name == name) {
			drafts[v.PV] = v
		}
	}
	for _, helper := range l.cache.Helpers.On(name) {
		if helper.Action == task.Create {
			note(helper.Volume)
		}
	}
	l.mu.Lock()
	for _, draft := range l.drafts {
		note(draft.Volume)
	}
	l.mu.Unlock()

	for _, v := range l.cache.OurVolumesOn(node) {
		delete(drafts, v.PV)
		if !v.IsArchive() {
			stored = append(stored, v)
		}
	}
	for _, v := range drafts {
		coming = append(coming, v)
	}
	return stored, coming
}

// DraftsOn returns the PV names of the drafts on a node, whether or not their helpers are still there.
func (l *Ledger) DraftsOn(node string) []string {
	var names []string
	for _, helper := range l.cache.Helpers.On(node) {
		names = append(names, helper.Subject)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, draft := range l.drafts {
		if draft.Node.Name == node {
			names = append(names, draft.PV)
		}
	}
	return names
}
