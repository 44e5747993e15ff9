package nodeloss

import (
	"errors"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"local-path-provisioner/internal/controller/loop"
	"local-path-provisioner/internal/kube/kubetest"
)

// world is a lost node's claim that is due to be recreated, until a case changes one thing.
type world struct {
	claims *Claims
	live   *fake.Clientset
	class  *storagev1.StorageClass
	pod    *corev1.Pod
	grace  time.Duration
}

func TestClaimIsRecreatedOnlyWhenEverythingAgrees(t *testing.T) {
	liveNode := func(name, hostname string) func(*world) {
		return func(w *world) { _ = w.live.Tracker().Add(kubetest.Node(name, hostname)) }
	}
	failing := func(verb string) func(*world) {
		return func(w *world) {
			w.live.PrependReactor(verb, "nodes", func(clienttesting.Action) (bool, runtime.Object, error) { return true, nil, errors.New("timeout") })
		}
	}
	for name, change := range map[string]func(*world){
		"":                       func(*world) {},
		"class does not ask":     func(w *world) { w.class.Parameters = nil },
		"admin does not allow":   func(w *world) { w.claims.AllowRecreate = false },
		"within the grace":       func(w *world) { w.grace = time.Hour },
		"pod is running":         func(w *world) { w.pod.Status.Phase = corev1.PodRunning },
		"no pod needs it":        func(w *world) { w.pod.Spec.Volumes = nil },
		"node is back by name":   liveNode("gone", "other"),
		"node is back by label":  liveNode("rebuilt", "gone"),
		"look-up by name fails":  failing("get"),
		"look-up by label fails": failing("list"),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			v := kubetest.Volume("db", "gone", "x")
			recorder, _ := kubetest.Events()
			w := world{
				// Already warned, so that only the check just before deleting stands in the way.
				claims: &Claims{Env: loop.Env{Events: recorder}, AllowRecreate: true, queue: loop.NewQueue(kubetest.Log()), warned: map[string]time.Time{v.PV: time.Now()}},
				live:   kubetest.Client(kubetest.Claim(v)),
				class:  &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: v.Class}, Parameters: map[string]string{"onNodeLoss": "recreate"}},
				pod: &corev1.Pod{
					ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "user", UID: "pod"}, Status: corev1.PodStatus{Phase: corev1.PodPending},
					Spec: corev1.PodSpec{Volumes: []corev1.Volume{{VolumeSource: corev1.VolumeSource{
						PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "db"},
					}}}},
				},
			}
			defer w.claims.queue.ShutDown()
			change(&w)
			_ = w.live.Tracker().Add(w.pod)
			w.claims.Client, w.claims.Cache = w.live, kubetest.Cache(t, kubetest.PV(v, corev1.VolumeBound), kubetest.Claim(v), w.class)
			w.claims.Absence = NewAbsence(w.live, w.claims.Cache.Nodes, w.grace)
			_ = w.claims.check(t.Context(), v.PV)

			var deleted, want []string
			for _, action := range w.live.Actions() {
				if call, ok := action.(clienttesting.DeleteActionImpl); ok {
					deleted = append(deleted, string(*call.DeleteOptions.Preconditions.UID))
				}
			}
			if name == "" {
				want = []string{"db", "pod"}
			}
			if !slices.Equal(deleted, want) {
				t.Errorf("deleted the UIDs %q, want %q", deleted, want)
			}
		})
	}
}
