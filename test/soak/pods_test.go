//go:build soak

package soak

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/test/kit"
)

// startPod runs a script on a volume, in a pod that is named after its PV, until that pod has come to a phase.
func (s *soak) startPod(ctx context.Context, v volume, script string, restart corev1.RestartPolicy, phase corev1.PodPhase, options ...kit.PodOption) error {
	pods, pod := s.Client.CoreV1().Pods(s.Namespace), s.NewPod(v.pv, v.claim, script, options...)
	pod.Spec.RestartPolicy = restart
	return persist(ctx, "running a pod", func() error {
		current, err := pods.Get(ctx, pod.Name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			current, err = pods.Create(ctx, pod, metav1.CreateOptions{})
		}
		if err != nil {
			return err
		}
		return kit.Expect(current.Status.Phase == phase, "the pod is %s %s", current.Status.Phase, current.Status.Message)
	})
}

// deletePod awaits the end of a volume's pod, if it has one.
func (s *soak) deletePod(ctx context.Context, v volume, options metav1.DeleteOptions) error {
	return persist(ctx, "deleting the pod", func() error {
		return kit.Gone(nil, s.Client.CoreV1().Pods(s.Namespace).Delete(ctx, v.pv, options))
	})
}

func (s *soak) runPod(ctx context.Context, v volume, script string) error {
	if err := s.startPod(ctx, v, script, corev1.RestartPolicyOnFailure, corev1.PodSucceeded); err != nil {
		return err
	}
	return s.deletePod(ctx, v, metav1.DeleteOptions{})
}

func (s *soak) writeByPod(ctx context.Context, v volume) error {
	// The rename keeps the file whole, should a power cut make the pod run twice.
	const script = "cd /data; [ -e %[1]s ] || { printf %[2]s >new; sync new; mv new %[1]s; }; sync ."
	return s.runPod(ctx, v, fmt.Sprintf(script, fileName(0), v.content.text))
}
