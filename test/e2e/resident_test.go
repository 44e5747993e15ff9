//go:build e2e

package e2e

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/rpc/jsonrpc"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/test/kit"
)

// wantOnlyResidents fails if the controller has ever started a helper pod for one operation.
func wantOnlyResidents(e *kit.Env) {
	e.T.Helper()
	events, err := e.Client.CoreV1().Events(e.System).List(e.Ctx, metav1.ListOptions{FieldSelector: "reason=Created"})
	e.Must(err)
	var residents int
	for _, event := range events.Items {
		if name := event.InvolvedObject.Name; strings.HasPrefix(name, "helper-pod-resident-") {
			residents++
		} else if strings.HasPrefix(name, "helper-pod-") {
			e.T.Errorf("helper pod %s has run", name)
		}
	}
	if residents == 0 {
		e.T.Error("no event tells of a resident helper")
	}
}

func TestResidentDoesEveryPlainTaskWithoutAPod(t *testing.T) {
	e := kit.Parallel(t).Install(kit.WithResident(), kit.WithEnv("SURVEY_INTERVAL", "2s"))
	if len(e.Residents()) > 0 {
		t.Fatal("a helper was started before there was work")
	}
	class := e.CreateClass(map[string]string{"requireRoom": "true", "onDelete": "archive", "archiveFor": "1s", "pathPattern": byClaimName})
	pv := e.Provision("db", kit.Node2, kit.OfClass(class))
	e.OnNode(kit.Node2, `head -c 15M /dev/urandom >"$1/f"`, kit.DirOf(pv))
	e.AwaitEvent("db", "VolumeNearlyFull")
	request(e, "db", "32Mi")
	awaitSize(e, "db", "32Mi")
	deleteVolume(e, kit.Node2, pv)
	e.Await("the purge", func() error {
		left := e.List(kit.Node2, e.Base)
		return kit.Expect(len(left) == 0 && len(e.PVs()) == 0, "the base holds %q", left)
	})
	wantOnlyResidents(e)

	helper := e.AwaitResident(kit.Node2)
	if *helper.Spec.AutomountServiceAccountToken || len(e.Residents()) != 1 {
		t.Errorf("there are %d helpers, and this one's token is mounted: %t", len(e.Residents()), *helper.Spec.AutomountServiceAccountToken)
	}
	adminWant(e, 0, []string{"doctor", "--node", kit.Node2, "--class", e.Class}, "node node2: work goes to the resident helper "+helper.Name)
	e.Kubectl("-n", e.System, "delete", "configmap", e.ConfigMap, "--wait=false")
	e.Kubectl("-n", e.System, "delete", "deployment", e.Deployment, "--cascade=foreground")
	e.Await("the helper to go with the install", func() error {
		return kit.Gone(e.Client.CoreV1().Pods(e.System).Get(e.Ctx, helper.Name, metav1.GetOptions{}))
	})
}

func TestResidentTakesNoWorkFromAnotherPod(t *testing.T) {
	e := kit.Parallel(t).Install(kit.WithResident())
	e.Provision("db", kit.Node2)
	helper := e.AwaitResident(kit.Node2)
	address := net.JoinHostPort(helper.Status.PodIP, fmt.Sprint(wire.ResidentPort))
	job := wire.Job{ID: "x", Name: "x", Steps: []wire.JobStep{{Command: []string{"/bin/sh", "-c", "echo >" + e.Base + "/ran"}}}}

	plain := kit.JSON(map[string]any{"id": 1, "method": wire.StartJob, "params": []any{job}})
	e.RunPod("", fmt.Sprintf(`echo '%s' | nc -w 5 %s %d`, plain, helper.Status.PodIP, wire.ResidentPort))

	// The test's own network is routed to the pods', so it stands for a pod that speaks the protocol well.
	stranger, err := wire.NewIdentity()
	e.Must(err)
	start := func(ctx context.Context) error {
		conn, err := (&tls.Dialer{Config: stranger.TLS(func(string) bool { return true })}).DialContext(ctx, "tcp", address)
		if err != nil {
			return err
		}
		defer conn.Close()
		return jsonrpc.NewClient(conn).Call(string(wire.StartJob), job, &struct{}{})
	}
	if err := start(e.Ctx); err == nil || e.Exists(kit.Node2, e.Base+"/ran") {
		t.Fatalf("a stranger's job was taken: %v", err)
	}
	// Only the key was missing: it works for whoever may patch the pod.
	e.KillController()
	e.Kubectl("-n", e.System, "annotate", "--overwrite", "pod", helper.Name, "local.path.provisioner/file-controllers="+stranger.Key)
	e.Await("the job to be taken", func() error { return start(e.Ctx) })
	awaitFile(e, e.Base+"/ran")
}

func TestHelperModeIsSwitchedWithWorkInFlight(t *testing.T) {
	t.Parallel()
	for from, to := range map[string]string{"pod": "resident", "resident": "pod"} {
		t.Run(from+" to "+to, func(t *testing.T) {
			const counted = `echo ran >>"$VOL_BASE/.${0##*/}-${VOL_DIR##*_}"` + "\n"
			e := kit.Parallel(t).Install(kit.WithEnv("HELPER_MODE", from),
				kit.WithConfig("setup", counted+createLine+gateLine), kit.WithConfig("teardown", counted+gateLine+deleteLine))
			openGate(e, kit.Node2)
			old := e.Provision("old", kit.Node2)
			e.OnNode(kit.Node2, `rm "$1/.open"`, e.Base)
			e.DeleteClaim("old")
			e.CreateClaim("new", kit.On(kit.Node2))
			awaitFile(e, e.Base+"/.setup-new")
			awaitFile(e, e.Base+"/.teardown-old")

			e.Kubectl("-n", e.System, "set", "env", "deployment/"+e.Deployment, "HELPER_MODE="+to)
			e.AwaitController()
			e.AwaitLog("Watching claims")
			awaitMetric(e, 2, "local_path_helpers", "state=running")
			openGate(e, kit.Node2)
			e.AwaitBound("new")
			e.AwaitPVGone(old.Name)
			wantFile(e, kit.Node2, e.Base+"/.setup-new", "ran")
			wantFile(e, kit.Node2, e.Base+"/.teardown-old", "ran")
			e.AwaitNoHelpers()
			e.Await("the mode's own helpers", func() error {
				return kit.Expect(len(e.Residents()) == map[string]int{"resident": 1}[to], "there are %d resident ones", len(e.Residents()))
			})
		})
	}
}

func TestResidentSeesDisksAsTheyAreNow(t *testing.T) {
	e := kit.Parallel(t).Install(kit.WithResident())
	e.Provision("on-root", kit.Node2)
	first := e.AwaitResident(kit.Node2)

	// The disk is mounted above the base path, which the helper's own mount of that cannot show.
	e.MountDisk(kit.Node2, e.Dir, kit.Ext4, "16M")
	device := strings.TrimSpace(e.OnNode(kit.Node2, `findmnt -no SOURCE "$1"`, e.Dir))
	backing := "/sys/block/" + strings.TrimPrefix(device, "/dev/") + "/loop/backing_file"
	e.CreateClaim("required", kit.On(kit.Node2), kit.OfClass(e.CreateClass(map[string]string{"requireBasePath": "true"})))
	e.AwaitEvent("required", "Warning", "base path "+e.Base+" does not exist")
	if e.Exists(kit.Node2, e.Base) {
		t.Fatal("the base path was made")
	}
	e.OnNode(kit.Node2, `mkdir "$1"`, e.Base)
	pv := e.AwaitBound("required")
	if !e.Exists(kit.Node2, kit.DirOf(pv)) {
		t.Fatal("the volume is not on the disk")
	}
	e.AwaitResident(kit.Node2, first)
	e.AwaitNoHelpers()

	// The kernel frees the loop device once nothing has the disk mounted.
	image := e.Run("cat", backing)
	e.Unmount(kit.Node2, e.Dir)
	e.Await("the disk to be let go", func() error { return kit.Expect(e.Try("", "cat", backing).Stdout != image, "%s is in use", device) })
	e.Provision("on-root-again", kit.Node2)
	if onRoot := volumesIn(e, e.Base); len(onRoot) != 2 {
		t.Errorf("the root disk holds %q", onRoot)
	}
}

func TestResidentWithAHungDiskServesTheOthers(t *testing.T) {
	e := kit.Parallel(t)
	hung, good := e.Dir+"/hung", e.Dir+"/good"
	e.MountDisk(kit.Node2, hung, kit.Ext4, "16M")
	e.WriteFile(kit.Node2, good+"/.keep", "")
	e.Install(kit.WithResident(), kit.WithEnv("HELPERS_PER_NODE", "2"), kit.WithConfig("config.json", kit.PathsConfig(hung, good)))
	onHung, onGood := kit.OfClass(e.CreateClass(map[string]string{"nodePath": hung})), kit.OfClass(e.CreateClass(map[string]string{"nodePath": good}))
	var doomed []*corev1.PersistentVolume
	for _, name := range numbered("doomed", 3) {
		doomed = append(doomed, e.Provision(name, kit.Node2, onHung))
	}
	e.AwaitNoHelpers()

	e.OnNode(kit.Node2, `fsfreeze --freeze "$1"`, hung)
	thaw := func() { e.OnNode(kit.Node2, `fsfreeze --unfreeze "$1" || true`, hung) }
	defer thaw()
	for i, name := range numbered("stuck", 3) {
		e.DeleteClaim(doomed[i].Spec.ClaimRef.Name)
		e.CreateClaim(name, kit.On(kit.Node2), onHung)
	}
	awaitMetric(e, 2, "local_path_helpers", "state=running")
	deleteVolume(e, kit.Node2, e.Provision("db", kit.Node2, onGood))
	wantPending(e, numbered("stuck", 3)[0])
	thaw()
	for i, name := range numbered("stuck", 3) {
		e.AwaitBound(name)
		e.AwaitPVGone(doomed[i].Name)
	}
	wantOnlyResidents(e)
}

func TestResidentIsReplacedAfterItsSlowTeardown(t *testing.T) {
	e := kit.Parallel(t)
	e.Install(kit.WithResident(), withTimeout(e, 2), kit.WithConfig("teardown", `echo ran >>"$VOL_BASE/.runs"; echo scrubbing`+"\n"+gateLine+deleteLine))
	pv := e.Provision("old", kit.Node2)
	first := e.AwaitResident(kit.Node2)
	e.DeleteClaim("old")
	e.AwaitEvent(pv.Name, "teardown is still running", "left to finish", "scrubbing")
	e.Provision("beside", kit.Node2)
	wantOnlyResidents(e)

	e.Reconfigure(map[string]string{"setup": createLine + `echo new >"$VOL_DIR/version"`, "teardown": "exit 1"})
	wantFile(e, kit.Node2, kit.DirOf(e.Provision("meanwhile", kit.Node2))+"/version", "new")
	e.AwaitEvent("meanwhile", "HelperFallback", "outdated")
	openGate(e, kit.Node2)
	e.AwaitPVGone(pv.Name)
	wantFile(e, kit.Node2, e.Base+"/.runs", "ran")
	e.AwaitResident(kit.Node2, first)
	wantFile(e, kit.Node2, kit.DirOf(e.Provision("after", kit.Node2))+"/version", "new")
	wantNoEvent(e, "after", "HelperFallback")
}

func TestResidentStopsATeardownAndGoesWhenIdle(t *testing.T) {
	e := kit.Parallel(t).Install(kit.WithResident(), kit.WithConfig("teardown", `echo >"$VOL_BASE/.begun"; (`+"\n"+gateLine+deleteLine+"\n) & wait"))
	pv := e.Provision("db", kit.Node2)
	e.DeleteClaim("db")
	awaitFile(e, e.Base+"/.begun")
	helper := e.AwaitResident(kit.Node2)
	setPolicy(e, pv.Name, corev1.PersistentVolumeReclaimRetain)
	e.Await("the script and its children to end", func() error {
		names := e.Try("", "kubectl", "-n", e.System, "exec", helper.Name, "--", "sh", "-c", "exec cat /proc/[0-9]*/comm").Stdout
		return kit.Expect(names == "local-path-prov\ncat\n", "the helper's processes are %q", names)
	})
	// With this from the start, the helper could have gone before the test had seen its processes.
	e.Kubectl("-n", e.System, "set", "env", "deployment/"+e.Deployment, "HELPER_IDLE=10s")
	e.Await("the idle helper to go", func() error { return kit.Expect(len(e.Residents()) == 0, "it is there") })
	if !e.Exists(kit.Node2, kit.DirOf(pv)) {
		t.Error("the retained directory is gone")
	}
	e.Provision("later", kit.Node2)
	wantOnlyResidents(e)
}

func TestDirectoryOfALostResidentIsRolledBackAfterItsClaimIsServedElsewhere(t *testing.T) {
	e := kit.Parallel(t).Install(kit.WithResident(), kit.WithoutLeaderElection(), kit.WithConfig("setup", createLine+gateLine))
	claim := e.CreateClaim("db", kit.On(kit.Node2))
	awaitFile(e, usualDir(e, claim))
	if found := adminItems(e, "orphans"); len(found) > 0 {
		t.Errorf("a volume that is being made is listed as an orphan: %+v", found)
	}
	e.KillController()
	e.Kubectl("-n", e.System, "delete", "pod", "-l", kit.ResidentLabel)
	annotateClaim(e, "db", kit.SelectedNode, kit.Node1)
	openGate(e, kit.Node1)
	e.StartController()
	pv := e.AwaitBound("db")

	openGate(e, kit.Node2)
	e.Provision("other", kit.Node2)
	e.AwaitRemoved(kit.Node2, usualDir(e, claim))
	e.AwaitRemoved(kit.Node2, e.Base+"/"+metadataDir+"/"+strings.TrimPrefix(usualDir(e, claim), e.Base))
	e.AwaitNoHelpers()
	if !e.Exists(kit.Node1, kit.DirOf(pv)) {
		t.Error("the volume itself is gone")
	}
}

func TestMarkOfACreateThatEndsWithoutItsResidentIsRemovedByTheNext(t *testing.T) {
	e := kit.Parallel(t).Install(kit.WithResident(), kit.WithEnv("HELPER_IMAGE", kit.Busybox), kit.WithConfig("setup", "mkdir \"$VOL_DIR\"\n"+gateLine))
	awaitFile(e, usualDir(e, e.CreateClaim("db", kit.On(kit.Node2))))
	e.Kubectl("-n", e.System, "create", "quota", "no-pods", "--hard=pods=0")
	e.Kubectl("-n", e.System, "wait", "quota/no-pods", "--for=jsonpath={.status.hard.pods}=0", "--timeout=3m")
	e.Kubectl("-n", e.System, "delete", "pod", "-l", kit.ResidentLabel)
	openGate(e, kit.Node2)
	e.AwaitBound("db")
	if marks := e.Marks(); len(marks) != 1 {
		t.Fatalf("the marks are %q; want one", marks)
	}
	e.Kubectl("-n", e.System, "delete", "quota", "no-pods")
	e.AwaitNoHelpers()
}

func TestCreateThatNoResidentCouldMarkLeavesNothing(t *testing.T) {
	e := kit.Parallel(t).Install(kit.WithResident(), kit.WithoutLeaderElection(), kit.WithConfig("setup", createLine+gateLine))
	// A helper that has work is not replaced, and so does not get the new base path.
	awaitFile(e, usualDir(e, e.CreateClaim("source", kit.On(kit.Node2))))
	added := e.Dir + "/added"
	e.Reconfigure(map[string]string{"config.json": kit.PathsConfig(added)})
	dir := strings.Replace(usualDir(e, e.CreateClaim("lost", kit.On(kit.Node2))), e.Base, added, 1)
	awaitFile(e, dir)
	e.KillController()
	e.Kubectl("-n", e.System, "delete", "pod", "-l", kit.ActionLabel+"=create")
	e.DeleteClaim("lost")
	e.AwaitClaimGone("lost")
	openGate(e, kit.Node2)
	e.StartController()
	e.AwaitBound("source")
	e.AwaitRemoved(kit.Node2, dir)
	e.AwaitNoHelpers()
	wantNoFiles(e, kit.Node2, added)
}

func TestOrdinaryCloneIsNoFallback(t *testing.T) {
	e := kit.Parallel(t).Install(kit.WithResident())
	e.Provision("source", kit.Node2)
	e.Provision("copy", kit.Node2, cloneOfSource)
	e.AwaitEvent("copy", "ProvisioningSucceeded")
	wantNoEvent(e, "copy", "HelperFallback")
}

// wantOneFallback checks that the first claim, and no other, is told of the fallback.
func wantOneFallback(e *kit.Env, text string, claims ...string) {
	e.T.Helper()
	e.AwaitEvent(claims[0], "Warning HelperFallback", text)
	for _, claim := range claims[1:] {
		wantNoEvent(e, claim, "HelperFallback")
	}
}

func TestResidentThatCannotStartFallsBackWithOneEvent(t *testing.T) {
	e := kit.Exclusive(t).Install(kit.WithResident())
	e.OnNode(kit.Node2, "mount --make-private /")
	defer e.OnNode(kit.Node2, "mount --make-shared /")
	e.Provision("first", kit.Node2)
	e.Provision("second", kit.Node2)
	wantOneFallback(e, "not a shared mount", "first", "second")
	adminWant(e, 0, []string{"doctor", "--node", kit.Node2}, "each operation gets a helper pod", "not a shared mount")
}

func TestResidentFallsBackWithOneEvent(t *testing.T) {
	t.Parallel()
	t.Run("cannot do it", func(t *testing.T) {
		e := kit.Parallel(t).Install(kit.WithResident(), kit.WithEnv("HELPER_IMAGE", kit.Busybox))
		e.Provision("first", kit.Node2)
		deleteVolume(e, kit.Node2, e.Provision("second", kit.Node2))
		wantOneFallback(e, "the scripts run in another image", "first", "second")
		adminWant(e, 0, []string{"doctor", "--node", kit.Node2}, "the scripts run in another image")
	})
	t.Run("cannot be reached", func(t *testing.T) {
		e := kit.Parallel(t).Install(kit.WithResident())
		e.Provision("before", kit.Node2)
		e.AwaitNoHelpers()
		frozen := e.AwaitResident(kit.Node2)
		e.Signal(frozen, "SIGSTOP")
		e.Provision("first", kit.Node2)
		wantOneFallback(e, "cannot be reached", "first", "before")
		e.AwaitResident(kit.Node2, frozen)
		e.AwaitNoHelpers()
	})
}
