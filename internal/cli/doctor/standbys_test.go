package doctor

import (
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"local-path-provisioner/config"
	"local-path-provisioner/internal/admin/admintest"
	"local-path-provisioner/internal/api/standby"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/kube/kubetest"
)

// standbyScene is a sound install with one claim on n1, whose standby on n2 is a minute old.
type standbyScene struct {
	off          bool
	claim, class map[string]string
	unrecorded   bool
	found        wire.FoundCopy
	replicasOn   []string
}

func (s standbyScene) findings(t *testing.T) string {
	t.Helper()
	bound, class := admintest.Bound("db", "n1"), admintest.Class("class", nil)
	bound[0].(*corev1.PersistentVolumeClaim).Annotations, class.Annotations = s.claim, s.class
	if !s.unrecorded {
		at := volume.Standby{ID: "s", Group: "pvc-db", Copy: kubetest.Volume("db", "n2", "db"), Prepared: true}
		bound[1].(*corev1.PersistentVolume).Annotations[volume.AnnStandbyCopy] = at.Encode()
	}
	objects := append([]runtime.Object{class, kubetest.Node("n1", "n1"), kubetest.Node("n2", "n2")}, bound...)
	for i, node := range s.replicasOn {
		objects = append(objects, &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: "system", Name: strings.Repeat("c", i+1), Labels: map[string]string{"app": "controller"}},
			Spec:       corev1.PodSpec{NodeName: node},
			Status:     corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}},
		})
	}
	e, said := examOf(objects...)
	var disks kubetest.Disks
	disks.Show("n2", wire.BaseReport{Copies: []wire.FoundCopy{s.found}})
	e.Runner, e.Install.Provisioner, e.Install.Flags.Standby = &disks, kubetest.Provisioner, !s.off
	e.checkStandbys(t.Context(), config.Config{}, true)
	return said.String()
}

func soundScene() standbyScene {
	s := standbyScene{claim: map[string]string{standby.AnnInterval: "10s"}, class: map[string]string{}, replicasOn: []string{"n1", "n2"}}
	s.found.PV, s.found.Dir, s.found.Role, s.found.ReadAt = "pvc-db", "db", wire.Standby, time.Now().Add(-time.Minute)
	return s
}

func TestEachFaultOfAStandbyIsOneFinding(t *testing.T) {
	for want, change := range map[string]func(*standbyScene){
		"warning claim ns/db: it asks for a standby, and standbys are switched off": func(s *standbyScene) { s.off = true },
		"warning claim ns/db: it asks for a standby, and has none":                  func(s *standbyScene) { s.unrecorded = true },
		"warning claim ns/db: its standby at /base/db on n2 has not had":            func(s *standbyScene) { s.found.Partial = true },
		"FAILED claim ns/db: its standby is not at":                                 func(s *standbyScene) { s.found.Dir = "other" },
		"standby-max-age allows 30s":                                                func(s *standbyScene) { s.claim[standby.AnnMaxAge] = "30s" },
		"FAILED claim ns/db: annotation":                                            func(s *standbyScene) { s.claim[standby.AnnInterval] = "10" },
		"FAILED class class: annotation":                                            func(s *standbyScene) { s.class[standby.AnnFailover] = "always" },
		"warning standbys: the controller is ready only on n1":                      func(s *standbyScene) { s.replicasOn = []string{"n1", "n1"} },
		"warning standbys: the controller is ready only on n2":                      func(s *standbyScene) { s.replicasOn = []string{"gone", "n2"} },
	} {
		s := soundScene()
		change(&s)
		said := s.findings(t)
		faults := slices.DeleteFunc(slices.Collect(strings.Lines(said)), func(line string) bool { return strings.HasPrefix(line, "ok ") })
		if len(faults) != 1 || !strings.Contains(faults[0], want) {
			t.Errorf("want only %q, and got:\n%s", want, said)
		}
	}
}

func TestSoundStandbysPass(t *testing.T) {
	if said := soundScene().findings(t); !strings.Contains(said, "ok standbys: 1 of 1") || !strings.Contains(said, "ok standbys: the controller is ready on n1, n2") {
		t.Errorf("got:\n%s", said)
	}
}

func TestNothingIsSaidOfStandbysThatNobodyWants(t *testing.T) {
	if said := (standbyScene{off: true, unrecorded: true}).findings(t); said != "" {
		t.Errorf("got:\n%s", said)
	}
}

func TestStandbysNeedTheirOwnPermissionsAndThoseOfMoves(t *testing.T) {
	e, _ := examOf()
	e.Install.Flags.Standby = true
	for _, lost := range []string{"standbys do not work", "volumes cannot be moved"} {
		if !slices.ContainsFunc(e.permissions(), func(p permission) bool { return p.lost == lost }) {
			t.Errorf("no permission is checked without which %s", lost)
		}
	}
}
