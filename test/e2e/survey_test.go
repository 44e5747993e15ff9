//go:build e2e

package e2e

import (
	"math"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/test/kit"
)

func TestSurveyReportsUsageAndWarns(t *testing.T) {
	const mi = 1 << 20
	e := kit.Parallel(t)
	disk := quotaDisk(e, kit.WithEnv("SURVEY_INTERVAL", "5s"))
	e.OnNode(kit.Node2, `btrfs quota enable "$1"`, disk)
	e.CreateClaim("limited", kit.On(kit.Node2), kit.Sized("100Mi"), kit.OfClass(e.CreateClass(map[string]string{"enforceSize": "true"})))
	walked := e.Provision("walked", kit.Node2, kit.Sized("20Mi"))
	limited := e.AwaitBound("limited")
	e.OnNode(kit.Node2, `head -c 19M /dev/urandom >"$1/f" && head -c 40M /dev/urandom >"$2/f" && sync -f "$1"`, kit.DirOf(walked), kit.DirOf(limited))

	for claim, written := range map[string]float64{"walked": 19 * mi, "limited": 40 * mi} {
		e.Await("the usage of "+claim, func() error {
			used := e.Metrics().Sum("local_path_volume_used_bytes", "persistentvolumeclaim="+claim)
			return kit.Expect(math.Abs(used-written) <= 0.05*written, "%v is reported, and %v was written", used, written)
		})
	}
	awaitMetric(e, 20*mi, "local_path_volume_requested_bytes", "namespace="+e.Namespace, "persistentvolumeclaim=walked")
	awaitMetric(e, 120*mi, "local_path_base_promised_bytes", "node=node2", "path="+disk+"/base")
	awaitMetric(e, 400*mi, "local_path_base_total_bytes", "node=node2")
	if free := e.Metrics().Sum("local_path_base_free_bytes", "node=node2"); free <= 0 || free > (400-59)*mi {
		t.Errorf("%v bytes are reported free", free)
	}
	e.AwaitEvent("walked", "Warning VolumeNearlyFull", "95%")
	for _, event := range e.Events("limited") {
		if event.Reason == "VolumeNearlyFull" {
			t.Errorf("a volume at 40%% got: %s", event.Message)
		}
	}

	survey := e.AwaitHelper("survey", "")
	wantText(e, "the survey's node", survey.Spec.NodeName, kit.Node2)
	for _, mount := range survey.Spec.Containers[0].VolumeMounts {
		if !mount.ReadOnly {
			t.Errorf("the survey can write to %s", mount.MountPath)
		}
	}
	deleteVolume(e, kit.Node2, walked)
	awaitMetric(e, 0, "local_path_volume_used_bytes", "persistentvolumeclaim=walked")
}

func TestJanitorRemovesAnAbandonedSurvey(t *testing.T) {
	e := kit.Parallel(t).Install(kit.WithoutLeaderElection(), kit.WithEnv("SURVEY_INTERVAL", "2s"))
	e.Provision("db", kit.Node2)
	abandoned := e.AwaitHelper("survey", "")
	e.Kubectl("-n", e.System, "set", "env", "deployment/"+e.Deployment, "SURVEY_INTERVAL=0")
	e.AwaitController()

	abandoned.ObjectMeta = metav1.ObjectMeta{Name: "abandoned", Namespace: e.System, Labels: abandoned.Labels, Annotations: abandoned.Annotations}
	_, err := e.Client.CoreV1().Pods(e.System).Create(e.Ctx, abandoned, metav1.CreateOptions{})
	e.Must(err)
	e.AwaitNoHelpers()
}

// The survey's own pod ends within a second, so a copy of it that sleeps stands for one that has much to walk.
func TestSurveyLetsGoOfAnUnmountedDisk(t *testing.T) {
	e := kit.Parallel(t).Install(kit.WithEnv("SURVEY_INTERVAL", "2s"))
	other := e.Dir + "/other"
	e.MountDisk(kit.Node2, other, kit.Tmpfs, "1M")
	e.Provision("db", kit.Node2)
	slow := e.AwaitHelper("survey", "")
	slow.ObjectMeta = metav1.ObjectMeta{Name: "slow", Namespace: e.Namespace, Annotations: slow.Annotations}
	slow.Spec.ServiceAccountName, slow.Spec.DeprecatedServiceAccount = "", ""
	slow.Spec.Containers[0].Command = []string{"sh", "-c", kit.Idle}
	_, err := e.Client.CoreV1().Pods(e.Namespace).Create(e.Ctx, slow, metav1.CreateOptions{})
	e.Must(err)
	e.AwaitRunning("slow")

	e.Exec("slow", "grep "+other+" /proc/mounts")
	e.Unmount(kit.Node2, other)
	if strings.Contains(e.Exec("slow", "cat /proc/mounts"), other) {
		t.Error("the survey still holds the disk")
	}
}

func TestSurveyWorksWhereTheRootIsAPrivateMount(t *testing.T) {
	e := kit.Exclusive(t).Install()
	pv := e.Provision("db", kit.Node2)
	e.OnNode(kit.Node2, `head -c 1M /dev/urandom >"$1/f"; mount --make-private /`, kit.DirOf(pv))
	defer e.OnNode(kit.Node2, "mount --make-shared /")
	if items := adminItems(e, "volumes", "--usage", "-n", e.Namespace); len(items) != 1 || items[0].UsedBytes < 1<<20 {
		t.Errorf("got %+v, want the volume's usage", items)
	}
}
