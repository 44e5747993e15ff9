package moving

import (
	"context"
	"fmt"
	"path"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
)

const (
	// lookWithin is ample for measuring a volume of many millions of files.
	lookWithin = 30 * time.Minute
	// pathsAtOnce keeps a request inside what a pod's annotations may hold.
	pathsAtOnce = 200
)

func size(bytes int64) string { return humanize.IBytes(uint64(max(bytes, 0))) }

// footprint is what a volume takes on its own disk, and what it would take on one that does not compress.
type footprint struct{ stored, uncompressed int64 }

// on returns what a copy will take on a filesystem. One that compresses is taken to do so as well as the source's.
func (f footprint) on(target wire.BaseReport) int64 {
	if target.Compresses {
		return f.stored
	}
	return f.uncompressed
}

// disks is what has been seen of one node.
type disks struct {
	// at describes paths as if each were a base, which tells whether it exists and what filesystem it would be on.
	at   map[string]wire.BaseReport
	used map[string]footprint
	// planned holds, by filesystem, the bytes of accepted plans.
	planned map[string]int64
	// coming are the moves to this node that are under way.
	coming []move.Volume
}

func (d *disks) filesystem(v volume.Volume) string { return d.at[v.Path].Filesystem }

func (d *disks) free(target volume.Volume) int64 {
	free := d.at[target.Path].FreeBytes - d.planned[d.filesystem(target)]
	for _, v := range d.coming {
		if d.filesystem(v.Target) == d.filesystem(target) {
			free -= max(0, v.Used-v.Progress.Sent)
		}
	}
	return free
}

// check insists on a directory that does not exist. Since the source does, that also shows that the two are not one
// directory under two names, as on a filesystem that two nodes mount.
func (d *disks) check(target volume.Volume, free, need int64) error {
	switch at := d.at[target.Path]; {
	case at.Error != "":
		return fmt.Errorf("cannot look at %s: %q", target.Where(), at.Error)
	case target.RequireBase && d.at[target.Base].Missing:
		return task.MissingBase(target.Base + " on " + target.Node.Name)
	case !at.Missing:
		return fmt.Errorf("%s exists already; `copies %s -n %s` says whether it is a copy of this volume and how old, and `orphans remove` removes it",
			target.Where(), target.Claim.Name, target.Claim.Namespace)
	case target.EnforceSize && at.SizeLimits != "":
		return fmt.Errorf("%s on %s cannot enforce the volume's size limit: %q", target.Base, target.Node.Name, at.SizeLimits)
	case free < need:
		return fmt.Errorf("no room: it needs %s, and %s on %s has %s free", size(need), target.Base, target.Node.Name, size(free))
	}
	return nil
}

// disksOf looks at a node, as far as it has not measured those sources and seen those targets before.
func (p *Planner) disksOf(ctx context.Context, node string, sources, targets []volume.Volume) (*disks, error) {
	if p.disks == nil {
		p.disks = map[string]*disks{}
	}
	d := p.disks[node]
	if d == nil {
		d = &disks{at: map[string]wire.BaseReport{}, used: map[string]footprint{}, planned: map[string]int64{}, coming: p.coming(node)}
		p.disks[node] = d
	}
	for _, v := range d.coming {
		targets = append(slices.Clip(targets), v.Target)
	}
	var paths []string
	for _, target := range targets {
		if _, seen := d.at[target.Path]; !seen {
			paths = append(paths, target.Base, target.Path)
		}
	}
	var listings [][]wire.Base
	if sources = slices.DeleteFunc(slices.Clone(sources), func(v volume.Volume) bool { _, seen := d.used[v.Path]; return seen }); len(sources) > 0 {
		listings = task.Listings(sources)
	}
	for some := range slices.Chunk(paths, pathsAtOnce) {
		listings = append(listings, task.Listings(nil, some...)...)
	}
	for _, bases := range listings {
		result, err := p.Runner.Run(ctx, task.Observe(task.Plan, wire.Survey, node, bases, 0).Within(lookWithin), nil)
		if err != nil {
			return nil, fmt.Errorf("looking at the disks of %s: %w", node, err)
		}
		for _, base := range result.Report.Bases {
			d.at[base.Path] = base
			for dir, bytes := range base.Used {
				d.used[path.Join(base.Path, dir)] = footprint{stored: bytes, uncompressed: max(bytes, base.Apparent[dir])}
			}
		}
	}
	return d, nil
}

func (p *Planner) coming(name string) (volumes []move.Volume) {
	for _, record := range p.Cache.Volumes.Moves() {
		if m, err := move.Of(record); err == nil && m.Node == name {
			volumes = append(volumes, m.Volumes...)
		}
	}
	return volumes
}

func (p *Planner) used(ctx context.Context, source volume.Volume) (footprint, error) {
	d, err := p.disksOf(ctx, source.Node.Name, []volume.Volume{source}, nil)
	if err != nil {
		return footprint{}, err
	}
	used, ok := d.used[source.Path]
	if !ok {
		return used, fmt.Errorf("%s does not exist or cannot be read; is its disk mounted?", source.Where())
	}
	return used, nil
}
