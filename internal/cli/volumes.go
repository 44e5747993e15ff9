package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"local-path-provisioner/internal/admin"
	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/kube"
)

type volumeRow struct {
	Namespace string `json:"namespace"`
	Claim     string `json:"claim"`
	// Node is empty for a shared filesystem.
	Node      string    `json:"node,omitempty"`
	Path      string    `json:"path"`
	SizeBytes int64     `json:"sizeBytes"`
	UsedBytes *int64    `json:"usedBytes,omitempty"`
	DiskBytes int64     `json:"diskBytes,omitempty"`
	State     string    `json:"state"`
	Volume    string    `json:"volume"`
	Class     string    `json:"class"`
	Policy    string    `json:"reclaimPolicy"`
	Limited   bool      `json:"limited"`
	Created   time.Time `json:"created"`
	// OnDelete is what becomes of the data when the claim is deleted: "wipe", "archive" or "keep".
	OnDelete string `json:"onDelete"`
	// PurgeAfter is set for an archive, or a retired copy, that is kept until then.
	PurgeAfter string      `json:"purgeAfter,omitempty"`
	Move       *moveRow    `json:"move,omitempty"`
	Standby    *standbyRow `json:"standby,omitempty"`

	holder admin.Holder
}

// moveRow is a move that is under way. Its bytes are those of the present pass.
type moveRow struct {
	Phase      move.Phase `json:"phase"`
	Node       string     `json:"node"`
	Path       string     `json:"path"`
	DoneBytes  int64      `json:"doneBytes"`
	TotalBytes int64      `json:"totalBytes"`
	Message    string     `json:"message,omitempty"`
}

func describeMove(inv *admin.Inventory, pv string) *moveRow {
	if t := trackedIn(inv.Cache, pv); t != nil {
		for _, v := range t.Volumes {
			if v.Source.PV == pv {
				return &moveRow{t.Phase, t.Node, v.Target.Path, v.Progress.Done, max(v.Progress.Done, cmp.Or(v.Progress.Total, v.Used)), t.Message}
			}
		}
	}
	return nil
}

func (m *moveRow) String() string {
	if m == nil {
		return ""
	}
	return fmt.Sprintf("to %s: %s %s", m.Node, m.Phase, bar(m.DoneBytes, m.TotalBytes))
}

type volumesOptions struct {
	allNamespaces, usage bool
	node, path, sortBy   string
	output               *format
}

func (c *connection) volumesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "volumes",
		Short: "List volumes with their claim, node, path, size, state and standby",
		Example: `  local-path-provisioner volumes -n shop
  local-path-provisioner volumes -A --node worker-1 --path /mnt/ssd --sort-by used`,
		Args:        cobra.NoArgs,
		Annotations: map[string]string{annWorksUninstalled: "true"},
	}
	o := volumesOptions{output: outputFlag(cmd, formatWide, formatJSON, formatYAML)}
	c.namespaceFlag(cmd, "list the volumes of this namespace's claims")
	cmd.Flags().BoolVarP(&o.allNamespaces, "all-namespaces", "A", false, "list the volumes of all namespaces")
	cmd.Flags().BoolVar(&o.usage, "usage", false, "measure the bytes used, with a read-only helper pod on each node")
	cmd.Flags().StringVar(&o.node, "node", "", "list only the volumes of this node")
	cmd.Flags().StringVar(&o.path, "path", "", "list only the volumes in this directory")
	keys := slices.Sorted(maps.Keys(volumeOrders))
	cmd.Flags().StringVar(&o.sortBy, "sort-by", "claim", "one of "+strings.Join(keys, ", ")+"; the largest or oldest comes first, and used implies --usage")
	_ = cmd.RegisterFlagCompletionFunc("sort-by", cobra.FixedCompletions(keys, cobra.ShellCompDirectiveNoFileComp))
	cmd.PreRunE = func(*cobra.Command, []string) error {
		o.sortBy = strings.ToLower(strings.TrimPrefix(o.sortBy, "."))
		if volumeOrders[o.sortBy] == nil {
			return fmt.Errorf("--sort-by must be one of %s", strings.Join(keys, ", "))
		}
		if o.path != "" && !path.IsAbs(o.path) {
			return fmt.Errorf("--path %q is not a directory's full path on its node", o.path)
		}
		o.usage = o.usage || o.sortBy == "used"
		return nil
	}
	return c.attach(cmd, func(ctx context.Context, s *session, _ []string) error { return o.run(ctx, s) })
}

// volumeOrders are the values of --sort-by. Ties go by claim.
var volumeOrders = map[string]func(a, b *volumeRow) int{
	"claim": func(_, _ *volumeRow) int { return 0 },
	"node":  func(a, b *volumeRow) int { return cmp.Compare(a.Node, b.Node) },
	"path":  func(a, b *volumeRow) int { return cmp.Compare(a.Path, b.Path) },
	"age":   func(a, b *volumeRow) int { return a.Created.Compare(b.Created) },
	"size":  func(a, b *volumeRow) int { return cmp.Compare(b.SizeBytes, a.SizeBytes) },
	"used":  func(a, b *volumeRow) int { return cmp.Compare(ptr.Deref(b.UsedBytes, -1), ptr.Deref(a.UsedBytes, -1)) },
}

func (o volumesOptions) run(ctx context.Context, s *session) error {
	inv, err := s.ListVolumes(ctx)
	if err != nil {
		return err
	}
	var rows []*volumeRow
	for _, h := range inv.Holders {
		if _, record := volume.MoveSource(h.Stored); !record && inv.Ours(h) && (o.allNamespaces || h.Claim.Namespace == s.Namespace) &&
			(o.node == "" || h.Node.Name == o.node) && volume.Within(path.Clean("/"+o.path), h.Path) {
			rows = append(rows, describeVolume(inv, h))
		}
	}
	var incomplete error
	if o.usage && len(rows) > 0 {
		incomplete = measure(ctx, s, inv, rows)
	}
	s.describeStandbys(ctx, inv, rows)
	slices.SortFunc(rows, func(a, b *volumeRow) int {
		return cmp.Or(volumeOrders[o.sortBy](a, b), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Claim, b.Claim), cmp.Compare(a.Volume, b.Volume))
	})
	none := "No volumes found in namespace " + s.Namespace + "."
	if o.allNamespaces {
		none = "No volumes found."
	}
	return errors.Join(o.print(s, rows, none), incomplete)
}

// print gives the directories that no claim uses any more a table of their own.
func (o volumesOptions) print(s *session, rows []*volumeRow, none string) error {
	var live, left []*volumeRow
	for _, row := range rows {
		if volume.IsStandIn(row.holder.Stored) && !o.output.structured() {
			if row.OnDelete == "archive" {
				// JSON keeps the released word, which here would read as if the way back were being wiped.
				row.State = strings.Replace(row.State, "Deleting", "Archiving", 1)
			}
			left = append(left, row)
		} else {
			live = append(live, row)
		}
	}
	if err := list(s.console, o.output, live, o.columns(live), none); err != nil || len(left) == 0 {
		return err
	}
	s.say("\nArchives and old copies that will be purged:")
	purge := column[*volumeRow]{"PURGE-AFTER", true, func(r *volumeRow) string { return r.PurgeAfter }}
	return list(s.console, o.output, left, append(o.columns(left), purge), "")
}

func describeVolume(inv *admin.Inventory, h admin.Holder) *volumeRow {
	return &volumeRow{
		Namespace: h.Claim.Namespace, Claim: h.Claim.Name, Node: h.Node.String(), Path: h.Path, SizeBytes: h.Bytes,
		State: stateOf(inv, h), Volume: h.PV, Class: h.Class, Policy: string(policyOf(h)),
		PurgeAfter: h.Stored.Annotations[volume.AnnPurgeAfter],
		Limited:    h.LimitID != "", Created: h.Stored.CreationTimestamp.UTC(), OnDelete: onDelete(h), Move: describeMove(inv, h.PV), holder: h,
	}
}

// policyOf is Delete for an archive that will be purged, whose PV has Retain only until then.
func policyOf(h admin.Holder) corev1.PersistentVolumeReclaimPolicy {
	if h.AwaitsPurge() && h.Stored.Annotations[volume.AnnPurgeAfter] != "" {
		return corev1.PersistentVolumeReclaimDelete
	}
	return h.Stored.Spec.PersistentVolumeReclaimPolicy
}

func onDelete(h admin.Holder) string {
	switch {
	case policyOf(h) != corev1.PersistentVolumeReclaimDelete:
		return "keep"
	case h.Archive:
		return "archive"
	}
	return "wipe"
}

func stateOf(inv *admin.Inventory, h admin.Holder) string {
	states := []string{string(h.Stored.Status.Phase)}
	switch {
	case volume.Reclaimable(h.Stored):
		states[0] = "Deleting"
	case h.AwaitsPurge():
		states[0] = "Archived"
	case h.Stored.DeletionTimestamp != nil:
		states = append(states, "Terminating")
	}
	if state := volume.DiskStateOf(h.Stored); state != "" && h.Stored.Status.Phase == corev1.VolumeBound {
		states = append(states, string(state))
	}
	if _, moving := inv.Cache.MoveOf(h.PV); moving {
		states = append(states, "Moving")
	}
	switch {
	case errors.Is(h.Lost, kube.ErrNodeGone):
		states = append(states, "NodeGone")
	case h.Lost != nil:
		states = append(states, "NodeUnknown")
	case inv.CheckReachable(h.Node.Name) != nil:
		states = append(states, "NodeNotReady")
	}
	return strings.Join(states, ",")
}

// measure fills in the bytes used, as far as nodes answer.
func measure(ctx context.Context, s *session, inv *admin.Inventory, rows []*volumeRow) error {
	volumes := map[string][]volume.Volume{}
	for _, row := range rows {
		if row.holder.Lost == nil {
			volumes[row.Node] = append(volumes[row.Node], row.holder.Volume)
		}
	}
	survey := admin.Observation{Action: admin.ActionUsage, Verb: wire.Survey, Doing: "measuring nodes", Sites: map[string][][]wire.Base{}}
	for site, there := range volumes {
		survey.Sites[site] = task.Listings(there)
	}
	reports, err := s.Observe(ctx, inv, survey)
	used, disks := map[[2]string]*int64{}, map[[2]string]int64{}
	for site, bases := range reports {
		for _, base := range bases {
			disks[[2]string{site, base.Path}] = base.TotalBytes
			for dir, bytes := range base.Used {
				used[[2]string{site, path.Join(base.Path, dir)}] = &bytes
			}
		}
	}
	for _, row := range rows {
		row.UsedBytes, row.DiskBytes = used[[2]string{row.Node, row.Path}], disks[[2]string{row.Node, row.holder.Root()}]
	}
	return err
}

func (r *volumeRow) shares() string {
	return fmt.Sprintf("%s of request, %.0f%% of disk", bar(*r.UsedBytes, r.SizeBytes), 100*float64(*r.UsedBytes)/float64(max(r.DiskBytes, 1)))
}

func (o volumesOptions) columns(rows []*volumeRow) []column[*volumeRow] {
	moving := slices.ContainsFunc(rows, func(r *volumeRow) bool { return r.Move != nil && !volume.IsStandIn(r.holder.Stored) })
	anyStandby := slices.ContainsFunc(rows, func(r *volumeRow) bool { return r.Standby != nil })
	wide := o.output.value == formatWide
	ifMeasured := func(text func(*volumeRow) string) func(*volumeRow) string {
		return func(r *volumeRow) string {
			if r.UsedBytes == nil {
				return "<unknown>"
			}
			return text(r)
		}
	}
	return []column[*volumeRow]{
		{"NAMESPACE", o.allNamespaces, func(r *volumeRow) string { return r.Namespace }},
		{"CLAIM", true, func(r *volumeRow) string { return r.Claim }},
		{"NODE", true, func(r *volumeRow) string { return admin.SiteName(r.Node) }},
		{"SIZE", true, func(r *volumeRow) string { return r.holder.Stored.Spec.Capacity.Storage().String() }},
		{"USED", o.usage, ifMeasured(func(r *volumeRow) string { return size(*r.UsedBytes) })},
		{"USAGE", o.usage, ifMeasured((*volumeRow).shares)},
		{"STATE", true, func(r *volumeRow) string { return r.State }},
		{"STANDBY", anyStandby, func(r *volumeRow) string { return r.Standby.node() }},
		{"STANDBY-AGE", anyStandby, func(r *volumeRow) string { return r.Standby.age() }},
		{"PATH", true, func(r *volumeRow) string { return r.Path }},
		{"MOVE", moving, func(r *volumeRow) string { return r.Move.String() }},
		{"VOLUME", wide, func(r *volumeRow) string { return r.Volume }},
		{"CLASS", wide, func(r *volumeRow) string { return r.Class }},
		{"POLICY", wide, func(r *volumeRow) string { return r.Policy }},
		{"ON-DELETE", wide, func(r *volumeRow) string { return r.OnDelete }},
		{"LIMITED", wide, func(r *volumeRow) string { return strconv.FormatBool(r.Limited) }},
		{"AGE", wide, func(r *volumeRow) string { return age(r.Created) }},
	}
}
