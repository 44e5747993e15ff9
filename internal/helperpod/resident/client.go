// Package resident is the client of resident helpers. It starts and replaces them, gives them jobs, and keeps the marks of unfinished volumes.
package resident

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	typedpolicyv1 "k8s.io/client-go/kubernetes/typed/policy/v1"
	"k8s.io/client-go/util/workqueue"

	"local-path-provisioner/config"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/helperpod/helper"
	"local-path-provisioner/internal/helperpod/pods"
	"local-path-provisioner/internal/helperpod/podspec"
	"local-path-provisioner/internal/helperpod/transport"
	"local-path-provisioner/internal/kube"
)

const (
	residentWorkers = 16
	// earlierJobsWithin is how long a new controller waits to hear what resident helpers were doing.
	earlierJobsWithin = 3 * time.Second
	askAgainAfter     = 30 * time.Second
)

// Options say whether, and how, a controller keeps resident helpers.
type Options struct {
	// Wanted says that tasks go to resident helpers. Without it, the controller keeps only those that standbys need, and sees the others out.
	Wanted bool
	// Budgets is needed only where the install has standbys.
	Budgets typedpolicyv1.PodDisruptionBudgetInterface
	// Idle, unless 0, is how long a helper stays without work.
	Idle time.Duration
	// Sole says that this controller was elected, so that no other may give work.
	Sole  bool
	Cache *kube.Cache
	// The ConfigMap of that name owns the helpers, so that they go when the product is uninstalled.
	ConfigMaps typedcorev1.ConfigMapInterface
	ConfigMap  string
	Log        logrus.FieldLogger
}

// Client keeps a helper on each node that has work, and a connection to it.
type Client struct {
	Options
	install  podspec.Install
	config   func() *config.Version
	store    *Store
	podCache *pods.Cache
	pods     pods.API
	// changes wakes the tasks that wait for a helper.
	changes  *helper.Signals[string]
	identity func() (wire.Identity, error)
	queue    workqueue.TypedDelayingInterface[string]
	running  sync.WaitGroup

	// mu also orders the changes to the store. No call to the API server or to a helper is made under it.
	mu     sync.Mutex
	nodes  map[string]*resident
	latest podspec.ResidentPlan
	// finished is by ID.
	finished map[string]*finishedMark
}

// resident is what is known of one node's helper.
type resident struct {
	node string
	link *link
	life life
	// lastWork is when a task last asked for the helper, or a job changed.
	lastWork time.Time
	// called is since when tasks have waited for the helper, and waiting has their subjects.
	called  time.Time
	waiting sets.Set[string]
	// looked are the base paths of which the helper last had an answer, and present those of them that exist.
	looked, present []string
	// lastPresent outlasts the helper that has seen them.
	lastPresent []string
	guess       guess
	// toMake are the base paths that tasks need, and may have made.
	toMake sets.Set[string]
	// unmade were to be made by a helper that failed. Only a task's own pod makes them now, so that a read-only one stops no helper.
	unmade sets.Set[string]
	// leaving says that the helper is to be removed or replaced once its work ends.
	leaving   bool
	unmarking int
	// failure says why there is no helper, until there is one again.
	failure           error
	failures, strikes int
	retryAt           time.Time
	// told are the reasons for falling back that an event has given.
	told sets.Set[string]
}

// NewClient returns a client that fills store, and wakes the tasks that wait for a helper through changes. It works once Attend has been called.
func NewClient(options Options, install podspec.Install, version func() *config.Version, podCache *pods.Cache, store *Store, changes *helper.Signals[string]) *Client {
	return &Client{
		Options: options, install: install, config: version, store: store, podCache: podCache, pods: podCache.API, changes: changes,
		identity: sync.OnceValues(wire.NewIdentity), nodes: map[string]*resident{}, finished: map[string]*finishedMark{},
		queue: workqueue.NewTypedDelayingQueue[string](),
	}
}

// Attend looks after resident helpers until ctx ends, after which stopped returns. The caches must be filled.
// It returns once the store has the jobs of the helpers that are there, or those have had their time.
func (r *Client) Attend(ctx context.Context) (stopped func()) {
	r.watch()
	context.AfterFunc(ctx, r.queue.ShutDown)
	for range residentWorkers {
		r.running.Go(func() {
			for node, closed := r.queue.Get(); !closed && ctx.Err() == nil; node, closed = r.queue.Get() {
				r.reconcile(ctx, node)
				r.queue.Done(node)
			}
		})
	}
	if r.Wanted || r.install.Standby {
		r.running.Go(func() { r.followConfig(ctx) })
	}
	// Tasks wait for their own node's helper in any case.
	_ = wait.PollUntilContextTimeout(ctx, 20*time.Millisecond, earlierJobsWithin, true, func(context.Context) (bool, error) {
		return !slices.ContainsFunc(r.podCache.List(), r.unheard), nil
	})
	return r.running.Wait
}

// unheard reports whether a pod is a resident helper that may have jobs of which the store knows nothing.
func (r *Client) unheard(pod *pods.Helper) bool {
	return pod != nil && pod.Resident != nil && pod.Status.Phase == corev1.PodRunning &&
		r.Cache.Nodes.IsReady(pod.Spec.NodeName) && r.linkOf(pod.Spec.NodeName) == nil
}

func (r *Client) watch() {
	r.podCache.OnChange(func(change kube.Change[*pods.Helper]) {
		if change.Object.Resident != nil {
			r.queue.Add(change.Object.Spec.NodeName)
		} else if change.Object.Marking != nil {
			r.followMarking(change)
		}
	})
	if r.install.Standby {
		r.Cache.Volumes.OnChange(r.followStandby)
	}
	r.Cache.Nodes.OnChange(func(change kube.Change[*corev1.Node]) {
		r.mu.Lock()
		defer r.mu.Unlock()
		n := r.nodes[change.Object.Name]
		if n != nil && kube.Ready(change.Object) != kube.Ready(change.Old) {
			// Whatever went wrong while the node was away says nothing about it now.
			n.forgive()
		}
		if n != nil || r.Wanted {
			r.queue.Add(change.Object.Name)
		}
	})
}

// followConfig has every helper compared with each new version.
func (r *Client) followConfig(ctx context.Context) {
	seen := r.config()
	wait.UntilWithContext(ctx, func(context.Context) {
		r.mu.Lock()
		defer r.mu.Unlock()
		if now := r.config(); now != seen {
			seen = now
			for name, n := range r.nodes {
				n.forgive()
				r.queue.Add(name)
			}
		}
	}, time.Second)
}

func (n *resident) forgive() {
	n.failure, n.failures, n.strikes, n.retryAt, n.called, n.life.trying = nil, 0, 0, time.Time{}, time.Time{}, time.Time{}
}

// node needs the lock.
func (r *Client) node(name string) *resident {
	if r.nodes[name] == nil {
		r.nodes[name] = &resident{node: name, lastWork: time.Now(), waiting: sets.New[string](), toMake: sets.New[string](), told: sets.New[string]()}
	}
	return r.nodes[name]
}

// plan needs the lock.
func (r *Client) plan(version *config.Version) podspec.ResidentPlan {
	if r.latest.Version == version {
		return r.latest
	}
	plan := r.install.PlanResident(version)
	if version == r.config() {
		r.latest = plan
	}
	return plan
}

// linkOf returns the working connection to a node's helper, or nil.
func (r *Client) linkOf(node string) *link {
	r.mu.Lock()
	defer r.mu.Unlock()
	if n := r.nodes[node]; n != nil && n.link.up() {
		return n.link
	}
	return nil
}

// linkWith returns the connection to any helper that has a base path of a shared filesystem, or nil.
func (r *Client) linkWith(base string) *link {
	r.mu.Lock()
	defer r.mu.Unlock()
	for name, n := range r.nodes {
		if n.link.up() && slices.Contains(n.link.Bases, base) && r.Cache.Nodes.IsReady(name) {
			return n.link
		}
	}
	return nil
}

// basesOf returns the base paths that a node's helper may mount: the config's, and those that still hold its volumes.
func (r *Client) basesOf(name string) []string {
	bases := sets.New[string]()
	if node, ok := r.Cache.Nodes.Get(name); ok {
		for _, storage := range r.config().Config.Storages() {
			bases.Insert(storage.PathsFor(name, node.Labels)...).Insert(storage.SharedFileSystemPath)
		}
		for _, v := range slices.Concat(r.Cache.OurVolumesOn(node), r.Cache.StandbysOn(node)) {
			bases.Insert(v.Base)
		}
	}
	for _, job := range r.store.Jobs.OnNode(name) {
		bases.Insert(job.metadata.Volume.Base)
	}
	for _, mark := range r.store.Marks.OnNode(name) {
		bases.Insert(mark.metadata.Volume.Base)
	}
	return sets.List(bases.Delete(""))
}

// basesToMount adds those from which a mark is still to be removed. It takes the lock.
func (r *Client) basesToMount(name string) []string {
	bases := sets.New(r.basesOf(name)...)
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, mark := range r.finished {
		if mark.node == name {
			bases.Insert(mark.Base)
		}
	}
	return sets.List(bases)
}

// probeBases asks a helper which base paths its node has, and what is unfinished in them.
func (r *Client) probeBases(ctx context.Context, l *link, bases []string) (wire.Bases, error) {
	seen, err := transport.Call[wire.Bases](ctx, l.Conn, wire.LookAtBases, append([]string{}, bases...))
	if err != nil {
		return seen, errors.Join(errors.New("the resident helper cannot list its base paths"), err)
	}
	r.found(ctx, l, seen.Unfinished)
	r.mu.Lock()
	defer r.mu.Unlock()
	n := r.node(l.node)
	// A disk that does not answer stays as it is, and is asked again.
	n.looked = sets.List(sets.New(seen.Present...).Insert(seen.Missing...))
	if len(n.looked) < len(bases) {
		r.queue.AddAfter(l.node, askAgainAfter)
	}
	n.present = slices.DeleteFunc(slices.Clone(bases), func(base string) bool {
		return !slices.Contains(seen.Present, base) && (!slices.Contains(l.Bases, base) || slices.Contains(seen.Missing, base))
	})
	n.lastPresent, n.guess = n.present, noGuess
	return seen, nil
}
