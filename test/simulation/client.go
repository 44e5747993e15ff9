//go:build linux

package simulation

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	snapshotfake "github.com/kubernetes-csi/external-snapshotter/client/v8/clientset/versioned/fake"
	snapshotscheme "github.com/kubernetes-csi/external-snapshotter/client/v8/clientset/versioned/scheme"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/kubernetes/scheme"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	fakerest "k8s.io/client-go/rest/fake"
	clienttesting "k8s.io/client-go/testing"

	"local-path-provisioner/internal/api/volume"
)

// annBudget on a pod stands for a disruption budget that refuses its eviction.
const annBudget = "simulation/budget"

var errCutOff = errors.New("the client's process has been killed")

// client is one process's connection to the API server.
type client struct {
	*fake.Clientset
	// snapshots is the same connection, for the snapshot API.
	snapshots *snapshotfake.Clientset

	api  *apiServer
	name string
	logs *podLogs
	// writesLeft counts down to the write after which the process is dead, unless it is negative. The API server's lock guards it.
	writesLeft int
	// calls counts those at one instant. The API server's lock guards both.
	calls   int
	instant time.Time
	t       *testing.T
}

// maxCallsAtOnce is passed only by a loop that never waits, under which the clock would stand still for ever.
const maxCallsAtOnce = 2000

func (w *world) newClient(name string) *client {
	c := &client{Clientset: &fake.Clientset{}, snapshots: &snapshotfake.Clientset{}, api: w.api, name: name, logs: &w.logs, writesLeft: -1, t: w.t}
	for _, calls := range []*clienttesting.Fake{&c.Fake, &c.snapshots.Fake} {
		calls.AddReactor("*", "*", c.react)
		calls.AddWatchReactor("*", c.watch)
	}
	return c
}

func (c *client) cutOffAfter(writes int) {
	c.api.Lock()
	defer c.api.Unlock()
	c.writesLeft = writes
}

func (c *client) isCutOff() bool {
	c.api.Lock()
	defer c.api.Unlock()
	return c.writesLeft == 0
}

func (c *client) watch(action clienttesting.Action) (bool, watch.Interface, error) {
	asked := action.(clienttesting.WatchAction).GetWatchRestrictions()
	w, err := c.api.watch(selection{resource(action.GetResource().Resource), action.GetNamespace(), asked.Labels, asked.Fields}, asked.ResourceVersion)
	return true, w, err
}

func (c *client) react(action clienttesting.Action) (bool, runtime.Object, error) {
	c.api.Lock()
	defer c.api.Unlock()
	if c.writesLeft == 0 {
		return true, nil, errCutOff
	}
	if now := time.Now(); now.After(c.instant) {
		c.calls, c.instant = 0, now
	}
	c.calls++
	if c.calls > maxCallsAtOnce {
		c.t.Errorf("BUSY LOOP: %s has made %d calls without a wait; the last was %s %s", c.name, c.calls, action.GetVerb(), action.GetResource().Resource)
		c.writesLeft = 0
		return true, nil, errCutOff
	}
	before := c.api.revision
	answer, err := c.serve(action)
	if c.api.revision > before && c.writesLeft > 0 {
		c.writesLeft--
	}
	if err != nil || answer == nil {
		return true, nil, err
	}
	return true, answer.DeepCopyObject(), nil
}

func (c *client) serve(action clienttesting.Action) (runtime.Object, error) {
	r, namespace, status := resource(action.GetResource().Resource), action.GetNamespace(), action.GetSubresource() == "status"
	switch action := action.(type) {
	case clienttesting.GetActionImpl:
		return c.api.find(r, namespace, action.Name)
	case clienttesting.ListActionImpl:
		return c.list(action.Kind, selection{r, namespace, action.ListRestrictions.Labels, action.ListRestrictions.Fields})
	case clienttesting.CreateActionImpl:
		return c.create(r, action)
	case clienttesting.UpdateActionImpl:
		return c.api.update(c.name, r, action.Object.(object), status, len(action.UpdateOptions.DryRun) > 0)
	case clienttesting.DeleteActionImpl:
		return nil, c.api.delete(c.name, r, namespace, action.Name, action.DeleteOptions)
	case clienttesting.PatchActionImpl:
		if r == podEvents {
			return &corev1.Event{}, nil
		}
		_, patched, err := clienttesting.ObjectReaction(patcher{api: c.api})(action)
		if err != nil {
			return nil, err
		}
		return c.api.update(c.name, r, patched.(object), status, len(action.PatchOptions.DryRun) > 0)
	}
	panic(fmt.Sprintf("the simulated API server cannot %s %s", action.GetVerb(), r))
}

func (c *client) list(kind schema.GroupVersionKind, wanted selection) (runtime.Object, error) {
	kinds := scheme.Scheme
	if kind.Group == volume.SnapshotGroup {
		kinds = snapshotscheme.Scheme
	}
	list, err := kinds.New(kind.GroupVersion().WithKind(kind.Kind + "List"))
	if err != nil {
		return nil, err
	}
	var items []runtime.Object
	for _, o := range c.api.list(wanted.resource) {
		if wanted.has(o) {
			items = append(items, o)
		}
	}
	list.(metav1.ListInterface).SetResourceVersion(strconv.Itoa(c.api.revision))
	return list, meta.SetList(list, items)
}

func (c *client) create(r resource, action clienttesting.CreateActionImpl) (runtime.Object, error) {
	switch sent := action.Object.(type) {
	case *authorizationv1.SelfSubjectAccessReview:
		sent.Status.Allowed = true
		return sent, nil
	case *corev1.Event:
		return sent, nil
	case *policyv1.Eviction:
		if pod := c.api.get(pods, sent.Namespace, sent.Name); pod != nil && pod.GetAnnotations()[annBudget] != "" {
			return nil, apierrors.NewTooManyRequests("Cannot evict pod as it would violate the pod's disruption budget.", 0)
		}
		return nil, c.api.delete(c.name, pods, sent.Namespace, sent.Name, valueOf(sent.DeleteOptions))
	}
	sent := action.Object.(object)
	sent.SetNamespace(action.Namespace)
	return c.api.create(c.name, r, sent, len(action.CreateOptions.DryRun) > 0)
}

// patcher has client-go apply a patch to a stored object, and store nothing.
type patcher struct {
	clienttesting.ObjectTracker
	api *apiServer
}

func (p patcher) Get(r schema.GroupVersionResource, namespace, name string, _ ...metav1.GetOptions) (runtime.Object, error) {
	found, err := p.api.find(resource(r.Resource), namespace, name)
	if err != nil {
		return nil, err
	}
	return found.DeepCopyObject(), nil
}

func (patcher) Patch(schema.GroupVersionResource, runtime.Object, string, ...metav1.PatchOptions) error {
	return nil
}

// client-go's fake does not say whose log is asked for, so the way to GetLogs is wrapped.

func (c *client) CoreV1() typedcorev1.CoreV1Interface { return coreClient{c.Clientset.CoreV1(), c} }

type coreClient struct {
	typedcorev1.CoreV1Interface
	client *client
}

func (c coreClient) Pods(namespace string) typedcorev1.PodInterface {
	return podClient{c.CoreV1Interface.Pods(namespace), c.client, namespace}
}

type podClient struct {
	typedcorev1.PodInterface
	client    *client
	namespace string
}

func (p podClient) GetLogs(name string, options *corev1.PodLogOptions) *rest.Request {
	answer := func(*http.Request) (*http.Response, error) {
		text, err := p.client.logs.read(named[*corev1.Pod](p.client.api, p.namespace, name), options)
		if err != nil {
			return nil, err
		}
		return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(text))}, nil
	}
	return (&fakerest.RESTClient{Client: fakerest.CreateHTTPClient(answer), NegotiatedSerializer: scheme.Codecs.WithoutConversion()}).Request()
}
