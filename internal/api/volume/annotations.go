package volume

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"local-path-provisioner/internal/api/wire"
)

// maxAnnotationBytes bounds a claim's recorded annotations, as JSON, for the same reason as maxLabelBytes.
const maxAnnotationBytes = 16 << 10

// bindingPrefixes begin the annotations by which Kubernetes binds, places and resizes one claim.
var bindingPrefixes = []string{"pv.kubernetes.io/", "volume.kubernetes.io/", "volume.beta.kubernetes.io/", "volume.alpha.kubernetes.io/"}

// outlivesClaim reports whether an annotation is also true of a new claim for the same data.
// Of ours only the subpaths, the bound on a pause, the schedule of snapshots and what it asks of a standby are: the others ask for one move, or tell of one.
func outlivesClaim(key string) bool {
	if strings.HasPrefix(key, Prefix) {
		return slices.Contains([]string{AnnSubpaths, wire.AnnMaxPause, AnnSchedule, AnnStandby, AnnStandbyBandwidth, AnnStandbyMaxAge, AnnFailover}, key)
	}
	return !slices.ContainsFunc(bindingPrefixes, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
}

// lastingAnnotations returns those that outlive their claim, or nil.
// If they are too large together, the largest are left out, since the ones that name an owner are short.
func lastingAnnotations(all map[string]string) map[string]string {
	sizes := map[string]int{}
	for key, value := range all {
		if outlivesClaim(key) {
			text, _ := json.Marshal([]string{key, value})
			sizes[key] = len(text)
		}
	}
	keys := slices.Sorted(maps.Keys(sizes))
	slices.SortStableFunc(keys, func(a, b string) int { return cmp.Compare(sizes[a], sizes[b]) })
	kept, total := map[string]string{}, 0
	for _, key := range keys {
		total += sizes[key]
		if total <= maxAnnotationBytes {
			kept[key] = all[key]
		}
	}
	if len(kept) == 0 {
		return nil
	}
	return kept
}
