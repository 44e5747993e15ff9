// Package snapshotter serves Kubernetes' VolumeSnapshot API for our volumes.
//
// With a CSI driver, Kubernetes' snapshot controller binds each VolumeSnapshot to a VolumeSnapshotContent, and the driver's sidecar
// looks after that content. This package does both halves. Where that controller runs too, the two write the same values.
package snapshotter

import (
	"context"
	"maps"
	"sync"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	snapshotapi "github.com/kubernetes-csi/external-snapshotter/client/v8/clientset/versioned/typed/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/snapshot"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/controller/loop"
	"local-path-provisioner/internal/controller/nodeloss"
	"local-path-provisioner/internal/kube"
)

const (
	snapshotWorkers = 4
	// A content holds a worker for as long as its helper runs. The limit on helper pods bounds the work on each node.
	contentWorkers = 64
	// lookAgainAfter is for a wait whose end no watch may show.
	lookAgainAfter = 30 * time.Second
)

// Limits bound what a tenant can ask for.
type Limits struct {
	PerClaim int
	// PauseGap is the least time between two snapshots that pause a claim's pods.
	PauseGap time.Duration
}

// Snapshotter needs the cache to have Snapshots.
type Snapshotter struct {
	loop.Env
	Limits
	Absence *nodeloss.Absence
	// DiskChanged hears of each node, or of "" for a shared filesystem, on which a snapshot has come or gone.
	DiskChanged func(node string)

	// snapshots holds namespace/names, and contents names.
	snapshots, contents loop.Queue
	volumes             volumeLocks
	memory              memory
}

func (s *Snapshotter) api() snapshotapi.SnapshotV1Interface {
	return s.Cache.Snapshots.Client.SnapshotV1()
}

// Run works until ctx ends.
func (s *Snapshotter) Run(ctx context.Context) {
	if !s.Cache.Snapshots.AwaitFilled(ctx) {
		return
	}
	s.snapshots, s.contents = loop.NewQueue(s.Log), loop.NewQueue(s.Log)
	s.watchSnapshots()
	s.watchVolumes()
	var loops sync.WaitGroup
	loops.Go(func() { s.snapshots.Run(ctx, snapshotWorkers, s.syncSnapshot) })
	loops.Go(func() { s.contents.Run(ctx, contentWorkers, s.syncContent) })
	loops.Wait()
}

// wake has a VolumeSnapshot and its content looked at.
func (s *Snapshotter) wake(object *snapshotv1.VolumeSnapshot) {
	s.snapshots.Add(snapshot.Key(object))
	s.contents.Add(snapshot.ContentName(object))
}

func (s *Snapshotter) wakeNamed(key string) {
	if object, ok := s.Cache.Snapshots.Get(key); ok {
		s.wake(object)
	}
}

func (s *Snapshotter) watchSnapshots() {
	all := s.Cache.Snapshots
	all.OnChange(func(change kube.Change[*snapshotv1.VolumeSnapshot]) {
		if change.Gone {
			s.memory.forget(change.Object.UID)
		}
		s.wake(change.Object)
		for _, name := range snapshot.Together(change.Object) {
			s.wakeNamed(change.Object.Namespace + "/" + name)
		}
	})
	all.Contents.OnChange(func(change kube.Change[*snapshotv1.VolumeSnapshotContent]) {
		if change.Gone {
			s.memory.forget(change.Object.UID)
		}
		s.contents.Add(change.Object.Name)
		if object, ok := all.Get(snapshot.SnapshotKey(change.Object)); ok {
			for _, name := range snapshot.Together(object) {
				s.wakeNamed(object.Namespace + "/" + name)
			}
		}
	})
	all.Classes.OnChange(func(kube.Change[*snapshotv1.VolumeSnapshotClass]) {
		for _, object := range all.List() {
			s.snapshots.Add(snapshot.Key(object))
		}
	})
}

func (s *Snapshotter) watchVolumes() {
	s.Cache.Claims.OnChange(func(change kube.Change[*corev1.PersistentVolumeClaim]) {
		claim := change.Object
		s.wakeNamed(volume.SnapshotSource(claim))
		for _, object := range s.Cache.Snapshots.Of(claim.Namespace + "/" + claim.Name) {
			s.wake(object)
		}
	})
	s.Cache.Volumes.OnChange(func(change kube.Change[*corev1.PersistentVolume]) {
		for _, object := range s.Cache.Snapshots.Of(volume.FromPV(change.Object).Claim.String()) {
			s.wake(object)
		}
		if !change.Gone {
			return
		}
		if state, err := move.Of(change.Object); err == nil {
			for _, v := range state.Volumes {
				s.wakeNamed(v.Source.Claim.Namespace + "/" + state.Snapshots[v.Source.PV])
			}
		}
	})
	s.Cache.Nodes.OnChange(func(change kube.Change[*corev1.Node]) {
		now, was := change.Object, change.Old
		if change.Gone || was == nil || kube.Ready(now) != kube.Ready(was) || !maps.Equal(now.Labels, was.Labels) {
			for _, content := range s.Cache.Snapshots.Contents.List() {
				s.contents.Add(content.Name)
			}
		}
	})
}
