package dispatch

import (
	"context"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/kube/events"
)

// saveFunc stands in for the library's creation of a PV, which it would retry silently, for ever and past our stop.
type saveFunc func(*corev1.PersistentVolume) (*corev1.PersistentVolume, error)

type savingClient struct {
	kubernetes.Interface
	save saveFunc
}

func (c savingClient) CoreV1() typedcorev1.CoreV1Interface {
	return savingCore{c.Interface.CoreV1(), c.save}
}

type savingCore struct {
	typedcorev1.CoreV1Interface
	save saveFunc
}

func (c savingCore) PersistentVolumes() typedcorev1.PersistentVolumeInterface {
	return savingVolumes{c.CoreV1Interface.PersistentVolumes(), c.save}
}

type savingVolumes struct {
	typedcorev1.PersistentVolumeInterface
	save saveFunc
}

func (v savingVolumes) Create(_ context.Context, pv *corev1.PersistentVolume, _ metav1.CreateOptions) (*corev1.PersistentVolume, error) {
	return v.save(pv)
}

// save stores a PV, and tells its claim why that fails. It gives up a PV that is refused once its claim has no use for it.
// After any other failure the PV may yet appear, so that one is tried again.
func (d *Dispatcher) save(ctx context.Context, client kubernetes.Interface, pv *corev1.PersistentVolume) (*corev1.PersistentVolume, error) {
	if !d.workers.enter(ctx) {
		return nil, ctx.Err()
	}
	defer d.workers.Done()
	// Under one name, a volume can be deleted also after its class's name is no longer served.
	metav1.SetMetaDataAnnotation(&pv.ObjectMeta, volume.AnnProvisionedBy, d.cache.Provisioner)
	stored, err := client.CoreV1().PersistentVolumes().Create(ctx, pv, metav1.CreateOptions{})
	if err == nil || apierrors.IsAlreadyExists(err) {
		return stored, err
	}
	claim, exists := d.cache.Claim(volume.FromPV(pv).Claim)
	if exists && (claim.Spec.VolumeName == "" || claim.Spec.VolumeName == pv.Name) {
		d.events.Warn(claim, events.ProvisioningFailed, "the directory is ready, but its PV cannot be stored: "+err.Error())
		return nil, err
	}
	if !refused(err) {
		return nil, err
	}
	d.provisioner.Refused(pv.Name)
	// Only success ends the library's tries. Without this reference it tells no claim of that success.
	pv.Spec.ClaimRef.UID = ""
	return pv, nil
}

// refused reports whether the API server has answered, and stored nothing. An admission webhook chooses its own
// status code, and one that cannot be reached gives an internal error.
func refused(err error) bool {
	status, answered := err.(apierrors.APIStatus)
	return answered && (status.Status().Code < 500 || strings.Contains(err.Error(), "webhook"))
}
