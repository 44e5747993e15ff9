package helperpod

import (
	"context"

	"github.com/sirupsen/logrus"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/helperpod/helper"
	"local-path-provisioner/internal/helperpod/pods"
	"local-path-provisioner/internal/helperpod/podspec"
	"local-path-provisioner/internal/helperpod/resident"
	"local-path-provisioner/internal/kube"
)

// Store is the task.Store whose operations are the pods that have one provisioner's labels, and the jobs and marks of its resident helpers.
type Store struct {
	pods     *pods.Cache
	resident *resident.Store
}

// NewStore returns a store that is filled once its Informer runs.
func NewStore(client kubernetes.Interface, log logrus.FieldLogger, namespace, provisioner string) *Store {
	return &Store{pods: pods.NewCache(client, log, namespace, provisioner), resident: resident.NewStore()}
}

// ListAll returns a store that shows every provisioner's helpers as they are now. It is only for reading.
func ListAll(ctx context.Context, client kubernetes.Interface) (*Store, error) {
	list, err := client.CoreV1().Pods("").List(ctx, metav1.ListOptions{LabelSelector: podspec.LabelManagedBy + "=" + task.Binary})
	if err != nil {
		return nil, err
	}
	s := NewStore(client, logrus.StandardLogger(), metav1.NamespaceAll, "")
	for i := range list.Items {
		if err := s.Informer().GetStore().Add(s.pods.HelperOf(&list.Items[i])); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// Informer returns what keeps the store current.
func (s *Store) Informer() cache.SharedIndexInformer { return s.pods.Informer }

// List implements task.Store. It leaves out the mark of a volume that has a pod or a job.
func (s *Store) List(filter task.Filter) (operations []task.Operation) {
	for _, entry := range s.helpers(filter) {
		operations = append(operations, helper.OperationOf(entry))
	}
	for _, mark := range s.resident.Marks.Select(filter) {
		if s.find(task.Create, mark.Info().Subject) == mark {
			operations = append(operations, helper.OperationOf(mark))
		}
	}
	return operations
}

func (s *Store) helpers(filter task.Filter) []helper.Entry {
	return append(s.pods.Select(filter), s.resident.Jobs.Select(filter)...)
}

// Get implements task.Store.
func (s *Store) Get(action task.Action, subject string) (task.Operation, bool) {
	if entry := s.find(action, subject); entry != nil {
		return helper.OperationOf(entry), true
	}
	return task.Operation{}, false
}

// find returns the subject's helper for an action, whatever the template was called when it was made, or else its first mark, or nil.
func (s *Store) find(action task.Action, subject string) helper.Entry {
	if pod := s.findPod(action, subject); pod != nil {
		return pod
	}
	for _, job := range s.resident.Jobs.OfSubject(subject) {
		if job.Info().Action == action {
			return job
		}
	}
	var first helper.Entry
	for _, mark := range s.resident.Marks.OfSubject(subject) {
		if mark.Info().Action == action && (first == nil || mark.Name < first.Info().Name) {
			first = mark
		}
	}
	return first
}

func (s *Store) findPod(action task.Action, subject string) *pods.Helper {
	for _, pod := range s.pods.OfSubject(subject) {
		if pod.Action == action {
			return pod
		}
	}
	return nil
}

// current returns the store's view of that very helper.
func (s *Store) current(was helper.Helper) (helper.Helper, bool) {
	info := was.Info()
	if job, ok := s.resident.Job(info.Name, info.ID); ok {
		return job, true
	}
	return s.pods.Current(info.Name, info.ID)
}

// entryOf takes an operation that is neither a job nor a mark for a pod, whether or not the cache shows that.
func (s *Store) entryOf(op task.Operation) helper.Entry {
	if job, ok := s.resident.Job(op.Name, op.ID); ok {
		return job
	}
	if mark, ok := s.resident.Marks.Get(op.Name); ok {
		return mark
	}
	return s.pods.Named(op.Name, op.ID)
}

// Cancel implements task.Store.
func (s *Store) Cancel(ctx context.Context, op task.Operation) error { return s.entryOf(op).Stop(ctx) }

// Forget implements task.Store.
func (s *Store) Forget(ctx context.Context, op task.Operation) error {
	return s.entryOf(op).Remove(ctx)
}

// Watch implements task.Store.
func (s *Store) Watch(handle func(op task.Operation, forgotten bool)) {
	s.resident.Watch(handle)
	s.pods.OnChange(func(change kube.Change[*pods.Helper]) {
		if len(change.Object.Steps) > 0 {
			handle(change.Object.Operation(), change.Gone)
		}
	})
}
