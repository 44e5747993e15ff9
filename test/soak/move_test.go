//go:build soak

package soak

import (
	"context"
	"errors"
	"fmt"
	"path"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"

	"local-path-provisioner/internal/api/move"
	record "local-path-provisioner/internal/api/volume"
	"local-path-provisioner/test/kit"
)

func (s *soak) moveOrSwitchOver(ctx context.Context, l *life, v volume) (volume, error) {
	if l.standby == "" {
		return s.move(ctx, l, v)
	}
	return s.switchOver(ctx, l, v)
}

// move takes a volume to the other node, and returns it as it is afterwards. A move that a fault has refused or failed is asked for again.
func (s *soak) move(ctx context.Context, l *life, v volume) (volume, error) {
	request := move.Request{Node: otherNode(v.node)}
	var result move.Result
	err := persist(ctx, "moving "+v.claim, func() (err error) {
		request.ID = rand.String(5)
		if result, err = s.tryMove(ctx, l, v.pv, request); err != nil {
			return err
		}
		return kit.Expect(result.Outcome == move.Moved || result.Outcome == move.Cancelled, "it ended with %+v", result)
	})
	if err != nil {
		return v, err
	}
	if result.Outcome == move.Moved {
		l.node = request.Node
	}
	now, err := s.awaitServed(ctx, l, v)
	if err != nil || result.Outcome != move.Moved || l.hadStandby && keptAsStandby(result.Message) {
		return now, err
	}
	if l.hadStandby && !s.mayHaveLostStandby(l, l.node) {
		return now, fmt.Errorf("its move has not used its standby: %s", result.Message)
	}
	old, err := s.awaitVacated(ctx, v, request.ID)
	if err != nil {
		return now, err
	}
	l.purged = append(l.purged, old)
	return now, s.purge(ctx, old)
}

// awaitServed returns a volume as it is after a move, when pods can use its data on the life's node.
func (s *soak) awaitServed(ctx context.Context, l *life, v volume) (volume, error) {
	now, err := s.adopt(ctx, l, v.claim)
	if err != nil {
		return now, err
	}
	now.size = v.size
	return now, persist(ctx, "reading the PV's node", func() error {
		pv, err := s.pvs().Get(ctx, v.pv, metav1.GetOptions{})
		if err != nil {
			return err
		}
		return kit.Expect(kit.NodeOf(pv) == l.node && !record.Fenced(pv), "after %+v, its affinity is %v", move.ResultOf(pv), pv.Spec.NodeAffinity)
	})
}

// awaitVacated returns the archive of the directory that a move has left, which must get there whole.
func (s *soak) awaitVacated(ctx context.Context, v volume, id string) (volume, error) {
	v.pv += "-moved-" + id
	old := s.archiveOf(v)
	return old, persist(ctx, "waiting for the archive "+path.Base(old.dir), func() error { return s.verify(old) })
}

// purge brings an archive's purge forward.
func (s *soak) purge(ctx context.Context, archive volume) error {
	return s.annotate(ctx, record.ArchivePVName(archive.pv), record.AnnPurgeAfter, "2000-01-01T00:00:00Z")
}

func (s *soak) annotate(ctx context.Context, pv, key, value string) error {
	patch := kit.JSON(map[string]any{"metadata": map[string]any{"annotations": map[string]string{key: value}}})
	return persist(ctx, "annotating "+pv, func() error {
		_, err := s.pvs().Patch(ctx, pv, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
		return err
	})
}

func (s *soak) tryMove(ctx context.Context, l *life, name string, request move.Request) (result move.Result, err error) {
	if err := s.annotate(ctx, name, move.AnnRequest, move.Encode(request)); err != nil {
		return result, err
	}
	err = persist(ctx, "waiting for the move's end", func() error {
		if _, err := s.pvs().Get(ctx, record.MovePVName(name), metav1.GetOptions{}); err == nil && l.cancelMove {
			time.Sleep(4 * l.delay)
			return errors.Join(errors.New("it is being cancelled"), s.pvs().Delete(ctx, record.MovePVName(name), metav1.DeleteOptions{}))
		} else if err := kit.Gone(nil, err); err != nil {
			return err
		}
		pv, err := s.pvs().Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		result = move.ResultOf(pv)
		return kit.Expect(result.ID == request.ID, "the controller has not answered")
	})
	return result, err
}
