package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/google/uuid"

	"local-path-provisioner/internal/admin"
	"local-path-provisioner/internal/admin/binding"
	"local-path-provisioner/internal/api/storageclass"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/creating"
)

// ImportOptions are what the admin says of the claims.
type ImportOptions struct {
	binding.Overrides
	// Claims are those to take from an export of several, or else the one name that the claim is to have. Without any, the file decides.
	Claims []string
	// Namespace, if set, outranks the one in the export. The session's counts only after that.
	Namespace string
	// Node, if set, gets the volumes.
	Node string
}

// Import is the plan for one new claim. Check it, Fill its Destination, and then Bind it.
type Import struct {
	binding.Binding
	Destination

	companions companions
}

// Bind gives the PV what the node has found, and stores it with its claim.
func (i *Import) Bind(ctx context.Context, s *admin.Session) error {
	if i.Filled.LimitID != "" {
		i.PV.Annotations[volume.AnnLimit] = i.Filled.LimitID
	}
	if i.Filled.Consistency == wire.Changed {
		i.PV.Annotations[volume.AnnCopy] = string(wire.Changed)
	}
	return i.Binding.Bind(ctx, s)
}

// draft is a new claim that has no place yet.
type draft struct {
	creating.Request
	listed
	recorded   volume.Recorded
	bound      bound
	companions companions
}

// PlanImport changes nothing. It puts each group on one node. It takes a nil header for a tar that is no export.
func PlanImport(ctx context.Context, s *admin.Session, o ImportOptions, header *wire.ExportHeader) (plans []*Import, err error) {
	groups, err := listedIn(header, o.Claims)
	if err != nil {
		return nil, err
	}
	inv, err := s.ListHolders(ctx)
	if err != nil {
		return nil, err
	}
	placer := newPlacer(s, inv)
	for _, group := range groups {
		var drafts []draft
		for _, l := range group {
			d, err := o.draft(ctx, s, inv, l)
			if err != nil {
				return nil, l.explain(err)
			}
			drafts = append(drafts, d)
		}
		for i, d := range drafts {
			plan, err := placer.plan(ctx, drafts, i, o.Node)
			if err != nil {
				return nil, d.explain(err)
			}
			plans = append(plans, plan)
		}
		if others := leftBehind(group); len(others) > 0 {
			s.Note("Warning: claim %s was exported together with %.600q. A database that spans them needs them all.", group[0].name, strings.Join(others, " "))
		}
	}
	if header != nil && len(header.Groups) > 0 {
		var names []string
		for _, plan := range plans {
			names = append(names, plan.For().Name)
		}
		for _, plan := range plans {
			plan.volume.Making.ImportedWith = names
		}
	}
	return plans, nil
}

func (o ImportOptions) draft(ctx context.Context, s *admin.Session, inv *admin.Inventory, l listed) (d draft, err error) {
	header := cmp.Or(l.header, &wire.ExportHeader{})
	claim, r, err := o.claimFrom(l.name, header.Claim, s.Namespace)
	if err != nil {
		return d, err
	}
	class, err := chooseClass(ctx, s, r.Class)
	if err != nil {
		return d, err
	}
	// A claim that gets the size it had could hold this data before, however the bytes are counted now.
	had, _ := volume.ParseRecorded(header.Claim)
	size := bound{size: r.Capacity, enforced: class.EnforceSize, anySize: l.header != nil && r.Capacity.Cmp(had.Capacity) >= 0, hint: "give a larger size with --size"}
	if err := size.check(header.UsedBytes); err != nil {
		return d, err
	}
	// Under another name it is a copy, which the old claim's workload will not use.
	var usedWith []string
	if claim.Name == r.Claim.Name {
		usedWith = header.UsedWith
	}
	d = draft{listed: l, recorded: r, bound: size, companions: findCompanions(ctx, s, inv, claim, usedWith)}
	d.Request, err = newRequest(s, claim, r, class)
	return d, err
}

func (d draft) dataBytes() int64 { return cmp.Or(d.header, &wire.ExportHeader{}).UsedBytes }

// at returns the plan for the volume that the draft has been given.
func (d draft) at(v volume.Volume, provisioner string) (plan *Import, err error) {
	v.HasMetadata = true
	plan = &Import{companions: d.companions}
	if plan.Binding, err = binding.New(v, d.recorded, d.Class, provisioner); err != nil {
		return nil, err
	}
	plan.Destination = Destination{DataBytes: d.dataBytes(), folder: d.folder, volume: plan.Volume, metadata: plan.Metadata, bound: d.bound}
	// An archive gives the directory its owner and mode, so a pattern that does not render is no reason to fail.
	plan.owner, _ = d.Subject().Owner(d.Class)
	return plan, nil
}

// claimFrom returns the new claim's name, and what the options and the export say of it.
func (o ImportOptions) claimFrom(name string, exported wire.Metadata, defaultNamespace string) (volume.Claim, volume.Recorded, error) {
	claim := volume.Claim{Namespace: cmp.Or(o.Namespace, exported.Claim.Namespace, defaultNamespace), Name: name}
	r, err := o.Over(exported)
	switch {
	case err != nil:
		return claim, r, fmt.Errorf("in the export's header, which flags outrank: %w", err)
	case !volume.ValidClaim(claim.Namespace, claim.Name):
		return claim, r, fmt.Errorf("%.300q is not a claim's namespace and name", claim)
	case r.Capacity.IsZero():
		return claim, r, errors.New("this tar is no export, so give the claim's size with --size")
	}
	return claim, r, nil
}

func chooseClass(ctx context.Context, s *admin.Session, name string) (storageclass.Class, error) {
	all, err := s.Classes(ctx)
	if err != nil {
		return storageclass.Class{}, err
	}
	return binding.Classes{Provisioner: s.Provisioner, All: all}.Choose(name, binding.AnyClass)
}

// newRequest checks the claim that will be made, as the controller checks one that exists.
func newRequest(s *admin.Session, claim volume.Claim, r volume.Recorded, class storageclass.Class) (creating.Request, error) {
	version, err := s.Version()
	if err != nil {
		return creating.Request{}, err
	}
	pv := "pvc-" + uuid.NewString()
	req, err := creating.NewRequest(version.Config, class, binding.NewClaim(claim, pv, r, class), pv)
	if _, noDirectory := errors.AsType[creating.PatternError](err); noDirectory {
		return req, fmt.Errorf("%w; the claim gets only the labels and annotations that an export records, so choose another class with --class", err)
	}
	return req, err
}
