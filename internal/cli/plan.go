package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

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
	from     orphan
	volume   volume.Volume
	pv       *corev1.PersistentVolume
	claim    *corev1.PersistentVolumeClaim
	metadata *wire.Metadata
}

// planner decides without calling the cluster.
type planner struct {
	restoreOptions
	session *session
	config  config.Config
	nodes   map[string]*corev1.Node
	classes []storagev1.StorageClass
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
	p := planner{restoreOptions: o, session: s, nodes: map[string]*corev1.Node{}}
	version, err := s.version()
	if err != nil {
		return p, err
	}
	nodes, err := s.client.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return p, err
	}
	for i, node := range nodes.Items {
		p.nodes[node.Name] = &nodes.Items[i]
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
	case from.UnfinishedCopy:
		return plan{}, fmt.Errorf("it is an unfinished copy; make the clone again or, if you have put other data there, delete its file in %s",
			path.Join(from.Base, wire.MetadataDir))
	case !from.Archive && from.QuotedPath != "":
		return plan{}, errors.New("a PV cannot name a path that is not UTF-8; rename the directory on its node first")
	case p.claimFor(from).Name == "":
		return plan{}, errors.New("its name does not tell its claim; give one with --claim")
	}
	c, err := p.classFor(from)
	if err != nil {
		return plan{}, err
	}
	capacity, err := p.capacity(from.Bytes)
	if err != nil {
		return plan{}, err
	}
	v, err := p.volumeFor(from, c)
	if err != nil {
		return plan{}, err
	}
	v.Bytes, v.HasMetadata = capacity.Value(), from.owners != ""
	claim := &corev1.PersistentVolumeClaim{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "PersistentVolumeClaim"},
		ObjectMeta: metav1.ObjectMeta{Namespace: v.Claim.Namespace, Name: v.Claim.Name},
		Spec: corev1.PersistentVolumeClaimSpec{
			AccessModes:      []corev1.PersistentVolumeAccessMode{corev1.PersistentVolumeAccessMode(p.accessMode)},
			Resources:        corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: capacity}},
			StorageClassName: &c.Name,
			VolumeName:       v.PV,
		},
	}
	options, _, err := c.Admit(claim, v.Shared)
	if err != nil {
		return plan{}, err
	}
	options.ReclaimPolicy = corev1.PersistentVolumeReclaimRetain
	pv := v.ToPV(options)
	pv.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "PersistentVolume"}
	pv.Annotations[volume.AnnProvisionedBy] = p.session.install.Provisioner
	pv.Spec.StorageClassName = c.Name
	pv.Spec.ClaimRef = &corev1.ObjectReference{APIVersion: "v1", Kind: claim.Kind, Namespace: claim.Namespace, Name: claim.Name}
	return plan{from: from, volume: v, pv: pv, claim: claim, metadata: v.Metadata(options, claim.ObjectMeta)}, nil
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
		node := p.nodes[from.Node]
		if node == nil || node.Labels[c.NodeAffinityKey] == "" {
			return v, fmt.Errorf("node %s lacks the label %s, which class %s needs", from.Node, c.NodeAffinityKey, c.Name)
		}
		v.Node = volume.Node{Name: node.Name, UID: node.UID, LabelKey: c.NodeAffinityKey, LabelValue: node.Labels[c.NodeAffinityKey]}
	}
	// An orphan keeps its PV's name, so that restoring it twice at once makes one PV. An archive's old PV may linger.
	if v.PV = from.Volume; v.PV == "" || from.Archive {
		v.PV = "pvc-" + uuid.NewString()
	}
	if !from.Archive {
		return v, nil
	}
	dir, err := storageclass.Subject{PVName: v.PV, PVC: metav1.ObjectMeta{Namespace: v.Claim.Namespace, Name: v.Claim.Name}}.Directory("", false)
	v.Path = path.Join(v.Base, dir)
	return v, err
}

// classFor returns the class that was asked for, or else the only one that keeps volumes in the orphan's base,
// or else the cluster's default among those.
func (p planner) classFor(from orphan) (storageclass.Class, error) {
	fitting := slices.DeleteFunc(slices.Clone(p.classes), func(sc storagev1.StorageClass) bool {
		if p.class != "" {
			return sc.Name != p.class
		}
		return !p.keepsVolumesIn(sc, from)
	})
	if len(fitting) == 0 && p.class == "" {
		// Its base path has left the config.
		fitting = p.classes
	}
	if i := slices.IndexFunc(fitting, func(sc storagev1.StorageClass) bool { return sc.Annotations[annDefaultClass] == "true" }); i >= 0 {
		fitting = fitting[i : i+1]
	}
	if len(fitting) == 1 {
		return storageclass.Parse(&fitting[0])
	}
	var names []string
	for _, sc := range p.classes {
		names = append(names, sc.Name)
	}
	return storageclass.Class{}, fmt.Errorf("choose a class of %s with --class: %s", p.session.install.Provisioner, cmp.Or(strings.Join(names, ", "), "it has none"))
}

func (p planner) keepsVolumesIn(sc storagev1.StorageClass, from orphan) bool {
	storage, err := p.config.Storage(sc.Name)
	node := p.nodes[from.Node]
	if err != nil || node == nil {
		return storage.SharedFileSystemPath == from.Base
	}
	return slices.Contains(storage.PathsFor(node.Name, node.Labels), from.Base) &&
		path.Clean(cmp.Or(sc.Parameters["nodePath"], from.Base)) == from.Base
}

// capacity returns the size of a claim for data that takes used bytes.
func (o restoreOptions) capacity(used int64) (resource.Quantity, error) {
	const gi = 1 << 30
	if o.size == "" {
		return *resource.NewQuantity((used/gi+1)*gi, resource.BinarySI), nil
	}
	asked, err := resource.ParseQuantity(o.size)
	if err != nil || asked.Sign() <= 0 {
		return asked, fmt.Errorf("--size %q is not a size such as 10Gi", o.size)
	}
	switch bytes, err := volume.Bytes(asked); {
	case err != nil:
		return asked, fmt.Errorf("--size: %w", err)
	case bytes < used:
		return asked, fmt.Errorf("its data takes %s, more than --size %s", size(used), o.size)
	}
	return asked, nil
}
