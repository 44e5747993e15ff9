package cli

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

	"local-path-provisioner/config"
	"local-path-provisioner/internal/api/storageclass"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
)

const annDefaultClass = "storageclass.kubernetes.io/is-default-class"

// plan is what restoring one orphan makes.
type plan struct {
	binding
	from orphan
}

// planner decides without calling the cluster.
type planner struct {
	restoreOptions
	session *session
	config  config.Config
	classes []storagev1.StorageClass
	inv     *inventory
}

// planAll returns a plan for each orphan that has one, and the reasons for the others.
func (o restoreOptions) planAll(ctx context.Context, s *session, orphans []orphan) ([]plan, error) {
	p, err := o.newPlanner(ctx, s)
	if err != nil {
		return nil, err
	}
	var plans []plan
	var failures []error
	byClaim := map[volume.Claim][]string{}
	for _, from := range orphans {
		byClaim[p.claimFor(from)] = append(byClaim[p.claimFor(from)], from.String())
	}
	for _, from := range orphans {
		one, err := p.plan(from)
		if claim := p.claimFor(from); err == nil && len(byClaim[claim]) > 1 {
			err = fmt.Errorf("claim %s could be %s; restore the right one by its path", claim, strings.Join(byClaim[claim], " or "))
		}
		if err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", from, err))
		} else {
			plans = append(plans, one)
		}
	}
	return plans, errors.Join(failures...)
}

func (o restoreOptions) newPlanner(ctx context.Context, s *session) (planner, error) {
	p := planner{restoreOptions: o, session: s}
	version, err := s.version()
	if err != nil {
		return p, err
	}
	if p.inv, err = s.listVolumes(ctx); err != nil {
		return p, err
	}
	p.config = version.Config
	p.classes, err = s.install.Classes(ctx)
	return p, err
}

func (p planner) claimFor(from orphan) volume.Claim {
	return volume.Claim{Namespace: cmp.Or(p.namespace, from.Namespace, p.session.namespace), Name: cmp.Or(p.claim, from.Claim)}
}

func (p planner) plan(from orphan) (plan, error) {
	switch {
	case from.held != nil:
		return plan{}, fmt.Errorf("it is in use: %w", from.held)
	case from.UnfinishedCopy && (from.metadata == nil || from.metadata.Partial()):
		return plan{}, fmt.Errorf("it is an unfinished copy; make the clone or the import again or, if you have put other data there, delete its file in %s",
			path.Join(from.Base, wire.MetadataDir))
	case !from.Archive && from.QuotedPath != "":
		return plan{}, errors.New("a PV cannot name a path that is not UTF-8; rename the directory on its node first")
	case p.claimFor(from).Name == "":
		return plan{}, errors.New("neither its name nor a metadata file tells its claim; give one with --claim")
	}
	if from.UnfinishedCopy {
		p.session.note("Warning: %s was read at %s, and the copy %s.", from, from.metadata.ReadAt.Format(time.RFC3339), from.metadata.Copy.Describe())
	}
	r, err := p.recorded(from)
	if err != nil {
		return plan{}, err
	}
	c, err := p.session.chooseClass(p.classes, r.Class, func(sc storagev1.StorageClass) bool { return p.keepsVolumesIn(sc, from) })
	if err != nil {
		return plan{}, err
	}
	v, err := p.volumeFor(from, c)
	if err != nil {
		return plan{}, err
	}
	v.HasMetadata, v.Archive = from.owners != "" || from.Archive, v.Archive || p.undelete
	const gi = 1 << 30
	guessSize := r.Capacity.IsZero()
	if guessSize {
		r.Capacity = *resource.NewQuantity((from.Bytes/gi+1)*gi, resource.BinarySI)
	}
	b, err := newBinding(v, r, c, p.session.install.Provisioner)
	if guessSize {
		b.guessed = append(b.guessed, "size")
	}
	return plan{binding: b, from: from}, err
}

// recorded returns what the flags say or, failing them, the metadata file or the PV that times an archive.
func (p planner) recorded(from orphan) (volume.Recorded, error) {
	var m wire.Metadata
	switch {
	case from.metadata != nil:
		m = *from.metadata
	case from.reminder != nil && !from.reminder.Spec.Capacity.Storage().IsZero():
		m = *volume.FromPV(from.reminder).Metadata(volume.OptionsOf(from.reminder), metav1.ObjectMeta{})
		m.VolumeType, m.ReclaimPolicy = "", string(corev1.PersistentVolumeReclaimDelete)
	}
	if from.metadata == nil && from.metadataError != "" {
		p.session.note("%s is restored without its metadata file: %s", from, printable(from.metadataError))
	}
	r, err := p.over(m)
	switch r.ReclaimPolicy = cmp.Or(r.ReclaimPolicy, corev1.PersistentVolumeReclaimRetain); {
	case err != nil:
		return r, fmt.Errorf("%w; correct its file in %s, or give the value with a flag", err, printable(path.Join(from.Base, wire.MetadataDir)))
	case p.size != "" && r.Capacity.Value() < from.Bytes:
		return r, fmt.Errorf("its data takes %s, more than --size %s", size(from.Bytes), p.size)
	}
	return r, nil
}

func (p planner) volumeFor(from orphan, c storageclass.Class) (volume.Volume, error) {
	v := p.session.volumeAt(from)
	v.Claim, v.Class, v.Choices = p.claimFor(from), c.Name, c.Choices
	switch v.EnforceSize = v.LimitID != ""; {
	case c.EnforceSize && !v.EnforceSize:
		return v, fmt.Errorf("class %s enforces sizes, but this directory has no limit that helpers may set; choose another with --class", c.Name)
	case from.limitID != "" && !v.EnforceSize:
		p.session.note("%s may have a size limit, which stays as it is, since the controller lacks --allow-quotas.", from)
	}
	if !v.Shared {
		node, _ := p.inv.cache.Nodes.Get(from.Node)
		if node == nil || node.Labels[c.NodeAffinityKey] == "" {
			return v, fmt.Errorf("node %s lacks the label %s, which class %s needs", from.Node, c.NodeAffinityKey, c.Name)
		}
		v.Node = volume.Node{Name: node.Name, UID: node.UID, LabelKey: c.NodeAffinityKey, LabelValue: node.Labels[c.NodeAffinityKey]}
	}
	// Each try chooses the same name, so that two at once make one PV, and a later one takes up what an earlier one left.
	// An orphan keeps its PV's name. An archive's old PV may linger.
	if v.PV = from.Volume; from.Archive {
		v.PV = "pvc-" + uuid.NewSHA1(uuid.Nil, fmt.Append(nil, from, from.Changed.UnixNano())).String()
	}
	if _, taken := p.inv.cache.Volumes.Get(v.PV); v.PV == "" || taken {
		v.PV = "pvc-" + uuid.NewString()
	}
	if !from.Archive {
		// It is a promotion, so that an earlier PV of that name cannot wipe the directory if etcd goes back to it.
		// The objects of a dry run may be applied by hand, which leaves the file as it is.
		if v.Epoch = from.Epoch; from.metadata != nil && from.metadata.PV == v.PV && !p.dryRun {
			v.Epoch++
		}
		return v, nil
	}
	dir, err := storageclass.Subject{PVName: v.PV, PVC: metav1.ObjectMeta{Namespace: v.Claim.Namespace, Name: v.Claim.Name}}.Directory("", false)
	v.Path = path.Join(v.Base, dir)
	return v, err
}

// chooseClass returns the class of that name or, given none, the only one that suits, or else the cluster's default among those.
func (s *session) chooseClass(classes []storagev1.StorageClass, name string, suits func(storagev1.StorageClass) bool) (storageclass.Class, error) {
	fitting := slices.DeleteFunc(slices.Clone(classes), func(sc storagev1.StorageClass) bool {
		return name != "" && sc.Name != name || name == "" && !suits(sc)
	})
	if len(fitting) == 0 && name == "" {
		// Its base path has left the config.
		fitting = classes
	}
	if i := slices.IndexFunc(fitting, func(sc storagev1.StorageClass) bool { return sc.Annotations[annDefaultClass] == "true" }); i >= 0 {
		fitting = fitting[i : i+1]
	}
	if len(fitting) == 1 {
		return storageclass.Parse(&fitting[0])
	}
	var names []string
	for _, sc := range classes {
		names = append(names, sc.Name)
	}
	err := fmt.Errorf("choose a class of %s with --class: %s", s.install.Provisioner, cmp.Or(strings.Join(names, ", "), "it has none"))
	if name != "" {
		err = fmt.Errorf("there is no class %s; create it, or %w", name, err)
	}
	return storageclass.Class{}, err
}

func (p planner) keepsVolumesIn(sc storagev1.StorageClass, from orphan) bool {
	storage, err := p.config.Storage(sc.Name)
	node, _ := p.inv.cache.Nodes.Get(from.Node)
	if err != nil || node == nil {
		return storage.SharedFileSystemPath == from.Base
	}
	return slices.Contains(storage.PathsFor(node.Name, node.Labels), from.Base) &&
		path.Clean(cmp.Or(sc.Parameters["nodePath"], from.Base)) == from.Base
}
