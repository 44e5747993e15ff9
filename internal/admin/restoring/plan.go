// Package restoring binds archives and orphans to new claims, for `restore` and `undelete`. It chooses the directories, plans a claim
// and a PV for each, and applies the plan. It also writes the metadata files that all this goes by.
package restoring

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"

	"local-path-provisioner/config"
	"local-path-provisioner/internal/admin"
	"local-path-provisioner/internal/admin/binding"
	"local-path-provisioner/internal/admin/orphans"
	"local-path-provisioner/internal/api/storageclass"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/copies"
	"local-path-provisioner/internal/kube"
)

// Options are what the admin says of the new claims.
type Options struct {
	binding.Overrides
	// Namespace and Claim, if set, outrank the recorded ones. The session's namespace counts only after those.
	Namespace, Claim string
	// ArchiveOnDelete has the new volume archived in its turn.
	ArchiveOnDelete bool
	// DryRun says that the plans will not be applied, though someone may apply their objects by hand.
	DryRun bool
}

// Plan is what restoring one orphan makes.
type Plan struct {
	binding.Binding
	From orphans.Orphan
}

// PlanAll returns a plan for each orphan that has one, and the reasons for the others.
func PlanAll(ctx context.Context, s *admin.Session, options Options, all []orphans.Orphan) ([]Plan, error) {
	p, err := newPlanner(ctx, s, options)
	if err != nil {
		return nil, err
	}
	candidates := map[volume.Claim][]string{}
	for _, from := range all {
		claim := p.claimFor(from)
		candidates[claim] = append(candidates[claim], from.String())
	}
	var plans []Plan
	var refusals []error
	for _, from := range all {
		plan, err := p.plan(from)
		if claim := p.claimFor(from); err == nil && len(candidates[claim]) > 1 {
			err = fmt.Errorf("claim %s could be %s; restore the right one by its path", claim, strings.Join(candidates[claim], " or "))
		}
		if err != nil {
			refusals = append(refusals, fmt.Errorf("%s: %w", from, err))
			continue
		}
		plans = append(plans, plan)
	}
	return plans, errors.Join(refusals...)
}

// planner decides without calling the cluster.
type planner struct {
	Options
	session *admin.Session
	config  config.Config
	classes binding.Classes
	cache   *kube.Cache
}

func newPlanner(ctx context.Context, s *admin.Session, options Options) (planner, error) {
	version, err := s.Version()
	if err != nil {
		return planner{}, err
	}
	inv, err := s.ListVolumes(ctx)
	if err != nil {
		return planner{}, err
	}
	classes, err := s.Classes(ctx)
	if err != nil {
		return planner{}, err
	}
	return planner{Options: options, session: s, config: version.Config, cache: inv.Cache, classes: binding.Classes{Provisioner: s.Provisioner, All: classes}}, nil
}

func (p planner) claimFor(from orphans.Orphan) volume.Claim {
	return volume.Claim{Namespace: cmp.Or(p.Namespace, from.Namespace, p.session.Namespace), Name: cmp.Or(p.Claim, from.Claim)}
}

func (p planner) plan(from orphans.Orphan) (Plan, error) {
	if err := p.checkRestorable(from); err != nil {
		return Plan{}, err
	}
	if m := from.Found.Metadata; from.WholeStandby() {
		p.session.Note("Warning: %s is a standby that holds the volume as it was at %s (%s ago), and lacks what was written after that.",
			from, from.AsOf.UTC().Format(time.RFC3339), duration.HumanDuration(max(0, time.Since(from.AsOf))))
	} else if from.UnfinishedCopy {
		p.session.Note("Warning: %s was read at %s, and the copy %s.", from, m.ReadAt.Format(time.RFC3339), m.Copy.Describe())
	}
	r, err := p.recorded(from)
	if err != nil {
		return Plan{}, err
	}
	class, err := p.classes.Choose(r.Class, func(sc storagev1.StorageClass) bool { return p.keepsVolumesIn(sc, from) })
	if err != nil {
		return Plan{}, err
	}
	v, err := p.volumeFor(from, class)
	if err != nil {
		return Plan{}, err
	}
	guessSize := r.Capacity.IsZero()
	if guessSize {
		r.Capacity = nextWholeGi(from.Bytes)
	}
	b, err := binding.New(v, r, class, p.session.Provisioner)
	if err != nil {
		return Plan{}, err
	}
	if guessSize {
		b.Guessed = append(b.Guessed, "size")
	}
	return Plan{Binding: b, From: from}, nil
}

func nextWholeGi(bytes int64) resource.Quantity {
	const gi = 1 << 30
	return *resource.NewQuantity((bytes/gi+1)*gi, resource.BinarySI)
}

func (p planner) checkRestorable(from orphans.Orphan) error {
	m := from.Found.Metadata
	switch {
	case from.Held != nil:
		return fmt.Errorf("it is in use: %w", from.Held)
	case from.Role == wire.Standby && !from.WholeStandby():
		return errors.New("it is a standby that has not had its first whole sync, so it holds only a part of the volume")
	case from.UnfinishedCopy && (m == nil || m.Partial()):
		return fmt.Errorf("it is an unfinished copy; make the clone or the import again or, if you have put other data there, delete its file in %s",
			path.Join(from.Base, wire.MetadataDir))
	case !from.Archive && from.QuotedPath != "":
		return errors.New("a PV cannot name a path that is not UTF-8; rename the directory on its node first")
	case p.claimFor(from).Name == "":
		return errors.New("neither its name nor a metadata file tells its claim; give one with --claim")
	}
	return nil
}

// recorded returns what the overrides say or, failing them, what is known of the orphan.
func (p planner) recorded(from orphans.Orphan) (volume.Recorded, error) {
	if from.Found.Metadata == nil && from.Found.MetadataError != "" {
		p.session.Note("%s is restored without its metadata file: %s", from, copies.Quote(from.Found.MetadataError))
	}
	r, err := p.Over(metadataOf(from))
	if err != nil {
		return r, fmt.Errorf("%w; correct its file in %s, or give the value with a flag", err, copies.Quote(path.Join(from.Base, wire.MetadataDir)))
	}
	if p.Size != "" && r.Capacity.Value() < from.Bytes {
		return r, fmt.Errorf("its data takes %s, more than --size %s", admin.Size(from.Bytes), p.Size)
	}
	r.ReclaimPolicy = cmp.Or(r.ReclaimPolicy, corev1.PersistentVolumeReclaimRetain)
	return r, nil
}

// metadataOf returns what the metadata file says or, failing that, the PV that will purge the archive.
func metadataOf(from orphans.Orphan) wire.Metadata {
	if m := from.Found.Metadata; m != nil {
		return *m
	}
	pv := from.PurgePV
	if pv == nil || pv.Spec.Capacity.Storage().IsZero() {
		return wire.Metadata{}
	}
	m := *volume.FromPV(pv).Metadata(volume.OptionsOf(pv), metav1.ObjectMeta{})
	// That PV has a type and a policy of its own. Only a volume with the policy Delete is ever archived.
	m.VolumeType, m.ReclaimPolicy = "", string(corev1.PersistentVolumeReclaimDelete)
	return m
}

// keepsVolumesIn reports whether a class could have put a volume in the orphan's base path.
func (p planner) keepsVolumesIn(sc storagev1.StorageClass, from orphans.Orphan) bool {
	storage, err := p.config.Storage(sc.Name)
	node, onANode := p.cache.Nodes.Get(from.Node)
	if err != nil || !onANode {
		return storage.SharedFileSystemPath == from.Base
	}
	if only := sc.Parameters["nodePath"]; only != "" && path.Clean(only) != from.Base {
		return false
	}
	return slices.Contains(storage.PathsFor(node.Name, node.Labels), from.Base)
}

// volumeFor returns the volume that the orphan becomes. An archive gets a directory outside the archive folder.
func (p planner) volumeFor(from orphans.Orphan, class storageclass.Class) (volume.Volume, error) {
	v := from.AsVolume(p.session.AllowQuotas)
	v.PV, v.Claim, v.Class, v.Choices = p.pvNameFor(from), p.claimFor(from), class.Name, class.Choices
	v.HasMetadata = from.Found.Owners != "" || from.Archive
	v.Archive = class.Archive || p.ArchiveOnDelete
	v.EnforceSize = v.LimitID != ""
	if class.EnforceSize && !v.EnforceSize {
		return v, fmt.Errorf("class %s enforces sizes, but this directory has no limit that helpers may set; choose another with --class", class.Name)
	}
	if from.Found.LimitID != "" && !v.EnforceSize {
		p.session.Note("%s may have a size limit, which stays as it is, since the controller lacks --allow-quotas.", from)
	}
	if !v.Shared {
		key := class.NodeAffinityKey
		node, ok := p.cache.Nodes.Get(from.Node)
		if !ok || node.Labels[key] == "" {
			return v, fmt.Errorf("node %s lacks the label %s, which class %s needs", from.Node, key, class.Name)
		}
		v.Node = volume.Node{Name: node.Name, UID: node.UID, LabelKey: key, LabelValue: node.Labels[key]}
	}
	if !from.Archive {
		v.Epoch = p.epochFor(from, v.PV)
		return v, nil
	}
	dir, err := storageclass.Subject{PVName: v.PV, PVC: metav1.ObjectMeta{Namespace: v.Claim.Namespace, Name: v.Claim.Name}}.Directory("", false)
	v.Path = path.Join(v.Base, dir)
	return v, err
}

// pvNameFor chooses the same name at each try, so that two at once make one PV, and a later one takes up what an earlier one left.
// An orphan keeps its PV's name. An archive does not, since its old PV may linger.
func (p planner) pvNameFor(from orphans.Orphan) string {
	name := from.Volume
	if from.Archive {
		name = "pvc-" + uuid.NewSHA1(uuid.Nil, fmt.Append(nil, from, from.Changed.UnixNano())).String()
	}
	if _, taken := p.cache.Volumes.Get(name); name == "" || taken {
		return "pvc-" + uuid.NewString()
	}
	return name
}

// epochFor makes the restore a promotion, so that an earlier PV of that name cannot wipe the directory if etcd goes back to it.
// The objects of a dry run may be applied by hand, which leaves the metadata file as it is.
func (p planner) epochFor(from orphans.Orphan, pv string) int64 {
	if m := from.Found.Metadata; m != nil && m.PV == pv && !p.DryRun {
		return from.Epoch + 1
	}
	return from.Epoch
}
