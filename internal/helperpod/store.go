package helperpod

import (
	"context"
	"slices"

	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"local-path-provisioner/internal/api/task"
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
}

// HelperOf reads a pod's task.
func HelperOf(pod *corev1.Pod) *Helper {
	metadata, _ := MetadataOf(pod)
	return &Helper{Pod: pod, Metadata: metadata}
}

// Progress says how the helper's task stands.
func (h *Helper) Progress() Status { return StatusOf(h.Pod, h.Metadata) }

// Operation describes the helper for those who need not know that it is a pod.
func (h *Helper) Operation() task.Operation {
	status := h.Progress()
	return task.Operation{
		Name: h.Name, ID: string(h.UID), Action: h.Action, Subject: h.Subject, Volume: h.Volume, Node: h.Spec.NodeName, Limit: h.Limit,
		State: status.State, Result: status.Result, Completed: status.Completed, Occupying: !Terminal(h.Pod),
	}
}

// Store is the task.Store whose operations are the pods that have one provisioner's labels.
type Store struct {
	cache     kube.Watched[*Helper]
	pods      Pods
	namespace string
}

// NewStore returns a store that is filled once its Informer runs.
func NewStore(client kubernetes.Interface, log logrus.FieldLogger, namespace, provisioner string) *Store {
	informer := coreinformers.NewFilteredPodInformer(client, namespace, 0, cache.Indexers{
		indexNode:    kube.IndexBy(func(h *Helper) []string { return []string{h.Spec.NodeName} }),
		indexSubject: kube.IndexBy(func(h *Helper) []string { return []string{h.Subject} }),
		indexAction:  kube.IndexBy(func(h *Helper) []string { return []string{string(h.Action)} }),
	}, func(options *metav1.ListOptions) { options.LabelSelector = Selector(provisioner).String() })
	kube.IndexByDirectory(informer, func(h *Helper) []string { return []string{h.Volume.Path, h.Volume.Making.Source.Path} })

	return &Store{pods: In(client, namespace), namespace: namespace, cache: kube.Watch(log, informer, func(pod *corev1.Pod) *Helper {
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

func (s *Store) helpers(filter task.Filter) (found []*Helper) {
	switch {
	case filter.Subject != "":
		found = s.cache.ByIndex(indexSubject, filter.Subject)
	case filter.Action != "":
		found = s.cache.ByIndex(indexAction, string(filter.Action))
	case filter.Node != "":
		found = s.cache.ByIndex(indexNode, filter.Node)
	case filter.Overlaps != "":
		found = s.cache.Overlapping(filter.Overlaps)
	default:
		found = s.cache.List()
	}
	return slices.DeleteFunc(found, func(helper *Helper) bool { return len(helper.Steps) == 0 })
}

// Get implements task.Store.
func (s *Store) Get(action task.Action, subject string) (task.Operation, bool) {
	if helper := s.find(action, subject); helper != nil {
		return helper.Operation(), true
	}
	return task.Operation{}, false
}

// find returns the subject's helper for an action, whatever the template was called when it was made, or nil.
func (s *Store) find(action task.Action, subject string) *Helper {
	for _, helper := range s.cache.ByIndex(indexSubject, subject) {
		if helper.Action == action {
			return helper
		}
	}
	return nil
}

// current returns the cache's view of that very pod.
func (s *Store) current(pod *corev1.Pod) (*Helper, bool) {
	now, ok := s.cache.Get(pod.Namespace + "/" + pod.Name)
	return now, ok && now.UID == pod.UID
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
	s.cache.OnChange(func(change kube.Change[*Helper]) {
		if len(change.Object.Steps) > 0 {
			handle(change.Object.Operation(), change.Gone)
		}
	})
}
