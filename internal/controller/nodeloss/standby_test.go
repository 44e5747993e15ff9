package nodeloss

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/controller/loop"
	"local-path-provisioner/internal/kube/kubetest"
)

func TestStandbyOutranksRecreate(t *testing.T) {
	for name, c := range map[string]struct {
		node           string
		prepared, kept bool
	}{
		"it is there":          {"up", true, true},
		"its node is down":     {"down", true, true},
		"its node is gone too": {"other", true, false},
		"it was never made":    {"up", false, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			v, down := kubetest.Volume("db", "gone", "x"), kubetest.Node("down", "down")
			standby := kubetest.Standby(v, c.node, v.PV)
			standby.Prepared, down.Status.Conditions = c.prepared, nil
			client := kubetest.Client(
				kubetest.WithStandby(kubetest.PV(v, corev1.VolumeBound), standby), kubetest.Claim(v), kubetest.Node("up", "up"), down,
				&storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: v.Class}, Parameters: map[string]string{"onNodeLoss": "recreate"}},
				&corev1.Pod{
					ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "user"}, Status: corev1.PodStatus{Phase: corev1.PodPending},
					Spec: corev1.PodSpec{Volumes: []corev1.Volume{{VolumeSource: corev1.VolumeSource{
						PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "db"},
					}}}},
				},
			)
			cache, _ := kubetest.Watch(t, client)
			recorder, told := kubetest.Events()
			claims := &Claims{
				Env: loop.Env{Client: client, Cache: cache, Events: recorder}, Absence: NewAbsence(client, cache.Nodes, 0), AllowRecreate: true,
				queue: loop.NewQueue(kubetest.Log()), warned: map[string]time.Time{},
			}
			defer claims.queue.ShutDown()
			if err := claims.check(t.Context(), v.PV); err != nil || len(told) == 0 {
				t.Fatalf("%d events: %v", len(told), err)
			}
			_, err := client.CoreV1().PersistentVolumeClaims("ns").Get(t.Context(), "db", metav1.GetOptions{})
			if advice := <-told; (err == nil) != c.kept || strings.Contains(advice, "kubectl local-path failover db -n ns") != c.kept {
				t.Errorf("looking for the claim gives %v, after %q", err, advice)
			}
		})
	}
}
