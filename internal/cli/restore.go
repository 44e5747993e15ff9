package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/admin"
	"local-path-provisioner/internal/admin/orphans"
	"local-path-provisioner/internal/admin/restoring"
)

// restoreOptions are those that restore and undelete share.
type restoreOptions struct {
	restoring.Options
	where  orphans.Scope
	output *format
	// ifTaken says what to do if the claim exists.
	ifTaken string
}

func (c *connection) restoreCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "restore (PATH... | --all)",
		Short: "Bind an archive, or a directory that has no PV, to a new claim",
		Long: `Bind an archive, or a directory that has no PV, to a new claim. The new PV has the policy Retain.
The claim gets the name, namespace, labels, annotations, class, size and access modes in the directory's metadata file,
unless flags say otherwise. Without that file, the directory's name tells the claim, and the rest is guessed.`,
		Example: `  local-path-provisioner restore /opt/local-path-provisioner/old-data -n shop --claim db
  local-path-provisioner restore --all`,
	}
	o := restoreOptions{output: outputFlag(cmd, formatYAML, formatJSON), ifTaken: "give another name with --claim"}
	var all bool
	flags := cmd.Flags()
	c.namespaceFlag(cmd, "the new claim's namespace; with --all, restore only this namespace's volumes")
	flags.BoolVar(&all, "all", false, "restore every orphan whose claim is known; not archives")
	scopeFlags(cmd, &o.where, "look only at this node")
	flags.StringVar(&o.Claim, "claim", "", "the new claim's name")
	claimFlags(cmd, &o.Overrides, string(corev1.PersistentVolumeReclaimRetain))
	flags.BoolVar(&o.DryRun, "dry-run", false, "print the PVs and claims, and change nothing")
	cmd.Args = func(_ *cobra.Command, paths []string) error {
		switch {
		case all == (len(paths) > 0):
			return errors.New("give either paths, as `orphans` prints them, or --all")
		case o.Claim != "" && len(paths) != 1:
			return errors.New("--claim goes with exactly one path")
		}
		return o.Check()
	}
	return c.attach(cmd, func(ctx context.Context, s *session, paths []string) error {
		o.Namespace = c.overrides.Context.Namespace
		if all {
			return o.restoreAll(ctx, s)
		}
		picked, err := orphans.Pick(ctx, s.Session, o.where, paths)
		if err != nil {
			return err
		}
		return o.restore(ctx, s, picked)
	})
}

// restoreAll goes on with the nodes that answer.
func (o restoreOptions) restoreAll(ctx context.Context, s *session) error {
	found, incomplete := orphans.Scan(ctx, s.Session, o.where)
	chosen, passedOver := restoring.ChooseAll(found, o.Namespace)
	for _, passed := range passedOver {
		s.Note("Passing over %s: %s", passed.Orphan, passed.Why)
	}
	if len(chosen) == 0 && incomplete != nil {
		return incomplete
	}
	if len(chosen) == 0 {
		return errors.New("found no orphan to restore")
	}
	return errors.Join(incomplete, o.restore(ctx, s, chosen))
}

// restore restores what it can, and returns the reasons for the rest.
func (o restoreOptions) restore(ctx context.Context, s *session, chosen []orphans.Orphan) error {
	plans, refused := restoring.PlanAll(ctx, s.Session, o.Options, chosen)
	failures := admin.InParallel(s, "restoring", plans, func(p restoring.Plan) error {
		if err := o.carryOut(ctx, s, p); err != nil {
			return fmt.Errorf("%s: %w", p.From, err)
		}
		o.report(s, p)
		return nil
	})
	var objects []any
	for i, p := range plans {
		if failures[i] == nil {
			objects = append(objects, p.PV, p.Claim)
		}
	}
	if len(objects) > 0 && (o.DryRun || o.output.structured()) {
		failures = append(failures, o.output.encode(s.out, map[string]any{"apiVersion": "v1", "kind": "List", "items": objects}))
	}
	return errors.Join(refused, errors.Join(failures...))
}

func (o restoreOptions) carryOut(ctx context.Context, s *session, p restoring.Plan) error {
	if err := p.Check(ctx, s.Session, o.ifTaken); err != nil {
		return err
	}
	if o.DryRun {
		return nil
	}
	return p.Apply(ctx, s.Session)
}

// report keeps off standard output when the objects go there.
func (o restoreOptions) report(s *session, p restoring.Plan) {
	switch {
	case o.DryRun && p.From.Archive:
		s.Note("Restoring also moves the archive to %s, so applying these objects is not enough.", p.Volume.Path)
	case o.DryRun:
		s.Note("%s would be restored as %s", p.From, p.Binding)
	case o.output.structured():
		s.Note("%s restored as %s", p.From, p.Binding)
	default:
		s.say("%s restored as %s", p.From, p.Binding)
	}
}
