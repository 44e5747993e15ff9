package cli

import (
	"context"
	"fmt"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	"github.com/spf13/cobra"

	"local-path-provisioner/internal/admin/snapshots"
)

func (c *connection) snapshotCommand() *cobra.Command {
	var o snapshots.Options
	var dryRun bool
	cmd := &cobra.Command{
		Use:   "snapshot (CLAIM | KIND/NAME)... --name NAME",
		Short: "Take a snapshot of each claim, with a pod's claims at one instant",
		Long: `Take a snapshot of each claim, with a pod's claims at one instant. The workload keeps running, but for a short pause.

Each claim gets the VolumeSnapshot NAME-CLAIM. The command ends once all are ready. If one fails, it says why and deletes them all.
A snapshot lies on its volume's own disk, so it is no backup.`,
		Example: `  local-path-provisioner snapshot statefulset/db -n shop --name before --keep 48h
  local-path-provisioner snapshot statefulset/db -n shop --name before --dry-run > before.yaml`,
	}
	output := outputFlag(cmd, formatYAML, formatJSON)
	c.namespaceFlag(cmd, "the claims' namespace")
	selectionFlags(cmd, &o.Selection, "take")
	cmd.Flags().StringVar(&o.Name, "name", "", "the snapshot's name (default: the present time)")
	cmd.Flags().StringVar(&o.Keep, "keep", "", "delete it after this time, such as 48h or 7d (default: never)")
	cmd.Flags().StringVar(&o.Class, "snapshot-class", "", "its VolumeSnapshotClass (default: the provisioner's default one)")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "print the VolumeSnapshots, and change nothing")
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if o.Names = args; !cmd.Flags().Changed("name") {
			o.Name = time.Now().UTC().Format("20060102-150405")
		}
		return o.Check()
	}
	return c.attach(cmd, func(ctx context.Context, s *session, _ []string) error {
		plan, err := snapshots.NewPlan(ctx, s.Session, o)
		if err != nil {
			return err
		}
		if dryRun {
			return output.encode(s.out, objectList(withKinds(plan.Objects())))
		}
		taken, err := plan.Run(ctx, s.Session)
		if err != nil {
			return fmt.Errorf("no snapshot was taken: %w", interrupted(err))
		}
		if output.structured() {
			return output.encode(s.out, items(snapshotRows(taken)))
		}
		for _, one := range taken {
			s.say("Took snapshot %s of claim %s at %s, as VolumeSnapshot %s.", o.Name, one.Claim, one.Time().Format(time.RFC3339), one.Object.Name)
		}
		return nil
	})
}

// withKinds returns objects that kubectl can apply.
func withKinds(objects []*snapshotv1.VolumeSnapshot, contents ...*snapshotv1.VolumeSnapshotContent) (all []any) {
	for _, object := range objects {
		object.SetGroupVersionKind(snapshotv1.SchemeGroupVersion.WithKind("VolumeSnapshot"))
		all = append(all, object)
	}
	for _, content := range contents {
		content.SetGroupVersionKind(snapshotv1.SchemeGroupVersion.WithKind("VolumeSnapshotContent"))
		all = append(all, content)
	}
	return all
}
