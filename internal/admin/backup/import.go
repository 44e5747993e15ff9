package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/google/uuid"

	"local-path-provisioner/internal/admin"
	"local-path-provisioner/internal/admin/binding"
	"local-path-provisioner/internal/api/storageclass"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/creating"
)

// ImportOptions are what the admin says of the new claim.
type ImportOptions struct {
	binding.Overrides
	Claim string
	// Namespace, if set, outranks the one in the export. The session's counts only after that.
	Namespace string
	// Node, if set, gets the volume.
	Node string
}

// Import is the plan for one new claim. Check it, Fill its directory, and then Bind it.
type Import struct {
	binding.Binding
	// DataBytes is what the export's header says that the data takes, or 0.
	DataBytes int64

	// anySize says that the data is taken even if it is more than the claim's request.
	anySize    bool
	owner      volume.Owner
	companions companions
}

// PlanImport changes nothing. It takes a nil header for a tar that is no export.
func PlanImport(ctx context.Context, s *admin.Session, o ImportOptions, export *wire.ExportHeader) (Import, error) {
	header := cmp.Or(export, &wire.ExportHeader{})
	claim, r, err := o.claimFrom(header.Claim, s.Namespace)
	if err != nil {
		return Import{}, err
	}
	class, err := chooseClass(ctx, s, r.Class)
	if err != nil {
		return Import{}, err
	}
	// A claim that gets the size it had could hold this data before, however the bytes are counted now.
	had, _ := volume.ParseRecorded(header.Claim)
	plan := Import{DataBytes: header.UsedBytes, anySize: export != nil && r.Capacity.Cmp(had.Capacity) >= 0}
	if plan.DataBytes > r.Capacity.Value() && (class.EnforceSize || !plan.anySize) {
		return Import{}, fmt.Errorf("the data takes %s, more than the claim's %s; give a larger size with --size", admin.Size(plan.DataBytes), &r.Capacity)
	}

	inv, err := s.ListHolders(ctx)
	if err != nil {
		return Import{}, err
	}
	// Under another name it is a copy, which the old claim's workload will not use.
	var usedWith []string
	if claim.Name == r.Claim.Name {
		usedWith = header.UsedWith
	}
	plan.companions = findCompanions(ctx, s, inv, claim, usedWith)

	req, err := newRequest(s, claim, r, class)
	if err != nil {
		return Import{}, err
	}
	v, err := plan.place(ctx, s, inv, req, o.Node)
	if err != nil {
		return Import{}, err
	}
	v.HasMetadata = true
	// An archive gives the directory its owner and mode, so a pattern that does not render is no reason to fail.
	plan.owner, _ = req.Subject().Owner(class)
	plan.Binding, err = binding.New(v, r, class, s.Provisioner)
	return plan, err
}

// claimFrom returns the new claim's name, and what the options and the export say of it.
func (o ImportOptions) claimFrom(exported wire.Metadata, defaultNamespace string) (volume.Claim, volume.Recorded, error) {
	claim := volume.Claim{Namespace: cmp.Or(o.Namespace, exported.Claim.Namespace, defaultNamespace), Name: o.Claim}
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
