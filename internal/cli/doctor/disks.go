package doctor

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/config"
	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/copies"
	"local-path-provisioner/internal/kube"
)

// checkDisks has each Bound volume prove itself, and looks on all nodes for copies that are newer than their PVs.
func (e Exam) checkDisks(ctx context.Context, cfg config.Config) {
	const check = "disks"
	finder := copies.Finder{Cache: kube.NewCache(e.Client, logrus.StandardLogger(), e.Install.Provisioner), Config: cfg, Runner: e.Runner, For: string(actionDoctor)}
	if err := finder.Cache.ListVolumes(ctx, e.Client); err != nil {
		e.cannotCheck(check, err)
		return
	}
	var volumes []volume.Volume
	for _, node := range finder.Cache.Nodes.List() {
		volumes = append(volumes, finder.InUse(node)...)
	}
	volumes = slices.DeleteFunc(volumes, func(v volume.Volume) bool {
		return e.Node != "" && v.Node.Name != e.Node || e.Class != "" && v.Class != e.Class
	})
	if len(volumes) == 0 {
		return
	}
	found := finder.Ask(ctx, finder.Nodes(), volumes, &wire.Search{})
	proved := 0
	for _, v := range volumes {
		_, answered := found.Proofs[v.PV]
		switch verdict := found.Judge(v); {
		case verdict.State != "" && e.settled(ctx, v):
			e.tell(Failed, "claim "+v.Claim.String(), fmt.Sprintf("%s: %s", verdict.State, verdict.Problem), verdict.Fix)
		case verdict.State == "" && answered:
			proved++
		}
	}
	for _, node := range slices.Sorted(maps.Keys(found.Unanswered)) {
		e.tell(Skipped, check, fmt.Sprintf("%s was not compared with the PVs: %v", node, found.Unanswered[node]), "")
	}
	if proved > 0 {
		e.tell(OK, check, fmt.Sprintf("%d of %d Bound volumes are where their PVs say", proved, len(volumes)), "")
	}
}

// settled is false for a volume whose verdict may stem from a move or a deletion that went on meanwhile.
func (e Exam) settled(ctx context.Context, v volume.Volume) bool {
	pvs := e.Client.CoreV1().PersistentVolumes()
	if record, err := pvs.Get(ctx, volume.MovePVName(v.PV), metav1.GetOptions{}); err == nil {
		if m, err := move.Of(record); err == nil && (m.Phase == move.Promoting || m.Phase == move.Switching) {
			return false
		}
	}
	pv, err := pvs.Get(ctx, v.PV, metav1.GetOptions{})
	return err == nil && pv.UID == v.UID && pv.Status.Phase == corev1.VolumeBound
}
