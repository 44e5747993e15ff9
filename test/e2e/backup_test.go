//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/test/kit"
)

func installChartWithBackups(b *backupSite) {
	repository, tag, _ := strings.Cut(b.image, ":")
	helmInstall(b.Env, chartDir, "--set", "allowMove=true", "--set-json", "backup="+kit.JSON(map[string]any{
		"enabled": true, "selector": "tier=db", "namespaces": []string{b.Namespace},
		"retention":         map[string]int{"last": 1, "daily": 0, "weekly": 0, "monthly": 0},
		"image":             map[string]string{"repository": repository, "tag": tag},
		"extraVolumes":      []any{map[string]any{"name": "repository", "hostPath": map[string]string{"path": b.Shared}}},
		"extraVolumeMounts": []any{map[string]string{"name": "repository", "mountPath": b.folder}},
	}))
	b.cronJob = b.Deployment + "-backup"
	b.Kubectl("patch", "cronjob", b.cronJob, "--namespace", b.System, "--patch", `{"spec":{"suspend":true}}`)
	b.addSecret()
}

func TestBackupBringsAWorkloadBackInPlaceAndAfterItsClaimsWereMadeAgainEmpty(t *testing.T) {
	b := newBackupSite(kit.Parallel(t))
	e := b.Env
	installChartWithBackups(&b)
	makeClaims := func() {
		e.CreateClaim("data", kit.On(kit.Node2), labelled("tier", "db"), kit.Annotated(wire.AnnMaxPause, "30s"))
		e.CreateClaim("wal", kit.On(kit.Node2), kit.Annotated(wire.AnnMaxPause, "30s"))
	}
	makeClaims()
	e.CreateClaim("web", kit.On(kit.Node1))
	for _, claim := range []string{"data", "wal"} {
		e.WriteFile(kit.Node2, kit.DirOf(e.AwaitBound(claim))+"/state", "good "+claim)
	}
	e.AwaitBound("web")
	const write = `trap exit TERM; while :; do echo line >>/data/log; echo line >>/wal/log; sleep 0.1; done`
	e.Apply(e.NewStatefulSet(map[string]string{"app": "db"}, e.NewPod("db", "data", write, kit.Mount("wal", "/wal"))))
	e.AwaitRunning("db-0")
	wantState := func(what string) {
		for _, claim := range []string{"data", "wal"} {
			pv := e.AwaitBound(claim)
			wantText(e, what, e.ReadFile(kit.NodeOf(pv), kit.DirOf(pv)+"/state"), "good "+claim)
		}
	}

	b.wantStatus("data:Waiting wal:Waiting web:NotSelected")
	b.night("first", corev1.PodSucceeded, "restic has made one", "Backed up claims "+e.Namespace+"/data, "+e.Namespace+"/wal", "is consistent")
	b.wantStatus("data:OK wal:OK web:NotSelected")
	first, _ := volume.LastBackup(e.AwaitBound("data"))
	e.Await("the metric", func() error {
		got := e.Metrics().Sum("local_path_backup_last_success_timestamp_seconds", "persistentvolumeclaim=data")
		return kit.Expect(got == float64(first.Time.Unix()), "it is %v", got)
	})
	wantText(e, "the file", adminWant(e, 0, inNamespace(e, "backups", "get", "wal", "/state", "--file", "-")).Stdout, "good wal")

	e.WriteFile(kit.Node2, kit.DirOf(e.AwaitBound("data"))+"/state", "bad")
	adminWant(e, 0, inNamespace(e, "backups", "restore", "statefulset/db", "--replace", "--yes"), "is retired, and kept")
	wantState("what was put back in place")
	if now, _ := volume.LastBackup(e.AwaitBound("data")); now != first {
		t.Errorf("after the switch, the PV has the backup %+v", now)
	}

	e.Kubectl("delete", "statefulset", "db", "--namespace", e.Namespace)
	deleteClaims := func() { e.Kubectl("delete", "pvc", "data", "wal", "--namespace", e.Namespace) }
	deleteClaims()
	makeClaims()
	e.AwaitBound("data")
	e.AwaitBound("wal")
	b.night("empty", corev1.PodSucceeded, "another volume has been backed up as claim "+e.Namespace+"/data")
	deleteClaims()
	adminWant(e, 0, inNamespace(e, "backups", "history"), first.ID[:8], "data,wal", "statefulset/db")
	adminWant(e, 1, inNamespace(e, "backups", "restore", "statefulset/db"), "2 different volumes", first.ID[:8])
	adminWant(e, 0, inNamespace(e, "backups", "restore", "statefulset/db", "--backup", first.ID[:8]), "as claim "+e.Namespace+"/wal")
	wantState("what was restored without its workload")
}

// wantNoScratch takes the names of all that the nodes' base paths should have.
func wantNoScratch(e *kit.Env, volumes ...string) {
	e.T.Helper()
	e.Await("the scratch claim and its data to go", func() error {
		found := slices.DeleteFunc(slices.Concat(e.List(kit.Node1, e.Base), e.List(kit.Node2, e.Base)), func(name string) bool {
			return name == "lost+found" || strings.HasPrefix(name, ".local-path-") || slices.Contains(volumes, name)
		})
		for _, pv := range e.PVs() {
			if pv.Spec.ClaimRef.Namespace == e.System {
				found = append(found, "PV "+pv.Name)
			}
		}
		claims := e.Kubectl("get", "pvc", "--namespace", e.System, "--output", "name")
		return kit.Expect(len(found) == 0 && claims == "", "there are %q %s", found, claims)
	})
}

// drilledClaim makes the claim "db" in a class that keeps data, on disks whose free space does not depend on the machine's.
func drilledClaim(e *kit.Env) (dir string) {
	for _, node := range []string{kit.Node1, kit.Node2} {
		e.MountDisk(node, e.Base, kit.Ext4, "512M")
	}
	return kit.DirOf(e.Provision("db", kit.Node2, kit.OfClass(e.CreateClass(map[string]string{"onDelete": "archive"}, kit.Retain))))
}

func TestBackupGoesOnPastAFailureAndItsDrillLeavesNothing(t *testing.T) {
	b := newBackupSite(kit.Parallel(t))
	e := b.Env
	b.installWithDrills()
	dir := drilledClaim(e)
	fillVolume(e, dir)
	described := describeVolume(e, dir)
	e.OnNode(kit.Node1, `rm -r "$1"`, kit.DirOf(e.Provision("broken", kit.Node1)))

	b.night("first", corev1.PodFailed, "no backup of claim "+e.Namespace+"/broken: ", "The drill of claim "+e.Namespace+"/db has passed")
	b.wantStatus("broken:Failed db:OK")
	adminWant(e, 0, inNamespace(e, "backups"), e.Namespace+"/broken: ")
	if drill, _ := volume.LastDrill(e.AwaitBound("db")); !slices.Equal(b.history("db"), []string{drill.ID}) || len(b.history("broken")) > 0 {
		t.Errorf("the repository does not have just the backup that was drilled, %s", drill.ID)
	}
	wantNoScratch(e, path.Base(dir))

	other := e.Unique("other")
	adminWant(e, 0, inNamespace(e, "backups", "restore", "--all", "--to-namespace", other), "Made namespace "+other)
	claim, err := e.Client.CoreV1().PersistentVolumeClaims(other).Get(e.Ctx, "db", metav1.GetOptions{})
	e.Must(err)
	pv := e.PV(claim.Spec.VolumeName)
	wantSameVolumes(e, describeOn(e, kit.NodeOf(pv), kit.DirOf(pv)), described)
	if last, ok := volume.LastBackup(pv); ok {
		t.Errorf("the copy has the backup %+v", last)
	}
}

func TestBackupOfAnInconsistentCopyFailsUnlessThatIsAllowed(t *testing.T) {
	b := newBackupSite(kit.Parallel(t))
	e := b.Env
	b.installWithDrills()
	setEnv := func(variable string) {
		e.Kubectl("set", "env", "cronjob", b.cronJob, "--namespace", e.System, "--containers", "backup", variable)
	}
	setEnv("BACKUP_DRILL=false")
	e.Provision("db", kit.Node2, kit.Annotated(wire.AnnMaxPause, "0"))
	e.CreatePod("db", "db", `trap exit TERM; while :; do echo line >>/data/log; sleep 0.05; done`)
	e.AwaitRunning("db")

	b.night("strict", corev1.PodFailed, "no backup of claim "+e.Namespace+"/db: ", "files changed while they were read")
	b.wantStatus("db:Failed")
	if stored := b.history("db"); len(stored) > 0 {
		t.Errorf("the repository has %q", stored)
	}

	setEnv("BACKUP_ALLOW_INCONSISTENT=true")
	b.night("lenient", corev1.PodSucceeded, "may be inconsistent")
	b.wantStatus("db:Inconsistent")
}

// stallingRestic stops in the middle of a dump for as long as there is a file "stall" beside it.
const stallingRestic = `#!/bin/sh
here=${0%/*}
[ "$1" = dump ] && [ -e "$here/stall" ] || exec /bin/restic "$@"
/bin/restic "$@" | "$here/busybox" head -c 6000000
exec "$here/busybox" sleep 86400
`

func TestBackupJobThatIsKilledInItsDrillLeavesNothing(t *testing.T) {
	b := newBackupSite(kit.Parallel(t))
	e := b.Env
	e.Run("cp", kit.Tool("busybox"), b.folder)
	e.Must(os.WriteFile(b.folder+"/restic", []byte(stallingRestic), 0o755))
	e.Must(os.WriteFile(b.folder+"/stall", nil, 0o644))
	b.installWithDrills(corev1.EnvVar{Name: "PATH", Value: b.folder})
	dir := drilledClaim(e)
	e.OnNode(kit.Node2, `head -c 8000000 /dev/urandom >"$1/large"`, dir)

	b.startJob("killed")
	e.AwaitWithin(jobWithin, "a part of the scratch claim's data", func() error {
		begun := slices.ContainsFunc(e.PVs(), func(pv corev1.PersistentVolume) bool {
			return volume.IsScratch(&pv) && e.Exists(kit.NodeOf(&pv), kit.DirOf(&pv)+"/large")
		})
		return kit.Expect(begun, "there is none")
	})
	e.Signal(b.awaitJobPod("killed", func(phase corev1.PodPhase) bool { return phase == corev1.PodRunning }), "SIGKILL")
	b.awaitJobPod("killed", func(phase corev1.PodPhase) bool { return phase == corev1.PodFailed })

	e.Must(os.Remove(b.folder + "/stall"))
	b.night("next", corev1.PodSucceeded, "has passed", "Expired backups were removed: 1 of 2")
	wantNoScratch(e, path.Base(dir))
}

func TestBackupChartAndComponentsGrantTheSame(t *testing.T) {
	e, dir := kit.Parallel(t), t.TempDir()
	e.Must(os.CopyFS(dir+"/deploy", os.DirFS(kit.Path("deploy"))))
	for base, values := range map[string]string{"deploy": "deploy/manifest-values.yaml", "deploy/recommended": "deploy/recommended/values.yaml"} {
		e.Must(os.WriteFile(dir+"/kustomization.yaml", fmt.Appendf(nil, "resources: [%s]\ncomponents: [deploy/backup, deploy/backup/drill]\n", base), 0o644))
		component := readStandbyInstall(e, e.Run("kubectl", "kustomize", dir)).permissions
		chart := readStandbyInstall(e, helmRelease(e, "template", chartDir, "--values", values, "--set=backup.enabled=true,backup.drill=true")).permissions
		if !chart.Equal(component) {
			t.Errorf("%s: only the chart grants %q, and only the components %q", base, sets.List(chart.Difference(component)), sets.List(component.Difference(chart)))
		}
	}
}

func TestBackupValuesThatCannotWorkAreRefused(t *testing.T) {
	e := kit.Parallel(t)
	for value, want := range map[string]string{
		"schedule=nightly":   "give five fields of cron",
		"maxAge=0":           "backup.maxAge must be more than 0",
		"retention.last=0":   "last",
		"retention.yearly=1": "yearly",
		"namespaces={Shop}":  "namespaces",
		"extraVolumeMounts[0].name=ca,backup.extraVolumeMounts[0].mountPath=/ca": `there is no volume named "ca"`,
	} {
		if result := e.Try("", "helm", "template", chartDir, "--set=backup.enabled=true,backup."+value); result.ExitCode == 0 || !strings.Contains(result.Stderr, want) {
			t.Errorf("%s: exit %d: %s", value, result.ExitCode, result.Stderr)
		}
	}
}
