package kit

import (
	"context"
	"errors"
	"os"
	"path"
	"strings"
	"syscall"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
)

// testLocks holds a locked file for each test that runs, and an unlocked one for each that was killed.
const testLocks = "tests"

const noFinalizers = `{"metadata": {"finalizers": null}}`

func atOnce() metav1.DeleteOptions { return *metav1.NewDeleteOptions(0) }

func ignoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

func removeAbandoned() error {
	entries, _ := os.ReadDir(lockPath(testLocks))
	for _, entry := range entries {
		file, err := lock(path.Join(testLocks, entry.Name()), syscall.LOCK_EX|syscall.LOCK_NB)
		if err != nil {
			continue
		}
		if err := errors.Join(removeTest(entry.Name()), file.Close()); err != nil {
			return err
		}
	}
	return nil
}

// removeTest does not wait for namespaces to go, which takes seconds and matters to no other test.
func removeTest(name string) error {
	_, err := removeObjects(name)
	return errors.Join(err, removeFolders(nodeDir(name), sharedDir(name)), os.RemoveAll(lockPath(path.Join(testLocks, name))))
}

// removeShippedInstall waits, since the next test may want the same names.
func removeShippedInstall() error {
	err := poll(patience, "the shipped install to go", func() error {
		count, err := removeObjects(shippedClass)
		return errors.Join(err, Expect(count == 0, "%d objects are left", count))
	})
	return errors.Join(err, removeFolders(shippedBase))
}

// removeObjects deletes the namespaces and cluster-wide objects whose names hold a text, and counts them.
// Rights go first, so that a controller in its last moments can make nothing new.
func removeObjects(text string) (int, error) {
	var count int
	var errs []error
	for _, resource := range []schema.GroupVersionResource{
		rbacv1.SchemeGroupVersion.WithResource("clusterrolebindings"),
		rbacv1.SchemeGroupVersion.WithResource("clusterroles"),
		admissionv1.SchemeGroupVersion.WithResource("validatingadmissionpolicybindings"),
		admissionv1.SchemeGroupVersion.WithResource("validatingadmissionpolicies"),
		storagev1.SchemeGroupVersion.WithResource("storageclasses"),
		storagev1.SchemeGroupVersion.WithResource("csidrivers"),
		snapshotv1.SchemeGroupVersion.WithResource("volumesnapshotclasses"),
		corev1.SchemeGroupVersion.WithResource("namespaces"),
	} {
		list, err := cluster.metadata.Resource(resource).List(context.Background(), metav1.ListOptions{})
		if apierrors.IsNotFound(err) {
			continue // This cluster has no such kind.
		}
		if err != nil {
			return count, err
		}
		for _, object := range list.Items {
			if !strings.Contains(object.Name, text) {
				continue
			}
			count++
			errs = append(errs, ignoreNotFound(cluster.metadata.Resource(resource).Delete(context.Background(), object.Name, atOnce())))
			if resource.Resource == "namespaces" {
				errs = append(errs, emptyNamespace(object.Name))
			}
		}
	}
	return count, errors.Join(append(errs, removePVs(text), removeSnapshots(text))...)
}

func emptyNamespace(namespace string) error {
	var errs []error
	for _, resource := range []schema.GroupVersionResource{
		appsv1.SchemeGroupVersion.WithResource("deployments"),
		corev1.SchemeGroupVersion.WithResource("pods"),
		corev1.SchemeGroupVersion.WithResource("persistentvolumeclaims"),
	} {
		err := cluster.metadata.Resource(resource).Namespace(namespace).DeleteCollection(context.Background(), atOnce(), metav1.ListOptions{})
		errs = append(errs, ignoreNotFound(err))
	}
	return errors.Join(errs...)
}

func removePVs(text string) error {
	ctx, pvs := context.Background(), cluster.client.CoreV1().PersistentVolumes()
	list, err := pvs.List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	var errs []error
	for _, pv := range list.Items {
		names := []string{pv.Name, pv.Spec.StorageClassName, pv.Annotations[provisionedBy]}
		if pv.Spec.ClaimRef != nil {
			names = append(names, pv.Spec.ClaimRef.Namespace)
		}
		if strings.Contains(strings.Join(names, " "), text) {
			errs = append(errs, ignoreNotFound(pvs.Delete(ctx, pv.Name, atOnce())))
			_, err := pvs.Patch(ctx, pv.Name, types.MergePatchType, []byte(noFinalizers), metav1.PatchOptions{})
			errs = append(errs, ignoreNotFound(err))
		}
	}
	return errors.Join(errs...)
}

// removeFolders tries again, since a pod in its last moments may still write.
func removeFolders(folders ...string) error {
	const remove = `for folder; do
		findmnt --raw --noheadings --output TARGET | grep -E "^$folder(/|\$)" | sort -r | xargs -r umount --lazy
		rm -rf "$folder"
	done`
	var errs []error
	for _, machine := range machines() {
		errs = append(errs, poll(patience, "the removal of the test's folders", func() error {
			_, err := output(onNode(machine, remove, folders...))
			return err
		}))
	}
	return errors.Join(errs...)
}
