// Package usage measures, now and then, how full the volumes and their disks are.
package usage

import (
	"context"
	"fmt"
	"hash/fnv"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/controller/loop"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/kube/events"
)

const (
	nearlyFull = 0.9
	// remindEvery keeps a warning visible, since events expire after an hour.
	remindEvery = 30 * time.Minute
	// patience keeps a disk that hangs from holding a worker, and its last figures, for ever.
	patience = time.Hour
	workers  = 8
	// sharedFilesystems stands in for a node's name.
	sharedFilesystems = ""
)

// Surveyor is also the prometheus.Collector of what it found.
type Surveyor struct {
	loop.Env
	Interval time.Duration
	// Bases, if set, returns base paths of a node that are surveyed even without volumes.
	Bases func(node string) []string
	// Suspect, if set, hears of a node on which a directory has not proved to be its volume.
	Suspect func(node string)
	// Surveyed, if set, hears of each survey that has succeeded.
	Surveyed func(node string, began time.Time, reports []wire.BaseReport, volumes []volume.Volume)

	mu sync.Mutex
	// found holds the last survey of each node.
	found map[string]findings
}

type findings struct {
	bases map[string]wire.BaseReport
	// used and inodes are by PV name. A volume whose limit has given its bytes has no count of inodes.
	used, inodes map[string]int64
	// warned is when each nearly full PV's claim was last told.
	warned map[string]time.Time
}

// Run works until ctx ends. Nodes are surveyed at different times, to spread the load.
func (s *Surveyor) Run(ctx context.Context) {
	queue := loop.NewQueue(s.Log)
	schedule := func(node string) { queue.AddAfter(node, untilNext(node, s.Interval, time.Now())) }
	schedule(sharedFilesystems)
	s.Cache.Nodes.OnChange(func(change kube.Change[*corev1.Node]) {
		if change.Old == nil {
			schedule(change.Object.Name)
		}
	})
	queue.Run(ctx, workers, func(ctx context.Context, name string) error {
		node, exists := s.Cache.Nodes.Get(name)
		if !exists && name != sharedFilesystems {
			s.store(name, nil)
			return nil
		}
		defer schedule(name)
		found, err := s.survey(ctx, name, s.Cache.OurVolumesOn(node))
		if err != nil && ctx.Err() == nil {
			s.Log.WithError(err).WithField("node", name).Warn("Survey failed; the next is at the usual time")
		}
		// No figure is better than one that has stopped moving.
		s.store(name, found)
		return nil
	})
}

func untilNext(node string, interval time.Duration, now time.Time) time.Duration {
	hash := fnv.New32a()
	_, _ = hash.Write([]byte(node))
	// Multiplying by the golden ratio scatters names that differ only in a digit.
	_, share := math.Modf(float64(hash.Sum32()) * math.Phi)
	offset := time.Duration(share * float64(interval))
	return interval - (time.Duration(now.UnixNano())-offset)%interval
}

func (s *Surveyor) survey(ctx context.Context, node string, volumes []volume.Volume) (*findings, error) {
	var empty []string
	if s.Bases != nil {
		empty = s.Bases(node)
	}
	if len(volumes)+len(empty) == 0 {
		return nil, nil //nolint:nilnil // A node without volumes has nothing to show.
	}
	found := &findings{bases: map[string]wire.BaseReport{}, used: map[string]int64{}, inodes: map[string]int64{}, warned: map[string]time.Time{}}
	var reports []wire.BaseReport
	began := time.Now()
	for _, bases := range task.ListingsWithProofs(volumes, empty...) {
		start := time.Now()
		result, err := s.Runner.Run(ctx, task.Observe(task.Survey, wire.Survey, node, bases, 0).Within(max(s.Interval, patience)), nil)
		s.Metrics.Observe(task.Survey, "", start, err)
		if err != nil {
			return nil, err
		}
		reports = append(reports, result.Report.Bases...)
	}
	if s.Surveyed != nil {
		s.Surveyed(node, began, reports, volumes)
	}
	if s.Suspect != nil && node != sharedFilesystems && s.anyRefused(volumes, reports) {
		s.Suspect(node)
	}
	for _, base := range reports {
		if base.Error != "" {
			s.Log.WithFields(logrus.Fields{"node": node, "path": base.Path, "error": base.Error}).Warn("Survey could not read a base path")
		}
		found.add(base, volumes)
	}
	for _, v := range volumes {
		if _, measured := found.used[v.PV]; measured {
			s.warnIfFull(node, v, found)
		}
	}
	return found, nil
}

// add takes what a report says of its base path, and of the volumes in it. A base with many volumes has several reports.
func (f *findings) add(base wire.BaseReport, volumes []volume.Volume) {
	for _, v := range volumes {
		if v.Root() != base.Path {
			continue
		}
		if bytes, ok := base.Used[v.Dir()]; ok {
			f.used[v.PV] = bytes
		}
		if count, ok := base.Inodes[v.Dir()]; ok {
			f.inodes[v.PV] = count
		}
	}
	base.Used, base.Inodes = nil, nil
	if base.TotalBytes > 0 && !base.Missing {
		f.bases[base.Path] = base
	}
}

// anyRefused reports whether a volume that is in use, and not known to be missing, has failed its proof.
func (s *Surveyor) anyRefused(volumes []volume.Volume, reports []wire.BaseReport) bool {
	return slices.ContainsFunc(volumes, func(v volume.Volume) bool {
		pv, ok := s.Cache.Volumes.Get(v.PV)
		return ok && pv.Status.Phase == corev1.VolumeBound && volume.DiskStateOf(pv) == "" && slices.ContainsFunc(reports, func(base wire.BaseReport) bool {
			_, refused := base.Refusals[v.Dir()]
			return refused && base.Path == v.Root()
		})
	})
}

func (s *Surveyor) warnIfFull(node string, v volume.Volume, found *findings) {
	claim, ok := s.Cache.Claim(v.Claim)
	if !ok {
		return
	}
	used, requested := float64(found.used[v.PV]), claim.Spec.Resources.Requests.Storage()
	if used < nearlyFull*requested.AsApproximateFloat64() {
		return
	}
	s.mu.Lock()
	found.warned[v.PV] = s.found[node].warned[v.PV]
	s.mu.Unlock()
	if time.Since(found.warned[v.PV]) >= remindEvery {
		found.warned[v.PV] = time.Now()
		s.Events.Warn(claim, events.VolumeNearlyFull, fmt.Sprintf("the volume holds %s, which is %.0f%% of the %s requested; raise the request or free some space",
			humanize.IBytes(uint64(used)), 100*used/requested.AsApproximateFloat64(), requested))
	}
}

func (s *Surveyor) store(node string, found *findings) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.found == nil {
		s.found = map[string]findings{}
	}
	if delete(s.found, node); found != nil {
		s.found[node] = *found
	}
}
