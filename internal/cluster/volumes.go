package cluster

import (
	"path"
	"slices"

	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"local-path-provisioner/internal/record"
)

const (
	indexPath     = "path"
	indexAncestor = "ancestor"
	indexPlace    = "place"
	indexReleased = "released"

	// placeShared can be neither a node's name nor a label.
	placeShared = "/shared"
)

// Volumes caches every PV, ours or not, by where its directory is.
type Volumes struct {
	Watched[*corev1.PersistentVolume]
}

func newVolumes(client kubernetes.Interface, log logrus.FieldLogger, sizes sizes) Volumes {
	informer := coreinformers.NewPersistentVolumeInformer(client, 0, cache.Indexers{
		indexPath:     indexBy(func(pv *corev1.PersistentVolume) []string { return []string{record.PathOf(pv)} }),
		indexAncestor: indexBy(func(pv *corev1.PersistentVolume) []string { return ancestors(record.PathOf(pv)) }),
		indexPlace:    indexBy(placeOf),
		indexReleased: indexIf(func(pv *corev1.PersistentVolume) (string, bool) {
			if ref := pv.Spec.ClaimRef; ref != nil && pv.Status.Phase == corev1.VolumeReleased {
				return ref.Namespace + "/" + ref.Name, true
			}
			return "", false
		}),
	})
	return Volumes{watch(log, informer, func(pv *corev1.PersistentVolume) {
		delete(pv.Annotations, corev1.LastAppliedConfigAnnotation)
		pv.Spec.Capacity = sizes.share(pv.Spec.Capacity)
	})}
}

func ancestors(dir string) []string {
	var all []string
	for path.IsAbs(dir) && dir != "/" {
		dir = path.Dir(dir)
		all = append(all, dir)
	}
	return all
}

func placeOf(pv *corev1.PersistentVolume) []string {
	v := record.FromPV(pv)
	switch {
	case v.Path == "":
		return nil
	case v.Shared:
		return []string{placeShared}
	}
	return []string{v.Node.Name, v.Node.Label()}
}

// Overlapping returns the PVs, of any node, whose directory equals, holds or lies in dir.
func (v Volumes) Overlapping(dir string) []*corev1.PersistentVolume { return v.overlapping(dir) }

func (w Watched[T]) overlapping(dir string) []T {
	found := slices.Concat(w.byIndex(indexPath, dir), w.byIndex(indexAncestor, dir))
	for _, above := range ancestors(dir) {
		found = append(found, w.byIndex(indexPath, above)...)
	}
	return found
}

// ReleasedBy returns the Released PVs of the claims that had this namespace/name.
func (v Volumes) ReleasedBy(claim string) []*corev1.PersistentVolume {
	return v.byIndex(indexReleased, claim)
}

// Near returns the PVs that have the node's name or one of its labels or, for nil, the shared ones.
func (v Volumes) Near(node *corev1.Node) []*corev1.PersistentVolume {
	if node == nil {
		return v.byIndex(indexPlace, placeShared)
	}
	var found []*corev1.PersistentVolume
	seen := map[string]bool{}
	for _, place := range append(labelPairs(node), node.Name) {
		for _, pv := range v.byIndex(indexPlace, place) {
			if !seen[pv.Name] {
				seen[pv.Name], found = true, append(found, pv)
			}
		}
	}
	return found
}
