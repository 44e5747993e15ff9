package usage

import (
	"github.com/prometheus/client_golang/prometheus"

	"local-path-provisioner/internal/api/volume"
)

// VolumeStats publishes what surveys have found under the kubelet's names, which stock dashboards, alerts and resizers read.
// The kubelet itself reports nothing for a hostPath PV, and the whole disk for a local one.
type VolumeStats struct{ Surveyor *Surveyor }

var (
	capacityDesc   = kubeletDesc("capacity_bytes", "Size of a claim's volume.")
	usedBytesDesc  = kubeletDesc("used_bytes", "Bytes on disk in a claim's volume, at the last survey.")
	availableDesc  = kubeletDesc("available_bytes", "What is left of a volume's size, or its disk's free space if that is less.")
	inodesDesc     = kubeletDesc("inodes", "Inodes that a volume has or could get; 0 if its filesystem has no fixed number.")
	usedInodesDesc = kubeletDesc("inodes_used", "Inodes in a volume, or in its disk if they were not counted.")
	freeInodesDesc = kubeletDesc("inodes_free", "Free inodes of a volume's disk.")
)

// kubeletDesc has the labels by which kube-prometheus selects these series. They are not the target's labels,
// since the controller would then count as a kubelet that is up.
func kubeletDesc(name, help string) *prometheus.Desc {
	return prometheus.NewDesc("kubelet_volume_stats_"+name, help,
		[]string{"namespace", "persistentvolumeclaim", "node"}, prometheus.Labels{"job": "kubelet", "metrics_path": "/metrics"})
}

// Describe implements prometheus.Collector.
func (VolumeStats) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{capacityDesc, usedBytesDesc, availableDesc, inodesDesc, usedInodesDesc, freeInodesDesc} {
		out <- desc
	}
}

// Collect implements prometheus.Collector. A claim has all six series or none, since a resizer skips one that lacks any.
func (c VolumeStats) Collect(out chan<- prometheus.Metric) {
	s := c.Surveyor
	for name, found := range s.latest() {
		node, exists := s.Cache.Nodes.Get(name)
		if !exists && name != sharedFilesystems {
			continue
		}
		for _, v := range s.Cache.OurVolumesOn(node) {
			if _, bound := s.requested(v); !bound {
				continue
			}
			for desc, value := range found.statsOf(v) {
				out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), v.Claim.Namespace, v.Claim.Name, name)
			}
		}
	}
}

// statsOf returns nil for a volume that was not measured. It takes today's size, so an expansion shows at once.
func (f findings) statsOf(v volume.Volume) map[*prometheus.Desc]int64 {
	used, measured := f.used[v.PV]
	disk, described := f.bases[v.Root()]
	if !measured || !described {
		return nil
	}
	usedInodes, counted := f.inodes[v.PV]
	if !counted {
		usedInodes = disk.TotalInodes - disk.FreeInodes
	}
	inodes := usedInodes + disk.FreeInodes
	if disk.TotalInodes == 0 {
		// A total without any that are free would read as full.
		inodes = 0
	}
	return map[*prometheus.Desc]int64{
		capacityDesc:   v.Bytes,
		usedBytesDesc:  used,
		availableDesc:  max(0, min(v.Bytes-used, disk.FreeBytes)),
		inodesDesc:     inodes,
		usedInodesDesc: usedInodes,
		freeInodesDesc: disk.FreeInodes,
	}
}
