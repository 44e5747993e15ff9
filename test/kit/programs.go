package kit

import (
	"path/filepath"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// Nobody is a user whom the machine's /etc/passwd knows, as PostgreSQL demands.
const Nobody = 65534

// Installed returns where a Tool really is, which is the same on the nodes. It skips the test if the machine lacks it.
func (e *Env) Installed(tool string) string {
	e.T.Helper()
	found, err := filepath.EvalSymlinks(Tool(tool))
	if err != nil {
		e.T.Skipf("%s is not installed, and could not be fetched: %v", tool, err)
	}
	return found
}

// Borrow has a pod run as Nobody, with the machine's own programs and libraries and with what Installed has found.
func (e *Env) Borrow(installed string) PodOption {
	// A wrapper in .bin needs the whole of its unpacked package.
	folder := strings.TrimSuffix(filepath.Dir(installed), "/.bin")
	return func(pod *corev1.Pod) {
		pod.Spec.SecurityContext = &corev1.PodSecurityContext{RunAsUser: new(int64(Nobody)), RunAsGroup: new(int64(Nobody))}
		for _, m := range []struct{ host, at string }{{"/usr", "/usr"}, {"/usr/lib", "/lib"}, {"/lib64", "/lib64"}, {"/etc/passwd", "/etc/passwd"}, {folder, folder}} {
			if e.Exists(Node1, m.host) {
				MountHost(m.host, m.at, corev1.HostPathUnset)(pod)
			}
		}
	}
}
