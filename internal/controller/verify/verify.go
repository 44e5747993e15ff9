// Package verify compares the PVs with the nodes' disks whenever they may have come apart, and says where they have.
// It changes nothing but a PV's annotation volume.AnnDiskState, and has removed what a killed copy has left aside.
package verify

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/controller/loop"
	"local-path-provisioner/internal/copies"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/kube/events"
)

const (
	// gatherFor lets the changes of one start, or of one restore, share a round.
	gatherFor = 2 * time.Second
	// A node that lacks a volume is asked again after recheckAfter, and one that has not answered after retryAfter.
	recheckAfter = 30 * time.Second
	retryAfter   = 5 * time.Minute
	// remindEvery keeps a warning visible, since events expire after an hour.
	remindEvery = 30 * time.Minute

	// everywhere stands in for a node's name.
	everywhere = ""
)

// Verifier is also the prometheus.Collector of what it found.
type Verifier struct {
	loop.Env
	// allowMove says that any node may hold a copy of a volume, and not only its own.
	allowMove bool

	asked chan struct{}
	mu    sync.Mutex
	// due holds when each node is to be asked next.
	due map[string]time.Time
	// suspected holds when Suspect was last called for each node.
	suspected map[string]time.Time

	// told holds the last warning about each PV. Only Run uses it.
	told map[string]warning
}

type warning struct {
	copies.Verdict
	at time.Time
}

// New returns a verifier that takes calls of Suspect at once, and acts on them during Run.
func New(env loop.Env, allowMove bool) *Verifier {
	return &Verifier{
		Env: env, allowMove: allowMove, asked: make(chan struct{}, 1), told: map[string]warning{},
		due: map[string]time.Time{}, suspected: map[string]time.Time{everywhere: time.Now()},
	}
}

// Suspect has a node's disks verified soon.
func (v *Verifier) Suspect(node string) {
	v.mu.Lock()
	v.suspected[node] = time.Now()
	v.mu.Unlock()
	v.schedule(node, gatherFor)
}

// suspectedDuring reports whether one of a move's nodes was to be verified while the move lasted.
func (v *Verifier) suspectedDuring(m move.Move) bool {
	nodes := []string{everywhere, m.Node}
	for _, source := range m.Sources() {
		nodes = append(nodes, source.Node.Name)
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	return slices.ContainsFunc(nodes, func(node string) bool { return v.suspected[node].Add(gatherFor).After(m.Begun) })
}

func (v *Verifier) schedule(node string, after time.Duration) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if at, ok := v.due[node]; !ok || time.Until(at) > after {
		v.due[node] = time.Now().Add(after)
	}
	kube.Offer(v.asked, struct{}{})
}

// next returns the nodes that are due, or else how long it is until one is.
func (v *Verifier) next() (nodes []string, wait time.Duration) {
	v.mu.Lock()
	defer v.mu.Unlock()
	wait = time.Hour
	for _, at := range v.due {
		wait = min(wait, time.Until(at))
	}
	for node, at := range v.due {
		if wait <= 0 && time.Until(at) <= gatherFor {
			nodes = append(nodes, node)
			delete(v.due, node)
		}
	}
	return nodes, wait
}

// Run works until ctx ends.
func (v *Verifier) Run(ctx context.Context) {
	v.Cache.Volumes.OnChange(v.volumeChanged)
	v.Cache.Nodes.OnChange(func(change kube.Change[*corev1.Node]) {
		old, node := change.Old, change.Object
		if !change.Gone && kube.Ready(node) && (!kube.Ready(old) || old.Status.NodeInfo.BootID != node.Status.NodeInfo.BootID) {
			v.Suspect(node.Name)
		}
	})
	for ctx.Err() == nil {
		nodes, wait := v.next()
		if len(nodes) > 0 {
			v.round(ctx, nodes)
			continue
		}
		select {
		case <-ctx.Done():
		case <-v.asked:
		case <-time.After(wait):
		}
	}
}

func (v *Verifier) volumeChanged(change kube.Change[*corev1.PersistentVolume]) {
	old, pv := change.Old, change.Object
	if !volume.MadeBy(pv, v.Cache.Provisioner) {
		return
	}
	state, _ := move.Of(pv)
	switch {
	case change.Gone && len(state.Volumes) > 0 && (state.Outcome == move.Failed || v.suspectedDuring(state)):
		// Volumes are not judged during their move. This is no new suspicion, or each move of an evacuation would cause the next round.
		v.schedule(everywhere, gatherFor)
	case change.Gone || pv.Status.Phase != corev1.VolumeBound:
	case old == nil || old.UID != pv.UID:
		// A new PV is Pending at first. This one is from before the controller's start, or etcd has gone back to it.
		v.Suspect(everywhere)
	}
}

// round asks some nodes. If they show something new, it asks all, since the cause may be a copy elsewhere.
func (v *Verifier) round(ctx context.Context, nodes []string) {
	finder := v.Finder("volumes")
	var volumes []volume.Volume
	holders := sets.New[string]()
	for _, node := range v.Cache.Nodes.List() {
		for _, inUse := range finder.InUse(node) {
			volumes = append(volumes, inUse)
			holders.Insert(node.Name)
		}
	}
	all := finder.Nodes()
	if !v.allowMove || len(volumes) == 0 {
		all = sets.List(holders)
	}
	if slices.Contains(nodes, everywhere) {
		nodes = all
	}
	nodes = sets.List(sets.New(nodes...).Intersection(sets.New(all...)))
	found := finder.Ask(ctx, nodes, volumes, &wire.Search{})
	if len(nodes) < len(all) && v.allowMove && slices.ContainsFunc(volumes, func(vol volume.Volume) bool { return v.isNews(vol, found) }) {
		nodes = all
		found = finder.Ask(ctx, nodes, volumes, &wire.Search{})
	}
	if ctx.Err() != nil {
		return
	}
	for node, err := range found.Unanswered {
		// A node that is not Ready is asked when it is.
		if v.Cache.Nodes.IsReady(node) && !errors.Is(err, task.ErrNoBinary) {
			v.Log.WithError(err).WithField("node", node).Warn("Could not verify a node's volumes")
			v.schedule(node, retryAfter)
		}
	}
	maps.DeleteFunc(v.told, func(pv string, _ warning) bool { _, stored := v.Cache.Volumes.Get(pv); return !stored })
	for _, vol := range volumes {
		if err := v.publish(ctx, vol, found, len(nodes) == len(all)); err != nil {
			v.Log.WithError(err).WithField("pv", vol.PV).Warn("Could not record what a volume's disk shows")
			v.schedule(vol.Node.Name, recheckAfter)
		}
	}
	v.tidy(ctx, found.Untidy)
}

// tidy also covers a move that ended while its source's node or disk was away.
func (v *Verifier) tidy(ctx context.Context, untidy []volume.Volume) {
	for _, base := range untidy {
		if _, moving := v.Cache.MoveOf(base.PV); moving {
			continue
		}
		if _, err := v.Runner.Run(ctx, task.ForTidy(base, base.Node.Name), nil); err != nil && ctx.Err() == nil {
			v.Log.WithError(err).WithField("node", base.Node.Name).Warn("Could not remove what a copy has put aside")
		}
	}
}

// unchanged returns a volume's PV if that is still the one that was verified, and no move is changing its copies.
// A drill's PV is never judged, since it is there before its directory.
func (v *Verifier) unchanged(vol volume.Volume) (*corev1.PersistentVolume, bool) {
	pv, ok := v.Cache.Volumes.Get(vol.PV)
	_, moving := v.Cache.MoveOf(vol.PV)
	return pv, ok && !moving && !volume.IsScratch(pv) && pv.UID == vol.UID && pv.Status.Phase == corev1.VolumeBound && volume.FromPV(pv).Epoch == vol.Epoch
}

func (v *Verifier) isNews(vol volume.Volume, found copies.Findings) bool {
	pv, ok := v.unchanged(vol)
	return ok && found.Judge(vol).State != "" && (volume.DiskStateOf(pv) == "" || v.told[vol.PV].State == "")
}

// publish records a verdict. Only the word of all nodes lifts Outdated, since any of them may have the newer copy.
func (v *Verifier) publish(ctx context.Context, vol volume.Volume, found copies.Findings, askedAll bool) error {
	pv, ok := v.unchanged(vol)
	if !ok {
		return nil
	}
	was, verdict := volume.DiskStateOf(pv), found.Judge(vol)
	_, answered := found.Proofs[vol.PV]
	if was == volume.Outdated || verdict.State == volume.Outdated {
		v.schedule(everywhere, remindEvery)
	}
	switch {
	case was == volume.Outdated && !askedAll,
		was == volume.Outdated && verdict.State != volume.Outdated && len(found.Unanswered) > 0,
		verdict.State == "" && !answered:
		return nil
	case verdict.State == volume.Missing:
		v.schedule(vol.Node.Name, recheckAfter)
	}
	if verdict.State != was {
		var state any
		if verdict.State != "" {
			state = verdict.State
		}
		metadata := kube.Fields{"resourceVersion": pv.ResourceVersion, "annotations": kube.Fields{volume.AnnDiskState: state}}
		if err := kube.Patch(ctx, v.Client.CoreV1().PersistentVolumes().Patch, pv.Name, kube.Fields{"metadata": metadata}); err != nil {
			return kube.IgnoreNotFound(err)
		}
	}
	v.tell(vol, was, verdict)
	return nil
}

func (v *Verifier) tell(vol volume.Volume, was volume.DiskState, verdict copies.Verdict) {
	last := v.told[vol.PV]
	switch {
	case verdict.State == "":
		if delete(v.told, vol.PV); was != "" {
			v.Events.Tell(vol.Claim.Ref(), events.VolumeFound, "the volume is at "+vol.Where()+" again; restart the pods that started meanwhile")
		}
	case verdict.State != was || verdict != last.Verdict || time.Since(last.at) >= remindEvery:
		reason := events.VolumeMissing
		if verdict.State == volume.Outdated {
			reason = events.DisksAhead
		}
		v.told[vol.PV] = warning{verdict, time.Now()}
		v.Events.Warn(vol.Claim.Ref(), reason, verdict.Problem+"; "+verdict.Fix)
	}
}
