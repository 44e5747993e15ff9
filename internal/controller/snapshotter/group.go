package snapshotter

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"

	"local-path-provisioner/internal/api/snapshot"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/ownership"
	"local-path-provisioner/internal/workload"
)

// This file finds the snapshots that are to be of one instant, and their volumes.

// mostTogether keeps a task inside what a helper pod can carry.
const mostTogether = 32

// member is one snapshot of a group. Most groups have only one.
type member struct {
	object  *snapshotv1.VolumeSnapshot
	content *snapshotv1.VolumeSnapshotContent
}

type group []member

func (g group) contents() (contents []*snapshotv1.VolumeSnapshotContent) {
	for _, m := range g {
		contents = append(contents, m.content)
	}
	return contents
}

func (m member) pv() string { return ptr.Deref(m.content.Spec.Source.VolumeHandle, "") }

// incompleteError is a group some of whose objects are not there. That is usual for a moment.
type incompleteError struct{ error }

func (e incompleteError) Unwrap() error { return e.error }

// groupOf returns the group in the order of its names.
func (s *Snapshotter) groupOf(object *snapshotv1.VolumeSnapshot) (g group, err error) {
	names := snapshot.Together(object)
	if len(names) > mostTogether {
		return nil, fmt.Errorf("annotation %s lists %d snapshots, and at most %d are taken together", snapshot.AnnTogether, len(names), mostTogether)
	}
	if i := slices.IndexFunc(names, func(name string) bool { return len(validation.IsDNS1123Subdomain(name)) > 0 }); i >= 0 {
		return nil, fmt.Errorf("annotation %s lists %.80q, which cannot be the name of a VolumeSnapshot", snapshot.AnnTogether, names[i])
	}
	for _, name := range names {
		var m member
		var ok bool
		if m.object, ok = s.Cache.Snapshots.Get(object.Namespace + "/" + name); ok && m.object.DeletionTimestamp == nil {
			m.content, _ = s.Cache.ContentOf(m.object)
		}
		switch {
		case m.content == nil:
			return nil, incompleteError{task.BlockedOn(name, "it is to be taken together with VolumeSnapshot %s, which does not exist or has no content", name)}
		case m.pv() == "" || !slices.Equal(snapshot.Together(m.object), names):
			return nil, task.BlockedOn(name, "it is to be taken together with VolumeSnapshot %s, which must have a claim as its source, and the annotation %s=%s too",
				name, snapshot.AnnTogether, strings.Join(names, ","))
		case slices.ContainsFunc(g, func(other member) bool { return other.pv() == m.pv() }):
			return nil, fmt.Errorf("annotation %s lists two snapshots of claim %s; a group has one of each claim", snapshot.AnnTogether, snapshot.SourceClaim(m.object))
		}
		g = append(g, m)
	}
	return g, nil
}

// source is a member's volume, with its base path and the node on which to work.
type source struct {
	workload.Copied
	metadata wire.SnapshotMetadata
}

// sourcesOf returns the group's volumes if their snapshots can be taken now.
func (s *Snapshotter) sourcesOf(ctx context.Context, g group) (sources []source, err error) {
	for _, m := range g {
		one, err := s.sourceOf(ctx, m)
		if err != nil {
			return nil, err
		}
		if len(sources) > 0 && !onOneDisk(sources[0].Volume, one.Volume) {
			return nil, task.BlockedOn(one.PV, "claim %s is at %s and claim %s at %s, so they cannot be taken at one instant",
				sources[0].Claim, sources[0].Where(), one.Claim, one.Where())
		}
		sources = append(sources, one)
	}
	return sources, nil
}

// onOneDisk reports whether one helper can read both.
func onOneDisk(a, b volume.Volume) bool {
	return a.Shared == b.Shared && (a.Shared || a.Node.Name == b.Node.Name)
}

func (s *Snapshotter) sourceOf(ctx context.Context, m member) (source, error) {
	pv, err := s.usableVolume(m)
	if err != nil {
		return source{}, err
	}
	v := volume.FromPV(pv)
	if v.Base, err = volume.RemovalBase(v, s.Config().Config); err != nil {
		return source{}, fmt.Errorf("the directory of claim %s is not this provisioner's: %w", v.Claim, err)
	}
	node, err := s.Cache.Nodes.Host(v)
	if err != nil {
		return source{}, task.BlockedOn(v.PV, "claim %s is at %s: %v", v.Claim, v.Where(), err)
	}
	// The cache drops a bound claim's labels and annotations.
	described := metav1.ObjectMeta{Namespace: v.Claim.Namespace, Name: v.Claim.Name}
	claim, err := s.Client.CoreV1().PersistentVolumeClaims(v.Claim.Namespace).Get(ctx, v.Claim.Name, metav1.GetOptions{})
	if kube.IgnoreNotFound(err) != nil {
		return source{}, err
	} else if err == nil && claim.UID == v.Claim.UID {
		described = claim.ObjectMeta
	}
	one := source{Copied: workload.Copied{Volume: v.On(node), Annotations: described.Annotations}}
	one.StorageClass, _ = s.Cache.Classes.Get(v.Class)
	one.metadata = snapshot.Metadata(m.object, m.content, *v.Metadata(volume.OptionsOf(pv), described))
	return one, nil
}

// usableVolume reads only caches.
func (s *Snapshotter) usableVolume(m member) (*corev1.PersistentVolume, error) {
	claim := snapshot.SourceClaim(m.object)
	pv, ok := s.Cache.OurVolume(m.pv())
	_, moving := s.Cache.MoveOf(m.pv())
	switch {
	case moving && (!ok || volume.Fenced(pv) || pv.Status.Phase != corev1.VolumeBound):
		return nil, task.BlockedOn(m.pv(), "claim %s is being switched to another directory", claim)
	case !ok || volume.FromPV(pv).Claim.String() != claim:
		return nil, task.BlockedOn(m.pv(), "claim %s no longer has its volume %s", claim, m.pv())
	case volume.DiskStateOf(pv) == volume.Outdated:
		return nil, task.BlockedOn(pv.Name, "the disks are ahead of the cluster, so the PV of claim %s names an outdated copy; its events say what to do", claim)
	case pv.Status.Phase != corev1.VolumeBound && (!s.Cache.WaitsFor(m.object, pv) || ownership.State{Operations: s.Operations}.WipeBegun(pv)):
		return nil, task.BlockedOn(pv.Name, "the volume of claim %s is %s", claim, pv.Status.Phase)
	}
	return pv, nil
}

// guard looks at the volumes again before the helper starts, since one may be wiped while that waits its turn. From then on, it holds them.
func (s *Snapshotter) guard(g group, sources []source) *task.Guard {
	wanted := func() error { return s.stillWanted(g, sources) }
	return &task.Guard{Wanted: wanted, Confirm: func(context.Context) error {
		if err := wanted(); err != nil {
			return err
		}
		for _, m := range g {
			if _, err := s.usableVolume(m); err != nil {
				return err
			}
		}
		return nil
	}}
}

// stillWanted fails once a member is being deleted, or its volume has been switched to another directory.
func (s *Snapshotter) stillWanted(g group, sources []source) error {
	for i, m := range g {
		if object, ok := s.Cache.Snapshots.Get(snapshot.Key(m.object)); !ok || object.UID != m.object.UID || object.DeletionTimestamp != nil {
			return task.ErrSkip
		}
		if pv, ok := s.Cache.Volumes.Get(m.pv()); ok && volume.FromPV(pv).Epoch != sources[i].Epoch {
			return errors.New("the volume has been moved or rolled back meanwhile")
		}
	}
	return nil
}
