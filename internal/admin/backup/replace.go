package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilrand "k8s.io/apimachinery/pkg/util/rand"

	"local-path-provisioner/internal/admin"
	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/storageclass"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/moving"
)

// Replacement is the plan for new data under a claim that exists. Its directory is filled as an incoming copy of the claim's
// volume, while the workload runs. The controller then promotes it, as for the command promote.
type Replacement struct {
	Destination
	// Old is the volume as it is now.
	Old volume.Volume
}

// Replacements are those that switch at the same time.
type Replacements []*Replacement

// Promotion returns the request that points the claims at their new directories, and the PV that it goes on.
func (r Replacements) Promotion() (pv string, request move.Request) {
	var paths []string
	for _, replacement := range r {
		paths = append(paths, replacement.volume.Path)
	}
	return r[0].Old.PV, move.Promotion(r[0].volume.Node.Name, r.pvs(), paths)
}

// PlanReplace changes nothing. It takes a nil header for a tar that is no export.
func PlanReplace(ctx context.Context, s *admin.Session, p *moving.Planner, o ImportOptions, header *wire.ExportHeader) (plans []Replacements, err error) {
	groups, err := listedIn(header, o.Claims)
	if err != nil {
		return nil, err
	}
	id := utilrand.String(5)
	for _, group := range groups {
		var plan Replacements
		for _, l := range group {
			r, err := o.replacement(ctx, s, p, l, id)
			if err != nil {
				return nil, err
			}
			if len(plan) > 0 && plan[0].volume.Node.Name != r.volume.Node.Name {
				return nil, fmt.Errorf("claim %s is at %s and claim %s at %s, though they were exported together; name one node for both with --node",
					plan[0].For(), plan[0].Old.Where(), r.For(), r.Old.Where())
			}
			plan = append(plan, r)
		}
		plans = append(plans, plan)
	}
	for _, plan := range plans {
		if err := plan.CheckCompanions(p); err != nil {
			return nil, err
		}
		plan.warnIfOthersKeepTheirs(s, p, slices.Concat(plans...))
	}
	return plans, nil
}

func (o ImportOptions) replacement(ctx context.Context, s *admin.Session, p *moving.Planner, l listed, id string) (*Replacement, error) {
	header := cmp.Or(l.header, &wire.ExportHeader{})
	name := volume.Claim{Namespace: cmp.Or(o.Namespace, header.Claim.Claim.Namespace, s.Namespace), Name: l.name}
	pv, ok := p.Cache.VolumeOfClaim(name.String())
	if !ok {
		return nil, fmt.Errorf("there is no claim %.600q with a volume to replace; import it without --replace, or name only the claims that exist", name)
	}
	if volume.FromPV(pv).Shared {
		return nil, fmt.Errorf("claim %s is on a shared filesystem, where a volume has only one directory; delete the claim, and import it without --replace", name)
	}
	old, err := p.Source(pv.Name, true)
	if err != nil {
		return nil, err
	}
	claim, err := s.Client.CoreV1().PersistentVolumeClaims(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	v, err := p.Incoming(ctx, old, cmp.Or(o.Node, old.Node.Name), id, header.UsedBytes)
	if errors.Is(err, moving.ErrNodeDown) && o.Node == "" {
		return nil, fmt.Errorf("claim %s: %w; name another with --node", name, err)
	} else if err != nil {
		return nil, fmt.Errorf("claim %s: %w", name, err)
	}
	r := &Replacement{Old: old, Destination: Destination{
		DataBytes: header.UsedBytes, folder: l.folder, volume: v, metadata: v.Metadata(volume.OptionsOf(pv), claim.ObjectMeta),
		bound: bound{size: *pv.Spec.Capacity.Storage(), enforced: v.EnforceSize, anySize: l.header != nil, hint: "expand the claim first"},
	}}
	r.metadata.Standing = wire.Standing{Role: wire.Incoming, Epoch: old.Epoch, Move: id}
	// An archive gives the directory its owner and mode, so a pattern that does not render is no reason to fail.
	class, _ := moving.Class(p.Cache, old)
	r.owner, _ = storageclass.Subject{PVName: old.PV, PVC: claim.ObjectMeta}.Owner(class)
	if err := r.check(r.DataBytes); err != nil {
		return nil, fmt.Errorf("claim %s: %w", name, err)
	}
	return r, nil
}

func (r Replacements) pvs() (names []string) {
	for _, replacement := range r {
		names = append(names, replacement.Old.PV)
	}
	return names
}

// CheckCompanions refuses a change of node that another claim would have to make too. A promotion would give that whatever old copy it has there.
func (r Replacements) CheckCompanions(p *moving.Planner) error {
	node := r[0].volume.Node.Name
	if !slices.ContainsFunc(r.pvs(), func(pv string) bool { return p.NodeOf(pv) != node }) {
		return nil
	}
	for _, other := range p.LeftOut(r.pvs()) {
		if p.NodeOf(other.PV) != node {
			return fmt.Errorf("claim %s is used together with %s, which would not get to %s with it; replace both from one export, or `move` them there first",
				r[0].For(), other.Claim, node)
		}
	}
	return nil
}

func (r Replacements) warnIfOthersKeepTheirs(console admin.Console, p *moving.Planner, all Replacements) {
	var others []string
	for _, other := range p.LeftOut(r.pvs()) {
		if !slices.Contains(all.pvs(), other.PV) {
			others = append(others, other.Claim.String())
		}
	}
	if len(others) > 0 {
		console.Note("Warning: claim %s is used together with %s, whose data is not replaced. A database that spans them may not start.", r[0].For(), strings.Join(others, ", "))
	}
}
