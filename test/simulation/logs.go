//go:build linux

package simulation

import (
	"errors"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// podLogs is what containers have printed, as the kubelets serve it.
type podLogs struct {
	mu    sync.Mutex
	lines map[logName][]string
	// silent has the nodes whose kubelets do not answer.
	silent map[string]bool
}

type logName struct {
	pod       types.UID
	container string
}

func (l *podLogs) setSilent(node string, silent bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.silent[node] = silent
}

func (l *podLogs) read(pod *corev1.Pod, options *corev1.PodLogOptions) (string, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if pod == nil || l.silent[pod.Spec.NodeName] {
		return "", errors.New("the pod is gone, or its kubelet does not answer")
	}
	lines := l.lines[logName{pod.UID, options.Container}]
	if options.TailLines != nil {
		lines = lines[max(0, len(lines)-int(*options.TailLines)):]
	}
	return strings.Join(lines, ""), nil
}

// logWriter is a container's output.
type logWriter struct {
	logs *podLogs
	name logName
}

func (w logWriter) Write(text []byte) (int, error) {
	w.logs.mu.Lock()
	defer w.logs.mu.Unlock()
	w.logs.lines[w.name] = append(w.logs.lines[w.name], string(text))
	return len(text), nil
}
