// Package backup exports a volume as a tar, and imports one as a new claim.
package backup

import (
	"context"
	"fmt"
	"io"
	"strings"

	"local-path-provisioner/internal/admin"
	"local-path-provisioner/internal/admin/backup/tarfile"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/kube"
)

// Meter follows a stream, and words how far it has come.
type Meter interface {
	fmt.Stringer
	// Expect gives the bytes that are to come.
	Expect(total int64)
	// Counting returns a writer whose bytes count.
	Counting(to io.Writer) io.Writer
}

// Export is the plan for saving one volume.
type Export struct {
	// RequireConsistent has the export fail if files changed while they were read.
	RequireConsistent bool

	bound    kube.Bound
	usedWith []string
}

// PlanExport finds a claim's volume, and the claims that are used with it.
func PlanExport(ctx context.Context, s *admin.Session, claim volume.Claim) (Export, error) {
	inv, err := s.ListVolumes(ctx)
	if err != nil {
		return Export{}, err
	}
	bound, err := s.Bound(ctx, inv, claim)
	if err != nil {
		return Export{}, err
	}
	return Export{bound: bound, usedWith: usedWith(ctx, s, inv, claim)}, nil
}

// maxUsedWith keeps the names well inside what a helper pod's request can carry.
const maxUsedWith = 100

// usedWith returns the names of the claims that an import should find this one's node by.
// A backup is made without them rather than not at all.
func usedWith(ctx context.Context, s *admin.Session, inv *admin.Inventory, claim volume.Claim) (names []string) {
	if err := inv.Cache.ListClaims(ctx, s.Client); err != nil {
		noteUnknownCompanions(s, claim, err)
		return nil
	}
	for _, key := range findCompanions(ctx, s, inv, claim, nil).claims {
		names = append(names, strings.TrimPrefix(key, claim.Namespace+"/"))
	}
	return names[:min(len(names), maxUsedWith)]
}

// Run writes the tar, and returns what the node said at its end.
func (e Export) Run(ctx context.Context, s *admin.Session, out io.Writer, meter Meter) (wire.Progress, error) {
	secret, key := wire.NewSecret()
	var trailer wire.Progress
	export := task.ForExport(e.bound.Volume, e.bound.Metadata, wire.Stream{Key: key, RequireConsistent: e.RequireConsistent, UsedWith: e.usedWith})
	export.Stream = task.Stream{Secret: secret, Use: func(conn io.ReadWriter) error {
		stream := wire.NewStreamReader(conn)
		archive, header, err := tarfile.Inspect(stream)
		if err != nil {
			return err
		}
		if header != nil {
			meter.Expect(header.UsedBytes)
		}
		_, err = io.Copy(meter.Counting(out), archive)
		trailer = stream.Trailer
		return err
	}}
	done := s.Busy(func() string { return "exporting " + meter.String() })
	defer done()
	if _, err := s.Run(ctx, export, e.bound.Guard(s.Client)); err != nil {
		return wire.Progress{}, err
	}
	return trailer, nil
}
