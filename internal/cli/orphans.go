package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"strconv"

	"github.com/spf13/cobra"

	"local-path-provisioner/internal/admin"
	"local-path-provisioner/internal/admin/orphans"
	"local-path-provisioner/internal/copies"
)

func (c *connection) orphansCommand() *cobra.Command {
	var where orphans.Scope
	cmd := &cobra.Command{
		Use:   "orphans",
		Short: "List archives, and directories that have no PV",
		Long:  "List archives, and the directories below a base path that no PV names, with their size and age. It only reads.",
		Example: `  local-path-provisioner orphans
  local-path-provisioner orphans --node worker-1 --base /mnt/old-disk`,
		Args: cobra.NoArgs,
	}
	output := outputFlag(cmd, formatWide, formatJSON, formatYAML)
	scopeFlags(cmd, &where, "look only at this node")
	cmd.AddCommand(c.removeCommand())
	return c.attach(cmd, func(ctx context.Context, s *session, _ []string) error {
		found, incomplete := orphans.Scan(ctx, s.Session, where)
		found = orphans.NotInUse(found)
		if len(found) == 0 && incomplete != nil {
			return incomplete
		}
		columns := orphanColumns(output.value == formatWide)
		return errors.Join(list(s.console, output, found, columns, "No orphans or archives found."), incomplete)
	})
}

func orphanColumns(wide bool) []column[orphans.Orphan] {
	return []column[orphans.Orphan]{
		{"NODE", true, func(o orphans.Orphan) string { return admin.SiteName(o.Node) }},
		{"KIND", true, orphans.Orphan.Kind},
		{"CLAIM", true, func(o orphans.Orphan) string { return path.Join(o.Namespace, o.Claim) }},
		{"SIZE", true, func(o orphans.Orphan) string { return size(o.Bytes) }},
		{"AGE", true, func(o orphans.Orphan) string { return age(cmp.Or(o.AsOf, o.Changed)) }},
		{"PATH", true, func(o orphans.Orphan) string { return o.Path }},
		{"EPOCH", wide, func(o orphans.Orphan) string { return strconv.FormatInt(o.Epoch, 10) }},
		{"PURGE-AFTER", wide, func(o orphans.Orphan) string { return o.PurgeAfter }},
	}
}

func (c *connection) removeCommand() *cobra.Command {
	var where orphans.Scope
	var yes, separateDisks bool
	cmd := &cobra.Command{
		Use:     "remove PATH",
		Short:   "Remove one archive or orphan for good, after asking",
		Example: `  local-path-provisioner orphans remove /opt/local-path-provisioner/old-data --node worker-1`,
		Args:    cobra.ExactArgs(1),
	}
	scopeFlags(cmd, &where, "the directory's node, if several have that path")
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	cmd.Flags().BoolVar(&separateDisks, "separate-disks", false, "go on although a volume on another node has this path")
	return c.attach(cmd, func(ctx context.Context, s *session, paths []string) error {
		picked, err := orphans.Pick(ctx, s.Session, where, paths)
		if err != nil {
			return err
		}
		return s.askAndRemove(ctx, orphans.Removal{Orphan: picked[0], SeparateDisks: separateDisks}, yes)
	})
}

func (s *session) askAndRemove(ctx context.Context, removal orphans.Removal, yes bool) error {
	if err := removal.Check(ctx, s.Session); err != nil {
		return err
	}
	o := removal.Orphan
	if o.Rank == copies.MayBeLast {
		s.Note("Warning: claim %s/%s cannot be seen at its own directory, so this may be all that is left of it.", o.Namespace, o.Claim)
	}
	question := fmt.Sprintf("Remove the %s %s (%s, last changed %s ago) for good?", o.Kind(), o, size(o.Bytes), age(o.Changed))
	if !yes && !s.confirm(ctx, question) {
		return errors.New("nothing was removed")
	}
	done := s.Busy(func() string { return "removing " + size(o.Bytes) })
	err := removal.Run(ctx, s.Session)
	done()
	if errors.Is(err, context.Canceled) {
		return errors.New("interrupted; if the removal had begun, it goes on")
	}
	if err != nil {
		return err
	}
	s.say("%s removed", o)
	return nil
}
