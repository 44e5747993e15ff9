package resize

import (
	"context"
	"errors"
	"strings"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/controller/loop"
	"local-path-provisioner/internal/controller/metrics"
	"local-path-provisioner/internal/controller/reservation"
	"local-path-provisioner/internal/kube/kubetest"
	"local-path-provisioner/internal/ownership/placement"
)

// node answers probes and sets limits.
type node struct {
	free, limit int64
	failure     error
}

func (n *node) Run(_ context.Context, t task.Task, _ *task.Guard) (task.Result, error) {
	if t.Observes() {
		return task.Result{Report: wire.Report{Bases: []wire.BaseReport{{Path: kubetest.Base, TotalBytes: n.free, FreeBytes: n.free}}}}, nil
	}
	if n.failure == nil {
		n.limit = t.Request.Bytes
	}
	return task.Result{}, n.failure
}

func TestClaimNeverShowsMoreThanItsLimit(t *testing.T) {
	const mi, gi = 1 << 20, 1 << 30
	for name, c := range map[string]struct {
		node              node
		forbidden, moving bool
		event             string
		size              int64
	}{
		"with room":                 {node: node{free: gi}, event: "now has 8Mi", size: 8 * mi},
		"on a full disk":            {node: node{free: 4 * mi}, event: "no room for 7.0 MiB", size: mi},
		"if the limit is not set":   {node: node{free: gi, failure: errors.New("quotas are off")}, event: "quotas are off", size: mi},
		"without leave to tell it":  {node: node{free: gi}, forbidden: true, event: "lacks patch", size: mi},
		"while its volume is moved": {node: node{free: gi}, moving: true, event: "being moved", size: mi},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			v := kubetest.Volume("db", "n", "db")
			v.LimitID, v.HasMetadata, c.node.limit = "project-1", true, mi
			claim := kubetest.Claim(v)
			claim.Spec.VolumeName, claim.Spec.Resources.Requests = v.PV, corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("8Mi")}
			claim.Status.Phase, claim.Status.Capacity = corev1.ClaimBound, corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Mi")}
			client := kubetest.Client(kubetest.Node("n", "n"), claim, kubetest.PV(v, corev1.VolumeBound))
			if m := (move.Move{Volumes: []move.Volume{{Source: v, Target: kubetest.Volume("db", "other", "db")}}}); c.moving {
				_ = client.Tracker().Add(m.Record(m.Volumes[0], kubetest.Provisioner))
			}
			client.PrependReactor("create", "selfsubjectaccessreviews", func(clienttesting.Action) (bool, runtime.Object, error) {
				return true, &authorizationv1.SelfSubjectAccessReview{Status: authorizationv1.SubjectAccessReviewStatus{Allowed: !c.forbidden}}, nil
			})
			cache, operations := kubetest.Watch(t, client)
			recorder, events := kubetest.Events()
			r := Resizer{
				Env:    loop.Env{Client: client, Cache: cache, Runner: &c.node, Events: recorder, Metrics: metrics.New("test")},
				Placer: placement.New(reservation.NewStore(cache, operations), &c.node, kubetest.Log()),
			}
			err := r.reconcile(t.Context(), v.Claim.String())

			pv, _ := client.CoreV1().PersistentVolumes().Get(t.Context(), v.PV, metav1.GetOptions{})
			claim, _ = client.CoreV1().PersistentVolumeClaims("ns").Get(t.Context(), "db", metav1.GetOptions{})
			if got := [3]int64{c.node.limit, pv.Spec.Capacity.Storage().Value(), claim.Status.Capacity.Storage().Value()}; got != [3]int64{c.size, c.size, c.size} {
				t.Errorf("limit, PV and claim have %d, want %d", got, c.size)
			}
			grown := c.size > mi
			if outdated := pv.Annotations[volume.AnnMetadataOutdated] != ""; outdated != grown || (err == nil) != grown {
				t.Errorf("its metadata file counts as outdated: %t; error: %v", outdated, err)
			}
			if event := <-events; !strings.Contains(event, c.event) {
				t.Errorf("the event is %q", event)
			}
		})
	}
}
