package helperpod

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
	"k8s.io/client-go/util/workqueue"

	"local-path-provisioner/config"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/kube"
)

const (
	residentWorkers = 16
	// earlierJobsWithin is how long a new controller waits to hear what resident helpers were doing.
	earlierJobsWithin = 3 * time.Second
	askAgainAfter     = 30 * time.Second
)

// ResidentOptions say whether, and how, a controller keeps resident helpers.
type ResidentOptions struct {
	// Wanted is false for a controller that only sees an earlier one's helpers out.
	Wanted bool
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

// residents keeps a helper on each node that has work, and a connection to it.
type residents struct {
	ResidentOptions
	install Install
	config  func() *config.Version
	store   *Store
	pods    Pods
	// changes wakes the tasks that wait for a helper.
	changes  *signals
	identity func() (wire.Identity, error)
	queue    workqueue.TypedDelayingInterface[string]
	running  sync.WaitGroup

	// mu also orders the changes to the store's stand-ins. No call to the API server or to a helper is made under it.
	mu     sync.Mutex
	nodes  map[string]*resident
	latest ResidentPlan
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

// KeepResidents has the client work with resident helpers, once Attend has been called.
func (c *Client) KeepResidents(options ResidentOptions) {
	c.residents = &residents{
		ResidentOptions: options, install: c.install, config: c.config, store: c.Store, pods: c.pods, changes: &c.changes,
		identity: sync.OnceValues(wire.NewIdentity), nodes: map[string]*resident{}, finished: map[string]*finishedMark{},
		queue: workqueue.NewTypedDelayingQueue[string](),
	}
}

// Attend looks after resident helpers until ctx ends, after which stopped returns. The caches must be filled.
// It returns once the store has the jobs of the helpers that are there, or those have had their time.
func (c *Client) Attend(ctx context.Context) (stopped func()) {
	r := c.residents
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
	if r.Wanted {
		r.running.Go(func() { r.followConfig(ctx) })
	}
	// Tasks wait for their own node's helper in any case.
	_ = wait.PollUntilContextTimeout(ctx, 20*time.Millisecond, earlierJobsWithin, true, func(context.Context) (bool, error) {
		return !slices.ContainsFunc(r.store.cache.List(), r.unheard), nil
	})
	return r.running.Wait
}

// unheard reports whether a pod is a resident helper that may have jobs of which the store knows nothing.
func (r *residents) unheard(pod *Helper) bool {
	return pod != nil && pod.resident != nil && pod.Status.Phase == corev1.PodRunning &&
		r.Cache.Nodes.IsReady(pod.Spec.NodeName) && r.linkOf(pod.Spec.NodeName) == nil
}

func (r *residents) watch() {
	r.store.cache.OnChange(func(change kube.Change[*Helper]) {
		if change.Object.resident != nil {
			r.queue.Add(change.Object.Spec.NodeName)
		} else if change.Object.marking != nil {
			r.followMarking(change)
		}
	})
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
func (r *residents) followConfig(ctx context.Context) {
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
func (r *residents) node(name string) *resident {
	if r.nodes[name] == nil {
		r.nodes[name] = &resident{node: name, lastWork: time.Now(), waiting: sets.New[string](), toMake: sets.New[string](), told: sets.New[string]()}
	}
	return r.nodes[name]
}

// plan needs the lock.
func (r *residents) plan(version *config.Version) ResidentPlan {
	if r.latest.version == version {
		return r.latest
	}
	plan := r.install.PlanResident(version)
	if version == r.config() {
		r.latest = plan
	}
	return plan
}

// linkOf returns the working connection to a node's helper, or nil.
func (r *residents) linkOf(node string) *link {
	r.mu.Lock()
	defer r.mu.Unlock()
	if n := r.nodes[node]; n != nil && n.link.up() {
		return n.link
	}
	return nil
}

// linkWith returns the connection to any helper that has a base path of a shared filesystem, or nil.
func (r *residents) linkWith(base string) *link {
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
func (r *residents) basesOf(name string) []string {
	bases := sets.New[string]()
	if node, ok := r.Cache.Nodes.Get(name); ok {
		for _, storage := range r.config().Config.Storages() {
			bases.Insert(storage.PathsFor(name, node.Labels)...).Insert(storage.SharedFileSystemPath)
		}
		for _, v := range r.Cache.OurVolumesOn(node) {
			bases.Insert(v.Base)
		}
	}
	for _, helper := range r.store.standIns.ByIndex(indexNode, name) {
		bases.Insert(helper.Volume.Base)
	}
	return sets.List(bases.Delete(""))
}

// basesToMount adds those from which a mark is still to be removed. It takes the lock.
func (r *residents) basesToMount(name string) []string {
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

// look asks a helper which base paths its node has, and what is unfinished in them.
func (r *residents) look(ctx context.Context, l *link, bases []string) (wire.Bases, error) {
	seen, err := call[wire.Bases](ctx, l, wire.LookAtBases, append([]string{}, bases...))
	if err != nil {
		return seen, errors.Join(errors.New("the resident helper cannot list its base paths"), err)
	}
	r.found(ctx, l, seen.Unfinished)
	r.mu.Lock()
	defer r.mu.Unlock()
	n := r.node(l.node)
	// A disk that does not answer stays as it is, and is asked again.
	if n.looked = sets.List(sets.New(seen.Present...).Insert(seen.Missing...)); len(n.looked) < len(bases) {
		r.queue.AddAfter(l.node, askAgainAfter)
	}
	n.present = slices.DeleteFunc(slices.Clone(bases), func(base string) bool {
		return !slices.Contains(seen.Present, base) && (!slices.Contains(l.Bases, base) || slices.Contains(seen.Missing, base))
	})
	return seen, nil
}
