package backup

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"local-path-provisioner/internal/admin"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/ownership/placement"
	"local-path-provisioner/internal/workload"
)

// companions are what ties one claim to a node: the other claims that are used together with it, and the pods that use any of them.
type companions struct {
	// claims holds each as namespace/name, sorted.
	claims []string
	pods   []*corev1.Pod
}

// findCompanions follows pods from a claim, and from the claims of its namespace that are known to go with it.
// It needs an inventory that has the claims. It goes on with what is known if the workloads cannot be read.
func findCompanions(ctx context.Context, s *admin.Session, inv *admin.Inventory, claim volume.Claim, known []string) companions {
	pods, err := workload.Pods(ctx, s.Client, inv.Cache, claim.Namespace)
	if err != nil {
		noteUnknownCompanions(s, claim, err)
	}
	return companionsAmong(inv, pods, claim, known)
}

func companionsAmong(inv *admin.Inventory, pods []corev1.Pod, claim volume.Claim, known []string) companions {
	start := []string{claim.String()}
	for _, name := range known {
		start = append(start, claim.Namespace+"/"+name)
	}
	// A claim on a shared filesystem, or of a kind that every node can mount, ties nothing together.
	ties := func(use workload.Use) bool {
		pv, bound := inv.Cache.VolumeOfClaim(use.Claim)
		mountsAnywhere := bound && volume.FromPV(pv).Shared
		return !use.Ephemeral && !mountsAnywhere
	}
	group := workload.Together(start, pods, ties)
	return companions{claims: group.Besides(claim.String()), pods: group.Pods}
}

func noteUnknownCompanions(console admin.Console, claim volume.Claim, why error) {
	console.Note("The workloads that use claim %s cannot be read, so an import may not put it on the node of their other claims: %v", claim, why)
}

// placedClaim is a companion that has a node.
type placedClaim struct{ claim, node string }

func (p placedClaim) String() string { return fmt.Sprintf("claim %s on %s", p.claim, p.node) }

func (c companions) placed(inv *admin.Inventory) (placed []placedClaim) {
	for _, claim := range c.claims {
		if node := nodeOfClaim(inv, claim); node != "" {
			placed = append(placed, placedClaim{claim, node})
		}
	}
	return placed
}

// nodeOfClaim returns the node that has a claim's directory or is about to get it, or "".
func nodeOfClaim(inv *admin.Inventory, key string) string {
	if pv, bound := inv.Cache.VolumeOfClaim(key); bound {
		return nodeOfPV(inv, pv)
	}
	for _, h := range inv.Holders {
		if h.Stored == nil && h.Lost == nil && h.Claim.String() == key {
			return h.Node.Name
		}
	}
	if claim, ok := inv.Cache.Claims.Get(key); ok {
		return claim.Annotations[volume.AnnSelectedNode]
	}
	return ""
}

// nodeOfPV returns the target's node for a volume that is being moved.
func nodeOfPV(inv *admin.Inventory, pv *corev1.PersistentVolume) string {
	if target, moving := inv.Cache.MoveOf(pv.Name); moving {
		pv = target
	}
	v := volume.FromPV(pv)
	node, err := inv.Cache.Nodes.Locate(v.Node)
	if err != nil || volume.PathOf(pv) == "" || v.Shared {
		return ""
	}
	return node.Name
}

// allow reports whether the pods' selectors, and the volumes that they have from other provisioners, allow a node.
func (c companions) allow(inv *admin.Inventory, node *corev1.Node) bool {
	for _, pod := range c.pods {
		if match, _ := nodeaffinity.GetRequiredNodeAffinity(pod).Match(node); !match {
			return false
		}
	}
	for _, claim := range c.claims {
		if pv, bound := inv.Cache.VolumeOfClaim(claim); bound && storagehelpers.CheckNodeAffinity(pv, node.Labels) != nil {
			return false
		}
	}
	return true
}

// prefer returns the sites that the companions allow or, if there is none, all.
func (c companions) prefer(inv *admin.Inventory, sites []placement.Site) []placement.Site {
	allowed := slices.DeleteFunc(slices.Clone(sites), func(site placement.Site) bool { return !c.allow(inv, site.Node) })
	if len(allowed) == 0 {
		return sites
	}
	return allowed
}
