//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"local-path-provisioner/test/kit"
)

// Lines for scripts that a test holds at a known point, until openGate.
const (
	createLine = "local-path-provisioner volume create\n"
	deleteLine = "local-path-provisioner volume delete\n"
	gateLine   = `until [ -e "$VOL_BASE/.open" ]; do sleep 0.1; done` + "\n"
)

func openGate(e *kit.Env, node string) { e.WriteFile(node, e.Base+"/.open", "") }

func withPattern(e *kit.Env, pattern string, options ...kit.ClassOption) kit.ClaimOption {
	return kit.OfClass(e.CreateClass(map[string]string{"pathPattern": pattern}, options...))
}

func pvNameOf(claim *corev1.PersistentVolumeClaim) string { return "pvc-" + string(claim.UID) }

func usualDir(e *kit.Env, claim *corev1.PersistentVolumeClaim) string {
	return fmt.Sprintf("%s/%s_%s_%s", e.Base, pvNameOf(claim), claim.Namespace, claim.Name)
}

func numbered(prefix string, count int) []string {
	names := make([]string, count)
	for i := range names {
		names[i] = fmt.Sprintf("%s-%d", prefix, i)
	}
	return names
}

// awaitFile looks at node2, where tests put their volumes.
func awaitFile(e *kit.Env, file string) {
	e.T.Helper()
	e.Await(file, func() error { return kit.Expect(e.Exists(kit.Node2, file), "it is missing") })
}

func wantText(e *kit.Env, what, got, want string) {
	e.T.Helper()
	if strings.TrimSpace(got) != want {
		e.T.Fatalf("%s is %q, want %q", what, got, want)
	}
}

func wantFile(e *kit.Env, node, file, want string) {
	e.T.Helper()
	wantText(e, file+" on "+node, e.ReadFile(node, file), want)
}

const metadataDir = ".local-path-metadata"

// volumesIn lists a base path of node2 without its metadata folder.
func volumesIn(e *kit.Env, dir string) []string {
	e.T.Helper()
	return slices.DeleteFunc(e.List(kit.Node2, dir), func(name string) bool { return name == metadataDir })
}

// wantNoVolumes looks at node2. It ignores the files whose names begin with a dot, which tests use as signals.
func wantNoVolumes(e *kit.Env, dir string) {
	e.T.Helper()
	if left := slices.DeleteFunc(e.List(kit.Node2, dir), func(name string) bool { return name[0] == '.' }); len(left) > 0 {
		e.T.Fatalf("%s holds %q", dir, left)
	}
}

func wantNoEvent(e *kit.Env, object, reason string) {
	e.T.Helper()
	for _, event := range e.Events(object) {
		if event.Reason == reason {
			e.T.Errorf("%s has the event %s: %s", object, reason, event.Message)
		}
	}
}

func wantPending(e *kit.Env, claim string) {
	e.T.Helper()
	if phase := e.Claim(claim).Status.Phase; phase != corev1.ClaimPending {
		e.T.Fatalf("claim %s is %s", claim, phase)
	}
}

// deleteVolume deletes a PV's claim, and sees PV and directory go.
func deleteVolume(e *kit.Env, node string, pv *corev1.PersistentVolume) {
	e.T.Helper()
	e.DeleteClaim(pv.Spec.ClaimRef.Name)
	e.AwaitPVGone(pv.Name)
	if e.Exists(node, kit.DirOf(pv)) {
		e.T.Fatalf("PV %s went, but %s is still on %s", pv.Name, kit.DirOf(pv), node)
	}
}

func patchPV(e *kit.Env, name, patch string) {
	e.T.Helper()
	_, err := e.Client.CoreV1().PersistentVolumes().Patch(e.Ctx, name, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	e.Must(err)
}

func setPolicy(e *kit.Env, pv string, policy corev1.PersistentVolumeReclaimPolicy) {
	e.T.Helper()
	patchPV(e, pv, fmt.Sprintf(`{"spec":{"persistentVolumeReclaimPolicy":%q}}`, policy))
}

func deletePV(e *kit.Env, name string) {
	e.T.Helper()
	e.Must(e.Client.CoreV1().PersistentVolumes().Delete(e.Ctx, name, metav1.DeleteOptions{}))
}

func awaitPhase(e *kit.Env, pv string, phase corev1.PersistentVolumePhase) {
	e.T.Helper()
	e.Await("PV "+pv+" to be "+string(phase), func() error {
		now, err := e.Client.CoreV1().PersistentVolumes().Get(e.Ctx, pv, metav1.GetOptions{})
		if err != nil {
			return err
		}
		return kit.Expect(now.Status.Phase == phase, "it is %s", now.Status.Phase)
	})
}

func annotateClaim(e *kit.Env, claim, key, value string) {
	e.T.Helper()
	e.Kubectl("annotate", "--overwrite", "pvc", claim, key+"="+value)
}

func awaitRescheduled(e *kit.Env, claim string) {
	e.T.Helper()
	e.Await("claim "+claim+" to go back to the scheduler", func() error {
		node := e.Claim(claim).Annotations[kit.SelectedNode]
		return kit.Expect(node == "", "it is still on %s", node)
	})
}

func awaitMetric(e *kit.Env, want float64, name string, labels ...string) {
	e.T.Helper()
	e.Await(fmt.Sprintf("%s%q to be %v", name, labels, want), func() error {
		got := e.Metrics().Sum(name, labels...)
		return kit.Expect(got == want, "it is %v", got)
	})
}

// editedTemplate returns a helperPod.yaml for the default image.
func editedTemplate(edit func(*corev1.PodSpec)) string {
	pod := corev1.Pod{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"},
		ObjectMeta: metav1.ObjectMeta{Name: "helper-pod"},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "helper-pod"}}},
	}
	edit(&pod.Spec)
	return kit.JSON(pod)
}

func withTimeout(e *kit.Env, seconds int) kit.Option {
	return kit.WithConfig("config.json", kit.JSON(map[string]any{
		"cmdTimeoutSeconds": seconds,
		"nodePathMap":       []map[string]any{{"node": "DEFAULT_PATH_FOR_NON_LISTED_NODES", "paths": []string{e.Base}}},
	}))
}

// withSidecar needs ALLOW_UNSAFE_HELPER_POD_TEMPLATE.
func withSidecar() kit.Option {
	return kit.WithConfig("helperPod.yaml", editedTemplate(func(spec *corev1.PodSpec) {
		spec.Containers = append(spec.Containers, corev1.Container{
			Name: "a-sidecar", Image: kit.Busybox, ImagePullPolicy: corev1.PullIfNotPresent, Command: []string{"sh", "-c", kit.Idle},
		})
	}))
}

func setPodSecurity(e *kit.Env, level string) {
	e.T.Helper()
	e.Kubectl("label", "--overwrite", "namespace", e.System, "pod-security.kubernetes.io/enforce="+level)
}
