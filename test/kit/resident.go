package kit

import (
	"os"
	"path/filepath"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ResidentLabel is on a resident helper, which has no ActionLabel.
const ResidentLabel = "local.path.provisioner/resident"

// Resident reports whether E2E_HELPER_MODE has every install of this run use resident helpers.
func Resident() bool { return os.Getenv("E2E_HELPER_MODE") == "resident" }

// WithResident has the controller use resident helpers.
func WithResident() Option { return WithEnv("HELPER_MODE", "resident") }

// Residents returns the install's resident helpers.
func (e *Env) Residents() []corev1.Pod {
	e.T.Helper()
	pods, err := e.Client.CoreV1().Pods(e.System).List(e.Ctx, metav1.ListOptions{LabelSelector: ResidentLabel})
	e.Must(err)
	return pods.Items
}

// AwaitResident awaits a running resident helper on a node that is none of the earlier ones.
func (e *Env) AwaitResident(node string, earlier ...*corev1.Pod) *corev1.Pod {
	e.T.Helper()
	var found []corev1.Pod
	e.Await("a resident helper on "+node, func() error {
		found = slices.DeleteFunc(e.Residents(), func(pod corev1.Pod) bool {
			return pod.Spec.NodeName != node || ReadyContainer(pod) == "" || slices.ContainsFunc(earlier, func(old *corev1.Pod) bool { return old.UID == pod.UID })
		})
		return Expect(len(found) > 0, "there is none")
	})
	return &found[0]
}

// AwaitCreator awaits the running pod in which a volume is being made on Node2, in either mode.
func (e *Env) AwaitCreator() *corev1.Pod {
	e.T.Helper()
	if Resident() {
		return e.AwaitResident(Node2)
	}
	return e.AwaitHelper("create", corev1.PodRunning)
}

// Marks returns the files by which resident helpers mark creates as unfinished, in the base paths just below Dir and Shared.
func (e *Env) Marks() (marks []string) {
	folders := []string{SharedPath(e.Shared)}
	for _, machine := range machines() {
		folders = append(folders, e.NodePath(machine, e.Dir)+"/*", e.NodePath(machine, e.Dir)+"/*/base")
	}
	for _, folder := range folders {
		found, _ := filepath.Glob(folder + "/.local-path-metadata/*.unfinished") // The pattern is well formed.
		marks = append(marks, found...)
	}
	return marks
}
