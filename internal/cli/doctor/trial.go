package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	utilrand "k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/wait"

	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/kube/events"
)

const (
	trialPrefix    = "local-path-doctor-"
	trialLabel     = volume.Prefix + "doctor"
	trialContainer = "write"
	pollInterval   = 500 * time.Millisecond
)

// trial takes the way that a user's volume does: through a claim, the controller and a pod.
type trial struct {
	Exam
	meta        metav1.ObjectMeta
	node, class string
}

func newTrial(e Exam, node, class string) trial {
	return trial{Exam: e, node: node, class: class, meta: metav1.ObjectMeta{
		Namespace: e.Install.Namespace, Name: trialPrefix + utilrand.String(10), Labels: map[string]string{trialLabel: "trial"},
	}}
}

func (t trial) run(ctx context.Context) (err error) {
	claims := t.Client.CoreV1().PersistentVolumeClaims(t.meta.Namespace)
	claim, err := claims.Create(ctx, t.claim(), metav1.CreateOptions{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, t.remove(context.WithoutCancel(ctx), claim)) }()
	err = t.await(ctx, "making a volume", claim.UID, func(ctx context.Context) (bool, error) {
		now, err := claims.Get(ctx, claim.Name, metav1.GetOptions{})
		return err == nil && now.Status.Phase == corev1.ClaimBound, err
	})
	if err != nil {
		return err
	}
	return t.write(ctx, claim)
}

func (t trial) claim() *corev1.PersistentVolumeClaim {
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: t.meta, Spec: corev1.PersistentVolumeClaimSpec{
		StorageClassName: &t.class,
		AccessModes:      []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
		Resources:        corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("8Mi")}},
	}}
	// Its class may ask for a standby.
	claim.Annotations = map[string]string{volume.AnnSelectedNode: t.node, volume.AnnStandby: "off"}
	return claim
}

func (t trial) write(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	pods := t.Client.CoreV1().Pods(t.meta.Namespace)
	pod, err := pods.Create(ctx, t.pod(claim), metav1.CreateOptions{})
	if err != nil {
		return fmt.Errorf("mounting the volume: %w", err)
	}
	return t.await(ctx, "writing to the volume", pod.UID, func(ctx context.Context) (bool, error) {
		now, err := pods.Get(ctx, pod.Name, metav1.GetOptions{})
		if err != nil {
			return false, err
		}
		return hasWritten(now)
	})
}

// hasWritten goes by the trial's own container, since a sidecar that a webhook adds may keep the pod from ever ending.
func hasWritten(pod *corev1.Pod) (bool, error) {
	for _, status := range pod.Status.ContainerStatuses {
		exit := status.State.Terminated
		if status.Name != trialContainer || exit == nil {
			continue
		}
		if exit.ExitCode != 0 {
			return false, errors.New(wire.LastLines(cmp.Or(exit.Message, pod.Status.Message)))
		}
		return true, nil
	}
	if pod.Status.Phase == corev1.PodFailed {
		return false, errors.New(wire.LastLines(pod.Status.Message))
	}
	return false, nil
}

func (t trial) pod(claim *corev1.PersistentVolumeClaim) *corev1.Pod {
	container := corev1.Container{
		Name: trialContainer, Image: t.Install.OwnImage, ImagePullPolicy: corev1.PullIfNotPresent,
		Command:                  []string{"/bin/sh", "-ec", "echo trial >/data/trial; read -r text </data/trial; rm /data/trial"},
		VolumeMounts:             []corev1.VolumeMount{{Name: "data", MountPath: "/data"}},
		TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
	}
	if version, err := t.Version(); err == nil {
		container.Resources = version.Template.Spec.Containers[0].Resources // A quota may insist on them.
	}
	meta := t.meta
	// `kubectl drain` refuses to evict a pod that has no controller.
	meta.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "PersistentVolumeClaim", Name: claim.Name, UID: claim.UID, Controller: new(true)}}
	return &corev1.Pod{ObjectMeta: meta, Spec: corev1.PodSpec{
		NodeName: t.node, RestartPolicy: corev1.RestartPolicyNever, Containers: []corev1.Container{container},
		ServiceAccountName: t.Install.ServiceAccount, AutomountServiceAccountToken: new(false), ImagePullSecrets: t.Install.PullSecrets,
		Tolerations:                   []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
		TerminationGracePeriodSeconds: new(int64(1)),
		Volumes: []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{
			PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: t.meta.Name},
		}}},
	}}
}

// remove has the trial's own PV wiped, even if its class retains or archives.
func (t trial) remove(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	core, name := t.Client.CoreV1(), volume.PVName(claim)
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:null,%q:null}},"spec":{"persistentVolumeReclaimPolicy":"Delete"}}`, volume.AnnOnDelete, volume.AnnArchiveFor)
	pv, patchErr := core.PersistentVolumes().Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{})
	err := errors.Join(
		kube.IgnoreNotFound(patchErr),
		kube.IgnoreNotFound(core.Pods(claim.Namespace).Delete(ctx, claim.Name, metav1.DeleteOptions{})),
		kube.IgnoreNotFound(core.PersistentVolumeClaims(claim.Namespace).Delete(ctx, claim.Name, metav1.DeleteOptions{})),
	)
	if err != nil || patchErr != nil {
		return err
	}
	return t.await(ctx, "removing the volume "+name, pv.UID, func(ctx context.Context) (bool, error) {
		_, err := core.PersistentVolumes().Get(ctx, name, metav1.GetOptions{})
		return apierrors.IsNotFound(err), kube.IgnoreNotFound(err)
	})
}

// await waits until done. It gives up as soon as the controller reports a failure for the object,
// and at the timeout quotes the object's last warning.
func (t trial) await(ctx context.Context, doing string, object types.UID, done wait.ConditionWithContextFunc) error {
	warning := "no event says why; see the controller's log"
	err := wait.PollUntilContextTimeout(ctx, pollInterval, t.Timeout, true, func(ctx context.Context) (bool, error) {
		if ok, err := done(ctx); ok || err != nil {
			return ok, err
		}
		list, err := t.Client.CoreV1().Events("").List(ctx, metav1.ListOptions{FieldSelector: "type=Warning,involvedObject.uid=" + string(object)})
		if err != nil {
			return false, err
		}
		for _, event := range list.Items {
			warning = event.Message
			if event.Reason == events.ProvisioningFailed || event.Reason == events.VolumeFailedDelete {
				return false, errors.New(warning)
			}
		}
		return false, nil
	})
	switch {
	case err == nil:
		return nil
	case wait.Interrupted(err) && ctx.Err() == nil:
		return fmt.Errorf("%s took more than %s: %s", doing, t.Timeout, warning)
	}
	return fmt.Errorf("%s: %w", doing, err)
}
