//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/test/kit"
)

// Nodes here can pull nothing, and reach no store.
const backupOnThisMachine = `images:
  - {name: restic/restic, newName: %q, newTag: %q}
patches:
  - target: {kind: CronJob}
    patch: |
      - {op: add, path: /spec/jobTemplate/spec/template/spec/volumes/-, value: {name: repository, hostPath: {path: %q}}}
      - {op: add, path: /spec/jobTemplate/spec/template/spec/containers/0/volumeMounts/-, value: {name: repository, mountPath: %q}}
`

// writeDatabaseKustomization returns the folder that docs/database.md has its reader make.
func writeDatabaseKustomization(b backupSite) string {
	text := regexp.MustCompile("(?s)```yaml\n(resources:.*?)```").FindStringSubmatch(b.Read("docs/database.md"))[1]
	name, tag, _ := strings.Cut(b.image, ":")
	text = strings.Replace(text, "s3:s3.example.com/backups", b.folder+"/repository", 1) + fmt.Sprintf(backupOnThisMachine, name, tag, b.Shared, b.folder)
	home := b.T.TempDir()
	b.Must(os.CopyFS(filepath.Join(home, "local-path-provisioner", "deploy"), os.DirFS(kit.Path("deploy"))))
	b.Must(os.Mkdir(filepath.Join(home, "mine"), 0o755))
	b.Must(os.WriteFile(filepath.Join(home, "mine", "kustomization.yaml"), []byte(text), 0o600))
	return filepath.Join(home, "mine")
}

// applyPostgresExample puts this machine's PostgreSQL in place of the example's image.
func applyPostgresExample(e *kit.Env, bin string) {
	objects := e.Decode(e.Read("examples/postgres/workload.yaml"))
	set := objects[len(objects)-1].(*appsv1.StatefulSet)
	pod := &corev1.Pod{Spec: set.Spec.Template.Spec}
	pod.Spec.Containers[0].Image, pod.Spec.Containers[0].Command = kit.Busybox, []string{"sh", "-c", fmt.Sprintf(runPostgres, bin, "/data")}
	pod.Spec.Containers[0].ReadinessProbe.Exec.Command[0] = bin + "/pg_isready"
	pod.Spec.TerminationGracePeriodSeconds = new(int64(2))
	e.Borrow(bin)(pod)
	set.Spec.Template.Spec = pod.Spec
	for _, object := range objects {
		object.(metav1.Object).SetNamespace(e.Namespace)
	}
	e.Apply(objects...)
}

func TestADatabaseSurvivesAMigrationANodeAndTheCluster(t *testing.T) {
	if testing.Short() {
		t.Skip("it has the cluster to itself for minutes")
	}
	bin := postgres(t)
	e := kit.Exclusive(t).UseShippedNames()
	b := newBackupSite(e)
	folder := writeDatabaseKustomization(b)
	e.Run(kit.Path(installRecommended), folder)
	applyPostgresExample(e, bin)
	e.Kubectl("rollout", "status", "statefulset/postgres", "--timeout=3m")
	const claim = "data-postgres-0"
	await := func() database { return awaitPostgres(e, bin, kit.NodeOf(e.AwaitBound(claim))) }
	wantOrders := func(when, want string) {
		wantText(e, "the orders "+when, await().run("psql", "-Atc", "select string_agg(item, ' ' order by item) from orders"), want)
	}
	await().run("psql", "-c", "create table orders (item text); insert into orders values ('apples')")

	e.AwaitEvent(claim, "StandbyReady")
	adminWant(e, 0, inNamespace(e, "snapshot", "statefulset/postgres", "--name", "before"))
	await().run("psql", "-c", "drop table orders")
	adminWant(e, 0, inNamespace(e, "rollback", "statefulset/postgres", "--to", "before", "--yes"))
	wantOrders("after the rollback", "apples")

	await().run("psql", "-c", "insert into orders values ('beans')")
	e.AwaitSynced(claim)
	dead := kit.NodeOf(e.AwaitBound(claim))
	e.PowerOff(dead)
	adminWant(e, 0, []string{"failover", dead, "--yes"}, "failed over from "+dead)
	wantOrders("after the failover", "apples beans")
	e.PowerOn(dead)

	await().run("psql", "-c", "insert into orders values ('cherries')")
	b.night("night", corev1.PodSucceeded, "is consistent")
	b.wantStatus(claim + ":OK")
	e.Kubectl("delete", "statefulset", "postgres", "--cascade=foreground")
	// This removes the install, its PVs and its snapshots, and what it has on the disks.
	e.UseShippedNames()
	e.DeleteClaim(claim)
	e.AwaitClaimGone(claim)

	e.Run(kit.Path(installRecommended), folder)
	adminWant(e, 0, []string{"backups", "restore", "--all-namespaces"}, "as claim "+e.Namespace+"/"+claim)
	applyPostgresExample(e, bin)
	wantOrders("in the new cluster", "apples beans cherries")
	e.AwaitSynced(claim)
}
