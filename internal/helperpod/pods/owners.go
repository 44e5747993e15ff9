package pods

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/kube"
)

// `kubectl drain` refuses to evict a pod that has no controller, and the garbage collector removes one whose owners have all gone.
// A helper may be all that tells of unfinished work, so it needs a controller that outlasts any change to the install.

const (
	// rootCA is the ConfigMap that Kubernetes keeps in every namespace. Unlike the namespace itself, every install may read it.
	rootCA = "kube-root-ca.crt"
	// ownersLife bounds how long new pods name an owner that has been replaced. The other owner keeps them meanwhile.
	ownersLife = time.Minute
)

// Owners finds the owners of helper pods: rootCA and, in case someone deletes that to have it renewed, the install's ConfigMap.
type Owners struct {
	api       API
	configMap string

	mu    sync.Mutex
	found []metav1.OwnerReference
	at    time.Time
}

// NewOwners returns those of the install that has this ConfigMap.
func NewOwners(api API, configMap string) *Owners { return &Owners{api: api, configMap: configMap} }

// Of returns the owners of a new helper, of which the first is its controller. A durable one gets none that goes with the install.
func (o *Owners) Of(ctx context.Context, durable bool) ([]metav1.OwnerReference, error) {
	found, err := o.read(ctx)
	if err != nil || len(found) == 0 || durable && found[0].Name != rootCA {
		return nil, err
	}
	found[0].Controller = new(true)
	return found, nil
}

func (o *Owners) read(ctx context.Context) ([]metav1.OwnerReference, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if time.Since(o.at) < ownersLife {
		return slices.Clone(o.found), nil
	}
	var found []metav1.OwnerReference
	for _, name := range slices.DeleteFunc([]string{rootCA, o.configMap}, func(name string) bool { return name == "" }) {
		owner, err := o.api.configMaps.Get(ctx, name, metav1.GetOptions{})
		switch {
		case apierrors.IsNotFound(err) || apierrors.IsForbidden(err):
		case err != nil:
			return nil, fmt.Errorf("reading ConfigMap %s, which is to own the helper pod: %w", name, err)
		case owner.DeletionTimestamp == nil:
			found = append(found, metav1.OwnerReference{APIVersion: "v1", Kind: "ConfigMap", Name: owner.Name, UID: owner.UID})
		}
	}
	o.found, o.at = found, time.Now()
	return slices.Clone(found), nil
}

// Doubt has the owners read again, since a pod has gone that the garbage collector may have taken.
func (o *Owners) Doubt() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.at = time.Time{}
}

// Adopt gives owners to a pod that has none, as those of earlier releases. If that fails, the pod works as before.
func (o *Owners) Adopt(ctx context.Context, h *Helper) {
	if len(h.OwnerReferences) > 0 || Terminal(h.Pod) {
		return
	}
	if found, _ := o.Of(ctx, h.Action.Durable()); len(found) > 0 {
		_ = kube.Patch(ctx, o.api.Patch, h.Name, kube.Fields{"metadata": kube.Fields{"uid": h.UID, "ownerReferences": found}})
	}
}
