package kube_test

import (
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	logtest "github.com/sirupsen/logrus/hooks/test"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"

	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/kube/kubetest"
)

func TestMissingSnapshotCRDsAreToldOnceAndWaitedFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var installed atomic.Bool
		client := kubetest.SnapshotClient(kubetest.SnapshotClass())
		client.PrependReactor("list", "*", func(clienttesting.Action) (bool, runtime.Object, error) {
			return !installed.Load(), nil, apierrors.NewNotFound(snapshotv1.Resource("volumesnapshots"), "")
		})
		cache, _ := kubetest.Unstarted(kubetest.Client())
		if err := cache.Snapshots.Unavailable(); !errors.Is(err, kube.ErrSnapshotsOff) {
			t.Errorf("switched off, it says %v", err)
		}
		if err := cache.ListSnapshots(t.Context(), client); !errors.Is(err, kube.ErrNoSnapshotCRDs) {
			t.Errorf("a command is told %v", err)
		}

		log, logged := logtest.NewNullLogger()
		cache.Snapshots = kube.NewSnapshots(client, log)
		if err := cache.Start(t.Context()); err != nil {
			t.Fatal(err)
		}
		time.Sleep(time.Hour)
		if err := cache.Snapshots.Unavailable(); !errors.Is(err, kube.ErrNoSnapshotCRDs) || len(logged.AllEntries()) != 1 {
			t.Errorf("it says %v, and has logged %d lines", err, len(logged.AllEntries()))
		}

		installed.Store(true)
		cache.Snapshots.AwaitFilled(t.Context())
		if _, err := cache.DefaultSnapshotClass(); err != nil || cache.Snapshots.Unavailable() != nil {
			t.Errorf("with the CRDs, it says %v and %v", err, cache.Snapshots.Unavailable())
		}
	})
}
