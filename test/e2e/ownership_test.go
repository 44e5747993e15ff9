//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"path"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/test/kit"
)

func metadataFile(base string, pv *corev1.PersistentVolume) string {
	return path.Join(base, metadataDir, strings.TrimPrefix(kit.DirOf(pv), base), pv.Name+".json")
}

func TestMetadataFileDescribesItsVolumeAndGoesWithIt(t *testing.T) {
	t.Parallel()
	for name, options := range map[string][]kit.Option{
		"default scripts": nil,
		"other scripts":   {kit.WithEnv("HELPER_IMAGE", kit.Busybox), kit.WithConfig("setup", `mkdir "$VOL_DIR"`), kit.WithConfig("teardown", `rm -r "${VOL_DIR%/*}"`)},
	} {
		t.Run(name, func(t *testing.T) {
			e := kit.Parallel(t).Install(options...)
			class := e.CreateClass(map[string]string{"pathPattern": byClaimName})
			pv := e.Provision("db", kit.Node2, kit.OfClass(class), kit.Sized("3Gi"), func(claim *corev1.PersistentVolumeClaim) {
				claim.Labels = map[string]string{"app": "shop"}
			})
			var file map[string]any
			e.Must(json.Unmarshal([]byte(e.ReadFile(kit.Node2, metadataFile(e.Base, pv))), &file))
			wantText(e, "the metadata", kit.JSON(file), kit.JSON(map[string]any{
				"version": 1, "directory": e.Namespace + "/db", "pv": pv.Name, "storageClass": class, "size": "3Gi",
				"accessModes": []string{"ReadWriteOnce"}, "reclaimPolicy": "Delete", "volumeType": "local",
				"claim": map[string]any{"namespace": e.Namespace, "name": "db", "labels": map[string]string{"app": "shop"}, "created": e.Claim("db").CreationTimestamp},
			}))
			deleteVolume(e, kit.Node2, pv)
			if left := e.List(kit.Node2, e.Base); len(left) > 0 {
				t.Errorf("the base holds %q", left)
			}
		})
	}
}

func TestPlainClaimTakesOneContainer(t *testing.T) {
	e := kit.Parallel(t).Install()
	pods, err := e.Client.CoreV1().Pods(e.System).Watch(e.Ctx, metav1.ListOptions{LabelSelector: kit.ActionLabel})
	e.Must(err)
	defer pods.Stop()
	pv := e.Provision("db", kit.Node2)
	awaitFile(e, metadataFile(e.Base, pv))
	deleteVolume(e, kit.Node2, pv)
	wantNoEvent(e, pv.Name, "DataNotWiped")
	for change := range pods.ResultChan() {
		pod := change.Object.(*corev1.Pod)
		if count := len(pod.Spec.InitContainers) + len(pod.Spec.Containers); count != 1 {
			t.Fatalf("%s has %d containers", pod.Name, count)
		}
		if pod.Labels[kit.ActionLabel] == "delete" {
			return
		}
	}
	t.Error("no teardown was seen")
}

func TestRetainedVolumeIsKeptUnderAnotherNameOfItsBase(t *testing.T) {
	t.Parallel()
	for name, link := range map[string]string{
		"symlink":                 `mv "$1" "$2" && ln -s "$2" "$1"`,
		"bind mount, no metadata": `rm -rf "$1/` + metadataDir + `" && mkdir "$2" && mount --bind "$1" "$2"`,
	} {
		t.Run(name, func(t *testing.T) {
			e := kit.Parallel(t).Install()
			old := e.Provision("db", kit.Node2, withPattern(e, byClaimName, kit.Retain))
			e.WriteFile(kit.Node2, kit.DirOf(old)+"/f", "data")
			e.DeleteClaim("db")
			e.AwaitClaimGone("db")
			moved := e.Dir + "/moved"
			e.OnNode(kit.Node2, link, e.Base, moved)
			e.Reconfigure(map[string]string{"config.json": kit.PathsConfig(moved)})

			pv := e.Provision("db", kit.Node2, withPattern(e, byClaimName))
			e.DeleteClaim("db")
			e.AwaitPVGone(pv.Name)
			wantFile(e, kit.Node2, kit.DirOf(pv)+"/f", "data")
			e.AwaitEvent(pv.Name, "DataNotWiped", old.Name)
			e.CreateClaim("around", kit.On(kit.Node2), kit.OfClass(e.CreateClass(map[string]string{"pathPattern": e.Namespace, "allowUnsafePathPattern": "true"})))
			e.AwaitEvent("around", "would overlap the directory of volume "+old.Name)
			e.DeleteClaim("around")

			setPolicy(e, old.Name, corev1.PersistentVolumeReclaimDelete)
			e.AwaitPVGone(old.Name)
			if left := e.List(kit.Node2, moved); len(left) > 0 {
				t.Errorf("the last PV left %q", left)
			}
		})
	}
}

func TestTeardownThatStartsLateLeavesTheNextVolumeAlone(t *testing.T) {
	t.Parallel()
	for name, options := range map[string][]kit.Option{
		"default scripts": nil,
		"another image":   {kit.WithEnv("HELPER_IMAGE", kit.Busybox)},
		"other scripts":   {kit.WithConfig("teardown", `rm -rf "$VOL_DIR"`)},
	} {
		t.Run(name, func(t *testing.T) {
			e := kit.Parallel(t)
			e.Install(append(options, kit.WithConfig("config.json", kit.JSON(map[string]string{"sharedFileSystemPath": e.Shared})))...)
			class := withPattern(e, byClaimName)
			old := e.Provision("db", kit.Node2, class)
			pods := e.Client.CoreV1().Pods(e.System)
			teardowns, err := pods.Watch(e.Ctx, metav1.ListOptions{LabelSelector: kit.ActionLabel + "=delete"})
			e.Must(err)
			defer teardowns.Stop()
			deleteVolume(e, kit.Node2, old)
			pv := e.Provision("db", kit.Node1, class)
			e.WriteFile(kit.Node1, kit.DirOf(pv)+"/f", "new")

			// This is the pod that a frozen node would start when it resumes. The controller no longer knows of it.
			late := (<-teardowns.ResultChan()).Object.(*corev1.Pod)
			late.ObjectMeta = metav1.ObjectMeta{Name: "late", Annotations: late.Annotations}
			_, err = pods.Create(e.Ctx, late, metav1.CreateOptions{})
			e.Must(err)
			e.Await("the late teardown to end", func() (err error) {
				if late, err = pods.Get(e.Ctx, "late", metav1.GetOptions{}); err != nil {
					return err
				}
				return kit.Expect(late.Status.Phase == corev1.PodFailed || late.Status.Phase == corev1.PodSucceeded, "it is %s", late.Status.Phase)
			})
			wantFile(e, kit.Node1, kit.DirOf(pv)+"/f", "new")
			deleteVolume(e, kit.Node1, pv)
		})
	}
}

func TestNodeRefusesADirectoryOfAVolumeThatTheClusterDoesNotKnow(t *testing.T) {
	e := kit.Parallel(t).Install()
	lost := e.Provision("db", kit.Node2, withPattern(e, byClaimName))
	e.WriteFile(kit.Node2, kit.DirOf(lost)+"/f", "data")
	adminLose(e, lost)
	stale := releasedPV(e, lost, kit.DirOf(lost))
	e.AwaitPVGone(stale)
	wantFile(e, kit.Node2, kit.DirOf(lost)+"/f", "data")
	e.AwaitEvent(stale, "DataNotWiped", "belongs to another volume", lost.Name)
}

func TestPVThatIsMadeWhileATeardownWaitsKeepsTheDirectory(t *testing.T) {
	e := kit.Parallel(t).Install(kit.WithEnv("HELPERS_PER_NODE", "1"), kit.WithConfig("setup", createLine+"case $VOL_DIR in *_slow) "+gateLine+"esac"))
	pv := e.Provision("db", kit.Node2)
	e.WriteFile(kit.Node2, kit.DirOf(pv)+"/f", "data")
	awaitFile(e, usualDir(e, e.CreateClaim("slow", kit.On(kit.Node2))))
	e.AwaitHelper("create", corev1.PodRunning)
	e.DeleteClaim("db")
	awaitMetric(e, 1, "local_path_helpers", "state=waiting")

	rescue := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: e.Unique("rescue")}, Spec: *pv.Spec.DeepCopy()}
	rescue.Spec.ClaimRef, rescue.Spec.StorageClassName, rescue.Spec.PersistentVolumeReclaimPolicy = nil, "", corev1.PersistentVolumeReclaimRetain
	e.Apply(rescue)
	awaitPhase(e, rescue.Name, corev1.VolumeAvailable)
	openGate(e, kit.Node2)
	e.AwaitPVGone(pv.Name)
	wantFile(e, kit.Node2, kit.DirOf(pv)+"/f", "data")
	e.AwaitEvent(pv.Name, "DataNotWiped", rescue.Name)
}

func TestOrphansWhoseNamesAreNotUTF8AreToldApartAndRemoved(t *testing.T) {
	e := kit.Parallel(t).Install()
	one, two := e.Base+"/caf\xe9", e.Base+"/caf\xe8"
	e.WriteFile(kit.Node2, one+"/f", "one")
	e.WriteFile(kit.Node2, two+"/f", "two")
	adminWant(e, 0, []string{"orphans"}, fmt.Sprintf("%q", one), fmt.Sprintf("%q", two))
	adminWant(e, 1, []string{"restore", one, "--claim", "db", "-n", e.Namespace}, "rename the directory")
	adminWant(e, 0, []string{"orphans", "remove", one, "--yes"})
	wantFile(e, kit.Node2, two+"/f", "two")
	adminWant(e, 0, []string{"orphans", "remove", fmt.Sprintf("%q", two), "--yes"})
	wantNoVolumes(e, e.Base)
}

func TestOrphansListsSixtyThousandDirectories(t *testing.T) {
	const count = 60000
	e := kit.Parallel(t).Install()
	e.MountDisk(kit.Node2, e.Base, kit.Tmpfs, "64M")
	e.OnNode(kit.Node2, `cd "$1" && seq "$2" | xargs mkdir`, e.Base, fmt.Sprint(count))
	if lines := strings.Count(e.Run("timeout", "3m", kit.Binary(), "orphans", "--provisioner-name", e.Provisioner), "\n"); lines != 1+count {
		t.Errorf("it printed %d lines", lines)
	}
}

func TestMetadataFileGoesUnderATeardownScriptThatCameLater(t *testing.T) {
	e := kit.Parallel(t).Install()
	pv := e.Provision("db", kit.Node2)
	awaitFile(e, metadataFile(e.Base, pv))
	e.Reconfigure(map[string]string{"teardown": `rm -r "$VOL_DIR"`})
	deleteVolume(e, kit.Node2, pv)
	wantText(e, "what the base holds", strings.Join(e.List(kit.Node2, e.Base), " "), "")
}
