//go:build linux

package simulation

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

const (
	volumeProtection = "kubernetes.io/pv-protection"
	claimProtection  = "kubernetes.io/pvc-protection"

	// byKubernetes and byAdmin are the writers that are not our binary.
	byKubernetes = "kubernetes"
	byAdmin      = "kubectl"
)

// apiServer has the rules by which objects are stored. Its methods are called with the lock held.
type apiServer struct {
	etcd
	uids int
}

func newAPIServer() *apiServer {
	return &apiServer{etcd: etcd{objects: map[resource]map[string]object{}, written: make(chan struct{}, 1)}}
}

func clone[T object](o T) T { return o.DeepCopyObject().(T) }

// stamp is the present time as an object stores it.
func stamp() metav1.Time { return metav1.NewTime(time.Now().Truncate(time.Second)) }

func (r resource) group() schema.GroupResource { return schema.GroupResource{Resource: string(r)} }

func (a *apiServer) find(r resource, namespace, name string) (object, error) {
	if o := a.get(r, namespace, name); o != nil {
		return o, nil
	}
	return nil, apierrors.NewNotFound(r.group(), name)
}

func (a *apiServer) create(by string, r resource, o object, dryRun bool) (object, error) {
	if a.get(r, o.GetNamespace(), o.GetName()) != nil {
		return nil, apierrors.NewAlreadyExists(r.group(), o.GetName())
	}
	if o.GetResourceVersion() != "" {
		return nil, apierrors.NewBadRequest("resourceVersion should not be set on objects to be created")
	}
	a.uids++
	o.SetUID(types.UID(fmt.Sprintf("%08d-0000-4000-8000-000000000000", a.uids)))
	o.SetCreationTimestamp(stamp())
	o.SetDeletionTimestamp(nil)
	switch o := o.(type) {
	case *corev1.PersistentVolume:
		o.Status = corev1.PersistentVolumeStatus{Phase: corev1.VolumePending}
		o.Finalizers = with(o.Finalizers, volumeProtection)
		// Only the entry that says who gave the PV its source is ever read.
		source := metav1.NewFieldsV1(`{"f:spec":{"f:hostPath":{}}}`)
		o.ManagedFields = []metav1.ManagedFieldsEntry{{Manager: by, Operation: metav1.ManagedFieldsOperationUpdate, FieldsV1: source}}
	case *corev1.PersistentVolumeClaim:
		o.Status = corev1.PersistentVolumeClaimStatus{Phase: corev1.ClaimPending}
		o.Finalizers = with(o.Finalizers, claimProtection)
	case *corev1.Pod:
		o.Status = corev1.PodStatus{Phase: corev1.PodPending}
	}
	if !dryRun {
		a.commit(change{by: by, resource: r, after: o})
	}
	return o, nil
}

func with(names []string, name string) []string {
	if slices.Contains(names, name) {
		return names
	}
	return append(names, name)
}

func without(names []string, name string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(other string) bool { return other == name })
}

func checkPreconditions(r resource, old object, uid types.UID, version string) error {
	if uid != "" && uid != old.GetUID() || version != "" && version != old.GetResourceVersion() {
		return apierrors.NewConflict(r.group(), old.GetName(), errors.New("the object has been modified"))
	}
	return nil
}

// update takes from a client's object either the status or all else.
func (a *apiServer) update(by string, r resource, sent object, status, dryRun bool) (object, error) {
	old, err := a.find(r, sent.GetNamespace(), sent.GetName())
	if err != nil {
		return nil, err
	}
	if err := checkPreconditions(r, old, sent.GetUID(), sent.GetResourceVersion()); err != nil {
		return nil, err
	}
	next, statusFrom := sent, old
	if status {
		next, statusFrom = clone(old), sent
	}
	if to := reflect.ValueOf(next).Elem().FieldByName("Status"); to.IsValid() {
		to.Set(reflect.ValueOf(statusFrom).Elem().FieldByName("Status"))
	}
	next.SetUID(old.GetUID())
	next.SetResourceVersion(old.GetResourceVersion())
	next.SetCreationTimestamp(old.GetCreationTimestamp())
	next.SetDeletionTimestamp(old.GetDeletionTimestamp())
	next.SetManagedFields(old.GetManagedFields())
	if problem := checkUpdate(old, next); problem != nil {
		return nil, apierrors.NewInvalid(schema.GroupKind{Kind: string(r)}, old.GetName(), field.ErrorList{problem})
	}
	if !dryRun {
		a.replace(by, r, old, next)
	}
	return next, nil
}

func checkUpdate(old, next object) *field.Error {
	added := slices.ContainsFunc(next.GetFinalizers(), func(name string) bool { return !slices.Contains(old.GetFinalizers(), name) })
	if added && old.GetDeletionTimestamp() != nil {
		return field.Forbidden(field.NewPath("metadata", "finalizers"), "no new finalizers can be added if the object is being deleted")
	}
	if was, isPV := old.(*corev1.PersistentVolume); isPV {
		now := next.(*corev1.PersistentVolume)
		if !reflect.DeepEqual(was.Spec.PersistentVolumeSource, now.Spec.PersistentVolumeSource) || !reflect.DeepEqual(was.Spec.NodeAffinity, now.Spec.NodeAffinity) {
			return field.Forbidden(field.NewPath("spec"), "the source and the node affinity are immutable")
		}
	}
	return nil
}

func (a *apiServer) replace(by string, r resource, old, next object) {
	switch {
	case next.GetDeletionTimestamp() != nil && len(next.GetFinalizers()) == 0 && r != pods:
		a.commit(change{by: by, resource: r, before: old})
	case !reflect.DeepEqual(old, next):
		a.commit(change{by: by, resource: r, before: old, after: next})
	}
}

func (a *apiServer) delete(by string, r resource, namespace, name string, options metav1.DeleteOptions) error {
	old, err := a.find(r, namespace, name)
	if err != nil {
		return err
	}
	if p := options.Preconditions; p != nil {
		if err := checkPreconditions(r, old, valueOf(p.UID), valueOf(p.ResourceVersion)); err != nil {
			return err
		}
	}
	held := len(old.GetFinalizers()) > 0
	if pod, isPod := old.(*corev1.Pod); isPod {
		forced := options.GracePeriodSeconds != nil && *options.GracePeriodSeconds == 0
		held = !forced && pod.Spec.NodeName != "" && !ended(pod.Status.Phase)
	}
	switch {
	case len(options.DryRun) > 0:
	case !held:
		a.commit(change{by: by, resource: r, before: old})
	case old.GetDeletionTimestamp() == nil:
		next := clone(old)
		next.SetDeletionTimestamp(new(stamp()))
		a.commit(change{by: by, resource: r, before: old, after: next})
	}
	return nil
}

func valueOf[T any](pointer *T) (value T) {
	if pointer != nil {
		value = *pointer
	}
	return value
}

func ended(phase corev1.PodPhase) bool {
	return phase == corev1.PodSucceeded || phase == corev1.PodFailed
}
