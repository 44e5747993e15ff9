//go:build linux

package simulation

import (
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/watch"
)

// selection is the objects that a list or a watch asks for.
type selection struct {
	resource  resource
	namespace string
	labels    labels.Selector
	fields    fields.Selector
}

func (s selection) has(o object) bool {
	if o == nil || s.namespace != "" && o.GetNamespace() != s.namespace || !s.labels.Matches(labels.Set(o.GetLabels())) {
		return false
	}
	return s.fields.Empty() || s.fields.Matches(fieldsOf(o))
}

func fieldsOf(o object) fields.Set {
	set := fields.Set{"metadata.name": o.GetName(), "metadata.namespace": o.GetNamespace()}
	switch o := o.(type) {
	case *corev1.Pod:
		set["status.phase"], set["spec.nodeName"] = string(o.Status.Phase), o.Spec.NodeName
	case *corev1.Event:
		set["involvedObject.uid"], set["type"] = string(o.InvolvedObject.UID), o.Type
	}
	return set
}

// watchBuffer is how far a client may fall behind before it has to list again.
const watchBuffer = 128

type watcher struct {
	selection
	etcd   *etcd
	events chan watch.Event
	closed bool
}

func (e *etcd) watch(s selection, from string) (watch.Interface, error) {
	e.Lock()
	defer e.Unlock()
	revision, err := strconv.Atoi(from)
	if err != nil {
		// An informer that asks for a streamed list then makes a plain one.
		return nil, apierrors.NewBadRequest("a watch needs a resourceVersion")
	}
	if revision < e.compacted {
		return nil, errExpired
	}
	w := &watcher{selection: s, etcd: e, events: make(chan watch.Event, watchBuffer)}
	for _, c := range e.log {
		if c.revision > revision {
			w.send(c)
		}
	}
	e.watchers = append(e.watchers, w)
	return w, nil
}

var errExpired = apierrors.NewResourceExpired("too old resource version")

func (w *watcher) send(c change) {
	if w.closed || c.resource != w.resource {
		return
	}
	var kind watch.EventType
	switch had, has := w.has(c.before), w.has(c.after); {
	case had && has:
		kind = watch.Modified
	case has:
		kind = watch.Added
	case had:
		kind = watch.Deleted
	default:
		return
	}
	if len(w.events) == watchBuffer-1 {
		w.expire()
		return
	}
	sent := clone(c.object())
	sent.SetResourceVersion(strconv.Itoa(c.revision))
	w.events <- watch.Event{Type: kind, Object: sent}
}

func (w *watcher) expire() {
	if !w.closed {
		w.events <- watch.Event{Type: watch.Error, Object: errExpired.ErrStatus.DeepCopy()}
		w.closed = true
		close(w.events)
	}
}

// ResultChan implements watch.Interface.
func (w *watcher) ResultChan() <-chan watch.Event { return w.events }

// Stop implements watch.Interface.
func (w *watcher) Stop() {
	w.etcd.Lock()
	defer w.etcd.Unlock()
	w.etcd.watchers = slices.DeleteFunc(w.etcd.watchers, func(other *watcher) bool { return other == w })
}
