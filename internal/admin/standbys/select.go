// Package standbys finds the standbys that an admin's command is about, asks their disks how old they are, and says what a failover would lose.
package standbys

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/admin"
	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/volume"
)

// Member is a bound volume, with its node's present name, and its standby.
type Member struct {
	volume.Volume
	Standby volume.Standby
}

// Group is the volumes that are synced together, and so fail over together. The first one's PV takes the request.
type Group []Member

// From is the node that has the volumes.
func (g Group) From() string { return g[0].Node.String() }

// To is the node that has their standbys.
func (g Group) To() string { return g[0].Standby.Copy.Node.Name }

// Claims returns the members'.
func (g Group) Claims() (claims []volume.Claim) {
	for _, m := range g {
		claims = append(claims, m.Claim)
	}
	return claims
}

// Request names the standbys' node, so that it is refused if the group has failed over since it was read.
func (g Group) Request() move.Request {
	request := move.Request{Failover: true, Node: g.To(), With: map[string]string{}}
	for _, m := range g[1:] {
		request.With[m.PV] = ""
	}
	return request
}

// Selection is what a failover is asked for.
type Selection struct {
	Groups []Group
	// Without are the volumes that have no standby, or none with a directory yet.
	Without []volume.Volume
}

// Target is a node or a claim, as the admin has named it.
type Target struct {
	// Name may begin with node/ or pvc/.
	Name string
	// Namespace is a claim's. With OnlyNamespace, a node's claims in others are left out.
	Namespace     string
	OnlyNamespace bool
}

// Select returns the claims of a node, which may have been deleted, or one claim with the rest of its group. It needs an inventory with claims.
func Select(inv *admin.Inventory, target Target) (Selection, error) {
	all := boundVolumes(inv)
	named, err := target.resolve(inv, all)
	if err != nil {
		return Selection{}, err
	}
	var selection Selection
	for _, m := range named {
		if !m.Standby.Prepared {
			selection.Without = append(selection.Without, m.Volume)
		} else if !slices.ContainsFunc(selection.Groups, func(g Group) bool { return g[0].syncedWith(m) }) {
			selection.Groups = append(selection.Groups, groupOf(m, all))
		}
	}
	return selection, nil
}

// boundVolumes returns the install's, by claim.
func boundVolumes(inv *admin.Inventory) (all []Member) {
	for _, h := range inv.Holders {
		if inv.Ours(h) && !volume.IsStandIn(h.Stored) && h.Stored.Status.Phase == corev1.VolumeBound {
			standby, _ := volume.StandbyOf(h.Stored)
			all = append(all, Member{h.Volume, standby})
		}
	}
	for _, m := range beingSwapped(inv) {
		if !slices.ContainsFunc(all, func(other Member) bool { return other.PV == m.PV }) {
			all = append(all, m)
		}
	}
	slices.SortFunc(all, func(a, b Member) int { return cmp.Compare(a.Claim.String(), b.Claim.String()) })
	return all
}

// beingSwapped returns the volumes whose PVs a move is replacing. That lasts if the controller has died with their node.
func beingSwapped(inv *admin.Inventory) (all []Member) {
	for _, record := range inv.Cache.Volumes.List() {
		if !volume.IsRecord(record) || !volume.MadeBy(record, inv.Cache.Provisioner) {
			continue
		}
		m, _ := move.Of(record) // Only a move's first record has its state.
		for _, v := range m.Volumes {
			if v.Swapping != nil {
				standby, _ := volume.StandbyOf(v.Swapping)
				all = append(all, Member{v.Source, standby})
			}
		}
	}
	return all
}

func (m Member) syncedWith(other Member) bool {
	return other.Standby.Prepared && m.Standby.Group == other.Standby.Group &&
		m.Node.String() == other.Node.String() && m.Standby.Copy.Node.Name == other.Standby.Copy.Node.Name
}

func groupOf(one Member, all []Member) (group Group) {
	for _, m := range all {
		switch {
		case !one.syncedWith(m):
		case m.PV == m.Standby.Group:
			group = slices.Insert(group, 0, m)
		default:
			group = append(group, m)
		}
	}
	return group
}

func (t Target) resolve(inv *admin.Inventory, all []Member) ([]Member, error) {
	kind, name, hasKind := strings.Cut(t.Name, "/")
	if !hasKind {
		kind, name = "", t.Name
	}
	onNode := slices.DeleteFunc(slices.Clone(all), func(m Member) bool { return m.Shared || m.Node.String() != name })
	_, isNode := inv.Cache.Nodes.Get(name)
	isNode = isNode || len(onNode) > 0
	_, isClaim := inv.Cache.Claims.Get(t.Namespace + "/" + name)
	switch strings.ToLower(kind) {
	case "":
	case "node", "nodes", "no":
		if !isNode {
			return nil, fmt.Errorf("there is no node %q, and no volume is on one of that name", name)
		}
		isClaim = false
	case "pvc", "persistentvolumeclaim", "persistentvolumeclaims":
		return t.claim(inv, all, name)
	default:
		return nil, fmt.Errorf("%q is not NODE, CLAIM, node/NAME or pvc/NAME; give a claim's namespace with -n", t.Name)
	}
	switch {
	case isNode && isClaim:
		return nil, fmt.Errorf("%s is both a node and a claim in namespace %s; say node/%[1]s or pvc/%[1]s", name, t.Namespace)
	case isClaim:
		return t.claim(inv, all, name)
	case !isNode:
		return nil, fmt.Errorf("there is no node %q, and no claim of that name in namespace %s", name, t.Namespace)
	}
	return slices.DeleteFunc(onNode, func(m Member) bool {
		return t.OnlyNamespace && m.Claim.Namespace != t.Namespace || endsWithPod(inv, m.Claim)
	}), nil
}

func (t Target) claim(inv *admin.Inventory, all []Member, name string) ([]Member, error) {
	i := -1
	if claim, ok := inv.Cache.Claims.Get(t.Namespace + "/" + name); ok {
		i = slices.IndexFunc(all, func(m Member) bool { return m.PV == claim.Spec.VolumeName && m.Claim.String() == t.Namespace+"/"+name })
	}
	switch {
	case i < 0:
		return nil, fmt.Errorf("there is no claim %q with a volume of %s in namespace %s; `restore` makes a claim for a standby that has none",
			name, inv.Cache.Provisioner, t.Namespace)
	case all[i].Shared:
		return nil, fmt.Errorf("claim %s is on a shared filesystem, which every node has already", all[i].Claim)
	}
	return all[i : i+1], nil
}

// endsWithPod reports whether a claim is that of an ephemeral volume, which the pod's successor gets anew.
func endsWithPod(inv *admin.Inventory, name volume.Claim) bool {
	claim, ok := inv.Cache.Claims.Get(name.String())
	if !ok {
		return false
	}
	owner := metav1.GetControllerOf(claim)
	return owner != nil && owner.Kind == "Pod"
}
