//go:build movebench

package movebench

import (
	"fmt"
	"syscall"
	"testing"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	"golang.org/x/sys/unix"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/test/kit"
)

const snapshotFiles = 10

// busy keeps changing a small file, so that each snapshot needs a pause.
const busy = `(while :; do echo >>/data/log; usleep 10000; done) &
`

func TestSnapshotsAndRollbacks(t *testing.T) {
	const allowed = 2 * time.Second
	empty := downtimeWhenEmpty(t)
	for _, filesystem := range []kit.Filesystem{kit.Btrfs, kit.XFS, kit.Ext4} {
		t.Run(string(filesystem), func(t *testing.T) {
			e := kit.Exclusive(t).InstallWithSnapshots()
			class := e.Class
			if filesystem == kit.Btrfs {
				class = e.CreateClass(map[string]string{"subvolume": "true"})
			}
			if filesystem != kit.Ext4 {
				mountLargeDisk(e, filesystem)
			}
			dir := e.NodePath(kit.Node2, kit.DirOf(e.Provision("db", kit.Node2, kit.OfClass(class), kit.Sized("11Gi"), kit.Annotated(wire.AnnMaxPause, "30s"))))
			fill(e, dir, snapshotFiles, snapshotFiles, largeBytes)
			w := startWorkload(e, busy)
			if filesystem == kit.Ext4 {
				measureSecondSnapshot(e, dir)
			} else {
				measureManySnapshots(e, dir)
			}
			downtime := w.downtimeOf(func() {}, "rollback", "db", "--to", "s0")
			if t.Logf("the rollback had the workload down for %.1f s", downtime.Seconds()); downtime-empty > allowed {
				t.Errorf("that is %s more than for the move of an empty volume, and the target is %s", downtime-empty, allowed)
			}
		})
	}
}

// timeSnapshot returns the time from a VolumeSnapshot's creation until it is ready.
func timeSnapshot(e *kit.Env, name string) time.Duration {
	begun := time.Now()
	created := e.CreateSnapshot(name, "db")
	changes, err := e.Snapshots.VolumeSnapshots(e.Namespace).Watch(e.Ctx, metav1.SingleObject(created.ObjectMeta))
	e.Must(err)
	defer changes.Stop()
	for change := range changes.ResultChan() {
		if object, ok := change.Object.(*snapshotv1.VolumeSnapshot); ok && object.Status != nil && ptr.Deref(object.Status.ReadyToUse, false) {
			return time.Since(begun).Round(10 * time.Millisecond)
		}
	}
	e.T.Fatalf("snapshot %s has not become ready", name)
	return 0
}

func usedBytes(e *kit.Env, dir string) int64 {
	syscall.Sync()
	var disk unix.Statfs_t
	e.Must(unix.Statfs(dir, &disk))
	return int64(disk.Blocks-disk.Bfree) * int64(disk.Frsize) //nolint:unconvert // The width differs between architectures.
}

func measureManySnapshots(e *kit.Env, dir string) {
	const snapshots, oneIn, readyWithin, spaceFactor = 24, 1000, 3 * time.Second, 1.2
	before := usedBytes(e, dir)
	var times []time.Duration
	var changed int64
	for i := range snapshots {
		times = append(times, timeSnapshot(e, fmt.Sprint("s", i)))
		changed += rewrite(e, dir, snapshotFiles, oneIn, uint64(i))
	}
	factor := float64(usedBytes(e, dir)-before) / float64(changed)
	e.T.Logf("the snapshots were ready after %v", times)
	e.T.Logf("%d MiB were rewritten, and the disk's use grew by %.2f times that", changed>>20, factor)
	if median(times) > readyWithin {
		e.T.Errorf("the median is %s, and the target %s", median(times), readyWithin)
	}
	if factor > spaceFactor {
		e.T.Errorf("the target is %.1f times", spaceFactor)
	}
}

// measureSecondSnapshot changes one of the ten files.
func measureSecondSnapshot(e *kit.Env, dir string) {
	const share = 0.15
	measure := func(name string) (time.Duration, int64) {
		uncache(e, dir)
		before := usedBytes(e, dir)
		took := timeSnapshot(e, name)
		return took, usedBytes(e, dir) - before
	}
	firstTime, firstBytes := measure("s0")
	rewrite(e, dir, 1, 100, 0)
	secondTime, secondBytes := measure("s1")
	e.T.Logf("the first snapshot took %s and %d MiB, and the second %s and %d MiB", firstTime, firstBytes>>20, secondTime, secondBytes>>20)
	if secondTime.Seconds() > share*firstTime.Seconds() || float64(secondBytes) > share*float64(firstBytes) {
		e.T.Errorf("the target is %.0f%% of each", share*100)
	}
}
