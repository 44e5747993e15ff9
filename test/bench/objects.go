package main

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const idleScript = "trap exit TERM; sleep 86400 & wait"

func (b *bench) pod(name, script string, volume corev1.VolumeSource) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: corev1.PodSpec{
			RestartPolicy:                 corev1.RestartPolicyNever,
			AutomountServiceAccountToken:  new(false),
			TerminationGracePeriodSeconds: new(int64(1)),
			Volumes:                       []corev1.Volume{{Name: "data", VolumeSource: volume}},
			Containers: []corev1.Container{{
				Name: "main", Image: b.image, ImagePullPolicy: corev1.PullIfNotPresent,
				Command:      []string{"sh", "-c", script},
				VolumeMounts: []corev1.VolumeMount{{Name: "data", MountPath: "/data"}},
			}},
		},
	}
}

func (b *bench) createPod(ctx context.Context, pod *corev1.Pod) error {
	_, err := b.client.CoreV1().Pods(b.namespace).Create(ctx, pod, metav1.CreateOptions{})
	return err
}

func emptyDir() corev1.VolumeSource {
	return corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}
}

// createBarePod makes the least that a helper pod can be. It bypasses the scheduler, as they do.
func (b *bench) createBarePod(ctx context.Context, item item) error {
	pod := b.pod(item.name, "mkdir /data/volume", emptyDir())
	pod.Spec.NodeName = item.node.Name
	return b.createPod(ctx, pod)
}

func (b *bench) workload(item item, volume corev1.VolumeSource) *corev1.Pod {
	pod := b.pod(item.name, idleScript, volume)
	pod.Spec.NodeSelector = map[string]string{corev1.LabelHostname: item.node.Labels[corev1.LabelHostname]}
	return pod
}

func (b *bench) createWorkload(ctx context.Context, item item) error {
	return b.createPod(ctx, b.workload(item, emptyDir()))
}

func (b *bench) createWorkloadWithClaim(ctx context.Context, item item) error {
	if err := b.createClaim(ctx, item, nil); err != nil {
		return err
	}
	claim := &corev1.PersistentVolumeClaimVolumeSource{ClaimName: item.name}
	return b.createPod(ctx, b.workload(item, corev1.VolumeSource{PersistentVolumeClaim: claim}))
}

// createPinnedClaim names the claim's node as the scheduler would, so that it binds without a pod.
func (b *bench) createPinnedClaim(ctx context.Context, item item) error {
	return b.createClaim(ctx, item, map[string]string{"volume.kubernetes.io/selected-node": item.node.Name})
}

func (b *bench) createClaim(ctx context.Context, item item, annotations map[string]string) error {
	_, err := b.client.CoreV1().PersistentVolumeClaims(b.namespace).Create(ctx, &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Name: item.name, Annotations: annotations},
		Spec: corev1.PersistentVolumeClaimSpec{
			StorageClassName: &item.class,
			AccessModes:      []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			Resources:        corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("16Mi")}},
		},
	}, metav1.CreateOptions{})
	return err
}
