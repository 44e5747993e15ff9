package cli

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math"
	"path"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/admin"
	"local-path-provisioner/internal/admin/orphans"
	"local-path-provisioner/internal/admin/snapshots"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
)

const largestShown = 3

// diskRow is one filesystem of one node.
type diskRow struct {
	// Node is empty for a shared filesystem.
	Node  string   `json:"node,omitempty"`
	Paths []string `json:"paths"`
	// Missing says that none of the base path's Bound volumes is there. Its figures would be another disk's, and are 0.
	Missing   bool  `json:"missing,omitempty"`
	SizeBytes int64 `json:"sizeBytes"`
	UsedBytes int64 `json:"usedBytes"`
	FreeBytes int64 `json:"freeBytes"`
	// AllocatedBytes is the sum of the sizes of the volumes, among which standbys count. The five after it say what the used bytes are.
	AllocatedBytes int64 `json:"allocatedBytes"`
	VolumeBytes    int64 `json:"volumeBytes"`
	ArchiveBytes   int64 `json:"archiveBytes"`
	OrphanBytes    int64 `json:"orphanBytes"`
	// SnapshotBytes leaves out the blocks that snapshots share with their volumes.
	SnapshotBytes int64 `json:"snapshotBytes,omitempty"`
	OtherBytes    int64 `json:"otherBytes"`
	// AsideBytes is what copies have put aside just now. Those of its blocks that no volume shares are among the other bytes.
	AsideBytes int64 `json:"asideBytes,omitempty"`
	// Volumes has the largest first.
	Volumes []diskVolume `json:"volumes"`
}

type diskVolume struct {
	Namespace string `json:"namespace"`
	Claim     string `json:"claim"`
	Path      string `json:"path"`
	UsedBytes int64  `json:"usedBytes"`
	// Standby says that it is the standby of a volume on another node.
	Standby bool `json:"standby,omitempty"`
}

func (c *connection) disksCommand() *cobra.Command {
	var node string
	cmd := &cobra.Command{
		Use:   "disks",
		Short: "Show how full each node's disks are, and what fills them",
		Long: `Show each filesystem that holds a base path: its size, its used, free and allocated bytes, what volumes, archives,
orphans, snapshots and other files take, and its largest volumes. It only reads, with helper pods on each node.`,
		Example: `  local-path-provisioner disks
  local-path-provisioner disks --node worker-1 -o json`,
		Args: cobra.NoArgs,
	}
	output := outputFlag(cmd, formatJSON, formatYAML)
	cmd.Flags().StringVar(&node, "node", "", "look only at this node")
	return c.attach(cmd, func(ctx context.Context, s *session, _ []string) error {
		rows, incomplete := s.disks(ctx, node)
		if len(rows) == 0 && incomplete != nil {
			return incomplete
		}
		return errors.Join(list(s.console, output, rows, diskColumns(rows), "No node has a base path."), incomplete)
	})
}

// disks returns what the other nodes have along with the error, if some fail.
func (s *session) disks(ctx context.Context, node string) ([]*diskRow, error) {
	version, err := s.Version()
	if err != nil {
		return nil, err
	}
	inv, err := s.ListVolumes(ctx)
	if err != nil {
		return nil, err
	}
	if err := inv.CheckNode(node); err != nil {
		return nil, err
	}
	volumes := map[string][]volume.Volume{}
	for _, h := range inv.Holders {
		// The source of a move is listed a second time, under the move's record.
		if h.Lost == nil && h.PV == h.Stored.Name && inv.Ours(h) && !h.IsArchive() {
			volumes[h.Node.Name] = append(volumes[h.Node.Name], h.Volume)
		}
	}
	bases := inv.BasesBySite(version.Config)
	survey := admin.Observation{Action: admin.ActionUsage, Verb: wire.Survey, Doing: "measuring nodes", Sites: map[string][][]wire.Base{}}
	for _, site := range slices.Concat(slices.Collect(maps.Keys(bases)), slices.Collect(maps.Keys(volumes))) {
		if node == "" || site == node {
			survey.Sites[site] = task.ListingsWithProofs(volumes[site], bases[site]...)
			if standbys := inv.StandbysAt(site); len(standbys) > 0 {
				// A standby is not its volume, and would fail the proof.
				survey.Sites[site] = append(survey.Sites[site], task.Listings(standbys)...)
			}
		}
	}
	reports, unmeasured := s.Observe(ctx, inv, survey)
	unlisted := s.measureSnapshots(ctx, inv, reports)
	found, unscanned := orphans.Scan(ctx, s.Session, orphans.Scope{Node: node})
	found = orphans.NotInUse(found)
	var rows []*diskRow
	for _, site := range slices.Sorted(maps.Keys(reports)) {
		missing := missingBases(inv, reports[site], volumes[site])
		present := slices.DeleteFunc(reports[site], func(base wire.BaseReport) bool { return slices.Contains(missing, base.Path) })
		rows = append(rows, disksOf(site, present, volumes[site], found, inv.StandbysAt(site)...)...)
		for _, base := range missing {
			rows = append(rows, &diskRow{Node: site, Paths: []string{base}, Missing: true, Volumes: []diskVolume{}})
		}
	}
	return rows, cmp.Or(unmeasured, unlisted, unscanned)
}

// measureSnapshots fills in the SnapshotBytes of the bases that have any.
func (s *session) measureSnapshots(ctx context.Context, inv *admin.Inventory, reports map[string][]wire.BaseReport) error {
	scope := snapshots.Scope{Measure: true}
	for site, bases := range reports {
		if slices.ContainsFunc(bases, func(base wire.BaseReport) bool { return base.HasSnapshots }) {
			scope.Sites = append(scope.Sites, site)
		}
	}
	if scope.Sites == nil {
		return nil
	}
	survey, incomplete := snapshots.Find(ctx, s.Session, inv, scope)
	for site, measured := range survey.Reports {
		for _, base := range measured {
			if i := slices.IndexFunc(reports[site], func(other wire.BaseReport) bool { return other.Path == base.Path }); i >= 0 {
				reports[site][i].SnapshotBytes = base.SnapshotBytes
			}
		}
	}
	return incomplete
}

// missingBases returns the base paths that should have Bound volumes, and have none of them.
func missingBases(inv *admin.Inventory, reports []wire.BaseReport, volumes []volume.Volume) (missing []string) {
	lacks := map[string]bool{}
	for _, v := range volumes {
		if pv, ok := inv.Cache.Volumes.Get(v.PV); ok && pv.Status.Phase == corev1.VolumeBound {
			absent := slices.ContainsFunc(reports, func(base wire.BaseReport) bool {
				return base.Path == v.Root() && base.Refusals[v.Dir()].Kind == wire.Missing
			})
			others, seen := lacks[v.Root()]
			lacks[v.Root()] = absent && volume.DiskStateOf(pv) != volume.Outdated && (others || !seen)
		}
	}
	for _, base := range slices.Sorted(maps.Keys(lacks)) {
		if lacks[base] {
			missing = append(missing, base)
		}
	}
	return missing
}

func disksOf(site string, reports []wire.BaseReport, volumes []volume.Volume, found []orphans.Orphan, standbys ...volume.Volume) (rows []*diskRow) {
	byFilesystem, byBase, used := map[string]*diskRow{}, map[string]*diskRow{}, map[string]int64{}
	aside := map[string]int64{}
	for _, base := range reports {
		if base.Error != "" {
			continue
		}
		row := byFilesystem[base.Filesystem]
		if row == nil {
			row = &diskRow{Node: site, SizeBytes: base.TotalBytes, FreeBytes: base.FreeBytes, UsedBytes: base.TotalBytes - base.FreeBytes, Volumes: []diskVolume{}}
			byFilesystem[base.Filesystem], rows = row, append(rows, row)
		}
		if byBase[base.Path] == nil {
			byBase[base.Path], row.Paths = row, append(row.Paths, base.Path)
		}
		row.SnapshotBytes += base.SnapshotBytes
		aside[base.Path] = max(aside[base.Path], base.AsideBytes)
		for dir, bytes := range base.Used {
			used[path.Join(base.Path, dir)] = bytes
		}
	}
	for i, v := range slices.Concat(volumes, standbys) {
		if row := byBase[v.Root()]; row != nil {
			row.addVolume(v, used[v.Path], i >= len(volumes))
			// Volumes that share a directory take its bytes once.
			delete(used, v.Path)
		}
	}
	for _, o := range found {
		switch row := byBase[o.Base]; {
		case row == nil || o.Node != site:
		case o.Archive:
			row.ArchiveBytes += o.Bytes
		default:
			row.OrphanBytes += o.Bytes
		}
	}
	for _, row := range rows {
		for _, base := range row.Paths {
			row.AsideBytes += aside[base]
		}
		row.OtherBytes = max(0, row.UsedBytes-row.VolumeBytes-row.ArchiveBytes-row.OrphanBytes-row.SnapshotBytes)
		slices.SortFunc(row.Volumes, func(a, b diskVolume) int {
			return cmp.Or(cmp.Compare(b.UsedBytes, a.UsedBytes), cmp.Compare(a.Path, b.Path))
		})
	}
	return rows
}

func (r *diskRow) addVolume(v volume.Volume, used int64, standby bool) {
	// A claim may ask for nearly all of an int64.
	r.AllocatedBytes += min(v.Bytes, math.MaxInt64-r.AllocatedBytes)
	r.VolumeBytes += used
	r.Volumes = append(r.Volumes, diskVolume{Namespace: v.Claim.Namespace, Claim: v.Claim.Name, Path: v.Path, UsedBytes: used, Standby: standby})
}

func (r *diskRow) full() string {
	if r.Missing {
		return string(volume.Missing)
	}
	return bar(r.UsedBytes, r.SizeBytes)
}

func (r *diskRow) largest() string {
	var names []string
	for _, v := range r.Volumes[:min(len(r.Volumes), largestShown)] {
		name := cmp.Or(path.Join(v.Namespace, v.Claim), v.Path)
		if v.Standby {
			name += "(standby)"
		}
		names = append(names, name+"="+size(v.UsedBytes))
	}
	return strings.Join(names, ",")
}

func diskColumns(rows []*diskRow) []column[*diskRow] {
	anyAside := slices.ContainsFunc(rows, func(r *diskRow) bool { return r.AsideBytes > 0 })
	anySnapshots := slices.ContainsFunc(rows, func(r *diskRow) bool { return r.SnapshotBytes > 0 })
	return []column[*diskRow]{
		{"NODE", true, func(r *diskRow) string { return admin.SiteName(r.Node) }},
		{"PATHS", true, func(r *diskRow) string { return strings.Join(r.Paths, ",") }},
		{"SIZE", true, func(r *diskRow) string { return size(r.SizeBytes) }},
		{"USED", true, func(r *diskRow) string { return size(r.UsedBytes) }},
		{"FREE", true, func(r *diskRow) string { return size(r.FreeBytes) }},
		{"ALLOCATED", true, func(r *diskRow) string { return size(r.AllocatedBytes) }},
		{"FULL", true, (*diskRow).full},
		{"VOLUMES", true, func(r *diskRow) string { return size(r.VolumeBytes) }},
		{"ARCHIVES", true, func(r *diskRow) string { return size(r.ArchiveBytes) }},
		{"ORPHANS", true, func(r *diskRow) string { return size(r.OrphanBytes) }},
		{"SNAPSHOTS", anySnapshots, func(r *diskRow) string { return size(r.SnapshotBytes) }},
		{"OTHER", true, func(r *diskRow) string { return size(r.OtherBytes) }},
		{"ASIDE", anyAside, func(r *diskRow) string { return size(r.AsideBytes) }},
		{"LARGEST", true, (*diskRow).largest},
	}
}
