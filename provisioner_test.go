package main

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/kube/kubetest"
)

var succeeded = kubetest.Exited(0, "")

func TestPVComesAfterItsDirectoryAndGoesAfterItsData(t *testing.T) {
	inCluster(t, func(c *fakeCluster) {
		c.claim("db")
		create := c.helper(task.Create)
		if c.play(create, kubetest.Running); c.pv("pvc-db") != nil {
			c.Fatal("the PV is there before its directory")
		}
		if c.bind("db"); pathOf(c.pv("pvc-db")) != create.Volume.Path {
			c.Fatalf("the PV has the path %q", pathOf(c.pv("pvc-db")))
		}
		c.wantNoHelpers()

		c.release("db")
		if c.play(c.helper(task.Delete), kubetest.Exited(1, "disk on fire")); c.pv("pvc-db") == nil {
			c.Fatal("the PV went although its teardown failed")
		}
		c.wantEvent("disk on fire")
		c.pass(time.Second)
		if c.play(c.helper(task.Delete), succeeded); c.pv("pvc-db") != nil {
			c.Fatal("the PV stays")
		}
		c.wantNoHelpers()
	})
}

func TestClaimIsWokenAsSoonAsItsNodeIsReady(t *testing.T) {
	inCluster(t, func(c *fakeCluster) {
		c.setReady(corev1.ConditionFalse)
		c.claim("db")
		c.pass(10*time.Minute + 20*time.Second)
		c.wantEvent("node n is not Ready")
		c.wantNoHelpers()
		c.setReady(corev1.ConditionTrue)
		c.helper(task.Create)
	})
}

func TestPVOfALostNodeGoesWhenTheGracePeriodEnds(t *testing.T) {
	inCluster(t, func(c *fakeCluster) {
		c.bound("db")
		c.did(nil, c.client.CoreV1().Nodes().Delete(c.Context(), "n", metav1.DeleteOptions{}))
		c.release("db")
		if c.pass(5*time.Minute - time.Second); c.pv("pvc-db") == nil {
			c.Fatal("it went early")
		}
		if c.pass(2 * time.Second); c.pv("pvc-db") != nil {
			c.Fatal("it stays")
		}
		c.wantEvent("DataNotWiped")
	})
}

func TestCloneWaitsForItsSourceAndThenHoldsIt(t *testing.T) {
	inCluster(t, func(c *fakeCluster) {
		c.claim("source")
		c.claim("copy", func(claim *corev1.PersistentVolumeClaim) {
			claim.Spec.DataSource = &corev1.TypedLocalObjectReference{Kind: "PersistentVolumeClaim", Name: "source"}
		})
		c.wantEvent("must be Bound")
		c.bind("source")
		if from := c.helper(task.Create).Volume.Making.Source.Path; from != pathOf(c.pv("pvc-source")) {
			c.Fatalf("it copies %q", from)
		}

		c.release("source")
		if c.pass(time.Minute); len(c.helpers()) != 1 {
			c.Fatal("the source's teardown did not wait for the copy")
		}
		c.bind("copy")
		c.helper(task.Delete)
	})
}

func TestExpansionGrowsThePVAndThenTheClaim(t *testing.T) {
	inCluster(t, func(c *fakeCluster) {
		c.bound("db")
		c.patchClaim("db", `{"spec":{"resources":{"requests":{"storage":"5Mi"}}}}`)
		claim, err := c.client.CoreV1().PersistentVolumeClaims("ns").Get(c.Context(), "db", metav1.GetOptions{})
		if err != nil || claim.Status.Capacity.Storage().String() != "5Mi" || c.pv("pvc-db").Spec.Capacity.Storage().String() != "5Mi" {
			c.Errorf("the claim has %v, and the PV %v: %v", claim.Status.Capacity.Storage(), c.pv("pvc-db").Spec.Capacity.Storage(), err)
		}
	})
}

func TestArchiveIsPurgedOnTimeAcrossARestart(t *testing.T) {
	inCluster(t, func(c *fakeCluster) {
		c.did(c.client.StorageV1().StorageClasses().Patch(c.Context(), "class", types.MergePatchType,
			[]byte(`{"parameters":{"onDelete":"archive","archiveFor":"1h"}}`), metav1.PatchOptions{}))
		c.bound("db")
		c.release("db")
		c.play(c.helper(task.Archive), succeeded)
		name := volume.ArchivePVName("pvc-db")
		c.patchPV(name, `{"status":{"phase":"Released"}}`)
		c.stop()
		c.start()
		c.pass(59 * time.Minute)
		c.wantNoHelpers()
		if c.pass(time.Minute); c.helper(task.Delete).Volume.Path != pathOf(c.pv(name)) {
			c.Error("the teardown is not the archive's")
		}
	})
}
