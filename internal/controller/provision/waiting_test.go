package provision

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/controller/loop"
	"local-path-provisioner/internal/kube/kubetest"
)

func TestOnlyACloneThatWaitsForAPodIsToldAgainAndAgainThatItIsEmpty(t *testing.T) {
	type (
		claim = corev1.PersistentVolumeClaim
		class = storagev1.StorageClass
	)
	for name, c := range map[string]struct {
		change func(*claim, *class)
		events int
	}{
		"waiting":               {func(*claim, *class) {}, 2},
		"no clone":              {func(c *claim, _ *class) { c.Spec.DataSource = nil }, 0},
		"sent to a node":        {func(c *claim, _ *class) { c.Annotations[volume.AnnSelectedNode] = "a" }, 0},
		"bound":                 {func(c *claim, _ *class) { c.Spec.VolumeName = "pvc-copy" }, 0},
		"made at once":          {func(_ *claim, c *class) { c.VolumeBindingMode = new(storagev1.VolumeBindingImmediate) }, 0},
		"another provisioner's": {func(_ *claim, c *class) { c.Provisioner = "example.test/other" }, 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				clone := kubetest.Claim(kubetest.Volume("copy", "", "copy"))
				clone.Spec.DataSource = &corev1.TypedLocalObjectReference{Kind: "PersistentVolumeClaim", Name: "db"}
				waits := &class{ObjectMeta: metav1.ObjectMeta{Name: "class"}, Provisioner: kubetest.Provisioner, VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer)}
				c.change(clone, waits)
				recorder, told := kubetest.Events()
				go WaitingClones{loop.Env{Cache: kubetest.Cache(t, clone, waits), Events: recorder, Log: kubetest.Log()}}.Run(t.Context())

				// Before the first event expires, there must be a second.
				time.Sleep(59 * time.Minute)
				if len(told) < c.events || c.events == 0 && len(told) > 0 {
					t.Errorf("there are %d events, want %d", len(told), c.events)
				}
				for len(told) > 0 {
					if event := <-told; !strings.Contains(event, "CloneWaiting nothing is copied yet") || !strings.Contains(event, "ns/db") {
						t.Errorf("the event is %q", event)
					}
				}
			})
		})
	}
}
