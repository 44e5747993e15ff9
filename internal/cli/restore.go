package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
)

type restoreOptions struct {
	claimFlags
	where scope
	claim string
	// namespace is that of -n alone: the context's counts only after the recorded one.
	namespace   string
	all, dryRun bool
	output      *format
	// undelete has the new volume archived in its turn, and ifTaken says what to do if its claim exists.
	undelete bool
	ifTaken  string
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
	flags := cmd.Flags()
	c.namespaceFlag(cmd, "the new claim's namespace; with --all, restore only this namespace's volumes")
	flags.BoolVar(&o.all, "all", false, "restore every orphan whose claim is known; not archives")
	o.where.define(cmd, "look only at this node")
	flags.StringVar(&o.claim, "claim", "", "the new claim's name")
	o.define(cmd, string(corev1.PersistentVolumeReclaimRetain))
	flags.BoolVar(&o.dryRun, "dry-run", false, "print the PVs and claims, and change nothing")
	cmd.Args = func(_ *cobra.Command, paths []string) error {
		switch {
		case o.all == (len(paths) > 0):
			return errors.New("give either paths, as `orphans` prints them, or --all")
		case o.claim != "" && len(paths) != 1:
			return errors.New("--claim goes with exactly one path")
		}
		return o.check()
	}
	return c.attach(cmd, func(ctx context.Context, s *session, paths []string) error {
		o.namespace = c.overrides.Context.Namespace
		return o.run(ctx, s, paths)
	})
}

// run restores what it can, and returns the reasons for the rest.
func (o restoreOptions) run(ctx context.Context, s *session, paths []string) error {
	orphans, incomplete := o.choose(ctx, s, paths)
	if len(orphans) == 0 {
		return cmp.Or(incomplete, errors.New("found no orphan to restore"))
	}
	return errors.Join(incomplete, o.restore(ctx, s, orphans))
}

func (o restoreOptions) restore(ctx context.Context, s *session, orphans []orphan) error {
	plans, refused := o.planAll(ctx, s, orphans)
	failures := o.carryOut(ctx, s, plans)
	var objects []any
	for i, p := range plans {
		if failures[i] == nil {
			objects = append(objects, p.pv, p.claim)
		}
	}
	if len(objects) > 0 && (o.dryRun || o.output.structured()) {
		failures = append(failures, o.output.encode(s.out, map[string]any{"apiVersion": "v1", "kind": "List", "items": objects}))
	}
	return errors.Join(refused, errors.Join(failures...))
}

// carryOut returns the outcome of each plan.
func (o restoreOptions) carryOut(ctx context.Context, s *session, plans []plan) []error {
	return inParallel(s.console, "restoring", plans, func(p plan) error {
		err := p.check(ctx, s, o.ifTaken)
		if err == nil && !o.dryRun {
			err = p.apply(ctx, s)
		}
		switch {
		case err != nil:
			return fmt.Errorf("%s: %w", p.from, err)
		case o.dryRun && p.from.Archive:
			s.note("Restoring also moves the archive to %s, so applying these objects is not enough.", p.volume.Path)
		case o.dryRun:
			s.note("%s would be restored as %s", p.from, p.binding)
		case o.output.structured():
			s.note("%s restored as %s", p.from, p.binding)
		default:
			s.say("%s restored as %s", p.from, p.binding)
		}
		return nil
	})
}

func (o restoreOptions) choose(ctx context.Context, s *session, paths []string) ([]orphan, error) {
	if !o.all {
		return s.pick(ctx, o.where, paths)
	}
	orphans, incomplete := s.scan(ctx, o.where, nil)
	return s.withoutOutranked(slices.DeleteFunc(orphans, func(found orphan) bool {
		switch {
		case found.Archive, o.namespace != "" && found.Claim != "" && found.Namespace != o.namespace:
		case found.held != nil:
			s.note("Passing over %s: %v", found, found.held)
		case found.UnfinishedCopy:
			s.note("Passing over %s: it is an unfinished copy.", found)
		case found.separate():
			s.note("Passing over %s: its claim has another copy of that volume.", found)
		case found.leftByMove():
			s.note("Passing over %s: it is %s, so the volume may have a newer copy. To take it all the same, restore it by its path.", found, found.Role)
		case found.Claim == "":
			s.note("Passing over %s: neither its name nor a metadata file tells its claim. Restore it by its path, with --claim.", found)
		default:
			return false
		}
		return true
	})), incomplete
}

// apply can be cut short at any point: the directory is then an archive or an orphan still, or has its Retain PV.
func (p plan) apply(ctx context.Context, s *session) error {
	if err := p.checkFree(ctx, s); err != nil {
		return err
	}
	if err := s.inPlaceOfPurge(ctx, p.from, func() error { return p.takeDirectory(ctx, s) }); err != nil {
		return err
	}
	if err := p.raiseLimit(ctx, s); err != nil {
		return err
	}
	return p.bind(ctx, s)
}

// checkFree does not count the claims that wait for the lost volume, since restoring it takes nothing from them.
func (p plan) checkFree(ctx context.Context, s *session) error {
	d := orphanAt(p.from.Node, p.from.Base, p.from.Path)
	d.Separate = p.from.separate()
	return s.checkFree(ctx, d)
}

// unwritable matches the failures that another try would not fix. Getting the data back then matters more than its metadata file.
var unwritable = regexp.MustCompile(`no space left on device|disk quota exceeded|read-only file system|permission denied`)

// takeDirectory takes an archive out of its folder, and has the metadata name the new PV.
func (p plan) takeDirectory(ctx context.Context, s *session) error {
	v := p.volume
	v.RequireBase = true
	if p.from.Archive {
		move := p.from.asListed(task.On(actionRestore, v, wire.Move))
		move.Request.Path, move.Request.Target, move.Request.Metadata = p.from.Path, v.Path, p.metadata
		free := func(ctx context.Context) error { return p.checkFree(ctx, s) }
		if _, err := s.Run(ctx, move, &task.Guard{Confirm: free}); err != nil {
			return fmt.Errorf("%w; if the archive was moved all the same, restore %s", err, printable(v.Path))
		}
	} else if p.from.owners != "" {
		adopt := task.On(actionRestore, v, wire.Adopt)
		adopt.Request.Metadata = p.metadata
		if _, err := s.Run(ctx, adopt, nil); err != nil && !unwritable.MatchString(err.Error()) {
			return fmt.Errorf("%w; the data is safe in %s: restore it again", err, printable(v.Path))
		} else if err != nil {
			s.note("The metadata file of %s still names its old volume, so deleting the new one may leave the data: %v", p.from, err)
			p.pv.Annotations[volume.AnnEpoch] = strconv.FormatInt(p.from.Epoch, 10)
		}
	}
	return nil
}

// raiseLimit raises the directory's limit, if it has one, to the claim's size.
func (p plan) raiseLimit(ctx context.Context, s *session) error {
	v := p.volume
	if v.RequireBase = true; v.LimitID == "" {
		return nil
	}
	if _, err := s.Run(ctx, task.On(actionRestore, v, wire.Limit), nil); err != nil {
		return fmt.Errorf("%w; the data is safe in %s", err, printable(v.Path))
	}
	return nil
}
