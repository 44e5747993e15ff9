package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"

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
		Use:   "restore (PATH... | --all | --snapshots)",
		Short: "Bind an archive, or a directory that has no PV, to a new claim",
		Long: `Bind an archive, or a directory that has no PV, to a new claim. The new PV has the policy Retain.
The claim gets the name, namespace, labels, annotations, class, size and access modes in the directory's metadata file,
unless flags say otherwise. Without that file, the directory's name tells the claim, and the rest is guessed.
A whole standby that no PV records can be restored too. It lacks what was written after its last sync.

--snapshots makes the VolumeSnapshots again of those that only a disk knows of. --all does that too.`,
		Example: `  local-path-provisioner restore /opt/local-path-provisioner/old-data -n shop --claim db
  local-path-provisioner restore --all`,
	}
	o := restoreOptions{output: outputFlag(cmd, formatYAML, formatJSON), ifTaken: "give another name with --claim"}
	var all, onlySnapshots bool
	flags := cmd.Flags()
	c.namespaceFlag(cmd, "the new claim's namespace; with --all, restore only this namespace's volumes")
	flags.BoolVar(&all, "all", false, "restore every orphan whose claim is known; not archives")
	flags.BoolVar(&onlySnapshots, "snapshots", false, "restore only snapshots")
	cmd.MarkFlagsMutuallyExclusive("all", "snapshots")
	scopeFlags(cmd, &o.where, "look only at this node")
	flags.StringVar(&o.Claim, "claim", "", "the new claim's name")
	claimFlags(cmd, &o.Overrides, string(corev1.PersistentVolumeReclaimRetain))
	flags.BoolVar(&o.DryRun, "dry-run", false, "print the PVs and claims, and change nothing")
	cmd.Args = func(_ *cobra.Command, paths []string) error {
		switch {
		case (all || onlySnapshots) == (len(paths) > 0):
			return errors.New("give either paths, as `orphans` prints them, or --all or --snapshots")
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
		if onlySnapshots {
			objects, err := o.restoreSnapshots(ctx, s)
			if len(objects) == 0 && err == nil {
				s.Note("No disk has a snapshot that lacks its objects.")
			}
			return errors.Join(err, o.print(s, objects))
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
	var elsewhere []orphans.Orphan
	if o.where.Node != "" && slices.ContainsFunc(found, orphans.Orphan.WholeStandby) {
		// Its volume's own copy is on another node. That one may well be down, which is no failure here.
		var unseen error
		if elsewhere, unseen = orphans.Scan(ctx, s.Session, orphans.Scope{Bases: o.where.Bases}); unseen != nil {
			s.Note("These nodes may have newer copies than the standbys:\n%v", unseen)
		}
	}
	chosen, passedOver := restoring.ChooseAll(found, o.Namespace, elsewhere...)
	for _, passed := range passedOver {
		s.Note("Passing over %s: %s", passed.Orphan, passed.Why)
	}
	objects, failures := o.restoreEach(ctx, s, chosen)
	if s.Snapshots != nil {
		more, err := o.restoreSnapshots(ctx, s)
		if unserved(err) {
			s.Note("No snapshots are restored, since %v.", err)
		} else {
			failures = errors.Join(failures, err)
		}
		objects = append(objects, more...)
	}
	if len(chosen) == 0 && len(objects) == 0 && incomplete == nil && failures == nil {
		return errors.New("found no orphan to restore")
	}
	return errors.Join(incomplete, failures, o.print(s, objects))
}

// restore restores what it can, and returns the reasons for the rest.
func (o restoreOptions) restore(ctx context.Context, s *session, chosen []orphans.Orphan) error {
	objects, failures := o.restoreEach(ctx, s, chosen)
	return errors.Join(failures, o.print(s, objects))
}

// restoreEach returns the objects that it has made, or would.
func (o restoreOptions) restoreEach(ctx context.Context, s *session, chosen []orphans.Orphan) (objects []any, err error) {
	if len(chosen) == 0 {
		return nil, nil
	}
	plans, refused := restoring.PlanAll(ctx, s.Session, o.Options, chosen)
	failures := admin.InParallel(s, "restoring", plans, func(p restoring.Plan) error {
		if err := o.carryOut(ctx, s, p); err != nil {
			return fmt.Errorf("%s: %w", p.From, err)
		}
		o.report(s, p)
		return nil
	})
	for i, p := range plans {
		if failures[i] == nil {
			objects = append(objects, p.PV, p.Claim)
		}
	}
	return objects, errors.Join(refused, errors.Join(failures...))
}

func (o restoreOptions) print(s *session, objects []any) error {
	if len(objects) == 0 || !o.DryRun && !o.output.structured() {
		return nil
	}
	return o.output.encode(s.out, objectList(objects))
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

func (o restoreOptions) report(s *session, p restoring.Plan) {
	if o.DryRun && p.From.Archive {
		s.Note("Restoring also moves the archive to %s, so applying these objects is not enough.", p.Volume.Path)
		return
	}
	if o.DryRun && p.From.WholeStandby() {
		s.Note("Restoring also completes the standby's last sync and marks it as the volume, so applying these objects is not enough.")
	}
	o.tell(s, p.From.String(), p.String())
}

// tell keeps off standard output when the objects go there.
func (o restoreOptions) tell(s *session, from, as string) {
	switch {
	case o.DryRun:
		s.Note("%s would be restored as %s", from, as)
	case o.output.structured():
		s.Note("%s restored as %s", from, as)
	default:
		s.say("%s restored as %s", from, as)
	}
}
