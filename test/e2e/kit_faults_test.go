//go:build e2e

package e2e

import (
	"os"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/test/kit"
)

// Other tests pass if nothing is lost, which they would also do if these faults did nothing.
func TestKitFaultsAreReal(t *testing.T) {
	if testing.Short() {
		t.Skip("this checks the test kit, and not the product")
	}
	e := kit.Exclusive(t)
	wantRestoreGoesBack(e)
	wantDisksLoseWrites(e)
}

func wantRestoreGoesBack(e *kit.Env) {
	maps := e.Client.CoreV1().ConfigMaps(e.Namespace)
	create := func(name string) *corev1.ConfigMap {
		made, err := maps.Create(e.Ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
		e.Must(err)
		return made
	}
	early := create("early")
	e.SaveEtcd()
	late := create("late")
	e.Must(maps.Delete(e.Ctx, early.Name, metav1.DeleteOptions{}))
	e.RestoreEtcd()

	e.Must(kit.Gone(maps.Get(e.Ctx, late.Name, metav1.GetOptions{})))
	back, err := maps.Get(e.Ctx, early.Name, metav1.GetOptions{})
	e.Must(err)
	wantText(e, "the restored object's version", back.ResourceVersion, early.ResourceVersion)
	watcher, err := maps.Watch(e.Ctx, metav1.ListOptions{ResourceVersion: late.ResourceVersion, TimeoutSeconds: new(int64(30))})
	e.Must(err)
	defer watcher.Stop()
	if first := <-watcher.ResultChan(); !apierrors.IsResourceExpired(apierrors.FromObject(first.Object)) {
		e.T.Errorf("a watch from before the restore went on with %v", first)
	}
}

func wantDisksLoseWrites(e *kit.Env) {
	var disks []*kit.Disk
	for _, filesystem := range []kit.Filesystem{kit.Ext4, kit.Btrfs} {
		disks = append(disks, e.AttachDisk(kit.Node2, e.Dir+"/"+string(filesystem), filesystem, "200M"))
	}
	missing := e.AttachDisk(kit.Node2, e.Dir+"/missing", kit.Ext4, "16M")
	for _, disk := range append(disks, missing) {
		e.OnNode(kit.Node2, `echo safe >"$1/synced"; sync -f "$1"`, disk.Dir)
	}
	for _, disk := range disks {
		e.WriteFile(kit.Node2, disk.Dir+"/unsynced", "at risk")
	}
	e.CutPower(kit.Node2)
	missing.Detach()
	e.PowerOn(kit.Node2)

	for _, disk := range disks {
		wantText(e, "the synced file", e.ReadFile(kit.Node2, disk.Dir+"/synced"), "safe")
		if text, _ := os.ReadFile(e.NodePath(kit.Node2, disk.Dir+"/unsynced")); len(text) > 0 {
			e.T.Errorf("a write to %s that was not synced outlasted the power cut", disk.Dir)
		}
	}
	if names := e.List(kit.Node2, missing.Dir); len(names) > 0 {
		e.T.Errorf("a detached disk shows %q", names)
	}
	missing.Attach()
	wantText(e, "the file of a disk that is back", e.ReadFile(kit.Node2, missing.Dir+"/synced"), "safe")
	missing.Destroy()
	if names := e.List(kit.Node2, missing.Dir); !slices.Equal(names, []string{"lost+found"}) {
		e.T.Errorf("the disk that replaced a destroyed one holds %q", names)
	}
}
