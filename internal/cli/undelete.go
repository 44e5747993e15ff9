package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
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
If an older archive holds more than the latest, the choices are listed instead.`,
		Example: `  local-path-provisioner undelete data-db-0 -n shop
  local-path-provisioner undelete data-db-0 -n shop --claim old-db`,
		Args: cobra.ExactArgs(1),
	}
	o := undeleteOptions{restoreOptions: restoreOptions{output: outputFlag(cmd, formatYAML, formatJSON), undelete: true}}
	c.namespaceFlag(cmd, "the claim's namespace")
	o.where.define(cmd, "look only at this node")
	cmd.Flags().StringVar(&o.archive, "archive", "", "the path of the archive to take")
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
	archives := slices.DeleteFunc(found, func(a orphan) bool { return !a.ofDeletedClaim() || a.Namespace != s.namespace || a.Claim != name })
	if len(archives) == 0 {
		return fmt.Errorf("found no archive of claim %s/%s; only a class with onDelete: archive keeps one, and `orphans` lists what there is", s.namespace, name)
	}
	slices.SortFunc(archives, func(a, b orphan) int { return b.Changed.Compare(a.Changed) })
	latest := archives[0]
	// A StatefulSet replaces a deleted claim with an empty one, whose archive is then the latest.
	if slices.ContainsFunc(archives, func(a orphan) bool { return a.Bytes > latest.Bytes }) {
		return errors.Join(list(s.console, &format{}, archives, orphanColumns(true), ""),
			errors.New("an older archive holds more than the latest, so choose one with --archive PATH"))
	}
	if len(archives) > 1 {
		s.note("Taking the latest of %d archives; `orphans` lists the others.", len(archives))
	}
	o.ifTaken = fmt.Sprintf("it is never overwritten. If a StatefulSet has made it anew, scale that down, delete the claim, and run\n"+
		"  undelete %s -n %s --archive %s\nTo have both, give this one another name with --claim", name, s.namespace, printable(latest.Path))
	o.claim = cmp.Or(o.claim, name)
	return o.restore(ctx, s, archives[:1])
}

// ofDeletedClaim is false for the directory that a move has left, whose name is not its PV's alone.
func (o orphan) ofDeletedClaim() bool {
	return o.Archive && strings.HasPrefix(path.Base(o.Path), o.Volume+"_")
}
