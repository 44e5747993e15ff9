package backup

import (
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"local-path-provisioner/internal/admin"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/workload"
)

// member is one claim of an export.
type member struct {
	kube.Bound
	usedWith []string
}

// group is the members that one helper reads at one instant.
type group []member

// maxUsedWith keeps the names well inside what a helper pod's request can carry.
const maxUsedWith = 100

// usedWith returns the names of the claims that an import should find this one's node by.
func usedWith(inv *admin.Inventory, pods []corev1.Pod, claim volume.Claim) (names []string) {
	for _, key := range companionsAmong(inv, pods, claim, nil).claims {
		names = append(names, strings.TrimPrefix(key, claim.Namespace+"/"))
	}
	return names[:min(len(names), maxUsedWith)]
}

// groupsOf keeps the members' order. A volume on a shared filesystem is a group by itself, since its writers may be on any node.
func groupsOf(members []member, pods []corev1.Pod) (groups []group) {
	isShared := func(key string) bool {
		return slices.ContainsFunc(members, func(m member) bool { return m.Shared && m.Claim.String() == key })
	}
	for left := members; len(left) > 0; {
		first := left[0]
		together := workload.Together([]string{first.Claim.String()}, pods, func(use workload.Use) bool { return !isShared(use.Claim) })
		var g, rest group
		for _, m := range left {
			if together.Claims.Has(m.Claim.String()) && m.Node.Name == first.Node.Name {
				g = append(g, m)
			} else {
				rest = append(rest, m)
			}
		}
		groups, left = append(groups, g), rest
	}
	return groups
}

func (g group) claims() (claims []volume.Claim) {
	for _, m := range g {
		claims = append(claims, m.Claim)
	}
	return claims
}

// warnIfSplit names the claims that the group's own pods have besides.
func (g group) warnIfSplit(console admin.Console, pods []corev1.Pod) {
	has := func(key string) bool {
		return slices.ContainsFunc(g, func(m member) bool { return m.Claim.String() == key })
	}
	var others []string
	var user *corev1.Pod
	for i := range pods {
		keys := kube.ClaimsOf(&pods[i])
		if slices.ContainsFunc(keys, has) {
			if keys = slices.DeleteFunc(keys, has); len(keys) > 0 {
				others, user = append(others, keys...), &pods[i]
			}
		}
	}
	if user == nil {
		return
	}
	slices.Sort(others)
	console.Note("Warning: %s uses %s together with %s, which this copy does not have from the same instant. A database that spans them may not "+
		"recover from it. To copy a node's claims together, name them all, or their workload.",
		workload.Describe(user), ClaimWords(g.claims()), strings.Join(slices.Compact(others), ", "))
}

// spanningPod returns a pod that has claims in two of the groups, or nil.
func spanningPod(groups []group, pods []corev1.Pod) *corev1.Pod {
	groupOf := map[string]int{}
	for i, g := range groups {
		for _, m := range g {
			groupOf[m.Claim.String()] = i
		}
	}
	for i := range pods {
		spanned := sets.New[int]()
		for _, key := range kube.ClaimsOf(&pods[i]) {
			if g, exported := groupOf[key]; exported {
				spanned.Insert(g)
			}
		}
		if spanned.Len() > 1 {
			return &pods[i]
		}
	}
	return nil
}

func (g group) guard(s *admin.Session) *task.Guard {
	return &task.Guard{Confirm: func(ctx context.Context) error {
		for _, m := range g {
			if err := m.Guard(s.Client).Confirm(ctx); err != nil {
				return err
			}
		}
		return nil
	}}
}

// tidy outlasts an interrupt, since the helper that has gone may have left a workload frozen.
func (g group) tidy(ctx context.Context, s *admin.Session) {
	for _, m := range g {
		if _, err := s.Run(context.WithoutCancel(ctx), task.ForTidy(m.Volume, m.PV), nil); err != nil {
			s.Note("What the export has put aside on %s is left to the next helper there: %v", m.Node, err)
			return
		}
	}
}
