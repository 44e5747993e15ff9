package placement

import (
	"maps"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
)

// diskStats is what one probe saw of a node's disks.
type diskStats struct {
	at    time.Time
	bases map[string]wire.BaseReport
	// asked are the PVs that the probe was to measure.
	asked sets.Set[string]
	// filled are those of them whose removal may free a noticeable part of the disk.
	filled []string
	err    error
}

func statsOf(at time.Time, reports []wire.BaseReport, stored []volume.Volume) diskStats {
	const noticeable = 1 << 20
	seen := diskStats{at: at, bases: map[string]wire.BaseReport{}, asked: sets.New[string]()}
	for _, base := range reports {
		// A long list of volumes is surveyed in parts.
		if earlier, ok := seen.bases[base.Path]; ok && earlier.Used != nil {
			maps.Copy(earlier.Used, base.Used)
		} else {
			base.Used = maps.Clone(base.Used)
			seen.bases[base.Path] = base
		}
	}
	for _, v := range stored {
		seen.asked.Insert(v.PV)
		if used, known := seen.bases[v.Root()].Used[v.Dir()]; !known || used >= noticeable {
			seen.filled = append(seen.filled, v.PV)
		}
	}
	return seen
}

// allocated returns the sum of the sizes of the volumes on base's filesystem.
func (s diskStats) allocated(base string, volumes []volume.Volume) (bytes float64) {
	for _, v := range volumes {
		if report, ok := s.bases[v.Root()]; ok && report.Filesystem == s.bases[base].Filesystem {
			bytes += float64(v.Bytes)
		}
	}
	return bytes
}

// available returns the bytes that are free on base's filesystem once every volume there has grown to its allocated size.
// It is a float since a claim may ask for nearly all of an int64.
func (s diskStats) available(base string, volumes []volume.Volume) float64 {
	disk := s.bases[base]
	var toCome, measured, unmeasured float64
	for _, v := range volumes {
		report, ok := s.bases[v.Root()]
		if !ok || report.Filesystem != disk.Filesystem {
			continue
		}
		used, known := report.Used[v.Dir()]
		switch {
		case !s.asked.Has(v.PV):
			toCome += float64(v.Bytes)
		case known:
			measured += float64(used)
			toCome += float64(max(0, v.Bytes-used))
		default:
			unmeasured += float64(v.Bytes)
		}
	}
	// Volumes that the probe had no time for get the benefit of the doubt: the disk's other use may all be theirs.
	otherUse := max(0, float64(disk.TotalBytes-disk.FreeBytes)-measured)
	return float64(disk.FreeBytes) - toCome - max(0, unmeasured-otherUse)
}

func allocatedIn(base string, volumes []volume.Volume) (bytes float64) {
	for _, v := range volumes {
		if v.Root() == base {
			bytes += float64(v.Bytes)
		}
	}
	return bytes
}
