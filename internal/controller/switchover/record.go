package switchover

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/controller/loop"
	"local-path-provisioner/internal/kube/events"
)

// remindEvery keeps a warning visible, since events expire after an hour.
const remindEvery = 30 * time.Minute

// ErrOvertaken says that someone else has written the state. Whoever gets it must read the record again.
var ErrOvertaken = errors.New("the move's record has changed, or is gone")

// Record is the state of a group of volumes, as the PV that holds it was last read or written.
type Record struct {
	// UID tells that PV from a later one with its name.
	UID types.UID

	env   loop.Env
	mu    sync.Mutex
	state move.Move
	// saved is the state's text in the PV.
	saved string
	told  time.Time
}

// Open takes up the procedure where a record says that it is.
func Open(env loop.Env, record *corev1.PersistentVolume) (Procedure, error) {
	state, err := move.Of(record)
	return Procedure{Env: env, Record: &Record{UID: record.UID, env: env, state: state, saved: record.Annotations[move.AnnState]}}, err
}

// State returns a copy of the state.
func (r *Record) State() move.Move {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.cloneState()
}

func (r *Record) cloneState() move.Move {
	state := r.state
	state.Volumes = slices.Clone(state.Volumes)
	return state
}

// Save changes the state, if the PV still has the one that is known here. Of two controllers that overlap, only one gets past it.
func (r *Record) Save(ctx context.Context, change func(*move.Move)) error {
	// A write that is cut short may arrive all the same, and would then be taken for another's.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	r.mu.Lock()
	defer r.mu.Unlock()
	next := r.cloneState()
	change(&next)
	text, path := move.Encode(next), "/metadata/annotations/"+strings.ReplaceAll(move.AnnState, "/", "~1")
	patch := move.Encode([]map[string]string{{"op": "test", "path": path, "value": r.saved}, {"op": "replace", "path": path, "value": text}})
	if _, err := r.env.Client.CoreV1().PersistentVolumes().Patch(ctx, next.Name(), types.JSONPatchType, []byte(patch), metav1.PatchOptions{}); err != nil {
		return r.whyNotSaved(ctx, err)
	}
	r.state, r.saved = next, text
	return nil
}

// whyNotSaved looks at the record, since the API server answers a failed test of a patch just as it does a policy's refusal.
func (r *Record) whyNotSaved(ctx context.Context, cause error) error {
	stored, err := r.env.Client.CoreV1().PersistentVolumes().Get(ctx, r.state.Name(), metav1.GetOptions{})
	if err == nil && stored.Annotations[move.AnnState] == r.saved {
		return fmt.Errorf("PV %s cannot be updated: %w", stored.Name, cause)
	}
	return fmt.Errorf("%w: %w", ErrOvertaken, cause)
}

// Delayed tells the claims what holds their volumes up, unless that has just been told.
func (r *Record) Delayed(ctx context.Context, why string) {
	r.mu.Lock()
	known := r.state.Message == why && time.Since(r.told) < remindEvery
	if !known {
		r.told = time.Now()
	}
	r.mu.Unlock()
	if known || ctx.Err() != nil {
		return
	}
	for _, v := range r.State().Volumes {
		what := "the move to " + v.Target.Where()
		if v.Snapshot != nil {
			what = "the rollback to " + v.Chosen
		}
		r.env.Events.Warn(v.Source.Claim.Ref(), events.MoveDelayed, fmt.Sprintf("%s waits: %s", what, why))
	}
	if r.State().Phase != move.Undoing {
		_ = r.Save(ctx, func(m *move.Move) { m.Message = why }) // The next save that matters fails too.
	}
}

// Tell tells the claims what happens now.
func (r *Record) Tell(news string) {
	for _, v := range r.State().Volumes {
		what := "moving to " + v.Target.Where()
		if v.Snapshot != nil {
			what = "rolling back to " + v.Chosen
		}
		r.env.Events.Tell(v.Source.Claim.Ref(), events.Moving, fmt.Sprintf("%s: %s", what, news))
	}
}
