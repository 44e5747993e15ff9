//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/test/kit"
)

// admin runs an admin's command against the test's install.
func admin(e *kit.Env, stdin string, args ...string) kit.Result {
	e.T.Helper()
	return e.Try(stdin, kit.Binary(), append(args, "--provisioner-name", e.Provisioner)...)
}

// adminWant runs an admin's command, and checks its exit status and that it printed all the texts.
func adminWant(e *kit.Env, exitCode int, args []string, texts ...string) kit.Result {
	e.T.Helper()
	result := admin(e, "", args...)
	e.T.Logf("%s\n%s", args, result.Output())
	if result.ExitCode != exitCode {
		e.T.Fatalf("exit status %d, want %d", result.ExitCode, exitCode)
	}
	for _, text := range texts {
		if !strings.Contains(result.Output(), text) {
			e.T.Errorf("the output lacks %q", text)
		}
	}
	return result
}

type adminItem struct {
	Node, Path, Claim, State, PurgeAfter string
	Archive                              bool
	Bytes, UsedBytes                     int64
}

func adminItems(e *kit.Env, args ...string) []adminItem {
	e.T.Helper()
	var list struct{ Items []adminItem }
	e.Must(json.Unmarshal([]byte(adminWant(e, 0, append(args, "-o", "json")).Stdout), &list))
	return list.Items
}

// adminLose takes a volume's objects from the cluster, and leaves its directory.
func adminLose(e *kit.Env, pv *corev1.PersistentVolume) {
	e.T.Helper()
	e.Kubectl("patch", "pv", pv.Name, "-p", `{"spec":{"persistentVolumeReclaimPolicy":"Retain"}}`)
	e.DeleteClaim(pv.Spec.ClaimRef.Name)
	e.Must(e.Client.CoreV1().PersistentVolumes().Delete(e.Ctx, pv.Name, metav1.DeleteOptions{}))
	e.AwaitPVGone(pv.Name)
	e.AwaitNoHelpers()
}

func TestAdminRestoresADeletedVolumeFromItsArchive(t *testing.T) {
	e := kit.Parallel(t).Install()
	class := e.CreateClass(map[string]string{"onDelete": "archive", "archiveFor": "168h"})
	old := e.Provision("db", kit.Node2, kit.OfClass(class))
	e.RunPod("db", "echo precious >/data/file")
	e.DeleteClaim("db")
	e.AwaitPVGone(old.Name)
	e.AwaitNoHelpers()

	found := adminItems(e, "orphans")
	if len(found) != 1 || !found[0].Archive || found[0].Claim != "db" || found[0].PurgeAfter == "" {
		t.Fatalf("found %+v, want the archive", found)
	}
	archive := found[0].Path
	adminWant(e, 1, []string{"restore", archive, "--class", "other"}, "--class", class)
	adminWant(e, 1, []string{"restore", archive, "--class", class, "-n", e.Unique("missing")}, "not found")
	adminWant(e, 0, []string{"restore", archive, "--class", class, "--dry-run"}, "kind: PersistentVolumeClaim", "persistentVolumeReclaimPolicy: Retain")
	if pvs := e.PVs(); !e.Exists(kit.Node2, archive) || len(pvs) != 1 || pvs[0].Name != "archive-"+old.Name {
		t.Fatal("a refusal or a dry run changed something")
	}

	adminWant(e, 0, []string{"restore", archive, "--class", class}, "restored as claim "+e.Namespace+"/db")
	if got := e.RunPod("db", "cat /data/file"); strings.TrimSpace(got) != "precious" {
		t.Errorf("read %q", got)
	}
	if pvs := e.PVs(); len(pvs) != 1 || pvs[0].Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimRetain {
		t.Errorf("want one PV, with Retain, and no purge to come; got %v", pvs)
	}
	if left := adminItems(e, "orphans"); len(left) > 0 {
		t.Errorf("still found %+v", left)
	}
	e.AwaitNoHelpers()
}

func TestAdminRestoresAllVolumesAfterTheirObjectsWereLost(t *testing.T) {
	e := kit.Parallel(t).Install()
	nodes := map[string]string{"a": kit.Node1, "b.c": kit.Node2, "d": kit.Node2}
	for claim, node := range nodes {
		pv := e.Provision(claim, node)
		e.WriteFile(node, kit.DirOf(pv)+"/file", claim)
		adminLose(e, pv)
	}
	e.WriteFile(kit.Node1, e.Base+"/shop/patterned/file", "patterned")
	nodes["patterned"] = kit.Node1

	adminWant(e, 0, []string{"restore", "--all"}, "Passing over "+e.Base+"/shop")
	adminWant(e, 0, []string{"restore", e.Base + "/shop/patterned/", "--claim", "patterned", "-n", e.Namespace, "--size", "2Gi"})
	for claim, node := range nodes {
		if got := e.RunPod(claim, "cat /data/file"); got != claim || kit.NodeOf(e.AwaitBound(claim)) != node {
			t.Errorf("claim %s holds %q", claim, got)
		}
	}

	// A restored volume is the controller's like any other.
	pv := e.AwaitBound("patterned")
	e.Kubectl("patch", "pv", pv.Name, "-p", `{"spec":{"persistentVolumeReclaimPolicy":"Delete"}}`)
	e.DeleteClaim("patterned")
	e.AwaitRemoved(kit.Node1, e.Base+"/shop")
}

func TestAdminRestoresAVolumeWithItsSizeLimit(t *testing.T) {
	e := kit.Parallel(t)
	e.MountDisk(kit.Node2, e.Base, kit.Btrfs, "256M")
	e.OnNode(kit.Node2, `btrfs quota enable "$1" && btrfs quota rescan -W "$1" && sync -f "$1"`, e.Base)
	e.Install(kit.WithEnv("ALLOW_QUOTAS", "true"))
	class := e.CreateClass(map[string]string{"enforceSize": "true"})
	kept, dropped := e.Provision("kept", kit.Node2, kit.OfClass(class)), e.Provision("dropped", kit.Node2, kit.OfClass(class))
	adminLose(e, kept)
	adminLose(e, dropped)

	adminWant(e, 0, []string{"restore", kit.DirOf(kept), "--class", class, "--size", "32Mi"})
	e.RunPod("kept", "dd if=/dev/zero of=/data/a bs=1M count=24 conv=fsync && ! dd if=/dev/zero of=/data/b bs=1M count=24 conv=fsync")
	adminWant(e, 0, []string{"orphans", "remove", kit.DirOf(dropped), "--yes"})
	if qgroups := e.OnNode(kit.Node2, `btrfs qgroup show "$1"`, e.Base); strings.Count(qgroups, "\n0/") != 2 {
		t.Errorf("want the qgroups of the filesystem and of the kept volume:\n%s", qgroups)
	}
}

func TestAdminListsVolumesWithTheirUsage(t *testing.T) {
	e := kit.Parallel(t).Install()
	full := e.Provision("full", kit.Node2)
	e.Provision("empty", kit.Node1)
	const written = 8 << 20
	e.WriteFile(kit.Node2, kit.DirOf(full)+"/file", strings.Repeat("x", written))

	adminWant(e, 0, []string{"volumes"}, "No volumes found in namespace")
	adminWant(e, 0, []string{"volumes", "-A", "-o", "wide"}, e.Namespace, "16Mi", "Bound", kit.DirOf(full), e.Class)
	adminWant(e, 0, []string{"volumes", "-n", e.Namespace, "--usage"}, "[#####.....] 50%", "[..........] 0%")
	got := adminItems(e, "volumes", "-n", e.Namespace, "--usage", "--node", kit.Node2)
	if len(got) != 1 || got[0].Claim != "full" || got[0].UsedBytes < written || got[0].UsedBytes > written*105/100 {
		t.Errorf("got %+v", got)
	}
	e.AwaitNoHelpers()
}

func TestAdminListsOrphansAndRemovesOneOnlyWhenTold(t *testing.T) {
	e := kit.Parallel(t)
	e.Install(kit.WithConfig("config.json", kit.JSON(map[string]any{"storageClassConfigs": map[string]any{
		e.Class:  json.RawMessage(kit.PathsConfig(e.Base)),
		"shared": map[string]string{"sharedFileSystemPath": e.Shared},
	}})))
	live := kit.DirOf(e.Provision("live", kit.Node2))
	stray := e.Base + "/stray $(HOME) \x1b[2J"
	e.WriteFile(kit.Node2, live+"/inner/file", "live")
	e.WriteFile(kit.Node1, stray+"/file", "one")
	e.WriteFile(kit.Node2, stray+"/file", "two")
	e.WriteFile(kit.Node2, e.Shared+"/left/file", "shared")

	table := adminWant(e, 0, []string{"orphans"}, "(shared)", fmt.Sprintf("%q", stray)).Stdout
	if strings.Count(table, "\n") != 4 || strings.Contains(table, live) || strings.Contains(table, "\x1b") {
		t.Error("want a title and three orphans, with no control character")
	}
	adminWant(e, 1, []string{"orphans", "remove", stray, "--yes"}, "--node")
	adminWant(e, 1, []string{"orphans", "remove", live, "--yes"}, "is in use")
	adminWant(e, 1, []string{"orphans", "remove", live + "/inner", "--yes"}, "is in use")
	adminWant(e, 1, []string{"orphans", "remove", e.Dir + "/elsewhere", "--yes"}, "no archive or orphan")
	if result := admin(e, "no\n", "orphans", "remove", stray, "--node", kit.Node2); result.ExitCode != 1 || !e.Exists(kit.Node2, stray+"/file") {
		t.Fatalf("after a no: %+v", result)
	}

	if result := admin(e, "yes\r\n", "orphans", "remove", stray, "--node", kit.Node2); result.ExitCode != 0 {
		t.Fatalf("after a yes: %+v", result)
	}
	adminWant(e, 0, []string{"orphans", "remove", e.Shared + "/left", "--yes"})
	if got := volumesIn(e, e.Base); !slices.Equal(got, []string{path.Base(live)}) || e.Exists(kit.Node2, e.Shared+"/left") {
		t.Errorf("node2 has %q", got)
	}
	if !e.Exists(kit.Node1, stray+"/file") || !e.Exists(kit.Node2, live+"/inner/file") {
		t.Error("more than the named directory was removed")
	}
	e.AwaitNoHelpers()
}

func TestAdminKnowsAVolumeUnderAnotherNameOfItsBase(t *testing.T) {
	e := kit.Parallel(t).Install()
	pv := e.Provision("db", kit.Node2, withPattern(e, "{{ .PVC.Namespace }}_{{ .PVC.Name }}"))
	// Without its record of the base, the PV is like one of another provisioner.
	e.Kubectl("annotate", "pv", pv.Name, volume.AnnBase+"-")
	alias := e.Dir + "/alias"
	e.OnNode(kit.Node2, `ln -s "$1" "$2" && mkdir "$1/stray"`, e.Base, alias)
	e.WriteConfig(map[string]string{"config.json": kit.PathsConfig(alias)})

	if found := adminItems(e, "orphans"); len(found) != 1 || found[0].Path != alias+"/stray" {
		t.Errorf("found %+v, want only the stray directory", found)
	}
	adminWant(e, 1, []string{"orphans", "remove", alias + "/" + path.Base(kit.DirOf(pv)), "--yes"}, "no archive or orphan")
	if !e.Exists(kit.Node2, kit.DirOf(pv)) {
		t.Error("the volume is gone")
	}
	e.WriteConfig(map[string]string{"config.json": kit.PathsConfig(e.Base)})
}

func TestDoctorPassesAGoodInstallAndLeavesNothing(t *testing.T) {
	e := kit.Parallel(t).Install()
	keeping := e.CreateClass(map[string]string{"onDelete": "archive"}, kit.Retain)
	adminWant(e, 0, []string{"doctor"}, "node node1: made, mounted", "node node2: made, mounted")
	adminWant(e, 0, []string{"doctor", "--class", keeping, "--node", kit.Node2}, "removed a volume of class "+keeping)
	e.AwaitNoHelpers()
	left := e.Kubectl("-n", e.System, "get", "pods,pvc", "-l", "local.path.provisioner/doctor", "-o", "name")
	if dirs := slices.Concat(e.List(kit.Node1, e.Base), e.List(kit.Node2, e.Base)); left != "" || len(dirs)+len(e.PVs()) > 0 {
		t.Errorf("left %q, %q and %d PVs", left, dirs, len(e.PVs()))
	}
}

func TestDoctorNamesWhatIsBrokenAndItsFix(t *testing.T) {
	t.Parallel()
	noPVDelete := kit.Edit(func(role *rbacv1.ClusterRole) {
		for i, rule := range role.Rules {
			role.Rules[i].Verbs = slices.DeleteFunc(rule.Verbs, func(verb string) bool { return verb == "delete" })
		}
	})
	const missingImage = "metadata: {name: helper-pod}\nspec: {containers: [{name: helper, image: absent:1, imagePullPolicy: Never}]}"
	for name, c := range map[string]struct {
		install func(*kit.Env)
		says    []string
	}{
		"rights": {func(e *kit.Env) { e.Install(noPVDelete) }, []string{"may not delete persistentvolumes", "ClusterRole"}},
		"pod security": {func(e *kit.Env) {
			e.Install().Kubectl("label", "--overwrite", "namespace", e.System, "pod-security.kubernetes.io/enforce=baseline")
		}, []string{"violates PodSecurity", "enforce=privileged"}},
		"helper image": {func(e *kit.Env) {
			e.Install(kit.WithConfig("helperPod.yaml", missingImage))
		}, []string{"cannot pull image absent:1", "name another in helperPod.yaml"}},
		"config": {func(e *kit.Env) {
			e.Install().WriteConfig(map[string]string{"config.json": kit.PathsConfig("relative")})
		}, []string{"nodePathMap[0].paths[0]", "edit configmap"}},
		"class": {func(e *kit.Env) {
			e.Install().CreateClass(map[string]string{"enforceSize": "true"})
		}, []string{"enforceSize", "ALLOW_QUOTAS=true"}},
		"setup script": {func(e *kit.Env) {
			e.Install(kit.WithConfig("setup", "echo the disk is on fire; exit 3"))
		}, []string{"the disk is on fire", "exit 3"}},
	} {
		t.Run(name, func(t *testing.T) {
			e := kit.Parallel(t)
			c.install(e)
			adminWant(e, 1, []string{"doctor", "--node", kit.Node2}, append(c.says, "FAILED", "Fix: ", "1 of ")...)
		})
	}
}

func TestAdminCommandsWorkAsAKubectlPlugin(t *testing.T) {
	e := kit.Parallel(t).Install()
	pv := e.Provision("db", kit.Node2)
	bin := t.TempDir()
	e.Must(os.Symlink(kit.Binary(), filepath.Join(bin, "kubectl-local_path")))
	plugin := func(args ...string) string {
		return e.Run("env", append([]string{"PATH=" + bin + ":" + os.Getenv("PATH"), "kubectl", "local-path"}, args...)...)
	}
	for want, got := range map[string]string{
		kit.DirOf(pv):                plugin("volumes", "-A", "--provisioner-name", e.Provisioner),
		"kubectl local-path volumes": plugin("volumes", "--help"),
		kit.Node2:                    plugin("__complete", "orphans", "--node", ""),
	} {
		if !strings.Contains(got, want) {
			t.Errorf("want %q in:\n%s", want, got)
		}
	}
}
