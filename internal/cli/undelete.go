package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/admin/orphans"
	"local-path-provisioner/internal/admin/restoring"
	"local-path-provisioner/internal/api/volume"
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
	o := undeleteOptions{restoreOptions: restoreOptions{output: outputFlag(cmd, formatYAML, formatJSON)}}
	o.ArchiveOnDelete = true
	c.namespaceFlag(cmd, "the claim's namespace")
	scopeFlags(cmd, &o.where, "look only at this node")
	cmd.Flags().StringVar(&o.archive, "archive", "", "the path of the archive, or other copy, to take")
	cmd.Flags().StringVar(&o.Claim, "claim", "", "bring it back under this name")
	cmd.Flags().BoolVar(&o.DryRun, "dry-run", false, "print the PV and the claim, and change nothing")
	// Only a volume with this policy is ever archived.
	claimFlags(cmd, &o.Overrides, string(corev1.PersistentVolumeReclaimDelete))
	cmd.PreRunE = func(*cobra.Command, []string) error { return o.Check() }
	return c.attach(cmd, func(ctx context.Context, s *session, args []string) error { return o.run(ctx, s, args[0]) })
}

func (o undeleteOptions) run(ctx context.Context, s *session, name string) error {
	found, err := o.find(ctx, s)
	if err != nil {
		return err
	}
	archives := restoring.CopiesOf(volume.Claim{Namespace: s.Namespace, Name: name}, found)
	if len(archives) == 0 {
		return fmt.Errorf("found no archive of claim %s/%s; only a class with onDelete: archive keeps one, and `orphans` lists what there is", s.Namespace, name)
	}
	latest, doubt := restoring.Latest(archives)
	if doubt != "" && o.archive == "" {
		unprinted := list(s.console, &format{}, archives, orphanColumns(true), "")
		return errors.Join(unprinted, fmt.Errorf("%s, so choose one with --archive PATH", doubt))
	}
	if len(archives) > 1 {
		s.Note("Taking the latest of %d archives; `orphans` lists the others.", len(archives))
	}
	o.ifTaken = fmt.Sprintf("it is never overwritten. If a StatefulSet has made it anew, scale that down, delete the claim, and run\n"+
		"  undelete %s -n %s --archive %s\nTo have both, give this one another name with --claim", name, s.Namespace, printable(latest.Path))
	o.Claim = cmp.Or(o.Claim, name)
	return o.restore(ctx, s, []orphans.Orphan{latest})
}

// find returns the orphan of --archive, or else all that there are.
func (o undeleteOptions) find(ctx context.Context, s *session) ([]orphans.Orphan, error) {
	if o.archive != "" {
		return orphans.Pick(ctx, s.Session, o.where, []string{o.archive})
	}
	found, err := orphans.Scan(ctx, s.Session, o.where)
	if err != nil && o.where.Node == "" {
		return nil, fmt.Errorf("%w\nThe latest archive may be there; to go on without it, name another node with --node", err)
	}
	return found, err
}
