//go:build linux

package simulation

import (
	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// This file is how the simulation's own parts read and write objects, without a client's copying.

func resourceOf(o object) resource {
	switch o.(type) {
	case *corev1.PersistentVolume:
		return volumes
	case *corev1.PersistentVolumeClaim:
		return claims
	case *corev1.Pod:
		return pods
	case *corev1.Node:
		return nodes
	case *coordinationv1.Lease:
		return leases
	case *corev1.Event:
		return podEvents
	case *storagev1.StorageClass:
		return classes
	case *appsv1.Deployment:
		return deployments
	case *snapshotv1.VolumeSnapshot:
		return snapshots
	case *snapshotv1.VolumeSnapshotContent:
		return contents
	case *snapshotv1.VolumeSnapshotClass:
		return snapshotClasses
	}
	panic("the simulation does not write this kind of object")
}

// all returns the objects of a type, in the order of their names.
func all[T object](a *apiServer) (found []T) {
	a.Lock()
	defer a.Unlock()
	var kind T
	for _, o := range a.list(resourceOf(kind)) {
		found = append(found, o.(T))
	}
	return found
}

// named returns nil if there is no such object.
func named[T object](a *apiServer, namespace, name string) (found T) {
	a.Lock()
	defer a.Unlock()
	found, _ = a.get(resourceOf(found), namespace, name).(T)
	return found
}

func (a *apiServer) pv(name string) *corev1.PersistentVolume {
	return named[*corev1.PersistentVolume](a, "", name)
}

func (a *apiServer) claim(name string) *corev1.PersistentVolumeClaim {
	return named[*corev1.PersistentVolumeClaim](a, tenant, name)
}

// add does nothing if the name is taken.
func (a *apiServer) add(by string, o object) {
	a.Lock()
	defer a.Unlock()
	_, _ = a.create(by, resourceOf(o), o, false)
}

// edit changes the present state of an object, if that very one still exists.
func edit[T object](a *apiServer, by string, o T, change func(T)) {
	a.Lock()
	defer a.Unlock()
	if old, ok := a.get(resourceOf(o), o.GetNamespace(), o.GetName()).(T); ok && old.GetUID() == o.GetUID() {
		next := clone(old)
		change(next)
		a.replace(by, resourceOf(o), old, next)
	}
}

// remove deletes that very object, if it still exists.
func (a *apiServer) remove(by string, o object) { a.removeWithin(by, o, nil) }

// removeNow does not wait for a pod's kubelet.
func (a *apiServer) removeNow(pod *corev1.Pod) { a.removeWithin(byKubernetes, pod, new(int64(0))) }

func (a *apiServer) removeWithin(by string, o object, grace *int64) {
	a.Lock()
	defer a.Unlock()
	options := metav1.DeleteOptions{GracePeriodSeconds: grace, Preconditions: metav1.NewUIDPreconditions(string(o.GetUID()))}
	_ = a.delete(by, resourceOf(o), o.GetNamespace(), o.GetName(), options)
}
