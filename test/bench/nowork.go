package main

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// noWork is a provisioner that only writes and deletes PVs, so its times are those of Kubernetes itself.
const noWork = "storage-bench.invalid/no-work"

// provideNoWork serves a class that is named after the benchmark's namespace, until ctx ends.
func (b *bench) provideNoWork(ctx context.Context) error {
	class := &storagev1.StorageClass{
		ObjectMeta: metav1.ObjectMeta{Name: b.namespace}, Provisioner: noWork, VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer),
	}
	if _, err := b.client.StorageV1().StorageClasses().Create(ctx, class, metav1.CreateOptions{}); err != nil {
		return err
	}
	volumes, asked := b.client.CoreV1().PersistentVolumes(), map[string]bool{}
	complain := func(err error) {
		if err != nil && ctx.Err() == nil && !apierrors.IsNotFound(err) {
			progress("  the floor's provisioner: %v", err)
		}
	}
	inform(ctx, b.client, "persistentvolumeclaims", b.namespace, &corev1.PersistentVolumeClaim{}, func(object any, _ bool) {
		if claim := object.(*corev1.PersistentVolumeClaim); claim.Annotations["volume.kubernetes.io/storage-provisioner"] == noWork && !asked[claim.Name] {
			asked[claim.Name] = true
			go func() {
				_, err := volumes.Create(ctx, emptyVolume(claim), metav1.CreateOptions{})
				complain(err)
			}()
		}
	})
	inform(ctx, b.client, "persistentvolumes", metav1.NamespaceAll, &corev1.PersistentVolume{}, func(object any, gone bool) {
		if pv := object.(*corev1.PersistentVolume); pv.Spec.StorageClassName == class.Name && pv.Status.Phase == corev1.VolumeReleased && pv.DeletionTimestamp == nil && !gone {
			go func() { complain(volumes.Delete(ctx, pv.Name, metav1.DeleteOptions{})) }()
		}
	})
	return nil
}

func emptyVolume(claim *corev1.PersistentVolumeClaim) *corev1.PersistentVolume {
	return &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: "pvc-" + string(claim.UID), Annotations: map[string]string{"pv.kubernetes.io/provisioned-by": noWork}},
		Spec: corev1.PersistentVolumeSpec{
			StorageClassName: *claim.Spec.StorageClassName, AccessModes: claim.Spec.AccessModes, Capacity: claim.Spec.Resources.Requests,
			PersistentVolumeReclaimPolicy: corev1.PersistentVolumeReclaimDelete,
			ClaimRef:                      &corev1.ObjectReference{APIVersion: "v1", Kind: "PersistentVolumeClaim", Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID},
			PersistentVolumeSource:        corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{Path: "/nonexistent"}},
			NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
				MatchExpressions: []corev1.NodeSelectorRequirement{{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpExists}},
			}}}},
		},
	}
}

// noWorkCycle times the floor for a provisioner that starts no pod.
func (b *bench) noWorkCycle(ctx context.Context, batch []item) (create, remove time.Duration, err error) {
	for i := range batch {
		batch[i].class = b.namespace
	}
	return b.claimCycle(ctx, batch)
}
