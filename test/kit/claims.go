package kit

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// SelectedNode is the annotation by which the scheduler, or a user, sends a claim to a node.
const SelectedNode = "volume.kubernetes.io/selected-node"

const provisionedBy = "pv.kubernetes.io/provisioned-by"

// ClassOption changes a class before it is made.
type ClassOption = func(*storagev1.StorageClass)

// Immediate has a class bind its claims without waiting for a pod.
func Immediate(class *storagev1.StorageClass) {
	class.VolumeBindingMode = new(storagev1.VolumeBindingImmediate)
}

// Retain has a class keep the data of deleted claims.
func Retain(class *storagev1.StorageClass) {
	class.ReclaimPolicy = new(corev1.PersistentVolumeReclaimRetain)
}

// HostPath has a class make hostPath PVs.
func HostPath(class *storagev1.StorageClass) { class.Annotations["defaultVolumeType"] = "hostPath" }

// CreateClass makes a class like the shipped one, with these parameters, and returns its name.
func (e *Env) CreateClass(parameters map[string]string, options ...ClassOption) string {
	e.T.Helper()
	class := &storagev1.StorageClass{
		ObjectMeta:           metav1.ObjectMeta{Name: e.Unique("class"), Annotations: map[string]string{"defaultVolumeType": "local"}},
		Provisioner:          e.Provisioner,
		Parameters:           parameters,
		VolumeBindingMode:    new(storagev1.VolumeBindingWaitForFirstConsumer),
		AllowVolumeExpansion: new(true),
	}
	for _, option := range options {
		option(class)
	}
	_, err := e.Client.StorageV1().StorageClasses().Create(e.Ctx, class, metav1.CreateOptions{})
	e.Must(err)
	return class.Name
}

// ClaimOption changes a claim before it is made.
type ClaimOption = func(*corev1.PersistentVolumeClaim)

// On pins a claim to a node, so that it needs no pod.
func On(node string) ClaimOption { return Annotated(SelectedNode, node) }

// Annotated sets an annotation of a claim.
func Annotated(key, value string) ClaimOption {
	return func(claim *corev1.PersistentVolumeClaim) { metav1.SetMetaDataAnnotation(&claim.ObjectMeta, key, value) }
}

// OfClass sets a claim's class.
func OfClass(class string) ClaimOption {
	return func(claim *corev1.PersistentVolumeClaim) { claim.Spec.StorageClassName = &class }
}

// Sized sets a claim's request, such as "1Gi".
func Sized(size string) ClaimOption {
	return func(claim *corev1.PersistentVolumeClaim) {
		claim.Spec.Resources.Requests = corev1.ResourceList{corev1.ResourceStorage: resource.MustParse(size)}
	}
}

// Accessed sets a claim's access modes.
func Accessed(modes ...corev1.PersistentVolumeAccessMode) ClaimOption {
	return func(claim *corev1.PersistentVolumeClaim) { claim.Spec.AccessModes = modes }
}

// NewClaim describes a claim: by default 16Mi, ReadWriteOnce, of the install's class.
func (e *Env) NewClaim(name string, options ...ClaimOption) *corev1.PersistentVolumeClaim {
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: e.Namespace}}
	for _, option := range append([]ClaimOption{OfClass(e.Class), Sized("16Mi"), Accessed(corev1.ReadWriteOnce)}, options...) {
		option(claim)
	}
	return claim
}

// CreateClaim makes the claim that NewClaim describes.
func (e *Env) CreateClaim(name string, options ...ClaimOption) *corev1.PersistentVolumeClaim {
	e.T.Helper()
	claim := e.NewClaim(name, options...)
	claim, err := e.Client.CoreV1().PersistentVolumeClaims(claim.Namespace).Create(e.Ctx, claim, metav1.CreateOptions{})
	e.Must(err)
	return claim
}

// Claim returns a claim as it is now.
func (e *Env) Claim(name string) *corev1.PersistentVolumeClaim {
	e.T.Helper()
	claim, err := e.Client.CoreV1().PersistentVolumeClaims(e.Namespace).Get(e.Ctx, name, metav1.GetOptions{})
	e.Must(err)
	return claim
}

// AnnotateClaim sets annotations of a claim that exists. The value "" removes one.
func (e *Env) AnnotateClaim(name string, annotations map[string]string) {
	e.T.Helper()
	values := map[string]any{}
	for key, value := range annotations {
		if values[key] = value; value == "" {
			values[key] = nil
		}
	}
	patch := JSON(map[string]any{"metadata": map[string]any{"annotations": values}})
	_, err := e.Client.CoreV1().PersistentVolumeClaims(e.Namespace).Patch(e.Ctx, name, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	e.Must(err)
}

// AwaitBound awaits a claim's binding, and returns its PV.
func (e *Env) AwaitBound(name string) *corev1.PersistentVolume {
	e.T.Helper()
	var claim *corev1.PersistentVolumeClaim
	e.Await("claim "+name+" to bind", func() (err error) {
		if claim, err = e.Client.CoreV1().PersistentVolumeClaims(e.Namespace).Get(e.Ctx, name, metav1.GetOptions{}); err != nil {
			return err
		}
		return Expect(claim.Status.Phase == corev1.ClaimBound, "it is %s", claim.Status.Phase)
	})
	return e.PV(claim.Spec.VolumeName)
}

// Provision makes a claim on a node, and returns its PV.
func (e *Env) Provision(name, node string, options ...ClaimOption) *corev1.PersistentVolume {
	e.T.Helper()
	e.CreateClaim(name, append([]ClaimOption{On(node)}, options...)...)
	return e.AwaitBound(name)
}

// DeleteClaim asks for a claim's deletion.
func (e *Env) DeleteClaim(name string) {
	e.T.Helper()
	e.Must(e.Client.CoreV1().PersistentVolumeClaims(e.Namespace).Delete(e.Ctx, name, metav1.DeleteOptions{}))
}

// AwaitClaimGone awaits the end of a claim's deletion.
func (e *Env) AwaitClaimGone(name string) {
	e.T.Helper()
	e.Await("claim "+name+" to go", func() error {
		return Gone(e.Client.CoreV1().PersistentVolumeClaims(e.Namespace).Get(e.Ctx, name, metav1.GetOptions{}))
	})
}

// PV returns a PV as it is now.
func (e *Env) PV(name string) *corev1.PersistentVolume {
	e.T.Helper()
	pv, err := e.Client.CoreV1().PersistentVolumes().Get(e.Ctx, name, metav1.GetOptions{})
	e.Must(err)
	return pv
}

// PVs returns the PVs that name the install's provisioner.
func (e *Env) PVs() []corev1.PersistentVolume {
	e.T.Helper()
	list, err := e.Client.CoreV1().PersistentVolumes().List(e.Ctx, metav1.ListOptions{})
	e.Must(err)
	return slices.DeleteFunc(list.Items, func(pv corev1.PersistentVolume) bool { return pv.Annotations[provisionedBy] != e.Provisioner })
}

// AwaitPVGone awaits the end of a PV's deletion.
func (e *Env) AwaitPVGone(name string) {
	e.T.Helper()
	e.Await("PV "+name+" to go", func() error {
		return Gone(e.Client.CoreV1().PersistentVolumes().Get(e.Ctx, name, metav1.GetOptions{}))
	})
}

// DirOf returns a PV's directory.
func DirOf(pv *corev1.PersistentVolume) string {
	if pv.Spec.Local != nil {
		return pv.Spec.Local.Path
	}
	return pv.Spec.HostPath.Path
}

// NodeOf returns the name of the node that a PV was made on.
func NodeOf(pv *corev1.PersistentVolume) string {
	return pv.Annotations["local.path.provisioner/selected-node"]
}
