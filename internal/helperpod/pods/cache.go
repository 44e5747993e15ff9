package pods

import (
	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"local-path-provisioner/internal/helperpod/helper"
	"local-path-provisioner/internal/helperpod/podspec"
	"local-path-provisioner/internal/kube"
)

// Cache holds the pods that have one provisioner's labels, those of its resident helpers included.
type Cache struct {
	helper.Index[*Helper]
	API API

	namespace string
}

// NewCache returns a cache that is filled once its Informer runs.
func NewCache(client kubernetes.Interface, log logrus.FieldLogger, namespace, provisioner string) *Cache {
	c := &Cache{API: In(client, namespace), namespace: namespace}
	informer := coreinformers.NewFilteredPodInformer(client, namespace, 0, cache.Indexers{}, func(options *metav1.ListOptions) {
		options.LabelSelector = podspec.Selector(provisioner).String()
	})
	c.Index = helper.NewIndex(kube.Watch(log, informer, func(pod *corev1.Pod) *Helper {
		h := c.HelperOf(pod)
		pod.Annotations, pod.Spec = nil, corev1.PodSpec{NodeName: pod.Spec.NodeName, ActiveDeadlineSeconds: pod.Spec.ActiveDeadlineSeconds}
		return h
	}))
	return c
}

// HelperOf returns a helper that can make API calls, for a pod that the cache need not show.
func (c *Cache) HelperOf(pod *corev1.Pod) *Helper {
	h := HelperOf(pod)
	h.api = c.API
	return h
}

// Current returns the cache's view of that very pod.
func (c *Cache) Current(name, id string) (*Helper, bool) {
	now, ok := c.Get(c.namespace + "/" + name)
	return now, ok && string(now.UID) == id
}

// Named returns enough of a helper to stop or remove that very pod.
func (c *Cache) Named(name, id string) *Helper {
	return &Helper{Pod: &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: c.namespace, Name: name, UID: types.UID(id)}}, api: c.API}
}

// ResidentOn returns the pod of a node's resident helper, or nil.
func (c *Cache) ResidentOn(node string) (found *Helper) {
	for _, h := range c.OnNode(node) {
		if h.Resident != nil && (found == nil || h.Name < found.Name) {
			found = h
		}
	}
	return found
}
