// Package job is one run of the scheduled backup: it finds the claims, saves each group, drills, and removes what has expired.
package job

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"local-path-provisioner/internal/admin"
	"local-path-provisioner/internal/admin/backup"
	"local-path-provisioner/internal/admin/backup/catalog"
	"local-path-provisioner/internal/admin/backup/restic"
	"local-path-provisioner/internal/api/options"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/kube"
)

const (
	// lockedWithin outlasts the 30 minutes after which restic takes a killed job's lock for stale.
	lockedWithin   = 45 * time.Minute
	lockRetryAfter = 30 * time.Second
)

// Repository is what the job needs of a restic.Repository.
type Repository interface {
	backup.Dumper
	Init(context.Context) error
	Unlock(context.Context) error
	CheckWritable(context.Context) error
	Snapshots(ctx context.Context, tag string) ([]restic.Snapshot, error)
	Save(ctx context.Context, file restic.File, write func(io.Writer) error) (restic.Summary, error)
	Forget(ctx context.Context, ids []string) error
}

// Job is the settings of a run.
type Job struct {
	// Session has the install's namespace.
	Session  *admin.Session
	Settings options.Backup
	// Open is called once the claims are known, so that each is told if it fails.
	Open     func() (Repository, error)
	NewMeter func() backup.Meter
	// Self is the job's pod.
	Self backup.Pod

	Retention         catalog.Retention
	AllowInconsistent bool
	Drill             bool
	// DrillInterval is how long a passed drill counts.
	DrillInterval time.Duration
}

// run is a job that has its repository.
type run struct {
	Job
	repository Repository
	// earlier are the cluster's backups from before this run.
	earlier catalog.Catalog
	// trusted has the PVs whose older backups may go, since a new one is there that no drill has found fault with.
	trusted  sets.Set[string]
	failures []error
}

// Run goes on past a group that fails, and returns every failure at the end.
func (j Job) Run(ctx context.Context) error {
	scope, err := j.Settings.Scope()
	if err != nil {
		return err
	}
	r := &run{Job: j, trusted: sets.New[string]()}
	if j.Drill {
		r.fail(backup.SweepScratch(ctx, j.Session, j.Self))
	}
	survey, err := Find(ctx, j.Session, scope, "")
	if err != nil {
		return err
	}
	if err := r.openRepository(ctx, survey); err != nil {
		for _, g := range survey.groups {
			r.recordFailure(ctx, g.claims, volume.AnnBackupFailure, err)
		}
		return errors.Join(append(r.failures, fmt.Errorf("nothing was backed up: %w", err))...)
	}
	if len(survey.groups) == 0 {
		j.Session.Note("Warning: no claim with a volume of provisioner %s is selected, so there is nothing to back up.", j.Session.Provisioner)
	}
	var all []saved
	for _, g := range survey.groups {
		if one, ok := r.saveGroup(ctx, g); ok {
			all = append(all, one)
		}
	}
	for _, one := range all {
		r.drillIfDue(ctx, one)
	}
	if ctx.Err() != nil {
		r.fail(fmt.Errorf("the job was stopped, with %d of %d groups of claims backed up", len(all), len(survey.groups)))
	} else if err := r.expire(ctx); err != nil {
		r.fail(fmt.Errorf("removing expired backups: %w", err))
	}
	return errors.Join(r.failures...)
}

// fail takes nil.
func (r *run) fail(err error) {
	if err != nil {
		r.Session.Note("Failed: %v", err)
		r.failures = append(r.failures, err)
	}
}

func (r *run) openRepository(ctx context.Context, survey Survey) (err error) {
	if r.repository, err = r.Open(); err != nil {
		return err
	}
	err = r.whenUnlocked(ctx, r.repository.CheckWritable)
	if errors.Is(err, restic.ErrNoRepository) {
		return r.makeRepository(ctx, survey)
	} else if err != nil {
		return err
	}
	r.earlier, err = r.list(ctx)
	return err
}

func (r *run) makeRepository(ctx context.Context, survey Survey) error {
	if err := r.repository.Init(ctx); err != nil {
		return err
	}
	r.Session.Note("There was no repository, so restic has made one.")
	if slices.ContainsFunc(survey.Claims, func(c *Claim) bool { _, ok := volume.LastBackup(c.PV); return ok }) {
		r.Session.Note("Warning: some claims have been backed up before, and the new repository does not have those backups. Check its address, and its volume if it has one.")
	}
	return nil
}

func (r *run) list(ctx context.Context) (catalog.Catalog, error) {
	snapshots, err := r.repository.Snapshots(ctx, catalog.Tag)
	return catalog.Of(snapshots).OfCluster(r.Settings.Cluster), err
}

// whenUnlocked waits for another process's lock. It removes only those that restic finds stale, since another cluster may be at work.
func (r *run) whenUnlocked(ctx context.Context, work func(context.Context) error) error {
	began := time.Now()
	for tries := 0; ; tries++ {
		err := work(ctx)
		if !errors.Is(err, restic.ErrLocked) || time.Since(began) > lockedWithin {
			return err
		}
		if tries > 0 {
			r.Session.Note("Waiting, since %v", err)
			if err := kube.Pause(ctx, lockRetryAfter); err != nil {
				return err
			}
		}
		if err := r.repository.Unlock(ctx); err != nil {
			return err
		}
	}
}

func (r *run) expire(ctx context.Context) error {
	if r.trusted.Len() == 0 {
		return nil
	}
	all, err := r.list(ctx)
	if err != nil {
		return err
	}
	var ids []string
	for _, b := range all.Expired(r.Retention, r.trusted) {
		ids = append(ids, b.ID)
	}
	if len(ids) == 0 {
		return nil
	}
	done := r.Session.Busy(func() string { return "removing expired backups" })
	defer done()
	if err := r.whenUnlocked(ctx, func(ctx context.Context) error { return r.repository.Forget(ctx, ids) }); err != nil {
		return err
	}
	r.Session.Note("Expired backups were removed: %d of %d.", len(ids), len(all))
	return nil
}
