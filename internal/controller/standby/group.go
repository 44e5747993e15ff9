// Package standby gives claims the standbys that they ask for, and acts when their node is drained or dies.
//
// The Keeper makes and removes standbys, and records each on its volume's PV. Syncs turns those records into the duties of the nodes'
// helpers, and hears how they go. The Watcher asks for failovers and switch-overs, which package mover carries out.
package standby

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/api/move"
	api "local-path-provisioner/internal/api/standby"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/controller/loop"
	"local-path-provisioner/internal/kube"
)

// group is the volumes that are synced together, as their PVs record them.
type group struct {
	name string
	// members are sorted by the names of their PVs.
	members []member
	// source and standby are the nodes' names.
	source, standby string
	policy          api.Policy
}

type member struct {
	pv    *corev1.PersistentVolume
	claim api.Claim
	// Volume has its base and its node's present name, as far as those are known.
	volume.Volume
	standby volume.Standby
}

// boundClaim returns the claim of a PV that is in use, and is not being deleted.
func boundClaim(cache *kube.Cache, pv *corev1.PersistentVolume) (*corev1.PersistentVolumeClaim, bool) {
	claim, ok := cache.Claim(volume.FromPV(pv).Claim)
	// A PV that a move has just replaced is Pending for a moment.
	return claim, ok && claim.Spec.VolumeName == pv.Name && pv.Status.Phase != corev1.VolumeReleased && !volume.IsStandIn(pv)
}

// memberOf takes a PV and the claim that is bound to it.
func memberOf(env loop.Env, pv *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim) member {
	// A volume whose node is gone keeps that node's old name.
	v, _ := env.Finder("").Located(volume.FromPV(pv))
	standby, _ := volume.StandbyOf(pv)
	return member{pv: pv, claim: env.Cache.StandbyClaim(claim), Volume: v, standby: standby}
}

// groupsOf sorts PVs that have a standby into their groups. It reads only caches.
func groupsOf(env loop.Env, pvs []*corev1.PersistentVolume) []group {
	type key struct{ name, source, standby string }
	found := map[key][]member{}
	for _, pv := range pvs {
		claim, bound := boundClaim(env.Cache, pv)
		if !bound {
			continue
		}
		m := memberOf(env, pv, claim)
		k := key{m.standby.Group, m.Node.Name, m.standby.Copy.Node.Name}
		found[k] = append(found[k], m)
	}
	var groups []group
	for k, members := range found {
		slices.SortFunc(members, func(a, b member) int { return cmp.Compare(a.PV, b.PV) })
		g := group{name: k.name, members: members, source: k.source, standby: k.standby}
		// The keeper tells of a mistake.
		g.policy, _ = api.PolicyOf(g.claims()...)
		groups = append(groups, g)
	}
	slices.SortFunc(groups, func(a, b group) int { return cmp.Or(cmp.Compare(a.name, b.name), cmp.Compare(a.source, b.source)) })
	return groups
}

// groupWith returns the group that a PV is synced in.
func groupWith(env loop.Env, pv string) (group, bool) {
	groups := groupsOf(env, env.Cache.SyncedWith(pv))
	i := slices.IndexFunc(groups, func(g group) bool { return g.any(func(m member) bool { return m.PV == pv }) })
	if i < 0 {
		return group{}, false
	}
	return groups[i], true
}

func (g group) any(is func(member) bool) bool { return slices.ContainsFunc(g.members, is) }

func (g group) claims() (claims []api.Claim) {
	for _, m := range g.members {
		claims = append(claims, m.claim)
	}
	return claims
}

func (g group) claimRefs() (refs []volume.Claim) {
	for _, m := range g.members {
		refs = append(refs, m.Claim)
	}
	return refs
}

// runningMove returns the move that any member is in.
func (g group) runningMove(cache *kube.Cache) (move.Move, bool) {
	for _, m := range g.members {
		record, moving := cache.MoveOf(m.PV)
		if !moving {
			continue
		}
		if first, ok := cache.Volumes.Get(record.Annotations[move.AnnFirst]); ok {
			record = first
		}
		running, _ := move.Of(record)
		return running, true
	}
	return move.Move{}, false
}
