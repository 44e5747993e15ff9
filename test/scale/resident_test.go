//go:build scale

package scale

import (
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/rpc"
	"net/rpc/jsonrpc"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/test/kit"
)

// residentHelpers answers for every resident helper at one address. Each connection is a helper of its own.
type residentHelpers struct{ address, key string }

func simulateResidents(e *kit.Env) residentHelpers {
	identity, err := wire.NewIdentity()
	e.Must(err)
	// The test runs beside the API server, so pods reach it at that address.
	api := e.Client.CoreV1().RESTClient().Get().URL()
	listener, err := tls.Listen("tcp", net.JoinHostPort(api.Hostname(), fmt.Sprint(wire.ResidentPort)), identity.TLS(func(string) bool { return true }))
	e.Must(err)
	e.T.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			helper, calls := &residentHelper{jobs: map[string]wire.JobStatus{}, revision: 1}, rpc.NewServer()
			helper.changed.L = &helper.mu
			if calls.RegisterName(wire.ResidentService, helper) == nil {
				go calls.ServeCodec(jsonrpc.NewServerCodec(conn))
			}
		}
	}()
	return residentHelpers{api.Hostname(), identity.Key}
}

// run also gives the pod the annotation that the controller would copy from its log.
func (r residentHelpers) run(pod *corev1.Pod) {
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, "local.path.provisioner/resident-key", r.key)
	running := corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: metav1.Now()}}
	pod.Status.Phase, pod.Status.PodIP = corev1.PodRunning, r.address
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: pod.Spec.Containers[0].Name, Image: pod.Spec.Containers[0].Image, State: running}}
}

// residentHelper ends each job at once.
type residentHelper struct {
	mu       sync.Mutex
	changed  sync.Cond
	revision int64
	jobs     map[string]wire.JobStatus
	news     []wire.JobStatus
}

func (h *residentHelper) change(edit func()) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	edit()
	h.revision++
	h.changed.Broadcast()
	return nil
}

func (h *residentHelper) Start(job wire.Job, _ *struct{}) error {
	status := wire.JobStatus{ID: job.ID, Name: job.Name, Task: job.Task, Ended: true, Exits: slices.Repeat([]wire.Exit{{Message: message(job.Request)}}, len(job.Steps))}
	return h.change(func() { h.jobs[job.ID], h.news = status, append(h.news, status) })
}

func (h *residentHelper) Forget(id string, _ *struct{}) error {
	return h.change(func() { delete(h.jobs, id) })
}

func (h *residentHelper) Watch(since int64, jobs *wire.Jobs) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	for h.revision == since {
		h.changed.Wait()
	}
	*jobs, h.news = wire.Jobs{Protocol: wire.ResidentProtocol, Revision: h.revision, IDs: slices.Collect(maps.Keys(h.jobs)), Changed: h.news}, nil
	return nil
}

func (*residentHelper) Look(bases []string, seen *wire.Bases) error {
	seen.Present = bases
	return nil
}

func (*residentHelper) Output(string, *string) error {
	return errors.New("a simulated job prints nothing")
}

func (*residentHelper) Unmark(wire.Unfinished, *struct{}) error { return nil }
