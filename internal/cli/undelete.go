package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
)

type undeleteOptions struct {
	restoreOptions
	archive string
}

func (c *connection) undeleteCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "undelete CLAIM",
		Short: "Bring a deleted claim back from its archive",
		Long: `Bring a deleted claim back from its latest archive, as it was. Deleting it again archives it again.
If an older archive holds more, or the latest copy is not the archive of its deletion, the choices are listed instead.`,
		Example: `  local-path-provisioner undelete data-db-0 -n shop
  local-path-provisioner undelete data-db-0 -n shop --claim old-db`,
		Args: cobra.ExactArgs(1),
	}
	o := undeleteOptions{restoreOptions: restoreOptions{output: outputFlag(cmd, formatYAML, formatJSON), undelete: true}}
	c.namespaceFlag(cmd, "the claim's namespace")
	o.where.define(cmd, "look only at this node")
	cmd.Flags().StringVar(&o.archive, "archive", "", "the path of the archive, or other copy, to take")
	cmd.Flags().StringVar(&o.claim, "claim", "", "bring it back under this name")
	cmd.Flags().BoolVar(&o.dryRun, "dry-run", false, "print the PV and the claim, and change nothing")
	// Only a volume with this policy is ever archived.
	o.define(cmd, string(corev1.PersistentVolumeReclaimDelete))
	cmd.PreRunE = func(*cobra.Command, []string) error { return o.check() }
	return c.attach(cmd, func(ctx context.Context, s *session, args []string) error { return o.run(ctx, s, args[0]) })
}

func (o undeleteOptions) run(ctx context.Context, s *session, name string) error {
	var found []orphan
	var err error
	if o.archive != "" {
		found, err = s.pick(ctx, o.where, []string{o.archive})
	} else if found, err = s.scan(ctx, o.where, nil); err != nil && o.where.node == "" {
		err = fmt.Errorf("%w\nThe latest archive may be there; to go on without it, name another node with --node", err)
	}
	if err != nil {
		return err
	}
	archives := slices.DeleteFunc(notInUse(found), func(a orphan) bool {
		return a.Namespace != s.namespace || a.Claim != name || a.metadata != nil && a.metadata.Partial()
	})
	if len(archives) == 0 {
		return fmt.Errorf("found no archive of claim %s/%s; only a class with onDelete: archive keeps one, and `orphans` lists what there is", s.namespace, name)
	}
	slices.SortFunc(archives, func(a, b orphan) int { return b.Changed.Compare(a.Changed) })
	latest, doubt := latestOf(archives)
	if doubt != "" && o.archive == "" {
		return errors.Join(list(s.console, &format{}, archives, orphanColumns(true), ""), fmt.Errorf("%s, so choose one with --archive PATH", doubt))
	}
	if len(archives) > 1 {
		s.note("Taking the latest of %d archives; `orphans` lists the others.", len(archives))
	}
	o.ifTaken = fmt.Sprintf("it is never overwritten. If a StatefulSet has made it anew, scale that down, delete the claim, and run\n"+
		"  undelete %s -n %s --archive %s\nTo have both, give this one another name with --claim", name, s.namespace, printable(latest.Path))
	o.claim = cmp.Or(o.claim, name)
	return o.restore(ctx, s, []orphan{latest})
}

// latestOf returns the latest of a claim's copies, which are sorted by their last change, and why it is not plainly the one to take.
func latestOf(all []orphan) (latest orphan, doubt string) {
	// A move's old directory may be archived after the volume that has left it.
	best := slices.DeleteFunc(slices.Clone(all), func(a orphan) bool { return slices.ContainsFunc(all, func(b orphan) bool { return b.outranks(a) }) })
	switch latest = best[0]; {
	case latest.leftByMove():
		return latest, "the latest copy was left by a move, and lacks what was written after that"
	case !latest.Archive:
		return latest, "the latest copy is no archive"
	case slices.ContainsFunc(best, func(a orphan) bool { return a.Bytes > latest.Bytes }):
		// A StatefulSet replaces a deleted claim with an empty one, whose archive is then the latest.
		return latest, "an older archive holds more than the latest"
	}
	return latest, ""
}

// leftByMove is also true for an old directory that an earlier release has archived, which only its name tells.
func (o orphan) leftByMove() bool {
	return o.Role == wire.Retired || o.Role == wire.Incoming || o.Archive && volume.LeftByMove(o.Path, o.Volume)
}
