package mover

import (
	"errors"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/controller/loop"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/kube/kubetest"
)

func TestRequestOnAClaimIsAnsweredOnceWithWhereItBelongs(t *testing.T) {
	v := kubetest.Volume("db", "a", "db")
	claim := func(pv, request string) *corev1.PersistentVolumeClaim {
		claim := kubetest.Claim(v)
		claim.Spec.VolumeName = pv
		if request != "" {
			claim.Annotations[move.AnnRequest] = request
		}
		return claim
	}
	cache := kubetest.Cache(t, kubetest.PV(v, corev1.VolumeBound))
	for name, c := range map[string]struct {
		old, now *corev1.PersistentVolumeClaim
		answered bool
	}{
		"annotated":                   {claim(v.PV, ""), claim(v.PV, "node: b"), true},
		"found at the start":          {nil, claim(v.PV, "node: b"), true},
		"bound after its annotation":  {claim("", "node: b"), claim(v.PV, "node: b"), true},
		"another request":             {claim(v.PV, "node: b"), claim(v.PV, "node: c"), true},
		"changed in another way":      {claim(v.PV, "node: b"), claim(v.PV, "node: b"), false},
		"without a request":           {nil, claim(v.PV, ""), false},
		"another provisioner's claim": {nil, claim("theirs", "node: b"), false},
	} {
		recorder, told := kubetest.Events()
		m := Mover{Env: loop.Env{Cache: cache, Events: recorder}}
		m.refuseOnClaim(kube.Change[*corev1.PersistentVolumeClaim]{Old: c.old, Object: c.now})
		var event string
		if len(told) > 0 {
			event = <-told
		}
		right := strings.HasPrefix(event, "Warning MoveRefused") && strings.Contains(event, "PV pvc-db") && strings.Contains(event, "move db -n ns")
		if c.answered && !right || !c.answered && event != "" {
			t.Errorf("%s: the event is %q", name, event)
		}
	}
}

func TestFailureOfOneClaimOfAGroupIsToldUnderItsOwnName(t *testing.T) {
	inWorld(t, func(w *world) {
		w.fail = func(t task.Task) error {
			if isLastPass(t) && t.Volume.PV == "pvc-wal" {
				return errors.New("the disk is full")
			}
			return nil
		}
		w.run(0)
		time.Sleep(time.Hour)
		for _, pv := range []string{"pvc-data", "pvc-wal"} {
			if result := move.ResultOf(w.pv(pv)); result.Outcome != move.Failed || !strings.Contains(result.Message, "claim ns/wal: the disk is full") {
				w.Errorf("%s has the result %+v", pv, result)
			}
		}
	})
}
