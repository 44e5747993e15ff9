package kube

import (
	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/volume"
)

const (
	indexPlace    = "place"
	indexReleased = "released"
	indexMove     = "move"
	indexOwner    = "owner"

	// placeShared can be neither a node's name nor a label.
	placeShared = "/shared"
)

// Volumes caches every PV, ours or not, by where its directory is.
type Volumes struct {
	Watched[*corev1.PersistentVolume]
}

func newVolumes(client kubernetes.Interface, log logrus.FieldLogger) Volumes {
	informer := coreinformers.NewPersistentVolumeInformer(client, 0, cache.Indexers{
		indexPlace:   IndexBy(placeOf),
		indexStandby: IndexBy(standbyPlaces),
		indexMove: indexIf(func(pv *corev1.PersistentVolume) (string, bool) {
			return indexMove, pv.Annotations[move.AnnState] != ""
		}),
		indexOwner: indexIf(func(pv *corev1.PersistentVolume) (string, bool) {
			if !volume.IsStandIn(pv) {
				return "", false
			}
			return volume.FromPV(pv).Owner(), true
		}),
		indexReleased: indexIf(func(pv *corev1.PersistentVolume) (string, bool) {
			if ref := pv.Spec.ClaimRef; ref != nil && pv.Status.Phase == corev1.VolumeReleased {
				return ref.Namespace + "/" + ref.Name, true
			}
			return "", false
		}),
	})
	IndexByDirectory(informer, func(pv *corev1.PersistentVolume) []string {
		if source, ok := volume.MoveSource(pv); ok {
			return []string{volume.PathOf(pv), source.Path}
		}
		if s, ok := volume.StandbyOf(pv); ok {
			return []string{volume.PathOf(pv), s.Copy.Path}
		}
		return []string{volume.PathOf(pv)}
	})
	return Volumes{watch(log, informer, func(pv *corev1.PersistentVolume) {
		delete(pv.Annotations, corev1.LastAppliedConfigAnnotation)
	})}
}

func placeOf(pv *corev1.PersistentVolume) []string {
	v := volume.FromPV(pv)
	switch {
	case v.Path == "":
		return nil
	case v.Shared:
		return []string{placeShared}
	}
	return []string{v.Node.Name, v.Node.Label()}
}

// Moves returns the records that hold the state of a move.
func (v Volumes) Moves() []*corev1.PersistentVolume { return v.ByIndex(indexMove, indexMove) }

// StandingInFor returns the stand-ins of a volume's directories.
func (v Volumes) StandingInFor(pv string) []*corev1.PersistentVolume {
	return v.ByIndex(indexOwner, pv)
}

// ReleasedBy returns the Released PVs of the claims that had this namespace/name.
func (v Volumes) ReleasedBy(claim string) []*corev1.PersistentVolume {
	return v.ByIndex(indexReleased, claim)
}

// Near returns the PVs that have the node's name or one of its labels or, for nil, the shared ones.
func (v Volumes) Near(node *corev1.Node) []*corev1.PersistentVolume {
	if node == nil {
		return v.ByIndex(indexPlace, placeShared)
	}
	var found []*corev1.PersistentVolume
	seen := map[string]bool{}
	for _, place := range append(labelPairs(node), node.Name) {
		for _, pv := range v.ByIndex(indexPlace, place) {
			if !seen[pv.Name] {
				seen[pv.Name], found = true, append(found, pv)
			}
		}
	}
	return found
}
