package backup

import (
	"context"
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

func groupsOf(members []member, pods []corev1.Pod) (groups []group) {
	for _, g := range workload.Instants(members, func(m member) volume.Volume { return m.Volume }, pods) {
		groups = append(groups, g)
	}
	return groups
}

func (g group) claims() (claims []volume.Claim) {
	for _, m := range g {
		claims = append(claims, m.Claim)
	}
	return claims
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
			if m.IsSnapshot() {
				// Its node refuses one that has been deleted.
				continue
			}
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
