package moving

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"

	corev1 "k8s.io/api/core/v1"
	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
)

func (p *Planner) adopt(ctx context.Context, _ move.Request, source volume.Volume, node *corev1.Node, base string) (v move.Volume, err error) {
	targets, err := p.targets(source, node, base)
	if err != nil {
		return v, err
	}
	v.Source = source
	v.Target, err = p.findCarried(ctx, source, targets)
	return v, err
}

func (p *Planner) prove(context.Context, volume.Volume) error { return nil }

// findCarried returns the one target that holds the volume's own data.
func (p *Planner) findCarried(ctx context.Context, source volume.Volume, targets []volume.Volume) (volume.Volume, error) {
	var bases []wire.Base
	for _, target := range targets {
		bases = append(bases, wire.Base{Path: target.Base, Only: []string{target.Dir()}})
	}
	result, err := p.Runner.Run(ctx, task.Observe(actionPlan, wire.Scan, targets[0].Node.Name, bases, 0).Within(lookWithin), nil)
	if err != nil {
		return source, fmt.Errorf("looking at the disks of %s: %w", targets[0].Node.Name, err)
	}
	var found []volume.Volume
	var refusals []error
	for i, report := range result.Report.Bases {
		target := targets[i]
		if err := cmp.Or(checkCarried(source, target, report), p.checkFree(target)); err != nil {
			refusals = append(refusals, err)
			continue
		}
		// The limit is on the disk, and has come with it.
		target.LimitID, target.EnforceSize = report.Found[0].LimitID, report.Found[0].LimitID != ""
		found = append(found, target)
	}
	switch len(found) {
	case 0:
		return source, errors.Join(refusals...)
	case 1:
		return found[0], nil
	}
	return source, fmt.Errorf("both %s and %s hold it; choose one with --to-path", found[0].Path, found[1].Path)
}

func checkCarried(source, target volume.Volume, report wire.BaseReport) error {
	if report.Error != "" {
		return fmt.Errorf("cannot look at %s: %q", target.Where(), report.Error)
	}
	if len(report.Found) == 0 {
		return fmt.Errorf("%s does not exist; is its disk mounted?", target.Where())
	}
	switch found := report.Found[0]; {
	case found.UnfinishedCopy:
		return fmt.Errorf("%s is an unfinished copy", target.Where())
	case source.LimitID != "" && found.LimitID == "":
		return fmt.Errorf("%s has lost the volume's size limit; is its disk mounted with quotas?", target.Where())
	case found.Metadata != nil && found.Metadata.PV != source.PV:
		return fmt.Errorf("%s belongs to volume %.100q, by its metadata file", target.Where(), found.Metadata.PV)
	case found.Metadata == nil && found.Empty:
		return fmt.Errorf("%s is empty; is its disk mounted?", target.Where())
	case found.Metadata == nil && source.HasMetadata:
		return fmt.Errorf("%s lacks the volume's metadata file; bring %s along", target.Where(), path.Join(source.Base, wire.MetadataDir, source.Dir()))
	}
	return nil
}
