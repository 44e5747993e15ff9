package reservation

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/ownership"
)

// Directory returns a volume's directory with the other names that it has. That may take a task on its node.
func (s *Store) Directory(ctx context.Context, runner task.Runner, v volume.Volume) (ownership.Directory, error) {
	d := ownership.Directory{Volume: v}
	s.mu.Lock()
	others := s.state.Lookalikes(d)
	s.mu.Unlock()
	return ownership.FindAliases(ctx, runner, d, others)
}

// MayDestroy asks ownership.State.MayDestroy, with the reservations counted.
func (s *Store) MayDestroy(d ownership.Directory) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.state.MayDestroy(d)
}

// BeginDelete is MayDestroy for a Released PV whose deletion will act on the answer. After a yes, no clone may start from
// the directory. If another volume shares the directory, it records that only that volume's delete can wipe it.
func (s *Store) BeginDelete(d ownership.Directory) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	err := s.state.MayDestroy(d)
	if err == nil {
		s.state.Wiping.Insert(d.UID)
	} else if held, ok := errors.AsType[*ownership.HeldError](err); ok && held.Keeper != "" {
		s.state.WillNotWipe.Insert(d.UID)
	}
	return err
}

// SeenBound reports whether this controller has seen that very PV Bound.
func (s *Store) SeenBound(pv *corev1.PersistentVolume) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.bound.Has(pv.UID)
}
