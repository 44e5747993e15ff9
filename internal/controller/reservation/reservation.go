// Package reservation keeps track of the volumes that have a directory but no stored PV yet.
package reservation

import (
	"maps"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/ownership"
)

// Store owns the reservations, and has one method for each change of phase. It asks package ownership under its
// own lock, so that an answer and what follows from it are one step. It is safe for use by many goroutines.
type Store struct {
	// Freed, if set, hears of each reservation that ends without a PV.
	Freed func(volume.Volume)

	mu    sync.Mutex
	state ownership.State
	// locked are the PVs that someone works on, and bound those that this controller has seen Bound.
	locked sets.Set[string]
	bound  sets.Set[types.UID]
}

// NewStore returns a store that drops a reservation as soon as the cache shows its PV.
func NewStore(cache *kube.Cache, operations task.Store) *Store {
	s := &Store{locked: sets.New[string](), bound: sets.New[types.UID](), state: ownership.State{
		Cache: cache, Operations: operations, Reserved: map[string]volume.Reservation{}, WillNotWipe: sets.New[types.UID](), Wiping: sets.New[types.UID](),
	}}
	cache.Volumes.OnChange(func(change kube.Change[*corev1.PersistentVolume]) {
		s.mu.Lock()
		defer s.mu.Unlock()
		pv := change.Object
		delete(s.state.Reserved, pv.Name)
		if change.Gone || !volume.Reclaimable(pv) {
			s.state.WillNotWipe.Delete(pv.UID)
			s.state.Wiping.Delete(pv.UID)
		}
		if change.Gone {
			s.bound.Delete(pv.UID)
		} else if pv.Status.Phase == corev1.VolumeBound {
			s.bound.Insert(pv.UID)
		}
	})
	return s
}

// TryLock lets the caller alone work on a PV's directory, unless someone else does.
func (s *Store) TryLock(pv string) (unlock func(), ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.locked.Has(pv) {
		return nil, false
	}
	s.locked.Insert(pv)
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.locked.Delete(pv)
	}, true
}

// Get returns a PV's reservation. If a create operation disagrees with memory on where that is, the operation wins.
func (s *Store) Get(pv string) (volume.Reservation, bool) {
	s.mu.Lock()
	res, ok := s.state.Reserved[pv]
	s.mu.Unlock()
	op, found := s.state.Operations.Get(task.Create, pv)
	if !found || ok && res.SamePlace(op.Volume) {
		return res, ok
	}
	return reservationOf(op), true
}

// Remember keeps the reservation of a create operation that another controller started, in case its pod is deleted before it is adopted.
func (s *Store) Remember(op task.Operation) {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, known := s.state.Reserved[op.Subject]
	_, stored := s.state.Cache.Volumes.Get(op.Subject)
	if now, onRecord := s.state.Operations.Get(task.Create, op.Subject); !onRecord || now.ID != op.ID || known || stored {
		return
	}
	res := reservationOf(op)
	if _, wanted := s.state.Cache.Claim(res.Claim); op.Completed && !wanted {
		// It may have had a PV and a workload, which nothing else will show once the pod is gone.
		res.Making.OwnCopy, res.Making.Use = false, wire.MaybeUsed
	}
	s.state.Reserved[op.Subject] = res
}

func reservationOf(op task.Operation) volume.Reservation {
	return volume.Reservation{Volume: afterTry(op.Volume, op.Result), Phase: volume.Creating}
}

// afterTry records that a clone's directory was found empty, which is when its step Prepare passes.
func afterTry(v volume.Volume, result task.Result) volume.Volume {
	v.Making.OwnCopy = v.IsClone() && (v.Making.OwnCopy || result.Prepared)
	return v
}

// Reserve gives a volume its directory, unless another volume stands in the way or its source is going.
// From then on a clone holds its source's teardown back.
func (s *Store) Reserve(d ownership.Directory) (res volume.Reservation, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	res.Volume = d.Volume
	if res.Making.InUse, err = s.state.MayTake(d); err == nil {
		s.state.Reserved[res.PV] = res
	}
	return res, err
}

// Resume keeps a reservation, with changes to its volume, for another try.
func (s *Store) Resume(res volume.Reservation) { s.set(res.Volume, res.Phase) }

// Failed records a try that failed. A reservation that never reached the disk is dropped, so that the next try chooses afresh.
// One that is no longer offered, since its base path has left the config, is abandoned.
func (s *Store) Failed(res volume.Reservation, result task.Result, offered bool) {
	switch v := afterTry(res.Volume, result); {
	case res.Phase == volume.Reserved && !result.Started:
		s.Forget(res.PV)
	case offered:
		s.set(v, volume.Creating)
	default:
		s.set(v, volume.Abandoned)
	}
}

// Created records that the directory is complete, and returns the volume as its PV is to describe it.
func (s *Store) Created(res volume.Reservation, result task.Result) volume.Volume {
	v := afterTry(res.Volume, result)
	v.LimitID, v.HasMetadata, v.Copy = result.LimitID, result.Recorded, result.Consistency
	s.set(v, volume.Saving)
	return v
}

// Refused records that the API server will not store the PV.
func (s *Store) Refused(pv string) {
	if res, ok := s.Get(pv); ok {
		res.Making.Use = wire.NeverBound
		s.set(res.Volume, volume.Creating)
	}
}

// Abandon records that the claim needs another directory.
func (s *Store) Abandon(res volume.Reservation) {
	if !res.Phase.Unwanted() {
		s.set(res.Volume, volume.Abandoned)
	}
}

// BeginRollback keeps others from coming to share the directory.
func (s *Store) BeginRollback(res volume.Reservation) { s.set(res.Volume, volume.RollingBack) }

// Forget frees the directory.
func (s *Store) Forget(pv string) {
	s.mu.Lock()
	res, reserved := s.state.Reserved[pv]
	delete(s.state.Reserved, pv)
	s.mu.Unlock()
	if reserved && s.Freed != nil {
		s.Freed(res.Volume)
	}
}

// set does nothing once the PV is stored.
func (s *Store) set(v volume.Volume, phase volume.Phase) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, stored := s.state.Cache.Volumes.Get(v.PV); !stored {
		s.state.Reserved[v.PV] = volume.Reservation{Volume: v, Phase: phase}
	}
}

// Names returns the PV names of the reservations that are in memory.
func (s *Store) Names() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.state.Reserved))
}

// On returns the volumes that are being made on a node's own disks or, for "", on shared filesystems.
func (s *Store) On(node string) map[string]volume.Volume {
	found := map[string]volume.Volume{}
	add := func(v volume.Volume) {
		if v.Shared == (node == "") && (v.Shared || v.Node.Name == node) {
			found[v.PV] = v
		}
	}
	for _, op := range s.state.Operations.List(task.Filter{Node: node}) {
		if op.Action == task.Create {
			add(op.Volume)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, res := range s.state.Reserved {
		add(res.Volume)
	}
	return found
}

// Allocated returns every volume of ours that is stored on a node, and every one on its way there. Nil stands for shared filesystems.
func (s *Store) Allocated(node *corev1.Node) (stored, coming []volume.Volume) {
	name := ""
	if node != nil {
		name = node.Name
	}
	// Reservations come first: one that becomes a PV meanwhile is then seen twice, not missed.
	reserved := s.On(name)
	for _, v := range slices.Concat(s.state.Cache.OurVolumesOn(node), s.state.Cache.StandbysOn(node)) {
		if delete(reserved, v.PV); !v.IsArchive() {
			stored = append(stored, v)
		}
	}
	return stored, slices.Collect(maps.Values(reserved))
}
