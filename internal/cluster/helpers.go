package cluster

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"local-path-provisioner/internal/podspec"
	"local-path-provisioner/internal/task"
)

const (
	indexSubject = "subject"
	indexNode    = "node"
	indexAction  = "action"
)

// Helper is a helper pod and what it says of itself.
type Helper struct {
	Pod *corev1.Pod
	podspec.Note
}

// Verdict says how the helper stands.
func (h Helper) Verdict() podspec.Verdict { return podspec.Judge(h.Pod, h.Note) }

// Helpers caches the pods that have one provisioner's labels.
type Helpers struct {
	Watched[*corev1.Pod]
}

// NewHelpers returns a cache that Start will fill.
func NewHelpers(client kubernetes.Interface, log logrus.FieldLogger, namespace, provisioner string) Helpers {
	byNote := func(keys func(podspec.Note) []string) cache.IndexFunc {
		return indexBy(func(pod *corev1.Pod) []string {
			note, err := podspec.NoteOf(pod)
			if err != nil {
				return nil
			}
			return keys(note)
		})
	}
	informer := coreinformers.NewFilteredPodInformer(client, namespace, 0, cache.Indexers{
		indexNode:    indexBy(func(pod *corev1.Pod) []string { return []string{pod.Spec.NodeName} }),
		indexSubject: byNote(func(n podspec.Note) []string { return []string{n.Subject} }),
		indexAction:  indexBy(func(pod *corev1.Pod) []string { return []string{pod.Labels[podspec.LabelAction]} }),
		indexPath:    byNote(func(n podspec.Note) []string { return []string{n.Volume.Path, n.Volume.Making.Source.Path} }),
		indexAncestor: byNote(func(n podspec.Note) []string {
			return append(ancestors(n.Volume.Path), ancestors(n.Volume.Making.Source.Path)...)
		}),
	}, func(options *metav1.ListOptions) { options.LabelSelector = podspec.Selector(provisioner).String() })

	return Helpers{watch(log, informer, func(pod *corev1.Pod) {
		pod.Annotations = map[string]string{podspec.AnnTask: pod.Annotations[podspec.AnnTask]}
		pod.Spec = corev1.PodSpec{NodeName: pod.Spec.NodeName, ActiveDeadlineSeconds: pod.Spec.ActiveDeadlineSeconds}
	})}
}

func withNotes(pods []*corev1.Pod) []Helper {
	helpers := make([]Helper, 0, len(pods))
	for _, pod := range pods {
		if note, err := podspec.NoteOf(pod); err == nil {
			helpers = append(helpers, Helper{Pod: pod, Note: note})
		}
	}
	return helpers
}

// Current returns the cache's view of that very pod.
func (h Helpers) Current(pod *corev1.Pod) (*corev1.Pod, bool) {
	now, ok := h.Get(pod.Namespace + "/" + pod.Name)
	return now, ok && now.UID == pod.UID
}

// AwaitGone waits for the cache to drop a pod that has just been removed.
func (h Helpers) AwaitGone(ctx context.Context, pod *corev1.Pod) error {
	err := wait.PollUntilContextTimeout(ctx, 10*time.Millisecond, 5*time.Second, true, func(context.Context) (bool, error) {
		_, there := h.Current(pod)
		return !there, nil
	})
	if err != nil {
		return fmt.Errorf("helper pod %s is still there, held by a finalizer or a slow API server: %w", pod.Name, err)
	}
	return nil
}

// All returns every helper.
func (h Helpers) All() []Helper { return withNotes(h.List()) }

// About returns the helpers of a PV, or of another subject.
func (h Helpers) About(subject string) []Helper { return withNotes(h.byIndex(indexSubject, subject)) }

// Find returns the subject's helper for an action, whatever the template was called when it was made.
func (h Helpers) Find(action task.Action, subject string) (Helper, bool) {
	for _, helper := range h.About(subject) {
		if helper.Action == action {
			return helper, true
		}
	}
	return Helper{}, false
}

// On returns the helpers of a node.
func (h Helpers) On(node string) []Helper { return withNotes(h.byIndex(indexNode, node)) }

// UnfinishedOn returns the helpers that take a slot on a node.
func (h Helpers) UnfinishedOn(node string) []Helper {
	return withNotes(slices.DeleteFunc(h.byIndex(indexNode, node), podspec.Terminal))
}

// Creating returns the create helpers, but for those of the PVs that known accepts.
func (h Helpers) Creating(known func(pv string) bool) []Helper {
	pods := h.byIndex(indexAction, string(task.Create))
	return withNotes(slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return known(pod.Labels[podspec.LabelPV]) }))
}

// Overlapping returns the helpers, of any node, whose directory or whose copy's source equals, holds or lies in dir.
func (h Helpers) Overlapping(dir string) []Helper { return withNotes(h.overlapping(dir)) }
