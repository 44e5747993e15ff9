package job

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/admin"
	"local-path-provisioner/internal/admin/backup"
	"local-path-provisioner/internal/admin/backup/catalog"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/kube"
)

// saved is a group, and the backup that this run has made of it.
type saved struct {
	group
	backup catalog.Backup
}

// saveGroup records how it went, on the group's PVs and in the run.
func (r *run) saveGroup(ctx context.Context, g group) (_ saved, ok bool) {
	if ctx.Err() != nil {
		return saved{}, false
	}
	if g = r.withoutDeleted(ctx, g); len(g.claims) == 0 {
		return saved{}, false
	}
	b, moment, err := r.save(ctx, g)
	if err != nil {
		r.fail(fmt.Errorf("no backup of %s: %w", g, err))
		r.recordFailure(ctx, g.claims, volume.AnnBackupFailure, err)
		return saved{}, false
	}
	for _, c := range g.claims {
		r.trusted.Insert(c.PV.Name)
		record := volume.Backup{Time: b.Time, ID: b.ID, Claim: c.volume.Claim.String(), Inconsistent: moment.Consistency == wire.Changed}
		changes := kube.Fields{volume.AnnLastBackup: record.Encode(), volume.AnnBackupFailure: nil}
		if !r.Drill {
			// No drill will come to clear it.
			changes[volume.AnnDrillFailure] = nil
		}
		r.record(ctx, c, changes)
	}
	r.warnOfRivals(b)
	return saved{g, b}, true
}

// withoutDeleted looks again, since the groups before this one may have taken hours. A claim that has been made again waits for the next run.
func (r *run) withoutDeleted(ctx context.Context, g group) group {
	g.claims = slices.DeleteFunc(slices.Clone(g.claims), func(c *Claim) bool {
		now, err := r.Session.Client.CoreV1().PersistentVolumeClaims(c.Namespace).Get(ctx, c.Name, metav1.GetOptions{})
		deleted := apierrors.IsNotFound(err) || err == nil && now.UID != c.UID
		if deleted {
			r.Session.Note("Claim %s has been deleted since the job began.", c.volume.Claim)
		}
		return deleted
	})
	return g
}

func (r *run) save(ctx context.Context, g group) (b catalog.Backup, moment wire.Moment, err error) {
	if r.mountsOneOf(g) {
		return b, moment, fmt.Errorf("the job itself mounts it, and would save the repository in itself; label the claim %s=%s", volume.LabelBackup, volume.BackupOff)
	}
	s := r.Session.In(g.namespace())
	admin.WarnIfSplit(s, g.refs(), g.pods)
	export, err := backup.PlanGroupExport(ctx, s, g.names())
	if err != nil {
		return b, moment, err
	}
	export.RequireConsistent = !r.AllowInconsistent
	b = catalog.Backup{Time: time.Now(), Cluster: r.Settings.Cluster, Namespace: g.namespace(), Workloads: g.workloads}
	for i, v := range export.Volumes() {
		if v.PV != g.claims[i].PV.Name {
			return b, moment, errors.New("it has just got another volume")
		}
		restored, _ := volume.RestoredFrom(g.claims[i].PV)
		b.Members = append(b.Members, catalog.Member{Claim: v.Claim.Name, PV: v.PV, Restored: restored.Time})
	}
	var results []backup.Exported
	file := b.File()
	summary, err := r.repository.Save(ctx, file, func(to io.Writer) (err error) {
		results, err = export.Run(ctx, s, to, r.NewMeter())
		return err
	})
	if err != nil {
		return b, moment, err
	}
	b.ID, b.Path, b.Bytes, moment = summary.ID, "/"+file.Name, summary.Bytes, results[0].Moment
	s.Note("Backed up %s as %s: %s in %s, which added %s to the repository. The copy %s.",
		g, b.ShortID(), admin.Size(b.Bytes), time.Since(b.Time).Round(time.Second), admin.Size(summary.Added), moment.Explain())
	if dropped := results[0].Dropped; dropped != "" {
		s.Note("After a restore, %s.", dropped)
	}
	return b, moment, nil
}

func (r *run) mountsOneOf(g group) bool {
	return r.Self.UID != "" && slices.ContainsFunc(g.pods, func(pod corev1.Pod) bool {
		return pod.UID == r.Self.UID && slices.ContainsFunc(g.refs(), func(claim volume.Claim) bool { return kube.Uses(&pod, claim) })
	})
}

func (r *run) warnOfRivals(b catalog.Backup) {
	for _, m := range b.Members {
		if rivals := r.earlier.In(b.Namespace).Rivals(m); len(rivals) > 0 {
			r.Session.Note("Warning: another volume has been backed up as claim %s/%s, last in %s. Its backups are kept, and a restore will ask which to take.",
				b.Namespace, m.Claim, rivals[0].ShortID())
		}
	}
}
