// Package backup exports volumes as a tar, and imports one as new claims or under claims that exist.
package backup

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"local-path-provisioner/internal/admin"
	"local-path-provisioner/internal/admin/backup/tarfile"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/workload"
)

// Meter follows a stream, and words how far it has come.
type Meter interface {
	fmt.Stringer
	// Expect gives the bytes that are to come.
	Expect(total int64)
	// Counting returns a writer whose bytes count from 0.
	Counting(to io.Writer) io.Writer
}

// Export is the plan for saving some volumes in one tar.
type Export struct {
	// RequireConsistent has the export fail unless each group is of one instant.
	RequireConsistent bool

	groups []group
	// several says that each claim gets a folder, even if there is only one.
	several bool
	// namesFailures says that an error is to begin with the claims that it is about.
	namesFailures bool
	// paths, if set, are the only files that are taken out of a snapshot.
	paths []string
	// spanning, if set, has claims that cannot be read at one instant.
	spanning *corev1.Pod
}

// Exported is what a node said at the end of one group.
type Exported struct {
	Claims []volume.Claim
	Took   time.Duration
	wire.Progress
}

// PlanExport finds the claims' volumes, and which of them are used together. It warns of each that will not be of one instant with its companions.
func PlanExport(ctx context.Context, s *admin.Session, selection admin.Selection) (Export, error) {
	inv, err := s.ListVolumes(ctx)
	if err != nil {
		return Export{}, err
	}
	name, one := selection.One()
	names := []string{name}
	var pods []corev1.Pod
	err = inv.Cache.ListClaims(ctx, s.Client)
	if err == nil {
		pods, err = workload.Pods(ctx, s.Client, inv.Cache, s.Namespace)
	}
	switch {
	case err != nil && one:
		// A backup is made without knowing them rather than not at all.
		noteUnknownCompanions(s, volume.Claim{Namespace: s.Namespace, Name: name}, err)
	case err != nil:
		return Export{}, fmt.Errorf("finding out which claims are used together: %w", err)
	case !one:
		if names, err = selection.Resolve(ctx, s, inv); err != nil {
			return Export{}, err
		}
	}
	var members []member
	for _, name := range names {
		claim := volume.Claim{Namespace: s.Namespace, Name: name}
		bound, err := s.Bound(ctx, inv, claim)
		if err != nil && one {
			return Export{}, err
		} else if err != nil {
			return Export{}, fmt.Errorf("claim %s: %w", claim, err)
		}
		members = append(members, member{Bound: bound, usedWith: usedWith(inv, pods, claim)})
	}
	plan := Export{groups: groupsOf(members, pods), several: !one, namesFailures: !one}
	plan.spanning = spanningPod(plan.groups, pods)
	for _, g := range plan.groups {
		admin.WarnIfSplit(s, g.claims(), pods)
	}
	return plan, nil
}

// PlanGroupExport is PlanExport for claims that must be of one instant. Even one claim gets a folder.
// It fails at once for a volume that cannot be read now, since no admin is there to end a wait.
func PlanGroupExport(ctx context.Context, s *admin.Session, names []string) (Export, error) {
	inv, err := s.ListVolumes(ctx)
	if err != nil {
		return Export{}, err
	}
	if err := inv.Cache.ListClaims(ctx, s.Client); err != nil {
		return Export{}, err
	}
	pods, err := workload.Pods(ctx, s.Client, inv.Cache, s.Namespace)
	if err != nil {
		return Export{}, fmt.Errorf("finding out which claims are used together: %w", err)
	}
	var members []member
	for _, name := range names {
		claim := volume.Claim{Namespace: s.Namespace, Name: name}
		bound, err := s.Bound(ctx, inv, claim)
		if err == nil {
			err = checkReadable(inv, bound.Volume)
		}
		if err != nil {
			return Export{}, err
		}
		members = append(members, member{Bound: bound, usedWith: usedWith(inv, pods, claim)})
	}
	if slices.ContainsFunc(members, func(m member) bool { return m.Node.Name != members[0].Node.Name }) {
		return Export{}, errors.New("the claims are on different nodes now, as during a move")
	}
	return Export{groups: []group{members}, several: true}, nil
}

func checkReadable(inv *admin.Inventory, v volume.Volume) error {
	if pv, ok := inv.Cache.Volumes.Get(v.PV); ok && volume.DiskStateOf(pv) != "" {
		return fmt.Errorf("the volume at %s is %s; the events of claim %s say what to do", v.Where(), volume.DiskStateOf(pv), v.Claim)
	}
	if !v.Shared && !inv.Cache.Nodes.IsReady(v.Node.Name) {
		return fmt.Errorf("node %s is not Ready", v.Node.Name)
	}
	return nil
}

// Volumes returns those that are to be read.
func (e Export) Volumes() (volumes []volume.Volume) {
	for _, m := range slices.Concat(e.groups...) {
		volumes = append(volumes, m.Volume)
	}
	return volumes
}

// Run writes the tar. Each group has a helper, and an instant, of its own.
func (e Export) Run(ctx context.Context, s *admin.Session, out io.Writer, meter Meter) (results []Exported, err error) {
	if e.RequireConsistent && e.spanning != nil {
		if e.groups[0][0].IsSnapshot() {
			return nil, fmt.Errorf("%s has claims whose snapshots are of different instants; leave out --require-consistent", workload.Describe(e.spanning))
		}
		return nil, fmt.Errorf("%s has claims on a shared filesystem or on several nodes, which cannot be read at one instant; "+
			"name only the claims of one node, or leave out --require-consistent", workload.Describe(e.spanning))
	}
	archive := tar.NewWriter(out)
	if e.several {
		if err := e.writeIndex(archive); err != nil {
			return nil, err
		}
	}
	for _, g := range e.groups {
		begun := time.Now()
		trailer, err := e.runGroup(ctx, s, g, out, meter)
		if err != nil && e.namesFailures {
			return nil, fmt.Errorf("%s: %w", admin.ClaimWords(g.claims()), err)
		} else if err != nil {
			return nil, err
		}
		results = append(results, Exported{Claims: g.claims(), Took: time.Since(begun), Progress: trailer})
	}
	if !e.several {
		return results, nil
	}
	return results, archive.Close()
}

func (e Export) writeIndex(archive *tar.Writer) error {
	var index wire.ExportHeader
	for _, g := range e.groups {
		var listed []wire.Metadata
		for _, m := range g {
			listed = append(listed, *m.Metadata)
		}
		index.Groups = append(index.Groups, listed)
	}
	err := archive.WriteHeader(index.Tar())
	if errors.Is(err, tar.ErrFieldTooLong) {
		return errors.New("the claims' names, labels and annotations take more than the 1 MiB that an export can list; export fewer at a time")
	} else if err != nil {
		return err
	}
	return archive.Flush()
}

func (e Export) runGroup(ctx context.Context, s *admin.Session, g group, out io.Writer, meter Meter) (trailer wire.Progress, err error) {
	pause, err := pauseFor(ctx, s, g)
	if err != nil {
		return trailer, err
	}
	secret, key := wire.NewSecret()
	export := e.taskFor(g, wire.Stream{Key: key, RequireConsistent: e.RequireConsistent}).WithPause(pause)
	export.Stream = task.Stream{Secret: secret, Use: func(conn io.ReadWriter) error {
		stream := wire.NewStreamReader(conn)
		archive, header, err := tarfile.Inspect(stream)
		if err != nil {
			return err
		}
		if header != nil {
			meter.Expect(max(header.UsedBytes, header.GroupBytes))
		}
		_, err = io.Copy(meter.Counting(out), archive)
		trailer = stream.Trailer
		return err
	}}
	done := s.Busy(func() string { return "exporting " + meter.String() })
	defer done()
	result, err := s.Run(ctx, export, g.guard(s))
	if err == nil {
		return trailer, nil
	}
	// A helper that has told of its failure has cleaned up itself.
	mayHavePutAside := len(pause.Pods) > 0 || export.Request.Snapshot
	if mayHavePutAside && result.Started && !result.Answered {
		g.tidy(ctx, s)
	}
	return wire.Progress{}, err
}

func (e Export) taskFor(g group, stream wire.Stream) task.Task {
	if !e.several {
		stream.UsedWith, stream.Paths = g[0].usedWith, e.paths
		return task.ForExport(g[0].Volume, g[0].Metadata, stream)
	}
	var volumes []volume.Volume
	for _, m := range g {
		volumes = append(volumes, m.Volume)
		stream.Group = append(stream.Group, wire.Member{Base: m.Root(), Path: m.Path, Proof: m.Proof(), Metadata: *m.Metadata, UsedWith: m.usedWith})
	}
	return task.ForGroupExport(volumes, stream)
}

// pauseFor looks again, since the groups before this one may have taken hours. What it may not read costs only the pause.
func pauseFor(ctx context.Context, s *admin.Session, g group) (*wire.Pause, error) {
	if g[0].IsSnapshot() {
		return &wire.Pause{}, nil
	}
	pods, err := kube.LivePods(ctx, s.Client, s.Namespace)
	var classes []storagev1.StorageClass
	if err == nil && s.AllowPause {
		classes, err = s.Classes(ctx)
	}
	if err != nil {
		return &wire.Pause{Forbidden: fmt.Sprintf("no pod was paused, since that takes the permission to list pods and StorageClasses: %.300v", err)}, ctx.Err()
	}
	var volumes []workload.Copied
	for _, m := range g {
		copied := workload.Copied{Volume: m.Volume, Annotations: m.Metadata.Claim.Annotations}
		if i := slices.IndexFunc(classes, func(c storagev1.StorageClass) bool { return c.Name == m.Class }); i >= 0 {
			copied.StorageClass = &classes[i]
		}
		volumes = append(volumes, copied)
	}
	return workload.PauseFor(volumes, pods, s.AllowPause)
}
