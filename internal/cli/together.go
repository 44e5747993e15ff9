package cli

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/ownership/placement"
	"local-path-provisioner/internal/workload"
)

// company is what ties one claim to a node: the claims that are used together with it, and the pods that use any of them.
type company struct {
	// claims holds each as namespace/name.
	claims sets.Set[string]
	pods   []corev1.Pod
}

// companyOf follows pods from a claim, and from the claims of its namespace that are already known to go with it.
func companyOf(claim volume.Claim, known []string, pods []corev1.Pod) company {
	c := company{claims: sets.New(claim.String())}
	for _, name := range known {
		c.claims.Insert(claim.Namespace + "/" + name)
	}
	for before := 0; before != c.claims.Len(); {
		before, c.pods = c.claims.Len(), nil
		for _, pod := range pods {
			if uses := kube.ClaimsOf(&pod); c.claims.HasAny(uses...) {
				c.claims.Insert(uses...)
				c.pods = append(c.pods, pod)
			}
		}
	}
	c.claims.Delete(claim.String())
	return c
}

// findCompany needs an inventory that has the claims. It goes on with what is known if the workloads cannot be read.
// A claim on a shared filesystem, or of a kind that every node can mount, ties nothing together.
func (s *session) findCompany(ctx context.Context, inv *inventory, claim volume.Claim, known []string) company {
	pods, err := workload.Pods(ctx, s.client, inv.cache, claim.Namespace)
	if err != nil {
		s.noteUnknownCompany(claim, err)
	}
	for i := range pods {
		pods[i].Spec.Volumes = slices.DeleteFunc(pods[i].Spec.Volumes, func(v corev1.Volume) bool {
			return v.PersistentVolumeClaim == nil || inv.mountsAnywhere(claim.Namespace+"/"+v.PersistentVolumeClaim.ClaimName)
		})
	}
	return companyOf(claim, known, pods)
}

func (s *session) noteUnknownCompany(claim volume.Claim, why error) {
	s.note("The workloads that use claim %s cannot be read, so an import may not put it on the node of their other claims: %v", claim, why)
}

func (inv *inventory) volumeOfClaim(key string) (*corev1.PersistentVolume, bool) {
	claim, ok := inv.cache.Claims.Get(key)
	if !ok {
		return nil, false
	}
	return inv.cache.Volumes.Get(claim.Spec.VolumeName)
}

func (inv *inventory) mountsAnywhere(claim string) bool {
	pv, bound := inv.volumeOfClaim(claim)
	return bound && volume.FromPV(pv).Shared
}

// nodeOfClaim returns the node that has a claim's directory or is about to get it, or "".
func (inv *inventory) nodeOfClaim(key string) string {
	pv, bound := inv.volumeOfClaim(key)
	if bound {
		if record, moves := inv.cache.MoveOf(pv.Name); moves {
			pv = record
		}
		node, err := inv.cache.Nodes.Locate(volume.FromPV(pv).Node)
		if err != nil || volume.PathOf(pv) == "" || volume.FromPV(pv).Shared {
			return ""
		}
		return node.Name
	}
	for _, h := range inv.holders {
		if h.pv == nil && h.lost == nil && h.Claim.String() == key {
			return h.Node.Name
		}
	}
	if claim, ok := inv.cache.Claims.Get(key); ok {
		return claim.Annotations[volume.AnnSelectedNode]
	}
	return ""
}

// placedClaim is a claim of the company that has a node.
type placedClaim struct{ claim, node string }

func (p placedClaim) String() string { return fmt.Sprintf("claim %s on %s", p.claim, p.node) }

func (c company) placed(inv *inventory) (placed []placedClaim) {
	for _, claim := range sets.List(c.claims) {
		if node := inv.nodeOfClaim(claim); node != "" {
			placed = append(placed, placedClaim{claim, node})
		}
	}
	return placed
}

// suits reports whether the pods' selectors, and the volumes that they have from other provisioners, allow a node.
func (c company) suits(inv *inventory, node *corev1.Node) bool {
	for _, pod := range c.pods {
		if match, _ := nodeaffinity.GetRequiredNodeAffinity(&pod).Match(node); !match {
			return false
		}
	}
	for claim := range c.claims {
		if pv, bound := inv.volumeOfClaim(claim); bound && storagehelpers.CheckNodeAffinity(pv, node.Labels) != nil {
			return false
		}
	}
	return true
}

// prefer returns the sites that suit the company or, if none does, all.
func (c company) prefer(inv *inventory, sites []placement.Site) []placement.Site {
	suitable := slices.DeleteFunc(slices.Clone(sites), func(site placement.Site) bool { return !c.suits(inv, site.Node) })
	if len(suitable) == 0 {
		return sites
	}
	return suitable
}
