//go:build linux

package simulation

import (
	"os"
	"path"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	quantity "k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
)

// maxClaims keeps a history's faults on few volumes.
const maxClaims = 5

var (
	oneMebibyte = corev1.ResourceList{corev1.ResourceStorage: quantity.MustParse("1Mi")}
	volumeTypes = []volume.Type{volume.HostPath, volume.Local}
)

func (w *world) newClaim() *corev1.PersistentVolumeClaim {
	claim := &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: tenant, Name: w.newName("c"), Annotations: map[string]string{volume.AnnVolumeType: string(pick(w, volumeTypes))},
		},
		Spec: corev1.PersistentVolumeClaimSpec{
			AccessModes:      []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			Resources:        corev1.VolumeResourceRequirements{Requests: oneMebibyte.DeepCopy()},
			StorageClassName: new(pick(w, []string{"plain", "plain", "archived", "archived", "careful"})),
		},
	}
	if w.hasStandbys && !w.chance(4) {
		w.annotateForStandby(claim)
	}
	w.ledger.entry(claim.Name)
	return claim
}

func (w *world) addWorkload(verb string, claims ...*corev1.PersistentVolumeClaim) {
	load := &workload{name: w.newName("app"), budget: w.chance(8)}
	for _, claim := range claims {
		w.step("%s %s for %s: %s, class %s", verb, claim.Name, load.name, claim.Annotations[volume.AnnVolumeType], *claim.Spec.StorageClassName)
		w.api.add(byAdmin, claim)
		load.claims = append(load.claims, claim.Name)
	}
	w.workloads = append(w.workloads, load)
}

func (w *world) createClaims() bool {
	if len(w.ledger.volumes) >= maxClaims {
		return false
	}
	if w.chance(4) || w.hasStandbys && w.chance(4) {
		w.addWorkload("create", w.newClaim(), w.newClaim())
	} else {
		w.addWorkload("create", w.newClaim())
	}
	return true
}

// inheritVolume makes one as the Rancher provisioner did, without a metadata file.
func (w *world) inheritVolume() {
	claim, m := w.newClaim(), pick(w, w.machines)
	w.addWorkload("inherit, without a metadata file,", claim)
	v := volume.Volume{PV: volume.PVName(claim), Node: volume.Node{Name: m.name, LabelKey: corev1.LabelHostname, LabelValue: m.name}}
	v.Path = path.Join("/a", volume.DefaultName(v.PV, tenant, claim.Name))
	w.check(os.Mkdir(m.root+v.Path, 0o777))
	w.check(os.Chmod(m.root+v.Path, 0o777))
	m.scan()

	pv := v.ToPV(volume.PVOptions{
		Type: volume.Type(claim.Annotations[volume.AnnVolumeType]), Capacity: *oneMebibyte.Storage(),
		AccessModes: claim.Spec.AccessModes, ReclaimPolicy: corev1.PersistentVolumeReclaimDelete,
	})
	pv.Annotations[volume.AnnProvisionedBy], pv.Spec.StorageClassName, pv.Spec.ClaimRef = provisioner, *claim.Spec.StorageClassName, referenceTo(claim)
	w.api.add(task.Binary, pv)
	w.pass(time.Minute)
}

// boundClaim returns nil if there is none.
func (w *world) boundClaim() *corev1.PersistentVolumeClaim {
	return pick(w, slices.DeleteFunc(all[*corev1.PersistentVolumeClaim](w.api), func(claim *corev1.PersistentVolumeClaim) bool {
		return claim.Status.Phase != corev1.ClaimBound || claim.DeletionTimestamp != nil || w.api.pv(claim.Spec.VolumeName) == nil
	}))
}

func (w *world) cloneClaim() bool {
	source := w.boundClaim()
	if source == nil || len(w.ledger.volumes) >= maxClaims {
		return false
	}
	claim := w.newClaim()
	claim.Spec.DataSource = &corev1.TypedLocalObjectReference{Kind: "PersistentVolumeClaim", Name: source.Name}
	claim.Spec.DataSourceRef = &corev1.TypedObjectReference{Kind: "PersistentVolumeClaim", Name: source.Name}
	w.ledger.cloning(claim.Name, source.Name)
	w.addWorkload("clone "+source.Name+" as", claim)
	return true
}

func (w *world) writeAll() bool {
	w.step("all pods write")
	for _, m := range w.machines {
		for _, a := range m.apps {
			a.write()
		}
	}
	return true
}

func (w *world) restartPod() bool {
	load := pick(w, w.workloads)
	w.step("restart %s", load.name)
	w.restart(load)
	return true
}

func (w *world) restart(load *workload) {
	if pod := w.podOf(load); pod != nil {
		w.api.remove(byAdmin, pod)
	}
}

func (w *world) scale() bool {
	load := pick(w, w.workloads)
	load.idle = !load.idle
	w.step("scale %s: idle is %t", load.name, load.idle)
	return true
}

func (w *world) deleteClaim() bool {
	claim := pick(w, all[*corev1.PersistentVolumeClaim](w.api))
	if claim == nil {
		return false
	}
	w.delete(claim)
	return true
}

func (w *world) delete(claim *corev1.PersistentVolumeClaim) {
	w.step("delete %s", claim.Name)
	w.ledger.deleted(claim.Name)
	w.api.remove(byAdmin, claim)
}

func (w *world) workloadOf(claim string) *workload {
	return w.workloads[slices.IndexFunc(w.workloads, func(load *workload) bool { return slices.Contains(load.claims, claim) })]
}

func (w *world) requestMove() bool {
	claim := w.boundClaim()
	if claim == nil {
		return false
	}
	pv, load := w.api.pv(claim.Spec.VolumeName), w.workloadOf(claim.Name)
	var targets []*disk
	for _, m := range w.machines {
		for _, point := range m.mountPoints {
			if at := w.pointed[claim.Name]; m.state != gone && (m.name != at.node || point.data.base != path.Dir(at.path)) {
				targets = append(targets, point.data)
			}
		}
	}
	if len(targets) == 0 {
		return false
	}
	target := pick(w, targets)
	request := move.Request{ID: w.newName("m"), Node: target.machine.name, Path: target.base, NoEvict: w.chance(5), PurgeSource: w.chance(3)}
	if len(w.copiesOf(claim.Name)) > 1 && w.chance(8) {
		request.DataIsThere, request.PurgeSource = true, false
	}
	for _, name := range without(load.claims, claim.Name) {
		if other := w.api.claim(name); other != nil && other.Spec.VolumeName != "" {
			request.With = map[string]string{other.Spec.VolumeName: target.base}
		}
	}
	w.step("move %s: %s", claim.Name, move.Encode(request))
	w.ask(pv, load, request)
	return true
}

// ask puts a request on a PV, and sees to it that the workload does not hold that up for long.
func (w *world) ask(pv *corev1.PersistentVolume, load *workload, request move.Request) {
	edit(w.api, byAdmin, pv, func(pv *corev1.PersistentVolume) { pv.Annotations[move.AnnRequest] = move.Encode(request) })
	if request.NoEvict || load.budget {
		w.after(w.between(3*time.Second, 10*time.Second), func() {
			w.step("  the admin lets %s go", load.name)
			load.budget = false
			w.restart(load)
		})
	}
}
