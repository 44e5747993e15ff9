package cli

import (
	"context"
	"errors"
	"fmt"
	"path"
	"strconv"

	"github.com/spf13/cobra"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/copies"
	"local-path-provisioner/internal/ownership"
)

func (c *connection) orphansCommand() *cobra.Command {
	var where scope
	cmd := &cobra.Command{
		Use:   "orphans",
		Short: "List archives, and directories that have no PV",
		Long:  "List archives, and the directories below a base path that no PV names, with their size and age. It only reads.",
		Example: `  local-path-provisioner orphans
  local-path-provisioner orphans --node worker-1 --base /mnt/old-disk`,
		Args: cobra.NoArgs,
	}
	output := outputFlag(cmd, formatWide, formatJSON, formatYAML)
	where.define(cmd, "look only at this node")
	cmd.AddCommand(c.removeCommand())
	return c.attach(cmd, func(ctx context.Context, s *session, _ []string) error {
		orphans, incomplete := s.scan(ctx, where, nil)
		if orphans = notInUse(orphans); len(orphans) == 0 && incomplete != nil {
			return incomplete
		}
		columns := orphanColumns(output.value == formatWide)
		return errors.Join(list(s.console, output, orphans, columns, "No orphans or archives found."), incomplete)
	})
}

func orphanColumns(wide bool) []column[orphan] {
	return []column[orphan]{
		{"NODE", true, func(o orphan) string { return siteName(o.Node) }},
		{"KIND", true, orphan.kind},
		{"CLAIM", true, func(o orphan) string { return path.Join(o.Namespace, o.Claim) }},
		{"SIZE", true, func(o orphan) string { return size(o.Bytes) }},
		{"AGE", true, func(o orphan) string { return age(o.Changed) }},
		{"PATH", true, func(o orphan) string { return o.Path }},
		{"EPOCH", wide, func(o orphan) string { return strconv.FormatInt(o.Epoch, 10) }},
		{"PURGE-AFTER", wide, func(o orphan) string { return o.PurgeAfter }},
	}
}

func (o orphan) kind() string {
	switch {
	case o.rank == copies.Newer:
		return "newer-copy"
	case o.Archive:
		return "archive"
	case o.UnfinishedCopy:
		return "unfinished-copy"
	case o.Role == wire.Retired:
		return "retired-copy"
	}
	return "orphan"
}

func (c *connection) removeCommand() *cobra.Command {
	var where scope
	var yes, separateDisks bool
	cmd := &cobra.Command{
		Use:     "remove PATH",
		Short:   "Remove one archive or orphan for good, after asking",
		Example: `  local-path-provisioner orphans remove /opt/local-path-provisioner/old-data --node worker-1`,
		Args:    cobra.ExactArgs(1),
	}
	where.define(cmd, "the directory's node, if several have that path")
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	cmd.Flags().BoolVar(&separateDisks, "separate-disks", false, "go on although a volume on another node has this path")
	return c.attach(cmd, func(ctx context.Context, s *session, paths []string) error {
		picked, err := s.pick(ctx, where, paths)
		if err != nil {
			return err
		}
		return s.askAndRemove(ctx, picked[0], yes, separateDisks)
	})
}

func (s *session) askAndRemove(ctx context.Context, o orphan, yes, separateDisks bool) error {
	if o.rank == copies.Newer {
		return fmt.Errorf("%s is not removed: %w", o, o.held)
	}
	free := func(ctx context.Context) error {
		if err := s.checkFree(ctx, o.directory()); err != nil || separateDisks || o.Node == sharedSite || o.separate() {
			return err
		}
		// A base may be one network filesystem that the config takes for many disks.
		if err := s.checkFree(ctx, orphanAt(sharedSite, "", o.Path)); err != nil {
			return fmt.Errorf("%w on another node; if the two nodes do not share that filesystem, add --separate-disks", err)
		}
		return nil
	}
	if err := free(ctx); err != nil {
		return err
	}
	if o.rank == copies.MayBeLast {
		s.note("Warning: claim %s/%s cannot be seen at its own directory, so this may be all that is left of it.", o.Namespace, o.Claim)
	}
	question := fmt.Sprintf("Remove the %s %s (%s, last changed %s ago) for good?", o.kind(), o, size(o.Bytes), age(o.Changed))
	if !yes && !s.confirm(ctx, question) {
		return errors.New("nothing was removed")
	}
	return s.remove(ctx, o, free)
}

func (s *session) remove(ctx context.Context, o orphan, free func(context.Context) error) error {
	t := o.asListed(task.On(actionRemove, s.volumeAt(o), wire.Remove))
	t.Subject = o.kind()
	done := s.busy(func() string { return "removing " + size(o.Bytes) })
	err := s.inPlaceOfPurge(ctx, o, func() error {
		// The question may have stood for hours.
		_, err := s.Run(ctx, t, &task.Guard{Confirm: free})
		return err
	})
	done()
	if errors.Is(err, context.Canceled) {
		return errors.New("interrupted; if the removal had begun, it goes on")
	} else if err != nil {
		return err
	}
	s.say("%s removed", o)
	return nil
}

// directory describes an orphan for package ownership, with the PV and the claim that its metadata file or its name tells.
func (o orphan) directory() ownership.Directory {
	d := orphanAt(o.Node, o.Base, o.Path)
	switch d.Separate = o.separate(); {
	case o.Archive, d.Separate:
	case o.metadata != nil:
		d.PV, d.Claim = o.metadata.PV, volume.Claim{Namespace: o.metadata.Claim.Namespace, Name: o.metadata.Claim.Name}
	default:
		d.PV, d.Claim = o.Volume, volume.Claim{Namespace: o.Namespace, Name: o.Claim}
	}
	return d
}

// asListed has the node refuse a task if another volume has come to the orphan since it was listed.
func (o orphan) asListed(t task.Task) task.Task {
	t.Request.Owner, t.Request.Orphan, t.Request.SeenOwners = "", true, o.owners
	return t
}

// volumeAt describes an orphan for a helper. Its limit counts only where helpers may handle limits.
func (s *session) volumeAt(o orphan) volume.Volume {
	v := volume.Volume{Node: volume.Node{Name: o.Node}, Shared: o.Node == sharedSite, Base: o.Base, Path: o.Path}
	v.RequireBase = true
	if o.limitID != "" && s.install.AllowQuotas {
		v.EnforceSize, v.LimitID = true, o.limitID
	}
	return v
}
