package helperpod

import (
	"context"
	"slices"
	"sync"

	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/kube"
)

const (
	indexSubject = "subject"
	indexAction  = "action"
	indexNode    = "node"
)

// Helper is a helper pod and its task. Its Metadata has no steps if the pod's annotation cannot be read.
type Helper struct {
	*corev1.Pod
	Metadata

	// resident is set for the pod of a resident helper, which has no task. job and unfinished are set where the pod is only a stand-in.
	resident   *residentSpec
	job        *hosted
	unfinished *marked
	// marking is set for a pod that writes a mark.
	marking *wire.Marking
}

// HelperOf reads a pod's task.
func HelperOf(pod *corev1.Pod) *Helper {
	metadata, _ := MetadataOf(pod)
	return &Helper{Pod: pod, Metadata: metadata, resident: residentSpecOf(pod), marking: markingOf(pod)}
}

// Progress says how the helper's task stands.
func (h *Helper) Progress() Status {
	if h.unfinished != nil {
		// For all that a mark says, every step may have run.
		return Status{State: task.Failed, Err: task.ErrDeleted, Result: task.Result{Started: true}, Completed: true}
	}
	return StatusOf(h.Pod, h.Metadata)
}

// Operation describes the helper for those who need not know that it is a pod.
func (h *Helper) Operation() task.Operation {
	status := h.Progress()
	return task.Operation{
		Name: h.Name, ID: string(h.UID), Action: h.Action, Subject: h.Subject, Volume: h.Volume, Node: h.Spec.NodeName, Limit: h.Limit,
		State: status.State, Result: status.Result, Completed: status.Completed, Occupying: !Terminal(h.Pod) && h.unfinished == nil,
	}
}

// Store is the task.Store whose operations are the pods that have one provisioner's labels, and the jobs and marks of its resident helpers.
type Store struct {
	cache     kube.Watched[*Helper]
	pods      Pods
	namespace string

	// standIns holds the jobs and the marks. Its informer never runs.
	standIns kube.Watched[*Helper]
	mu       sync.Mutex
	handlers []func(task.Operation, bool)
}

// NewStore returns a store that is filled once its Informer runs.
func NewStore(client kubernetes.Interface, log logrus.FieldLogger, namespace, provisioner string) *Store {
	newInformer := func() cache.SharedIndexInformer {
		informer := coreinformers.NewFilteredPodInformer(client, namespace, 0, cache.Indexers{
			indexNode:    kube.IndexBy(func(h *Helper) []string { return []string{h.Spec.NodeName} }),
			indexSubject: kube.IndexBy(func(h *Helper) []string { return []string{h.Subject} }),
			indexAction:  kube.IndexBy(func(h *Helper) []string { return []string{string(h.Action)} }),
		}, func(options *metav1.ListOptions) { options.LabelSelector = Selector(provisioner).String() })
		kube.IndexByDirectory(informer, func(h *Helper) []string { return []string{h.Volume.Path, h.Volume.Making.Source.Path} })
		return informer
	}
	standIns := kube.Watched[*Helper]{Informer: newInformer()}
	return &Store{pods: In(client, namespace), namespace: namespace, standIns: standIns, cache: kube.Watch(log, newInformer(), func(pod *corev1.Pod) *Helper {
		helper := HelperOf(pod)
		pod.Annotations, pod.Spec = nil, corev1.PodSpec{NodeName: pod.Spec.NodeName, ActiveDeadlineSeconds: pod.Spec.ActiveDeadlineSeconds}
		return helper
	})}
}

// ListAll returns a store that shows every provisioner's helpers as they are now. It is only for reading.
func ListAll(ctx context.Context, client kubernetes.Interface) (*Store, error) {
	pods, err := client.CoreV1().Pods("").List(ctx, metav1.ListOptions{LabelSelector: LabelManagedBy + "=" + task.Binary})
	if err != nil {
		return nil, err
	}
	s := NewStore(client, logrus.StandardLogger(), metav1.NamespaceAll, "")
	for i := range pods.Items {
		if err := s.Informer().GetStore().Add(HelperOf(&pods.Items[i])); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// Informer returns what keeps the store current.
func (s *Store) Informer() cache.SharedIndexInformer { return s.cache.Informer }

// List implements task.Store.
func (s *Store) List(filter task.Filter) (operations []task.Operation) {
	for _, helper := range s.helpers(filter) {
		operations = append(operations, helper.Operation())
	}
	return operations
}

// helpers leaves out the mark of a volume that has a pod or a job.
func (s *Store) helpers(filter task.Filter) []*Helper {
	return slices.DeleteFunc(append(filtered(s.cache, filter), filtered(s.standIns, filter)...), func(helper *Helper) bool {
		return len(helper.Steps) == 0 || helper.unfinished != nil && s.find(task.Create, helper.Subject) != helper
	})
}

func filtered(helpers kube.Watched[*Helper], filter task.Filter) []*Helper {
	switch {
	case filter.Subject != "":
		return helpers.ByIndex(indexSubject, filter.Subject)
	case filter.Action != "":
		return helpers.ByIndex(indexAction, string(filter.Action))
	case filter.Node != "":
		return helpers.ByIndex(indexNode, filter.Node)
	case filter.Overlaps != "":
		return helpers.Overlapping(filter.Overlaps)
	}
	return helpers.List()
}

// Get implements task.Store.
func (s *Store) Get(action task.Action, subject string) (task.Operation, bool) {
	if helper := s.find(action, subject); helper != nil {
		return helper.Operation(), true
	}
	return task.Operation{}, false
}

// find returns the subject's helper for an action, whatever the template was called when it was made, or nil.
func (s *Store) find(action task.Action, subject string) (mark *Helper) {
	for _, helper := range append(s.cache.ByIndex(indexSubject, subject), s.standIns.ByIndex(indexSubject, subject)...) {
		switch {
		case helper.Action != action:
		case helper.unfinished == nil:
			return helper
		case mark == nil || helper.Name < mark.Name:
			mark = helper
		}
	}
	return mark
}

// current returns the store's view of that very pod or stand-in.
func (s *Store) current(pod *corev1.Pod) (*Helper, bool) {
	key := pod.Namespace + "/" + pod.Name
	if now, ok := s.standIns.Get(key); ok && now.UID == pod.UID {
		return now, true
	}
	now, ok := s.cache.Get(key)
	return now, ok && now.UID == pod.UID
}

// residentOn returns the pod of a node's resident helper, or nil.
func (s *Store) residentOn(node string) (found *Helper) {
	for _, helper := range s.cache.ByIndex(indexNode, node) {
		if helper.resident != nil && (found == nil || helper.Name < found.Name) {
			found = helper
		}
	}
	return found
}

func (s *Store) jobsOn(node string) []*Helper {
	return slices.DeleteFunc(s.standIns.ByIndex(indexNode, node), func(helper *Helper) bool { return helper.job == nil })
}

// put adds or updates a stand-in, in place of any other that has its name.
func (s *Store) put(helper *Helper) {
	if old, ok := s.standIns.Get(helper.Namespace + "/" + helper.Name); ok && old.UID != helper.UID {
		defer s.announce(old, true)
	}
	_ = s.standIns.Informer.GetStore().Update(helper) // It fails only for an object without a name.
	s.announce(helper, false)
}

func (s *Store) drop(helper *Helper) {
	_ = s.standIns.Informer.GetStore().Delete(helper)
	s.announce(helper, true)
}

func (s *Store) announce(helper *Helper, forgotten bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, handle := range s.handlers {
		handle(helper.Operation(), forgotten)
	}
}

func (s *Store) podOf(op task.Operation) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: s.namespace, Name: op.Name, UID: types.UID(op.ID)}}
}

// Cancel implements task.Store.
func (s *Store) Cancel(ctx context.Context, op task.Operation) error {
	return s.pods.Stop(ctx, s.podOf(op))
}

// Forget implements task.Store.
func (s *Store) Forget(ctx context.Context, op task.Operation) error {
	return s.pods.Remove(ctx, s.podOf(op))
}

// Watch implements task.Store.
func (s *Store) Watch(handle func(op task.Operation, forgotten bool)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.handlers = append(s.handlers, handle)
	for _, helper := range s.standIns.List() {
		handle(helper.Operation(), false)
	}
	s.cache.OnChange(func(change kube.Change[*Helper]) {
		if len(change.Object.Steps) > 0 {
			handle(change.Object.Operation(), change.Gone)
		}
	})
}
