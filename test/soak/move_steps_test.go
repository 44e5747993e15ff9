//go:build soak

package soak

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"

	"local-path-provisioner/internal/api/move"
	record "local-path-provisioner/internal/api/volume"
	"local-path-provisioner/test/kit"
)

// This file has the steps by which members move volumes.

func askForMove(ctx context.Context, m *member) error {
	m.request.ID, m.request.Node, m.request.NoEvict = rand.String(5), otherNode(m.node), true
	return m.s.annotate(ctx, m.newest.pv, move.AnnRequest, move.Encode(m.request))
}

// course returns the state of the member's move while that lasts, and its outcome afterwards.
func (m *member) course(ctx context.Context) (state move.Move, err error) {
	pv, err := m.s.pvs().Get(ctx, record.MovePVName(m.newest.pv), metav1.GetOptions{})
	if err == nil {
		state, err = move.Of(pv)
		state.Outcome = ""
		return state, err
	} else if !apierrors.IsNotFound(err) {
		return state, err
	}
	if pv, err = m.s.pvs().Get(ctx, m.newest.pv, metav1.GetOptions{}); err != nil {
		return state, err
	}
	result := move.ResultOf(pv)
	state.Outcome, state.Message = result.Outcome, result.Message
	return state, kit.Expect(result.ID == m.request.ID, "the controller has not answered")
}

// advance waits until the move is in one of the phases, or has moved the volume. One that a fault has refused or failed is asked for again.
func (m *member) advance(ctx context.Context, phases ...move.Phase) (state move.Move, err error) {
	err = persist(ctx, fmt.Sprint("waiting for the move's end, or the phases ", phases), func() (err error) {
		if state, err = m.course(ctx); err != nil {
			return err
		}
		if state.Outcome == "" {
			return kit.Expect(slices.Contains(phases, state.Phase), "it is in the phase %s: %s", state.Phase, state.Message)
		}
		if state.Outcome == move.Moved {
			return nil
		}
		return errors.Join(fmt.Errorf("it ended as %s: %s", state.Outcome, state.Message), askForMove(ctx, m))
	})
	return state, err
}

// nearSwitch lets a move that was held come to its last pass or to its promotion. A fault that follows lands there or just after.
func nearSwitch(ctx context.Context, m *member) error {
	late := []move.Phase{move.LastPass, move.Promoting, move.Switching}
	_, err := m.advance(ctx, late[m.random.IntN(2):]...)
	return err
}

// bulk gives the next write more data than a copy sends in its first burst, which no bandwidth bounds.
// The bandwidth counts compressed bytes, so the text must not repeat.
func bulk(_ context.Context, m *member) error {
	var text strings.Builder
	for text.Len() < 3<<20 {
		text.WriteString(randomText(m.random))
	}
	m.content = content{text: text.String(), files: 2}
	return nil
}

// holdCopy begins a move whose first pass would take three minutes.
func holdCopy(ctx context.Context, m *member) error {
	m.request.Bandwidth = 16 << 10
	if err := askForMove(ctx, m); err != nil {
		return err
	}
	_, err := m.advance(ctx, move.Copying)
	return err
}

// hurry lets a copy that is held go on.
func hurry(ctx context.Context, m *member) error {
	m.request.Bandwidth = 0
	return m.s.annotate(ctx, m.newest.pv, move.AnnRequest, move.Encode(m.request))
}

func startIdlePod(ctx context.Context, m *member) error {
	return m.s.startPod(ctx, m.newest, kit.Idle, corev1.RestartPolicyNever, corev1.PodRunning)
}

// holdMove begins a move that has a whole copy and has fenced the PV, and then waits for a pod that does not end.
func holdMove(ctx context.Context, m *member) error {
	if err := startIdlePod(ctx, m); err != nil {
		return err
	}
	if err := askForMove(ctx, m); err != nil {
		return err
	}
	state, err := m.advance(ctx, move.Stopping)
	if err != nil {
		return err
	}
	if state.Outcome != "" {
		return errors.New("it was moved while its pod ran")
	}
	m.target = m.newest
	m.target.place = place{m.request.Node, state.Volumes[0].Target.Path}
	return m.s.verify(m.target)
}

// endPod lets a move that is held go on.
func endPod(ctx context.Context, m *member) error {
	return m.s.deletePod(ctx, m.newest, metav1.DeleteOptions{})
}

// forcePod is endPod for a node that may be gone.
func forcePod(ctx context.Context, m *member) error {
	return m.s.deletePod(ctx, m.newest, *metav1.NewDeleteOptions(0))
}

// finishMove awaits the volume on the other node, and its old directory in the archive.
func finishMove(ctx context.Context, m *member) (err error) {
	if _, err := m.advance(ctx); err != nil {
		return err
	}
	left := m.newest
	m.node = m.request.Node
	if m.newest, err = m.s.awaitServed(ctx, m.life, left); err != nil {
		return err
	}
	if m.former, err = m.s.awaitVacated(ctx, left, m.request.ID); err != nil {
		return err
	}
	return m.s.awaitPVGone(ctx, m.former.pv)
}

// moveStumbles waits until a move that lacks one of its disks has tried and failed at least once.
func moveStumbles(ctx context.Context, m *member) error {
	var state move.Move
	err := persist(ctx, "waiting for a try of the move to fail", func() (err error) {
		if state, err = m.course(ctx); err != nil {
			return err
		}
		return kit.Expect(state.Outcome != "" || state.Failures+state.Stops > 0, "it is in the phase %s: %s", state.Phase, state.Message)
	})
	if err != nil {
		return err
	}
	return kit.Expect(state.Outcome != move.Moved, "it was moved without one of its disks: %s", state.Message)
}

// cancelMove spares the run the tries that are left to a move which cannot succeed.
func cancelMove(ctx context.Context, m *member) error {
	err := persist(ctx, "cancelling the move", func() error {
		return kit.Gone(nil, m.s.pvs().Delete(ctx, record.MovePVName(m.newest.pv), metav1.DeleteOptions{}))
	})
	if err != nil {
		return err
	}
	return moveStumbles(ctx, m)
}

// targetIsKept wants the copy that a held move had made to be whole, after the controller has said that it keeps it.
func targetIsKept(ctx context.Context, m *member) error {
	if err := m.s.awaitWarning(ctx, m.claim, "CopyKept"); err != nil {
		return err
	}
	return m.s.verify(m.target)
}

// archiveIsKept is targetIsKept for the directory that a move has left.
func archiveIsKept(ctx context.Context, m *member) error {
	if err := m.s.awaitWarning(ctx, m.claim, "CopyKept"); err != nil {
		return err
	}
	return m.s.verify(m.former)
}
