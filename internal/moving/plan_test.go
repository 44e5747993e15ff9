package moving

import (
	"context"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"local-path-provisioner/config"
	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/kube/kubetest"
	"local-path-provisioner/internal/ownership"
)

// freeBytes has the nodes' disks. Each volume takes 10 bytes.
type freeBytes map[string]int64

func (f freeBytes) Run(_ context.Context, t task.Task, _ *task.Guard) (result task.Result, err error) {
	for _, base := range t.Request.Bases {
		report := wire.BaseReport{Path: base.Path, Missing: base.Path != kubetest.Base, FreeBytes: f[t.Volume.Node.Name], Used: map[string]int64{}}
		for _, v := range base.Volumes {
			report.Used[v.Dir] = 10
		}
		result.Report.Bases = append(result.Report.Bases, report)
	}
	return result, nil
}

func replica(name string, claims ...string) corev1.Pod {
	pod := corev1.Pod{Spec: corev1.PodSpec{NodeName: "old"}, ObjectMeta: metav1.ObjectMeta{
		Namespace: "ns", Name: name, Labels: map[string]string{"app": "db"}, OwnerReferences: []metav1.OwnerReference{{UID: "set", Controller: new(true)}},
	}}
	for _, claim := range claims {
		source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim}}
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{VolumeSource: source})
	}
	return pod
}

// scene has two replicas on the node old: db-0 with the claims a and b, and db-1 with c.
type scene struct {
	old, large, small *corev1.Node
	free              freeBytes
	pods              []corev1.Pod
	more              []runtime.Object
}

func plannerFor(t *testing.T, edit func(*scene)) *Planner {
	s := scene{
		old: kubetest.Node("old", "old"), large: kubetest.Node("large", "large"), small: kubetest.Node("small", "small"), free: freeBytes{"large": 1000, "small": 25},
		pods: []corev1.Pod{replica("db-0", "a", "b"), replica("db-1", "c")},
	}
	edit(&s)
	objects := append([]runtime.Object{s.old, s.large, s.small}, s.more...)
	for _, name := range []string{"a", "b", "c"} {
		v := kubetest.Volume(name, "old", name)
		claim := kubetest.Claim(v)
		claim.Spec.VolumeName = v.PV
		objects = append(objects, claim, kubetest.PV(v, corev1.VolumeBound))
	}
	cache, store := kubetest.Watch(t, kubetest.Client(objects...))
	return &Planner{
		State: ownership.State{Cache: cache, Operations: store}, Runner: s.free, Pods: s.pods,
		Config: config.Config{NodePathMap: []config.NodePaths{{Node: config.DefaultNode, Paths: []string{kubetest.Base}}}},
	}
}

func TestTargetsSuitThePodsAndHaveTheRoom(t *testing.T) {
	apart := &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{
		TopologyKey: corev1.LabelHostname, LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": "db"}},
	}}}}
	taint := corev1.Taint{Key: "gpu", Effect: corev1.TaintEffectNoSchedule}
	for name, c := range map[string]struct {
		edit          func(*scene)
		first, second string
	}{
		"replicas go apart":      {func(*scene) {}, "large", "small"},
		"or together, if forced": {func(s *scene) { s.free["small"] = 5 }, "large", "large"},
		"earlier plans count":    {func(s *scene) { s.free["large"] = 0 }, "small", "no room"},
		"both claims must fit":   {func(s *scene) { s.free["large"], s.free["small"] = 15, 15 }, "no room", "large"},
		"a taint":                {func(s *scene) { s.large.Spec.Taints = []corev1.Taint{taint} }, "small", "does not tolerate the taint gpu"},
		"a toleration": {func(s *scene) {
			s.large.Spec.Taints, s.pods[1].Spec.Tolerations = []corev1.Taint{taint}, []corev1.Toleration{{Key: "gpu", Operator: corev1.TolerationOpExists}}
		}, "small", "large"},
		"a cordon":              {func(s *scene) { s.small.Spec.Unschedulable = true }, "large", "large"},
		"a selector":            {func(s *scene) { s.pods[0].Spec.NodeSelector = map[string]string{corev1.LabelHostname: "small"} }, "small", "large"},
		"its own antipathy":     {func(s *scene) { s.free["small"], s.pods[1].Spec.Affinity = 0, apart }, "large", "anti-affinity"},
		"the other's antipathy": {func(s *scene) { s.free["small"], s.pods[0].Spec.Affinity = 0, apart }, "large", "anti-affinity"},
		"allowedTopologies": {func(s *scene) {
			s.more = append(s.more, &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: "class"}, AllowedTopologies: []corev1.TopologySelectorTerm{{
				MatchLabelExpressions: []corev1.TopologySelectorLabelRequirement{{Key: corev1.LabelHostname, Values: []string{"small"}}},
			}}})
		}, "small", "outside the allowedTopologies"},
		"a directory that is taken": {func(s *scene) {
			s.more = append(s.more, kubetest.PV(kubetest.Volume("other", "large", "b"), corev1.VolumeReleased))
		}, "small", "large"},
	} {
		t.Run(name, func(t *testing.T) {
			p := plannerFor(t, c.edit)
			for _, step := range []struct {
				claim, want string
				volumes     int
			}{{"a", c.first, 2}, {"c", c.second, 1}} {
				m, err := p.Choose(t.Context(), kubetest.Volume(step.claim, "old", step.claim), move.Request{})
				if err == nil {
					p.Accept(m)
				}
				if err == nil && (m.Node != step.want || len(m.Volumes) != step.volumes) ||
					err != nil && (p.disks[step.want] != nil || !strings.Contains(err.Error(), step.want)) {
					t.Errorf("claim %s: want %q, got %d volumes to %q: %v", step.claim, step.want, len(m.Volumes), m.Node, err)
				}
			}
		})
	}
}

func TestSharedFilesystemAndSecondMoveAreRefused(t *testing.T) {
	shared, a := kubetest.Volume("shared", "old", "shared"), kubetest.Volume("a", "old", "a")
	shared.Shared = true
	running := move.Move{Volumes: []move.Volume{{Source: a, Target: kubetest.Volume("a", "small", "a")}}}
	p := plannerFor(t, func(s *scene) {
		s.more = []runtime.Object{kubetest.PV(shared, corev1.VolumeBound), kubetest.Claim(shared), running.Record(running.Volumes[0], kubetest.Provisioner)}
	})
	for pv, want := range map[string]string{shared.PV: "shared filesystem", "pvc-a": "being moved already", "pvc-b": "being moved already; it would have to move with claim ns/b"} {
		if _, err := p.Plan(t.Context(), pv, move.Request{Node: "large"}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", pv, err, want)
		}
	}
	for _, node := range []string{"old", "small"} {
		orphan := ownership.Directory{Orphan: true, Volume: volume.Volume{Node: volume.Node{Name: node}, Base: a.Base, Path: a.Path}}
		if p.MayDestroy(orphan) == nil {
			t.Errorf("the move's directory on %s may be destroyed", node)
		}
	}
}

func TestEphemeralVolumeNeitherMovesNorHoldsItsPodBack(t *testing.T) {
	scratch := kubetest.Volume("db-1-scratch", "old", "scratch")
	p := plannerFor(t, func(s *scene) {
		claim := kubetest.Claim(scratch)
		claim.Spec.VolumeName = scratch.PV
		s.more = []runtime.Object{claim, kubetest.PV(scratch, corev1.VolumeBound)}
		s.pods[1].Spec.Volumes = append(s.pods[1].Spec.Volumes, corev1.Volume{Name: "scratch", VolumeSource: corev1.VolumeSource{Ephemeral: &corev1.EphemeralVolumeSource{}}})
	})
	if m, err := p.Plan(t.Context(), "pvc-c", move.Request{Node: "large"}); err != nil || len(m.Volumes) != 1 {
		t.Errorf("the pod's other claim moves with %d volumes: %v", len(m.Volumes), err)
	}
	if _, err := p.Plan(t.Context(), scratch.PV, move.Request{Node: "large"}); err == nil || !strings.Contains(err.Error(), "ephemeral") {
		t.Errorf("got %v", err)
	}
}

func TestAffinityAfterAMoveNeverMatchesTheOldNode(t *testing.T) {
	for zone, want := range map[string]string{"same": corev1.LabelHostname + "=large", "other": "zone=other"} {
		p := plannerFor(t, func(s *scene) {
			s.old.Labels["zone"], s.large.Labels["zone"] = "same", zone
			s.more = []runtime.Object{&storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: "class"}, Parameters: map[string]string{"nodeAffinityKey": "zone"}}}
		})
		if m, err := p.Plan(t.Context(), "pvc-c", move.Request{Node: "large"}); err != nil || m.Volumes[0].Target.Node.Label() != want {
			t.Errorf("want %s, got %+v: %v", want, m.Volumes, err)
		}
	}
}

func TestCarriedDirectoryMustBeTheVolumes(t *testing.T) {
	v := kubetest.Volume("a", "old", "a")
	for want, found := range map[string]wire.Found{
		"is empty": {Empty: true}, "unfinished copy": {UnfinishedCopy: true}, `belongs to volume "pvc-b"`: {Metadata: &wire.Metadata{PV: "pvc-b"}},
	} {
		if err := checkCarried(v, v, wire.BaseReport{Found: []wire.Found{found}}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if err := checkCarried(v, v, wire.BaseReport{Found: []wire.Found{{}}}); err != nil {
		t.Errorf("a volume that never had a metadata file is refused: %v", err)
	}
}
