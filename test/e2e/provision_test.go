//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/test/kit"
)

func TestClaimsMadeAtOnceEachRunTheirOwnSetup(t *testing.T) {
	t.Parallel()
	for _, count := range []int{3, 30} {
		t.Run(fmt.Sprint(count), func(t *testing.T) {
			e := kit.Parallel(t).Install(kit.WithConfig("setup", createLine+`echo "$VOL_DIR" >"$VOL_DIR/setup-ran"`))
			names := numbered("db", count)
			var mounts []kit.PodOption
			for _, name := range names {
				e.CreateClaim(name, kit.On(kit.Node2))
				mounts = append(mounts, kit.Mount(name, "/v/"+name))
			}
			for _, name := range names {
				dir := kit.DirOf(e.AwaitBound(name))
				wantText(e, "the directory", dir, usualDir(e, e.Claim(name)))
				wantFile(e, kit.Node2, dir+"/setup-ran", dir)
				if perm := e.Stat(kit.Node2, dir).Perm; perm != 0o777 {
					t.Errorf("%s has mode %o", dir, perm)
				}
			}
			if perm := e.Stat(kit.Node2, e.Base).Perm; perm != 0o700 {
				t.Errorf("the base has mode %o", perm)
			}
			e.RunPod("", `for dir in /v/*; do id -u >"$dir/writer" || exit; done`, mounts...)
			for _, pv := range e.PVs() {
				wantFile(e, kit.Node2, kit.DirOf(&pv)+"/writer", fmt.Sprint(kit.User))
			}

			e.Kubectl("delete", "pvc", "--all", "--wait=false")
			e.Await("every PV to go", func() error { return kit.Expect(len(e.PVs()) == 0, "%d are left", len(e.PVs())) })
			wantNoVolumes(e, e.Base)
			e.AwaitNoHelpers()
		})
	}
}

func TestDataOutlivesPodsInBothVolumeTypes(t *testing.T) {
	e := kit.Parallel(t).Install()
	for _, kind := range []string{"local", "hostpath"} {
		e.CreateClaim(kind, kit.Annotated("volumeType", strings.ToUpper(kind)))
		e.RunPod(kind, "echo kept >/data/f")
		pv := e.AwaitBound(kind)
		if isLocal := pv.Spec.Local != nil; isLocal != (kind == "local") {
			t.Errorf("claim %s got the source %+v", kind, pv.Spec.PersistentVolumeSource)
		}
		wantFile(e, kit.NodeOf(pv), kit.DirOf(pv)+"/f", "kept")
		wantText(e, "what the next pod reads", e.RunPod(kind, "cat /data/f"), "kept")
		deleteVolume(e, kit.NodeOf(pv), pv)
	}
}

func TestReadWriteOncePodReachesThePV(t *testing.T) {
	e := kit.Parallel(t).Needs("ReadWriteOncePod", "1.27").Install()
	pv := e.Provision("db", kit.Node2, kit.Accessed(corev1.ReadWriteOncePod))
	if !slices.Equal(pv.Spec.AccessModes, []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOncePod}) {
		t.Errorf("the PV has the modes %v", pv.Spec.AccessModes)
	}
	e.RunPod("db", "echo only >/data/f")
	wantFile(e, kit.Node2, kit.DirOf(pv)+"/f", "only")
}

func TestRetainKeepsTheData(t *testing.T) {
	e := kit.Parallel(t).Install()
	pv := e.Provision("db", kit.Node2, kit.OfClass(e.CreateClass(nil, kit.Retain)))
	e.WriteFile(kit.Node2, kit.DirOf(pv)+"/f", "kept")
	e.DeleteClaim("db")
	awaitPhase(e, pv.Name, corev1.VolumeReleased)
	deletePV(e, pv.Name)
	e.AwaitPVGone(pv.Name)
	e.AwaitNoHelpers()
	wantFile(e, kit.Node2, kit.DirOf(pv)+"/f", "kept")
}

func TestNeverEndingSidecarHoldsNothingUp(t *testing.T) {
	e := kit.Parallel(t).Install(kit.WithEnv("ALLOW_UNSAFE_HELPER_POD_TEMPLATE", "true"), kit.WithEnv("HELPERS_PER_NODE", "1"),
		kit.WithConfig("setup", `case $VOL_DIR in *_bad) exit 1;; esac`+"\n"+createLine),
		withSidecar())
	e.CreateClaim("bad", kit.On(kit.Node2))
	e.AwaitEvent("bad", "setup failed")
	pv := e.Provision("db", kit.Node2)
	e.DeleteClaim("bad")
	deleteVolume(e, kit.Node2, pv)
	e.AwaitNoHelpers()
}

func TestHelpersPerNodeAreBounded(t *testing.T) {
	e := kit.Parallel(t).Install(kit.WithEnv("HELPERS_PER_NODE", "2"), kit.WithConfig("setup", gateLine+createLine))
	names := numbered("queued", 6)
	for _, name := range names {
		e.CreateClaim(name, kit.On(kit.Node2))
	}
	awaitMetric(e, 2, "local_path_helpers", "state=running")
	awaitMetric(e, 4, "local_path_helpers", "state=waiting")
	if helpers := e.Helpers(); len(helpers) != map[bool]int{false: 2, true: 0}[kit.Resident()] {
		t.Fatalf("%d helpers exist", len(helpers))
	}

	openGate(e, kit.Node1)
	e.Provision("elsewhere", kit.Node1)
	openGate(e, kit.Node2)
	for _, name := range names {
		e.AwaitBound(name)
	}
}

func TestLongClaimNameAndFlatPattern(t *testing.T) {
	e := kit.Parallel(t).Install()
	long := strings.Repeat("a", 253)
	e.CreateClaim(long, kit.On(kit.Node2))
	flat := e.Provision("db", kit.Node2, withPattern(e, "{{ .PVC.Namespace }}_{{ .PVC.Name }}"))
	wantText(e, "the flat directory", kit.DirOf(flat), e.Base+"/"+e.Namespace+"_db")
	pv := e.AwaitBound(long)
	e.RunPod(long, "echo long >/data/f")
	wantFile(e, kit.Node2, kit.DirOf(pv)+"/f", "long")
	deleteVolume(e, kit.Node2, pv)
	deleteVolume(e, kit.Node2, flat)
}

func TestClaimTextStaysText(t *testing.T) {
	e := kit.Parallel(t).Install()
	const text = `a b;$$x $HOME 'q' "é" * -rf`
	pv := e.Provision("db", kit.Node2, withPattern(e, "{{ .PVC.Annotations.dir }}/{{ .PVName }}"), kit.Annotated("dir", text))
	if got := volumesIn(e, e.Base); !slices.Equal(got, []string{text}) {
		t.Fatalf("the base holds %q", got)
	}
	deleteVolume(e, kit.Node2, pv)
	wantNoVolumes(e, e.Base)
}

func TestSharedFilesystemWorksAsLocalType(t *testing.T) {
	e := kit.Parallel(t)
	e.Install(kit.WithConfig("config.json", kit.JSON(map[string]string{"sharedFileSystemPath": e.Shared})))
	e.CreateClaim("both", kit.OfClass(e.CreateClass(nil, kit.Immediate)), kit.Accessed(corev1.ReadWriteMany))
	pv := e.AwaitBound("both")
	if pv.Spec.Local == nil {
		t.Fatalf("the PV has the source %+v", pv.Spec.PersistentVolumeSource)
	}
	e.RunPod("both", "echo shared >/data/f", kit.ScheduledOn(kit.Node1))
	wantText(e, "what the other node reads", e.RunPod("both", "cat /data/f", kit.ScheduledOn(kit.Node2)), "shared")
	deleteVolume(e, kit.Node1, pv)
}

func TestSingleNodeSharingKeepsPodsTogether(t *testing.T) {
	e := kit.Parallel(t).Install()
	class := e.CreateClass(map[string]string{"allowSingleNodeSharing": "true"})
	e.Provision("many", kit.Node2, kit.OfClass(class), kit.Accessed(corev1.ReadWriteMany, corev1.ReadOnlyMany))
	for _, name := range []string{"one", "two"} {
		wantText(e, "the node of pod "+name, e.StartPod(name, "many").Spec.NodeName, kit.Node2)
	}
	e.Exec("one", "echo hello >/data/f")
	wantText(e, "what the second pod reads", e.Exec("two", "cat /data/f"), "hello")
}
