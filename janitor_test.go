package main

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/kube/kubetest"
)

func TestClaimDeletedWhileNoControllerRanIsRolledBack(t *testing.T) {
	inCluster(t, func(c *fakeCluster) {
		c.claim("db")
		c.play(c.helper(task.Create), kubetest.Running)
		c.stop()
		c.deleteClaim("db")
		c.start()
		create := c.helper(task.Create)
		if !stopped(create) || len(c.helpers()) != 1 {
			c.Fatal("want the create stopped before anything else")
		}
		c.play(create, kubetest.Exited(137, ""))
		rollback := c.helper(task.Rollback)
		if rollback.Volume.Path != create.Volume.Path || len(c.helpers()) != 2 {
			c.Fatal("want a rollback of that directory, with the create still on record")
		}
		c.play(rollback, succeeded)
		c.wantNoHelpers()
	})
}

func TestMovedClaimGoesOnAsSoonAsItsRollbackEnds(t *testing.T) {
	inCluster(t, func(c *fakeCluster) {
		c.did(c.client.CoreV1().Nodes().Create(c.Context(), kubetest.Node("m", "m"), metav1.CreateOptions{}))
		c.claim("db")
		c.play(c.helper(task.Create), kubetest.Exited(1, ""))
		c.patchClaim("db", `{"metadata":{"annotations":{"volume.kubernetes.io/selected-node":"m"}}}`)
		c.pass(5 * time.Second)
		c.play(c.helper(task.Rollback), succeeded)
		if node := c.helper(task.Create).Spec.NodeName; node != "m" {
			c.Errorf("the volume is made on %s", node)
		}
	})
}

func TestTeardownIsCalledOffWhenThePolicyBecomesRetain(t *testing.T) {
	inCluster(t, func(c *fakeCluster) {
		c.bound("db")
		c.release("db")
		c.helper(task.Delete)
		c.patchPV("pvc-db", `{"spec":{"persistentVolumeReclaimPolicy":"Retain"}}`)
		c.wantNoHelpers()
		if c.pass(time.Hour); c.pv("pvc-db") == nil {
			c.Error("the PV went")
		}
	})
}

func TestHelperOfANodeThatIsGoneIsRemoved(t *testing.T) {
	inCluster(t, func(c *fakeCluster) {
		c.claim("db")
		c.play(c.helper(task.Create), kubetest.Running)
		c.did(nil, c.client.CoreV1().Nodes().Delete(c.Context(), "n", metav1.DeleteOptions{}))
		c.wantNoHelpers()
	})
}

func TestCloneOnASharedFilesystemIsRolledBackThoughItsNodeIsGone(t *testing.T) {
	for name, want := range map[string]struct {
		state  corev1.ContainerState
		making volume.Making
	}{
		"an unfinished copy is discarded":   {kubetest.Running, volume.Making{OwnCopy: true}},
		"a finished one may have been used": {succeeded, volume.Making{Use: wire.MaybeUsed}},
	} {
		t.Run(name, func(t *testing.T) {
			inCluster(t, func(c *fakeCluster) {
				c.stop()
				v := kubetest.Volume("db", "gone", "db")
				v.Shared, v.Making = true, volume.Making{OwnCopy: true, Source: volume.Source{PV: "pvc-source", Base: v.Base, Path: v.Base + "/source"}}
				create := kubetest.Helper(c.T, task.ForCreate(v, volume.Owner{}))
				c.did(c.client.CoreV1().Pods(kubetest.System).Create(c.Context(), create.Pod, metav1.CreateOptions{}))
				c.play(c.helper(task.Create), want.state)
				c.start()

				rollback := c.helper(task.Rollback)
				if got := rollback.Volume; got.Path != v.Path || got.Making.OwnCopy != want.making.OwnCopy || got.Making.Use != want.making.Use {
					c.Errorf("%s is rolled back as %+v", got.Path, got.Making)
				}
				c.play(rollback, succeeded)
				c.wantNoHelpers()
			})
		})
	}
}

func TestHelperThatIsDeletedBeforeItsAdoptionIsStillRolledBack(t *testing.T) {
	inCluster(t, func(c *fakeCluster) {
		c.claim("db")
		create := c.helper(task.Create)
		c.play(create, kubetest.Running)
		c.stop()
		// Without its class, the next controller does not get round to the claim.
		c.did(nil, c.client.StorageV1().StorageClasses().Delete(c.Context(), "class", metav1.DeleteOptions{}))
		c.start()
		c.did(nil, c.client.CoreV1().Pods(kubetest.System).Delete(c.Context(), create.Name, metav1.DeleteOptions{}))
		c.deleteClaim("db")
		if got := c.helper(task.Rollback).Volume.Path; got != create.Volume.Path {
			c.Errorf("%s is rolled back", got)
		}
	})
}

func TestHelperThatCouldNotStartLeavesNothingToRollBack(t *testing.T) {
	inCluster(t, func(c *fakeCluster) {
		c.claim("db")
		c.play(c.helper(task.Create), corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ErrImagePull"}})
		c.wantEvent("cannot pull image")
		c.deleteClaim("db")
		c.wantNoHelpers()
	})
}
