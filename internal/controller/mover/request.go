package mover

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/kube/events"
)

// This file has the requests that begin no move.

// amend gives a move that is under way the options of a second request for the same target. It reports false for any other request.
func (m *Mover) amend(ctx context.Context, pv, record *corev1.PersistentVolume, text string) (amended bool, err error) {
	first, ok := m.Cache.Volumes.Get(record.Annotations[move.AnnFirst])
	if !ok {
		return false, nil
	}
	running, unreadable := move.Of(first)
	if running.Asked == text && first.Annotations[move.AnnOptions] == "" {
		return true, m.answer(ctx, pv, nil)
	}
	request, wrong := move.ParseRequest(text)
	if unreadable == nil && wrong == nil && asksForTheSame(running, pv.Name, request) {
		options := kube.Fields{move.AnnOptions: move.Encode(request.Options())}
		if err := kube.PatchVolume(ctx, m.Client, first.Name, kube.Fields{"uid": first.UID, "annotations": options}); err != nil {
			return true, err
		}
		return true, m.answer(ctx, pv, nil)
	}
	return false, nil
}

func asksForTheSame(running move.Move, pv string, request move.Request) bool {
	i := slices.IndexFunc(running.Volumes, func(v move.Volume) bool { return v.Source.PV == pv })
	switch {
	case i < 0, running.Phase == move.Undoing, request.Failover, !maps.Equal(request.Snapshots, running.Snapshots):
		return false
	case running.Failover, running.ToStandby && request.Verify:
		return false
	case request.ID != "" && request.ID != running.ID, request.Node != "" && request.Node != running.Node:
		return false
	case request.Path != "" && request.Path != running.Path && path.Clean(request.Path) != running.Volumes[i].Target.Base:
		return false
	}
	return request.Promote == running.Promote && (request.DataIsThere || request.Promote) == running.DataIsThere
}

// newOptions returns the options that amend has left on the record, if the move does not have them yet.
func (r *run) newOptions() (options move.Options, ok bool) {
	m := r.State()
	if m.ToStandby && m.Phase == move.Switching {
		// A PV may say already whether the old directory is its standby.
		return options, false
	}
	record, ok := r.Cache.Volumes.Get(m.Name())
	ok = ok && json.Unmarshal([]byte(record.Annotations[move.AnnOptions]), &options) == nil
	return options, ok && options != m.Options()
}

// refuseOnClaim answers a request that was put on a claim. Tenants can edit claims, and only an admin may ask for a move.
func (m *Mover) refuseOnClaim(change kube.Change[*corev1.PersistentVolumeClaim]) {
	claim := change.Object
	text, asked := claim.Annotations[move.AnnRequest]
	told := change.Old != nil && change.Old.Spec.VolumeName != "" && change.Old.Annotations[move.AnnRequest] == text
	if change.Gone || !asked || told {
		return
	}
	if pv, ours := m.Cache.OurVolume(claim.Spec.VolumeName); ours {
		m.Events.Warn(volume.FromPV(pv).Claim.Ref(), events.MoveRefused, fmt.Sprintf("annotation %s has no effect on a claim; "+
			"an admin asks for a move by putting it on PV %s, or with `kubectl local-path move %s -n %s`", move.AnnRequest, pv.Name, claim.Name, claim.Namespace))
	}
}
