//go:build e2e

package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/test/kit"
)

// resticImage stands in for restic's own, which has a shell too. ldd omits the loader of a program that needs no library, so that is taken from the machine's shell.
func resticImage(e *kit.Env) string {
	root := e.T.TempDir()
	e.Run("sh", "-ec", `cd "$1"; chmod 755 .; mkdir bin; cp "$2" bin/sh; cp "$3" bin/restic
		for library in $({ ldd bin/restic; ldd /bin/sh; } | grep -o '/[^ ]*'); do cp --parents "$library" .; done`, "sh", root, kit.Tool("busybox"), kit.Tool("restic"))
	return e.LoadImage(root)
}

func runBackupExample(x exampleRun) {
	if _, err := os.Stat(kit.Tool("restic")); err != nil {
		x.T.Skipf("restic is not installed, and there is no micromamba to fetch it: %v", err)
	}
	name, repository := x.Name+"-backup", kit.SharedPath(x.Shared)
	restic := func(args ...string) string {
		defer x.Run("chown", "-R", "65532", repository)
		return x.Run("env", append([]string{"RESTIC_PASSWORD=secret", "restic", "--no-cache", "--repo", repository}, args...)...)
	}
	restic("init")
	own := strings.NewReplacer("local-path-backup", name, "restic/restic:0.18.1", resticImage(x.Env), "default/", x.Namespace+"/",
		// The cluster has other installs.
		"--file -", "--file - --provisioner-name "+x.Provisioner)
	objects := x.Decode(own.Replace(x.Localize(x.Read(filepath.Join(x.folder, "rbac.yaml")) + "---\n" + x.Read(filepath.Join(x.folder, "cronjob.yaml")))))
	spec := &objects[len(objects)-1].(*batchv1.CronJob).Spec.JobTemplate.Spec
	pod := &corev1.Pod{Spec: spec.Template.Spec}
	kit.MountHost(x.Shared, "/repository", corev1.HostPathDirectory)(pod)
	spec.Template.Spec, spec.BackoffLimit = pod.Spec, new(int32(0))
	x.Apply(append(objects, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: x.System, Name: name},
		StringData: map[string]string{"RESTIC_REPOSITORY": "/repository", "RESTIC_PASSWORD": "secret"},
	})...)
	night := func(job string) (succeeded bool) {
		x.Kubectl("-n", x.System, "create", "job", job, "--from", "cronjob/"+name)
		x.Await("job "+job, func() error {
			now, err := x.Client.BatchV1().Jobs(x.System).Get(x.Ctx, job, metav1.GetOptions{})
			succeeded = err == nil && now.Status.Succeeded > 0
			return kit.Expect(succeeded || err == nil && now.Status.Failed > 0, "it has not ended: %v", err)
		})
		return succeeded
	}
	file := kit.DirOf(x.Provision("db", kit.Node2, kit.Sized("30Mi"))) + "/state"
	for _, claim := range []string{"data", "wal"} {
		x.WriteFile(kit.Node2, kit.DirOf(x.Provision(claim, kit.Node2))+"/name", claim)
	}
	journal := x.NewStatefulSet(map[string]string{"app": "journal"}, x.NewPod("journal", "data", "sleep 86400", kit.Mount("wal", "/wal")))
	journal.Spec.Replicas = new(int32(0))
	x.Apply(journal)
	for _, state := range []string{"yesterday", "morning", "evening"} {
		if x.WriteFile(kit.Node2, file, state); !night(state) {
			x.T.Fatal("the backup has failed")
		}
		if state == "yesterday" {
			restic("rewrite", "--forget", "--new-time", time.Now().UTC().AddDate(0, 0, -1).Format(time.DateTime))
		}
	}
	deleteVolume(x.Env, kit.Node2, x.AwaitBound("db"))
	if night("without-the-claim") {
		x.T.Error("a backup that saved nothing counts as a success")
	}
	var snapshots []struct{ ID string }
	x.Must(json.Unmarshal([]byte(restic("snapshots", "--json", "--path", "/"+x.Namespace+"_db.tar")), &snapshots))
	if len(snapshots) != 2 {
		x.T.Fatalf("want one snapshot of yesterday and one of today, and got %d", len(snapshots))
	}
	if result := admin(x.Env, restic("dump", snapshots[0].ID, "/"+x.Namespace+"_db.tar"), "import", "db", "--file", "-"); result.ExitCode != 0 {
		x.T.Fatal(result.Output())
	}
	wantText(x.Env, "the restored state", x.RunPod("db", "cat /data/state"), "yesterday")
	wantText(x.Env, "the claim's size", x.Claim("db").Status.Capacity.Storage().String(), "30Mi")
	saved := "/" + x.Namespace + "_statefulset_journal.tar"
	wantText(x.Env, "the workload's files", x.Try(restic("dump", "--path", saved, "latest", saved), "tar", "--extract", "--to-stdout", "data/name", "wal/name").Output(), "datawal")
}
