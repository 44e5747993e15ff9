//go:build e2e

package e2e

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/test/kit"
)

func atSubPath(subPath string) kit.PodOption {
	return func(pod *corev1.Pod) { pod.Spec.Containers[0].VolumeMounts[0].SubPath = subPath }
}

func raceForSubpath(e *kit.Env, subPath string) {
	pods := numbered("racer", 4)
	for _, pod := range pods {
		e.CreatePod(pod, "db", "touch /data/$(hostname)", atSubPath(subPath))
	}
	for _, pod := range pods {
		if result := e.AwaitExit(pod); result.ExitCode != 0 {
			e.T.Errorf("%s: %s", pod, result.Output())
		}
		for _, event := range e.Events(pod) {
			if strings.Contains(event.Message, "subPath") {
				e.T.Errorf("%s lost a race: %s", pod, event.Message)
			}
		}
	}
}

func TestSubpathsAreMadeBeforePodsRaceForThem(t *testing.T) {
	t.Parallel()
	deep := strings.Repeat("d/", 499) + "d"
	for name, setup := range map[string]kit.Option{
		"by the default setup": kit.WithEnv("LOG_FORMAT", "text"),
		"after another setup":  kit.WithConfig("setup", `mkdir -m "$VOL_PERM" "$VOL_DIR" && chown "$VOL_USER" "$VOL_DIR"`),
	} {
		t.Run(name, func(t *testing.T) {
			e := kit.Parallel(t).Install(setup)
			class := e.CreateClass(map[string]string{"userPattern": "1000", "permPattern": "0750"}, kit.HostPath)
			pv := e.Provision("db", kit.Node2, kit.OfClass(class), kit.Annotated("local.path.provisioner/subpaths", "logs, "+deep+"\n"))
			for _, dir := range []string{"logs", "d", deep} {
				if got := e.Stat(kit.Node2, kit.DirOf(pv)+"/"+dir); got.Perm != 0o750 || got.UID != kit.User {
					t.Errorf("%.20s has mode %o and owner %d", dir, got.Perm, got.UID)
				}
			}
			raceForSubpath(e, deep)
		})
	}
}

func TestHelpersAvoidTheKubeletsTrapsWhateverTheTemplate(t *testing.T) {
	e := kit.Parallel(t).Install(kit.WithEnv("ALLOW_UNSAFE_HELPER_POD_TEMPLATE", "true"))
	tools := e.NewClaim("tools", kit.On(kit.Node2))
	tools.Namespace = e.System
	e.Apply(tools)
	e.Kubectl("-n", e.System, "wait", "pvc/tools", "--for=jsonpath={.status.phase}=Bound", "--timeout=3m")

	claim := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "tools"}}
	e.Reconfigure(map[string]string{"helperPod.yaml": editedTemplate(func(spec *corev1.PodSpec) {
		spec.Volumes = []corev1.Volume{{Name: "one", VolumeSource: claim}, {Name: "two", VolumeSource: claim}}
		helper := &spec.Containers[0]
		helper.SecurityContext = &corev1.SecurityContext{Privileged: new(true)}
		helper.TerminationMessagePath = "/one/message"
		helper.VolumeMounts = []corev1.VolumeMount{
			{Name: "one", MountPath: "/one", MountPropagation: new(corev1.MountPropagationBidirectional)}, {Name: "two", MountPath: "/two"},
		}
	})})
	e.Provision("db", kit.Node2)
	e.AwaitNoHelpers()
	wantText(e, "the leaked mounts", e.OnNode(kit.Node2, `grep "$1.*/message" /proc/self/mountinfo || true`, e.Name), "")
}

func TestForceDeletedPodWithSubpathsLeavesNoMount(t *testing.T) {
	e := kit.Exclusive(t).Install()
	pv := e.Provision("db", kit.Node2)
	pod := e.StartPod("user", "db", atSubPath("sub"))
	mounts := func() string { return e.OnNode(kit.Node2, `grep "$1" /proc/self/mountinfo || true`, string(pod.UID)) }
	if !strings.Contains(mounts(), "volume-subpaths") {
		t.Fatalf("the pod has no subPath mount: %s", mounts())
	}
	e.StopKubelet(kit.Node2)
	e.Kubectl("delete", "pod", "user", "--force")
	e.StartKubelet(kit.Node2)
	e.Await("the pod's mounts to go", func() error { return kit.Expect(mounts() == "", "left: %s", mounts()) })
	deleteVolume(e, kit.Node2, pv)
}
