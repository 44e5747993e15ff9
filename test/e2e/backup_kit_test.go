//go:build e2e

package e2e

import (
	"encoding/json"
	"os"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/test/kit"
)

// jobWithin allows for a job that starts a dozen helper pods, one after another, on a busy machine.
const jobWithin = 6 * time.Minute

// backupSite is an install with a backup job, whose repository is in a folder that all nodes share.
type backupSite struct {
	*kit.Env
	cronJob, image string
	// folder has that path both on this machine and in the job's pod, so that one Secret serves both.
	folder string
}

func newBackupSite(e *kit.Env) backupSite {
	e.Installed("restic")
	b := backupSite{Env: e, cronJob: "local-path-provisioner-backup", image: resticImage(e), folder: kit.SharedPath(e.Shared)}
	e.Must(os.MkdirAll(b.folder, 0o755))
	e.Must(os.Chown(b.folder, 65532, 65532))
	return b
}

// installWithDrills keeps only each volume's last backup, and drills at each run.
func (b backupSite) installWithDrills(env ...corev1.EnvVar) {
	b.InstallWithDrills(kit.Edit(func(cronJob *batchv1.CronJob) {
		pod := &corev1.Pod{Spec: cronJob.Spec.JobTemplate.Spec.Template.Spec}
		kit.MountHost(b.Shared, b.folder, corev1.HostPathDirectory)(pod)
		c := &pod.Spec.Containers[0]
		for i := range c.Env {
			if value, ok := map[string]string{"BACKUP_KEEP": "none", "BACKUP_KEEP_LAST": "1", "BACKUP_DRILL_INTERVAL": "0"}[c.Env[i].Name]; ok {
				c.Env[i].Value = value
			}
		}
		c.Image, c.Env = b.image, append(c.Env, env...)
		cronJob.Spec.JobTemplate.Spec.Template.Spec, cronJob.Spec.Suspend = pod.Spec, new(true)
	}))
	b.addSecret()
}

func (b backupSite) addSecret() {
	b.Apply(&corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: b.System, Name: "local-path-backup"},
		StringData: map[string]string{"RESTIC_REPOSITORY": b.folder + "/repository", "RESTIC_PASSWORD": "secret"},
	})
}

// startJob gives the job one try.
func (b backupSite) startJob(name string) {
	cronJob, err := b.Client.BatchV1().CronJobs(b.System).Get(b.Ctx, b.cronJob, metav1.GetOptions{})
	b.Must(err)
	job := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Namespace: b.System, Name: name}, Spec: cronJob.Spec.JobTemplate.Spec}
	job.Spec.BackoffLimit = new(int32(0))
	b.Apply(job)
}

func (b backupSite) awaitJobPod(name string, reached func(corev1.PodPhase) bool) (pod *corev1.Pod) {
	b.T.Helper()
	b.AwaitWithin(jobWithin, "the pod of job "+name, func() error {
		pods, err := b.Client.CoreV1().Pods(b.System).List(b.Ctx, metav1.ListOptions{LabelSelector: "job-name=" + name})
		if err != nil || len(pods.Items) == 0 {
			return kit.Expect(false, "there is none: %v", err)
		}
		pod = &pods.Items[0]
		return kit.Expect(reached(pod.Status.Phase), "it is %s", pod.Status.Phase)
	})
	return pod
}

// night runs the job, and checks how its pod ends and that its log has the texts.
func (b backupSite) night(name string, want corev1.PodPhase, texts ...string) {
	b.T.Helper()
	b.startJob(name)
	pod := b.awaitJobPod(name, func(phase corev1.PodPhase) bool { return phase == corev1.PodSucceeded || phase == corev1.PodFailed })
	log := b.Kubectl("logs", "--namespace", b.System, pod.Name, "--container", "backup")
	if b.T.Logf("job %s:\n%s", name, log); pod.Status.Phase != want {
		b.T.Fatalf("its pod is %s", pod.Status.Phase)
	}
	for _, text := range texts {
		if !strings.Contains(log, text) {
			b.T.Errorf("its log lacks %q", text)
		}
	}
}

// backupItems returns a command's items.
func backupItems[T any](b backupSite, args ...string) []T {
	b.T.Helper()
	var list struct{ Items []T }
	result := admin(b.Env, "", inNamespace(b.Env, append(args, "--output", "json")...)...)
	if err := json.Unmarshal([]byte(result.Stdout), &list); err != nil {
		b.T.Fatal(err, result.Output())
	}
	return list.Items
}

func (b backupSite) wantStatus(want string) {
	b.T.Helper()
	var got []string
	for _, row := range backupItems[struct{ Claim, Status string }](b, "backups") {
		got = append(got, row.Claim+":"+row.Status)
	}
	wantText(b.Env, "the claims' status", strings.Join(got, " "), want)
}

// history returns the IDs of a claim's backups, the oldest first.
func (b backupSite) history(claim string) (ids []string) {
	b.T.Helper()
	for _, row := range backupItems[struct{ ID string }](b, "backups", "history", claim) {
		ids = append(ids, row.ID)
	}
	return ids
}
