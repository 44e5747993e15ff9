package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/google/uuid"
	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/config"
	"local-path-provisioner/internal/api/storageclass"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/cli/tarfile"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/ownership"
	"local-path-provisioner/internal/ownership/placement"
)

type importOptions struct {
	claimFlags
	file, node string
	// namespace is that of -n alone: the context's counts only after the one in the export.
	namespace string
	dryRun    bool
}

func (c *connection) importCommand() *cobra.Command {
	var o importOptions
	cmd := &cobra.Command{
		Use:   "import CLAIM --file FILE",
		Short: "Make a claim from an export, or from any tar of a directory",
		Long: `Make a claim from an export, as it was, or from any tar of a directory, which needs --size.
The claim is made only once all of its data is on the node's disk.`,
		Example: `  local-path-provisioner import data-db-0 --file db.tar.zst --node worker-2
  tar -C site -c . | local-path-provisioner import site -n shop --file - --size 5Gi`,
		Args: cobra.ExactArgs(1),
	}
	c.namespaceFlag(cmd, "the claim's namespace (default: as recorded)")
	fileFlag(cmd, &o.file, "the tar to read, or - for standard input; it may be compressed with zstd or gzip")
	cmd.Flags().StringVar(&o.node, "node", "", "the node for the volume (default: that of the claims that are used with this one, or else the one with the most space)")
	cmd.Flags().BoolVar(&o.dryRun, "dry-run", false, "say what would be made, and change nothing")
	o.define(cmd, policyRecorded)
	cmd.PreRunE = func(*cobra.Command, []string) error { return o.check() }
	return c.attach(cmd, func(ctx context.Context, s *session, args []string) error {
		o.namespace = c.overrides.Context.Namespace
		return interrupted(o.run(ctx, s, args[0]))
	})
}

func (o importOptions) run(ctx context.Context, s *session, name string) error {
	in, err := tarfile.Open(ctx, o.file, s.in)
	if err != nil {
		return err
	}
	defer in.Close()
	p, err := o.plan(ctx, s, name, in.Header)
	if err != nil {
		return err
	}
	if err := p.check(ctx, s, "it is never overwritten, so delete it first or import under another name"); err != nil {
		return err
	}
	if p.stream.UsedBytes > p.volume.Bytes {
		s.note("Warning: the data takes %s, more than the claim's request of %s. Class %s does not enforce sizes, so all of it is imported.",
			size(p.stream.UsedBytes), p.metadata.Size, p.volume.Class)
	}
	if o.dryRun {
		s.say("Would import to %s as %s", printable(p.volume.Where()), p.binding)
		s.warnIfApart(ctx, p)
		return nil
	}
	if err := s.fill(ctx, p, in); err != nil {
		return fmt.Errorf("claim %s was not imported: %w", p.volume.Claim, interrupted(err))
	}
	if err := p.bind(ctx, s); err != nil {
		return err
	}
	s.say("Imported to %s as %s", printable(p.volume.Where()), p.binding)
	s.warnIfApart(ctx, p)
	return nil
}

// importPlan is what an import makes, and how.
type importPlan struct {
	binding
	owner   volume.Owner
	stream  wire.Stream
	company company
}

// plan takes a nil header for a tar that is no export.
func (o importOptions) plan(ctx context.Context, s *session, name string, export *wire.ExportHeader) (p importPlan, err error) {
	header := cmp.Or(export, &wire.ExportHeader{})
	r, err := o.over(header.Claim)
	claim := volume.Claim{Namespace: cmp.Or(o.namespace, header.Claim.Claim.Namespace, s.namespace), Name: name}
	switch {
	case err != nil:
		return p, fmt.Errorf("in the export's header, which flags outrank: %w", err)
	case !volume.ValidClaim(claim.Namespace, claim.Name):
		return p, fmt.Errorf("%.300q is not a claim's namespace and name", claim)
	case r.Capacity.IsZero():
		return p, errors.New("this tar is no export, so give the claim's size with --size")
	}
	classes, err := s.install.Classes(ctx)
	if err != nil {
		return p, err
	}
	c, err := s.chooseClass(classes, r.Class, func(storagev1.StorageClass) bool { return true })
	if err != nil {
		return p, err
	}
	// A claim that gets the size it had could hold this data before, however the bytes are counted now.
	had, _ := volume.ParseRecorded(header.Claim)
	p.stream = wire.Stream{UsedBytes: header.UsedBytes, AnySize: export != nil && r.Capacity.Cmp(had.Capacity) >= 0}
	if header.UsedBytes > r.Capacity.Value() && (c.EnforceSize || !p.stream.AnySize) {
		return p, fmt.Errorf("the data takes %s, more than the claim's %s; give a larger size with --size", size(header.UsedBytes), &r.Capacity)
	}
	inv, err := s.listHolders(ctx)
	if err != nil {
		return p, err
	}
	// Under another name it is a copy, which the old claim's workload will not use.
	var usedWith []string
	if name == r.Claim.Name {
		usedWith = header.UsedWith
	}
	p.company = s.findCompany(ctx, inv, claim, usedWith)
	subject := storageclass.Subject{
		PVName: "pvc-" + uuid.NewString(),
		PVC:    metav1.ObjectMeta{Namespace: claim.Namespace, Name: name, Labels: r.Labels, Annotations: r.AnnotationsFor(claim)},
	}
	v, err := o.place(ctx, s, inv, p.company, c, subject, max(r.Capacity.Value(), header.UsedBytes))
	if err != nil {
		return p, err
	}
	// An archive gives the directory its owner and mode, so a pattern that does not render is no reason to fail.
	p.owner, _ = subject.Owner(c)
	p.binding, err = newBinding(v, r, c, s.install.Provisioner)
	return p, err
}

// place chooses node, base path and directory as the controller does for a class with Immediate binding.
func (o importOptions) place(ctx context.Context, s *session, inv *inventory, with company, c storageclass.Class, subject storageclass.Subject, bytes int64) (v volume.Volume, err error) {
	version, err := s.version()
	if err != nil {
		return v, err
	}
	storage, err := version.Config.Storage(c.Name)
	if err != nil {
		return v, err
	}
	dir, err := subject.Directory(c.PathPattern, c.Shareable)
	if err != nil {
		return v, fmt.Errorf("%w; the claim gets only the labels and annotations that an export records, so choose another class with --class", err)
	}
	sites, err := o.sites(inv, with, c, storage)
	if err != nil {
		return v, err
	}
	shared := storage.SharedFileSystemPath != ""
	choice, err := placement.New(inv, s, s.logger()).Place(ctx, placement.Request{Sites: sites, Shared: shared, Bytes: bytes, Choices: c.Choices})
	if err != nil {
		return v, err
	}
	choice.Done()
	v = volume.Volume{
		PV: subject.PVName, Claim: volume.Claim{Namespace: subject.PVC.Namespace, Name: subject.PVC.Name}, Class: c.Name,
		Shared: shared, Base: choice.Base, Choices: c.Choices, HasMetadata: true,
	}.On(choice.Node)
	if !shared {
		v.Node.LabelKey, v.Node.LabelValue = c.NodeAffinityKey, choice.Node.Labels[c.NodeAffinityKey]
	}
	if v.Path, err = volume.Join(v.Base, dir, version.Config.BasePaths()); err != nil {
		return v, err
	}
	return v, s.checkUnused(ctx, v)
}

func (o importOptions) sites(inv *inventory, with company, c storageclass.Class, storage config.Storage) ([]placement.Site, error) {
	if err := inv.checkNode(o.node); err != nil {
		return nil, err
	}
	node, named := inv.cache.Nodes.Get(o.node)
	switch placed := with.placed(inv); {
	case storage.SharedFileSystemPath != "":
		return []placement.Site{{Node: node, Bases: []string{storage.SharedFileSystemPath}}}, nil
	case named:
		site, err := placement.SiteOn(node, c, storage)
		return []placement.Site{site}, err
	case len(placed) > 0:
		site, err := siteBeside(inv, placed[0], c, storage)
		if err != nil {
			return nil, fmt.Errorf("this claim is used together with %s, where it cannot go: %w; choose a node with --node", placed[0], err)
		}
		return []placement.Site{site}, nil
	}
	sites, err := placement.Eligible(inv.cache.Nodes.List(), c, storage)
	return with.prefer(inv, sites), err
}

// siteBeside takes a node that is cordoned or tainted too, since the workload can run on no other.
func siteBeside(inv *inventory, other placedClaim, c storageclass.Class, storage config.Storage) (placement.Site, error) {
	node, _ := inv.cache.Nodes.Get(other.node)
	if !kube.Ready(node) {
		return placement.Site{}, errors.New("the node is not Ready")
	}
	return placement.SiteOn(node, c, storage)
}

// warnIfApart looks again, since another import may have chosen its node at the same time.
func (s *session) warnIfApart(ctx context.Context, p importPlan) {
	if p.volume.Shared || p.company.claims.Len() == 0 {
		return
	}
	inv, err := s.listHolders(ctx)
	if err != nil {
		s.noteUnknownCompany(p.volume.Claim, err)
		return
	}
	for _, other := range p.company.placed(inv) {
		if other.node != p.volume.Node.Name {
			s.note("Warning: claim %s on %s is used together with %s. No pod can mount both until `move` has joined them.", p.volume.Claim, p.volume.Node.Name, other)
		}
	}
}

// Allocated implements placement.Allocations.
func (inv *inventory) Allocated(node *corev1.Node) (stored, coming []volume.Volume) {
	for _, v := range inv.cache.OurVolumesOn(node) {
		if !v.IsArchive() {
			stored = append(stored, v)
		}
	}
	return stored, nil
}

// checkUnused also refuses a directory that a new claim could share or take over.
func (s *session) checkUnused(ctx context.Context, v volume.Volume) error {
	inv, err := s.listHolders(ctx)
	if err != nil {
		return err
	}
	d := ownership.Directory{Volume: v}
	if d, err = ownership.FindAliases(ctx, s, d, inv.owners.Lookalikes(d)); err != nil {
		return err
	}
	if err := inv.owners.Alone(d); err != nil {
		return fmt.Errorf("%w; import under another name, or to another node", err)
	}
	return nil
}

// fill makes the volume's directory from the archive, and notes on the PV what the node found. If it fails, it removes what there is.
func (s *session) fill(ctx context.Context, p importPlan, archive io.Reader) error {
	secret, key := wire.NewSecret()
	p.stream.Key = key
	progress := &meter{}
	progress.total.Store(p.stream.UsedBytes)
	guard := &task.Guard{Confirm: func(ctx context.Context) error { return s.checkUnused(ctx, p.volume) }}
	guard.Stream = task.Stream{Secret: secret, Use: func(conn io.ReadWriter) error {
		stream := wire.NewStreamWriter(conn)
		if _, err := io.Copy(progress.counting(stream), archive); err != nil {
			return err
		}
		return stream.Finish(wire.Progress{})
	}}
	done := s.busy(func() string { return "importing " + progress.String() })
	result, err := s.Run(ctx, task.ForImport(p.volume, p.owner, p.metadata, p.stream), guard)
	done()
	if err == nil && p.volume.EnforceSize && result.LimitID == "" {
		err = errors.New("the helper did not confirm a limit")
	}
	if err != nil {
		if result.Started {
			s.rollBackImport(ctx, p.volume)
		}
		return err
	}
	if result.LimitID != "" {
		p.pv.Annotations[volume.AnnLimit] = result.LimitID
	}
	if result.Consistency == wire.Changed {
		p.pv.Annotations[volume.AnnCopy] = string(wire.Changed)
		s.note("Warning: this export %s.", wire.Changed.Describe())
	}
	if result.Skipped > 0 {
		s.note("%d files had ACLs in text form, security labels or other attributes that are not kept.", result.Skipped)
	}
	if result.Dropped != "" {
		s.note("Warning: %s.", result.Dropped)
	}
	return nil
}

func (s *session) rollBackImport(ctx context.Context, v volume.Volume) {
	if _, err := s.Run(context.WithoutCancel(ctx), task.On(actionRemove, v, wire.Rollback).Within(time.Minute), nil); err != nil {
		s.note("A part may be left at %s, which `orphans` would list: %v", printable(v.Where()), err)
	}
}
