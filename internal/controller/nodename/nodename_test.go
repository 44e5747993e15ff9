package nodename

import (
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/controller/loop"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/kube/kubetest"
)

func TestClaimGetsTheNodeOfItsFirstPod(t *testing.T) {
	user := func(node string, second int64) *corev1.Pod {
		claim := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "db"}}
		return &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "on-" + node, CreationTimestamp: metav1.Unix(second, 0)},
			Spec:       corev1.PodSpec{NodeName: node, Volumes: []corev1.Volume{{Name: "data", VolumeSource: claim}}},
		}
	}
	for name, c := range map[string]struct {
		provisioner    string
		mode           storagev1.VolumeBindingMode
		selected, want string
	}{
		"it waits":              {kubetest.Provisioner, storagev1.VolumeBindingWaitForFirstConsumer, "", "first"},
		"it has a node":         {kubetest.Provisioner, storagev1.VolumeBindingWaitForFirstConsumer, "chosen", "chosen"},
		"it binds at once":      {kubetest.Provisioner, storagev1.VolumeBindingImmediate, "", ""},
		"another provisioner's": {"another", storagev1.VolumeBindingWaitForFirstConsumer, "", ""},
	} {
		synctest.Test(t, func(t *testing.T) {
			claim := kubetest.Claim(kubetest.Volume("db", c.selected, ""))
			class := &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: *claim.Spec.StorageClassName}, Provisioner: c.provisioner, VolumeBindingMode: &c.mode}
			client := kubetest.Client(class, claim, user("second", 2), user("first", 1), user("", 0))
			cache, _ := kubetest.Watch(t, client)
			go Selector{Env: loop.Env{Client: client, Cache: cache, Log: kubetest.Log()}, Pods: kube.NewPendingPods(client, kubetest.Log())}.Run(t.Context())
			time.Sleep(time.Second)
			if got, _ := cache.Claims.Get("ns/db"); got.Annotations[volume.AnnSelectedNode] != c.want {
				t.Errorf("%s: the claim has %v", name, got.Annotations)
			}
		})
	}
}
