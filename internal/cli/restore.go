package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/wire"
)

type restoreOptions struct {
	where                          scope
	class, claim, size, accessMode string
	// namespace is that of -n alone: the context's counts only after the one in the directory's name.
	namespace   string
	all, dryRun bool
	output      *format
}

func (c *connection) restoreCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "restore (PATH... | --all)",
		Short: "Bind an archive, or a directory that has no PV, to a new claim",
		Long: `Bind an archive, or a directory that has no PV, to a new claim. The new PV has the policy Retain.
The claim gets the namespace and name that the directory's name tells, unless -n and --claim say otherwise.`,
		Example: `  local-path-provisioner restore /opt/local-path-provisioner/old-data -n shop --claim db
  local-path-provisioner restore --all`,
	}
	o := restoreOptions{output: outputFlag(cmd, formatYAML, formatJSON)}
	flags := cmd.Flags()
	c.namespaceFlag(cmd, "the new claim's namespace; with --all, restore only this namespace's volumes")
	flags.BoolVar(&o.all, "all", false, "restore every orphan whose name tells its claim; not archives")
	o.where.define(cmd, "look only at this node")
	flags.StringVar(&o.claim, "claim", "", "the new claim's name")
	flags.StringVar(&o.class, "class", "", "its StorageClass, if several would do")
	flags.StringVar(&o.size, "size", "", "its size (default: what the data takes, rounded up to whole Gi)")
	flags.StringVar(&o.accessMode, "access-mode", string(corev1.ReadWriteOnce), "its access mode")
	flags.BoolVar(&o.dryRun, "dry-run", false, "print the PVs and claims, and change nothing")
	cmd.Args = func(_ *cobra.Command, paths []string) error {
		switch {
		case o.all == (len(paths) > 0):
			return errors.New("give either paths, as `orphans` prints them, or --all")
		case o.claim != "" && len(paths) != 1:
			return errors.New("--claim goes with exactly one path")
		}
		_, err := o.capacity(0)
		return err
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
	return errors.Join(incomplete, refused, errors.Join(failures...))
}

// carryOut returns the outcome of each plan.
func (o restoreOptions) carryOut(ctx context.Context, s *session, plans []plan) []error {
	return inParallel(s.console, "restoring", plans, func(p plan) error {
		err := p.check(ctx, s)
		if err == nil && !o.dryRun {
			err = p.apply(ctx, s)
		}
		switch {
		case err != nil:
			return fmt.Errorf("%s: %w", p.from, err)
		case o.dryRun && p.from.Archive:
			s.note("Restoring also moves the archive to %s, so applying these objects is not enough.", p.volume.Path)
		case !o.dryRun && !o.output.structured():
			s.say("%s restored as claim %s", p.from, p.volume.Claim)
		}
		return nil
	})
}

func (o restoreOptions) choose(ctx context.Context, s *session, paths []string) ([]orphan, error) {
	if !o.all {
		return s.pick(ctx, o.where, paths)
	}
	orphans, incomplete := s.scan(ctx, o.where, nil)
	return slices.DeleteFunc(orphans, func(found orphan) bool {
		if found.UnfinishedCopy {
			s.note("Passing over %s: it is an unfinished copy.", found)
			return true
		}
		if !found.Archive && found.Claim == "" {
			s.note("Passing over %s: its name does not tell its claim. Restore it by its path, with --claim.", found)
		}
		return found.Archive || found.Claim == "" || o.namespace != "" && found.Namespace != o.namespace
	}), incomplete
}

// check has the API server validate both objects before anything on the disk changes.
func (p plan) check(ctx context.Context, s *session) error {
	trial := metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}
	_, err := s.client.CoreV1().PersistentVolumeClaims(p.claim.Namespace).Create(ctx, p.claim, trial)
	if apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("claim %s exists already; give another name with --claim", p.volume.Claim)
	} else if err != nil {
		return fmt.Errorf("claim %s cannot be made: %w", p.volume.Claim, err)
	}
	_, err = s.client.CoreV1().PersistentVolumes().Create(ctx, p.pv, trial)
	return err
}

// apply can be cut short at any point: the directory is then an archive or an orphan still, or has its Retain PV.
func (p plan) apply(ctx context.Context, s *session) error {
	if err := p.checkFree(ctx, s); err != nil {
		return err
	}
	if err := p.prepareDirectory(ctx, s); err != nil {
		return err
	}
	return p.bind(ctx, s)
}

// checkFree does not count the claims that wait for the lost volume, since restoring it takes nothing from them.
func (p plan) checkFree(ctx context.Context, s *session) error {
	return s.checkFree(ctx, orphanAt(p.from.Node, p.from.Base, p.from.Path))
}

func (p plan) bind(ctx context.Context, s *session) error {
	pvs, claims := s.client.CoreV1().PersistentVolumes(), s.client.CoreV1().PersistentVolumeClaims(p.claim.Namespace)
	if _, err := pvs.Create(ctx, p.pv, metav1.CreateOptions{}); err != nil {
		return fmt.Errorf("%w; the data is safe in %s, from where it can be restored", err, printable(p.volume.Path))
	}
	// A claim that Kubernetes sees before it has dealt with the PV waits for its next round, up to 15 s.
	err := poll(ctx, func(ctx context.Context) (bool, error) {
		pv, err := pvs.Get(ctx, p.pv.Name, metav1.GetOptions{})
		return err == nil && pv.Status.Phase != corev1.VolumePending, err
	})
	if err == nil {
		_, err = claims.Create(ctx, p.claim, metav1.CreateOptions{})
	}
	if err != nil {
		return fmt.Errorf("%w; the data is safe in %s: delete PV %s and restore it from there", err, printable(p.volume.Path), p.pv.Name)
	}
	err = poll(ctx, func(ctx context.Context) (bool, error) {
		claim, err := claims.Get(ctx, p.claim.Name, metav1.GetOptions{})
		return err == nil && claim.Status.Phase == corev1.ClaimBound, err
	})
	if err != nil {
		return fmt.Errorf("claim %s and PV %s were made, but are not bound yet: %w", p.claim.Name, p.pv.Name, err)
	}
	return nil
}

// unwritable matches the failures that another try would not fix. Getting the data back then matters more than its metadata file.
var unwritable = regexp.MustCompile(`no space left on device|disk quota exceeded|read-only file system|permission denied`)

// prepareDirectory takes an archive out of its folder, has the metadata name the new PV, and raises a limit to the claim's size.
func (p plan) prepareDirectory(ctx context.Context, s *session) error {
	v := p.volume
	v.RequireBase = true
	if p.from.Archive {
		if err := s.cancelPurge(ctx, p.from); err != nil {
			return err
		}
		move := p.from.asListed(task.On(actionRestore, v, wire.Move))
		move.Request.Path, move.Request.Target, move.Request.Metadata = p.from.Path, v.Path, p.metadata
		free := func(ctx context.Context) error { return p.checkFree(ctx, s) }
		if _, err := s.Run(ctx, move, &task.Guard{Confirm: free}); err != nil {
			return err
		}
	} else if p.from.owners != "" {
		adopt := task.On(actionRestore, v, wire.Adopt)
		adopt.Request.Metadata = p.metadata
		if _, err := s.Run(ctx, adopt, nil); err != nil && !unwritable.MatchString(err.Error()) {
			return fmt.Errorf("%w; the data is safe in %s: restore it again", err, printable(v.Path))
		} else if err != nil {
			s.note("The metadata file of %s still names its old volume, so deleting the new one may leave the data: %v", p.from, err)
		}
	}
	if v.LimitID == "" {
		return nil
	}
	if _, err := s.Run(ctx, task.On(actionRestore, v, wire.Limit), nil); err != nil {
		return fmt.Errorf("%w; the data is safe in %s", err, printable(v.Path))
	}
	return nil
}
