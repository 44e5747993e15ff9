package cli

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"local-path-provisioner/internal/admin"
	"local-path-provisioner/internal/admin/snapshots"
	"local-path-provisioner/internal/kube"
)

// snapshotRow is the snapshot of one claim.
type snapshotRow struct {
	Namespace      string          `json:"namespace"`
	Name           string          `json:"name"`
	Claim          string          `json:"claim"`
	VolumeSnapshot string          `json:"volumeSnapshot"`
	State          snapshots.State `json:"state"`
	Message        string          `json:"message,omitempty"`
	Time           time.Time       `json:"time,omitzero"`
	// Node is empty for a shared filesystem, and both it and Handle for a snapshot that has no place yet.
	Node   string `json:"node,omitempty"`
	Handle string `json:"handle,omitempty"`
	// ExclusiveBytes is what deleting this one alone would free. It is absent if its disk was not measured.
	ExclusiveBytes *int64 `json:"exclusiveBytes,omitempty"`
}

func snapshotRows(all []snapshots.Snapshot) (rows []snapshotRow) {
	for _, one := range all {
		row := snapshotRow{Namespace: one.Namespace(), Name: one.Name(), Claim: one.Claim.Name, VolumeSnapshot: one.ObjectName(), Time: one.Time(), Node: one.Node.Name}
		row.State, row.Message = one.State()
		if one.ID != "" {
			row.Handle = one.Handle()
		}
		if one.OnDisk != nil {
			row.ExclusiveBytes = &one.OnDisk.ExclusiveBytes
		}
		rows = append(rows, row)
	}
	return rows
}

func (c *connection) snapshotsCommand() *cobra.Command {
	var everywhere bool
	var node string
	cmd := &cobra.Command{
		Use:   "snapshots",
		Short: "List snapshots with their age, their node and the space that each alone takes",
		Long: `List snapshots with their age, their node and the space that each alone takes, which is what deleting just that one would free.
It only reads, with a helper pod on each node. It also lists those that only a disk knows of.`,
		Example: `  local-path-provisioner snapshots -n shop
  local-path-provisioner snapshots -A -o wide`,
		Args: cobra.NoArgs,
	}
	output := outputFlag(cmd, formatWide, formatJSON, formatYAML)
	c.namespaceFlag(cmd, "the snapshots' namespace")
	cmd.Flags().BoolVarP(&everywhere, "all-namespaces", "A", false, "list those of every namespace")
	cmd.Flags().StringVar(&node, "node", "", "list only those on this node")
	return c.attach(cmd, func(ctx context.Context, s *session, _ []string) error {
		found, incomplete := s.findSnapshots(ctx, node)
		rows := slices.DeleteFunc(snapshotRows(found), func(r snapshotRow) bool {
			return !everywhere && r.Namespace != s.Namespace && r.Namespace != "" || node != "" && r.Node != node
		})
		if len(rows) == 0 && incomplete != nil {
			return incomplete
		}
		none := "There are no snapshots in namespace " + s.Namespace + "."
		if everywhere {
			none = "There are no snapshots."
		}
		if err := list(s.console, output, rows, snapshotColumns(everywhere, output.value == formatWide), none); err != nil {
			return err
		}
		if !output.structured() {
			s.explainSnapshots(rows)
		}
		return incomplete
	})
}

// findSnapshots also works where snapshots are switched off, and then knows only what the disks do.
func (s *session) findSnapshots(ctx context.Context, node string) ([]snapshots.Snapshot, error) {
	inv, err := s.ListSnapshots(ctx)
	if unserved(err) {
		s.Note("Only the disks are looked at, since %v.", err)
		inv, err = s.ListVolumes(ctx)
	}
	if err != nil {
		return nil, err
	}
	if err := inv.CheckNode(node); err != nil {
		return nil, err
	}
	survey, incomplete := snapshots.Find(ctx, s.Session, inv, snapshots.Scope{Sites: onlySite(node), Measure: true})
	return survey.Snapshots, incomplete
}

// unserved reports whether the error only says that the install serves no snapshots.
func unserved(err error) bool {
	return errors.Is(err, kube.ErrSnapshotsOff) || errors.Is(err, kube.ErrNoSnapshotCRDs)
}

// onlySite returns nil, which stands for all, for "".
func onlySite(node string) []string {
	if node == "" {
		return nil
	}
	return []string{node}
}

func (s *session) explainSnapshots(rows []snapshotRow) {
	for _, r := range rows {
		if r.Message != "" {
			s.Note("%s is %s: %s", printable(r.VolumeSnapshot), r.State, printable(r.Message))
		}
	}
	if slices.ContainsFunc(rows, func(r snapshotRow) bool { return r.State == snapshots.OnDiskOnly }) {
		s.Note("`restore --snapshots` makes the VolumeSnapshots of those that are %s, after which they can be used or deleted.", snapshots.OnDiskOnly)
	}
}

func snapshotColumns(everywhere, wide bool) []column[snapshotRow] {
	return []column[snapshotRow]{
		{"NAMESPACE", everywhere, func(r snapshotRow) string { return r.Namespace }},
		{"NAME", true, func(r snapshotRow) string { return r.Name }},
		{"CLAIM", true, func(r snapshotRow) string { return r.Claim }},
		{"STATE", true, func(r snapshotRow) string { return string(r.State) }},
		{"AGE", true, snapshotRow.age},
		{"NODE", true, snapshotRow.site},
		{"ALONE", true, snapshotRow.exclusive},
		{"VOLUMESNAPSHOT", wide, func(r snapshotRow) string { return r.VolumeSnapshot }},
		{"HANDLE", wide, func(r snapshotRow) string { return r.Handle }},
	}
}

func (r snapshotRow) age() string {
	if r.Time.IsZero() {
		return ""
	}
	return age(r.Time)
}

func (r snapshotRow) site() string {
	if r.Handle == "" {
		return ""
	}
	return admin.SiteName(r.Node)
}

func (r snapshotRow) exclusive() string {
	if r.ExclusiveBytes == nil {
		return ""
	}
	return size(*r.ExclusiveBytes)
}
