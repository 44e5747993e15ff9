//go:build upgrade

package upgrade

import (
	"fmt"
	"path"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"local-path-provisioner/test/kit"
)

const (
	// plainNode has the base path on its root disk, and quotaNode has it on btrfs.
	plainNode, quotaNode = kit.Node2, kit.Node1
	oldSize              = "16Mi"
	dataFile             = "file"
	archiveFolder        = ".archive"
)

// volume is a claim, its PV, and the text that its data file must hold.
type volume struct {
	claim string
	pv    *corev1.PersistentVolume
	data  string
}

func (v volume) node() string { return kit.NodeOf(v.pv) }
func (v volume) dir() string  { return kit.DirOf(v.pv) }

// archiveDir returns where the volume's data goes if its class archives.
func (v volume) archiveDir(e *kit.Env) string {
	return path.Join(e.Base, archiveFolder, v.pv.Name+"_"+e.Namespace+"_"+v.claim)
}

// archivePV returns the name of the PV that times the purge of the volume's archive.
func (v volume) archivePV() string { return "archive-" + v.pv.Name }

// oldVolumes is what the released controller made.
type oldVolumes struct {
	// bound have their claims throughout the upgrade. The first is a plain one.
	bound []volume
	// The lost ones have lost their claims and PVs, and kept their directories.
	lostPlain, lostPatterned, lostLimited volume
	// These are archives. Only untimed has no PV that times its purge.
	timed, untimed, expiring volume
	// unwanted is the one whose delete is in flight at the upgrade.
	unwanted volume
}

// snapshottedCount takes the plain, the patterned and the limited one of oldVolumes.bound.
const snapshottedCount = 3

// archivingClaim has a class that archives it when it is deleted after the upgrade.
const archivingClaim = "archiving"

func mountQuotaDisk(e *kit.Env) {
	e.T.Helper()
	e.MountDisk(quotaNode, e.Base, kit.Btrfs, "400M")
	e.OnNode(quotaNode, `btrfs quota enable "$1" && btrfs quota rescan -W "$1" && sync -f "$1"`, e.Base)
}

func makeVolumes(e *kit.Env) oldVolumes {
	e.T.Helper()
	claims := func(node, class string, names ...string) {
		for _, name := range names {
			e.CreateClaim(name, kit.On(node), kit.OfClass(class), kit.Sized(oldSize))
		}
	}
	claims(plainNode, e.Class, "plain", "lost-plain", "unwanted")
	claims(plainNode, e.CreateClass(map[string]string{"pathPattern": "{{ .PVC.Namespace }}/{{ .PVC.Name }}"}), "patterned", "lost-patterned")
	claims(quotaNode, e.CreateClass(map[string]string{"enforceSize": "true"}), "limited", "lost-limited")
	claims(plainNode, e.CreateClass(map[string]string{"onDelete": "archive", "archiveFor": "168h"}), "timed", "expiring", archivingClaim)
	claims(plainNode, e.CreateClass(map[string]string{"onDelete": "archive"}), "untimed")

	plain := fill(e, "plain")
	old := oldVolumes{
		bound:     []volume{plain, fill(e, "patterned"), fill(e, "limited"), clone(e, plain, "cloned"), fill(e, archivingClaim)},
		lostPlain: fill(e, "lost-plain"), lostPatterned: fill(e, "lost-patterned"), lostLimited: fill(e, "lost-limited"),
		timed: fill(e, "timed"), untimed: fill(e, "untimed"), expiring: fill(e, "expiring"),
		unwanted: fill(e, "unwanted"),
	}
	lose(e, old.lostPlain, old.lostPatterned, old.lostLimited)
	deleteClaims(e, old.timed, old.untimed, old.expiring)
	e.AwaitNoHelpers()
	return old
}

// fill awaits a claim's volume, and writes data that no other has.
func fill(e *kit.Env, claim string) volume {
	e.T.Helper()
	v := volume{claim: claim, pv: e.AwaitBound(claim), data: "the data of " + claim}
	e.WriteFile(v.node(), path.Join(v.dir(), dataFile), v.data)
	return v
}

func clone(e *kit.Env, source volume, claim string) volume {
	e.T.Helper()
	pv := e.Provision(claim, source.node(), kit.Sized(oldSize), copyOf(source.claim))
	return volume{claim: claim, pv: pv, data: source.data}
}

func copyOf(source string) kit.ClaimOption {
	return func(claim *corev1.PersistentVolumeClaim) {
		claim.Spec.DataSource = &corev1.TypedLocalObjectReference{Kind: "PersistentVolumeClaim", Name: source}
	}
}

// lose takes the claims and PVs of volumes from the cluster, and leaves their directories.
func lose(e *kit.Env, volumes ...volume) {
	e.T.Helper()
	for _, v := range volumes {
		setPolicy(e, v, corev1.PersistentVolumeReclaimRetain)
		e.DeleteClaim(v.claim)
		e.Must(e.Client.CoreV1().PersistentVolumes().Delete(e.Ctx, v.pv.Name, metav1.DeleteOptions{}))
	}
	for _, v := range volumes {
		e.AwaitPVGone(v.pv.Name)
	}
}

// deleteClaims deletes the claims of volumes, and awaits the end of their PVs.
func deleteClaims(e *kit.Env, volumes ...volume) {
	e.T.Helper()
	for _, v := range volumes {
		e.DeleteClaim(v.claim)
	}
	for _, v := range volumes {
		e.AwaitPVGone(v.pv.Name)
	}
}

func setPolicy(e *kit.Env, v volume, policy corev1.PersistentVolumeReclaimPolicy) {
	e.T.Helper()
	patchPV(e, v.pv.Name, `{"spec": {"persistentVolumeReclaimPolicy": %q}}`, policy)
}

func patchPV(e *kit.Env, name, format string, args ...any) {
	e.T.Helper()
	_, err := e.Client.CoreV1().PersistentVolumes().Patch(e.Ctx, name, types.MergePatchType, fmt.Appendf(nil, format, args...), metav1.PatchOptions{})
	e.Must(err)
}
