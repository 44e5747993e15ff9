package moving

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/copies"
	"local-path-provisioner/internal/ownership"
)

// This file plans the moves that copy nothing: to a disk that has been carried to another node, and to a copy that the admin has chosen.

func (p *Planner) finder() copies.Finder {
	return copies.Finder{Cache: p.Cache, Config: p.Config, Runner: p.Runner, For: string(task.Plan)}
}

func errOutdated(v volume.Volume) error {
	return fmt.Errorf("the disks are ahead of the cluster; choose among `copies %s -n %s` with `promote` first", v.Claim.Name, v.Claim.Namespace)
}

// prove refuses a source that is not the volume. It asks a node about all of its volumes at once, since an evacuation plans each.
func (p *Planner) prove(ctx context.Context, source volume.Volume) error {
	if pv, ok := p.Cache.Volumes.Get(source.PV); ok && volume.DiskStateOf(pv) == volume.Outdated {
		return errOutdated(source)
	}
	if _, asked := p.proofs[source.PV]; !asked {
		node, _ := p.Cache.Nodes.Get(source.Node.Name)
		volumes := p.finder().InUse(node)
		found := p.finder().Ask(ctx, []string{source.Node.Name}, volumes, nil)
		if p.proofs == nil {
			p.proofs = map[string]error{}
		}
		for _, v := range volumes {
			// A source that has not answered is proved by its sender.
			p.proofs[v.PV] = found.Proofs[v.PV]
		}
	}
	if err := p.proofs[source.PV]; err != nil {
		return fmt.Errorf("at %s, %w", source.Where(), err)
	}
	return nil
}

// adopt returns the volume's part in a move to a copy that exists. where is the path of that copy or of its base, or empty.
func (p *Planner) adopt(ctx context.Context, request move.Request, source volume.Volume, node *corev1.Node, where string) (v move.Volume, err error) {
	found := p.finder().Find(ctx, source)
	if request.Promote {
		v, err = p.chosen(ctx, source, node, where, found)
	} else {
		v, err = p.carried(ctx, source, node, where, found)
	}
	v.Target.Epoch = max(v.Target.Epoch, source.Epoch+1)
	for _, c := range found.Of(source.PV) {
		v.Target.Epoch = max(v.Target.Epoch, c.Epoch+1)
	}
	return v, err
}

func (p *Planner) chosen(ctx context.Context, source volume.Volume, node *corev1.Node, where string, found copies.Findings) (v move.Volume, err error) {
	chosen, err := choose(source, node.Name, where, found)
	if err != nil {
		return v, err
	}
	v.Source, v.Chosen = source, chosen.Describe()
	newer := func(c copies.Copy) bool { return c.Role == wire.Current && c.Epoch > chosen.Epoch }
	if chosen.Epoch < source.Epoch || slices.ContainsFunc(found.Of(source.PV), newer) {
		v.Chosen += "; it is an older copy, and lacks what has been written to the volume since"
	}
	if v.Target, err = p.targetFor(ctx, source, node, chosen); err != nil {
		return v, err
	}
	at := v.Target
	if at.Path = chosen.Path; chosen.Archived() {
		v.Archived = chosen.Path
	}
	if err := p.AloneButForItself(ownership.Directory{Volume: at}); err != nil {
		return v, err
	}
	v.Outranked, v.IsStandby = outranked(source, chosen, found), chosen.Role == wire.Standby
	v.RetiredStandby = p.standbyToKeep(source, chosen, found)
	return v, nil
}

// choose returns the one whole copy that a node has at a path.
func choose(source volume.Volume, node, where string, found copies.Findings) (copies.Copy, error) {
	there := slices.DeleteFunc(found.Of(source.PV), func(c copies.Copy) bool {
		return c.Node != node || where != "" && path.Clean(where) != c.Path && path.Clean(where) != c.Base
	})
	list := fmt.Sprintf("`copies %s -n %s`", source.Claim.Name, source.Claim.Namespace)
	switch {
	case len(there) == 0 && found.Unanswered[node] != nil:
		return copies.Copy{}, fmt.Errorf("looking at the disks of %s: %w", node, found.Unanswered[node])
	case len(there) == 0:
		return copies.Copy{}, fmt.Errorf("%s has no copy of volume %s; %s lists them", strings.TrimPrefix(where+" on ", " on ")+node, source.PV, list)
	case len(there) > 1:
		return copies.Copy{}, fmt.Errorf("%s has %d copies of it; choose among %s with --path", node, len(there), list)
	}
	switch c := there[0]; {
	case c.Partial:
		return c, fmt.Errorf("%s cannot be promoted: %s", c.Where(), c.Describe())
	case c.Empty && !c.HasMetadata:
		return c, fmt.Errorf("%s is empty and has no metadata file; is its disk mounted?", c.Where())
	case source.LimitID != "" && c.LimitID == "":
		return c, fmt.Errorf("%s has lost the volume's size limit; is its disk mounted with quotas?", c.Where())
	}
	return there[0], nil
}

// targetFor returns the volume as it will be at a copy. One from the archive gets the volume's usual path if that is free.
func (p *Planner) targetFor(ctx context.Context, source volume.Volume, node *corev1.Node, c copies.Copy) (volume.Volume, error) {
	dirs := []string{c.Dir}
	if c.Archived() {
		// The kubelet makes a hostPath PV's directory again, and a workload may have written there.
		dirs = []string{source.Dir(), volume.DefaultName(fmt.Sprintf("%s-%x", source.PV, c.Changed.Unix()), source.Claim.Namespace, source.Claim.Name)}
	}
	var refusals []error
	for _, dir := range dirs {
		there := source
		there.Base, there.Path = c.Base, path.Join(c.Base, dir)
		targets, err := p.places(there, node, c.Base)
		if err != nil {
			return source, err
		}
		target := targets[0]
		// The limit is on the disk, and comes with the copy.
		target.LimitID, target.EnforceSize = c.LimitID, c.LimitID != ""
		if c.Consistency == wire.Changed {
			target.Copy = wire.Changed
		}
		if !c.Archived() {
			return target, nil
		}
		if err = p.checkVacant(ctx, target); err == nil {
			return target, nil
		}
		refusals = append(refusals, err)
	}
	return source, errors.Join(refusals...)
}

func (p *Planner) checkVacant(ctx context.Context, target volume.Volume) error {
	d, err := p.disksOf(ctx, target.Node.Name, nil, []volume.Volume{target})
	if err != nil {
		return err
	}
	if !d.at[target.Path].Missing {
		return fmt.Errorf("%s exists already", target.Where())
	}
	return p.AloneButForItself(ownership.Directory{Volume: target})
}

// outranked returns the directory that the PV names, if that is or may be another copy than the chosen one.
func outranked(source volume.Volume, chosen copies.Copy, found copies.Findings) *volume.Volume {
	all := found.Of(source.PV)
	i := slices.IndexFunc(all, func(c copies.Copy) bool { return c.Is(source) })
	switch {
	case i >= 0 && !chosen.Is(source) && all[i].Identity != chosen.Identity:
		source.Epoch = max(source.Epoch, all[i].Epoch)
		return &source
	case i < 0 && found.Unanswered[source.Node.Name] != nil && source.Node.Name != chosen.Node:
		// It is retired when its node returns.
		return &source
	}
	return nil
}

// carried returns the one target that holds the volume's own data.
func (p *Planner) carried(ctx context.Context, source volume.Volume, node *corev1.Node, base string, others copies.Findings) (v move.Volume, err error) {
	targets, err := p.targets(source, node, base)
	if err != nil {
		return v, err
	}
	var bases []wire.Base
	for _, target := range targets {
		bases = append(bases, wire.Base{Path: target.Base, Only: []string{target.Dir()}})
	}
	result, err := p.Runner.Run(ctx, task.Observe(task.Plan, wire.Scan, node.Name, bases, 0).Within(lookWithin), nil)
	if err != nil {
		return v, fmt.Errorf("looking at the disks of %s: %w", node.Name, err)
	}
	var found []volume.Volume
	var refusals []error
	for i, report := range result.Report.Bases {
		target := targets[i]
		err := checkCarried(source, target, report)
		if err == nil {
			err = checkNewest(source, target, report.Found[0], others)
		}
		if err == nil {
			err = p.checkFree(target)
		}
		if err != nil {
			refusals = append(refusals, err)
			continue
		}
		// The limit is on the disk, and has come with it.
		target.LimitID, target.EnforceSize = report.Found[0].LimitID, report.Found[0].LimitID != ""
		found = append(found, target)
	}
	switch len(found) {
	case 0:
		return v, errors.Join(refusals...)
	case 1:
		return move.Volume{Source: source, Target: found[0]}, nil
	}
	return v, fmt.Errorf("both %s and %s hold it; choose one with --to-path", found[0].Path, found[1].Path)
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
		return fmt.Errorf("%s is an unfinished copy; `copies %s -n %s` says whether `promote` can use it", target.Where(), source.Claim.Name, source.Claim.Namespace)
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

// checkNewest refuses a copy that is older than the PV, or than another copy.
func checkNewest(source, target volume.Volume, found wire.Found, others copies.Findings) error {
	var m wire.Metadata
	if found.Metadata != nil {
		m = *found.Metadata
	}
	var why string
	if m.CopyRole() != wire.Current || m.Epoch < source.Epoch {
		why = fmt.Sprintf("it is %s at epoch %d, and the volume is current at epoch %d", m.CopyRole(), m.Epoch, source.Epoch)
	}
	if m.Epoch > source.Epoch {
		// The workload may have gone on with the copy that the PV names, so neither is known to have all the data.
		return fmt.Errorf("the disks are ahead of the cluster: %s is at epoch %d, and the PV knows epoch %d; if you want its data, run `%s`",
			target.Where(), m.Epoch, source.Epoch, copies.PromoteCommand(source.Claim, copies.Copy{Node: target.Node.Name, Path: target.Path}))
	}
	for _, c := range others.Of(source.PV) {
		// Copies of one epoch were made by hand or by an earlier release, and only their last changes rank them.
		inUse := c.Is(source) && others.Proofs[source.PV] == nil && c.Identity != found.Identity
		if c.Epoch > m.Epoch && !c.Partial || c.Epoch == m.Epoch && inUse && c.Changed.After(found.Changed) {
			why = c.Where() + " is newer"
		}
	}
	if why == "" {
		return nil
	}
	return fmt.Errorf("%s is an older copy: %s; if you want its data all the same, run `%s`", target.Where(), why,
		copies.PromoteCommand(source.Claim, copies.Copy{Node: target.Node.Name, Path: target.Path}))
}
