//go:build linux

package simulation

import (
	"maps"
	"slices"
	"strconv"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"local-path-provisioner/internal/kube"
)

// object is never changed once it is stored.
type object interface {
	runtime.Object
	metav1.Object
}

type resource string

const (
	volumes     resource = "persistentvolumes"
	claims      resource = "persistentvolumeclaims"
	pods        resource = "pods"
	nodes       resource = "nodes"
	classes     resource = "storageclasses"
	deployments resource = "deployments"
	leases      resource = "leases"
	podEvents   resource = "events"

	snapshots       resource = "volumesnapshots"
	contents        resource = "volumesnapshotcontents"
	snapshotClasses resource = "volumesnapshotclasses"
)

// change is one write. before is nil for a new object, and after for one that is gone.
type change struct {
	revision      int
	by            string
	resource      resource
	before, after object
}

func (c change) object() object {
	if c.after != nil {
		return c.after
	}
	return c.before
}

// etcd holds the objects, and all changes to them, so that it can go back to any moment.
type etcd struct {
	sync.Mutex
	objects  map[resource]map[string]object
	log      []change
	revision int
	// compacted is the revision before which no watch can begin.
	compacted int
	watchers  []*watcher
	// written holds a value after a write.
	written chan struct{}
}

func keyOf(namespace, name string) string { return namespace + "/" + name }

func (e *etcd) get(r resource, namespace, name string) object {
	return e.objects[r][keyOf(namespace, name)]
}

func (e *etcd) list(r resource) (all []object) {
	for _, key := range slices.Sorted(maps.Keys(e.objects[r])) {
		all = append(all, e.objects[r][key])
	}
	return all
}

func (e *etcd) commit(c change) {
	e.revision++
	c.revision = e.revision
	if c.after != nil {
		c.after.SetResourceVersion(strconv.Itoa(e.revision))
	}
	e.put(c.resource, c.object(), c.after)
	e.log = append(e.log, c)
	for _, w := range e.watchers {
		w.send(c)
	}
	kube.Offer(e.written, struct{}{})
}

// put stores value, which may be nil, under the name of another object.
func (e *etcd) put(r resource, named, value object) {
	if e.objects[r] == nil {
		e.objects[r] = map[string]object{}
	}
	if key := keyOf(named.GetNamespace(), named.GetName()); value == nil {
		delete(e.objects[r], key)
	} else {
		e.objects[r][key] = value
	}
}

// restore goes back to when the log had that length. As etcd's own restore should be told to, it keeps the revision and makes all clients list again.
func (e *etcd) restore(length int) {
	e.Lock()
	defer e.Unlock()
	for _, c := range slices.Backward(e.log[length:]) {
		e.put(c.resource, c.object(), c.before)
	}
	e.log = e.log[:length]
	e.revision++
	e.compacted = e.revision
	for _, w := range e.watchers {
		w.expire()
	}
	e.watchers = nil
}

// since returns the changes after the first so many.
func (e *etcd) since(length int) []change {
	e.Lock()
	defer e.Unlock()
	return slices.Clone(e.log[length:])
}
