package resident

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/helperpod/pods"
	"local-path-provisioner/internal/helperpod/podspec"
	"local-path-provisioner/internal/helperpod/transport"
	"local-path-provisioner/internal/kube"
)

// link is the connection to one resident helper, and what that was made from.
type link struct {
	*transport.Conn
	podspec.ResidentSpec
	node string
	pod  types.UID
	// protocol is the wire.ResidentProtocol that the helper has told.
	protocol int
}

func (l *link) up() bool { return l != nil && !l.Closed() }

func (l *link) close() {
	if l != nil {
		l.Close()
	}
}

// openLink fills the store with a helper's jobs and marks before any task can use it.
func (r *Client) openLink(ctx context.Context, n *resident, pod *pods.Helper) error {
	identity, err := r.identity()
	if err != nil {
		return err
	}
	key, err := r.introduce(ctx, pod, identity.Key)
	if err != nil {
		return err
	}
	conn, err := transport.Dial(ctx, identity, pod.Status.PodIP, key)
	if err != nil {
		return err
	}
	l := &link{Conn: conn, ResidentSpec: *pod.Resident, node: pod.Spec.NodeName, pod: pod.UID}
	jobs, err := transport.Call[wire.Jobs](ctx, l.Conn, wire.WatchJobs, 0)
	if err == nil {
		l.protocol = jobs.Protocol
		r.mu.Lock()
		r.show(l, jobs)
		r.mu.Unlock()
		// A base path that has left the config may have marks too.
		_, err = r.probeBases(ctx, l, sets.List(sets.New(r.basesToMount(n.node)...).Insert(l.Bases...)))
	}
	if err != nil {
		l.close()
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	n.link, n.life.trying, n.failure = l, time.Time{}, nil
	n.toMake.Delete(l.Bases...)
	n.told.Clear()
	r.running.Go(func() {
		stop := context.AfterFunc(ctx, l.close)
		defer stop()
		l.Follow(jobs.Revision, func(jobs wire.Jobs) {
			r.mu.Lock()
			defer r.mu.Unlock()
			if n.link == l {
				r.show(l, jobs)
				n.lastWork = time.Now()
				r.lookAgainIfLeaving(n)
			}
		})
		r.queue.Add(n.node)
	})
	r.queue.Add(n.node)
	return nil
}

// introduce returns the helper's key, and tells it ours. Both go through the API server, so whoever may not patch the pod cannot give it work.
func (r *Client) introduce(ctx context.Context, pod *pods.Helper, ours string) (key string, err error) {
	key = pod.Resident.Key
	if key == "" {
		log, err := r.pods.Log(ctx, pod.Pod, &corev1.PodLogOptions{Container: pod.Resident.Container, LimitBytes: new(int64(256))})
		if err != nil {
			return "", err
		}
		line, _, whole := strings.Cut(log, "\n")
		printed, isKey := strings.CutPrefix(line, wire.KeyPrefix)
		if !whole || !isKey {
			return "", errors.New("it has printed no key")
		}
		key = printed
	}
	controllers := pod.Resident.Controllers
	if r.Sole {
		controllers = []string{ours}
	} else if !slices.Contains(controllers, ours) {
		controllers = slices.Concat(controllers[max(0, len(controllers)-mostControllers+1):], []string{ours})
	}
	if key == pod.Resident.Key && slices.Equal(controllers, pod.Resident.Controllers) {
		return key, nil
	}
	annotations := podspec.KeyAnnotations(key, controllers)
	return key, kube.Patch(ctx, r.pods.Patch, pod.Name, kube.Fields{"metadata": kube.Fields{"resourceVersion": pod.ResourceVersion, "annotations": annotations}})
}
