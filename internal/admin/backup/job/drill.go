package job

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/dustin/go-humanize/english"

	"local-path-provisioner/internal/admin"
	"local-path-provisioner/internal/admin/backup"
	"local-path-provisioner/internal/admin/backup/tarfile"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/kube"
)

// errNoScratch says nothing against a backup, so it holds back no removal of older ones.
var errNoScratch = errors.New("there is no place for a scratch claim")

func (r *run) drillIfDue(ctx context.Context, one saved) {
	if !r.Drill || ctx.Err() != nil || !slices.ContainsFunc(one.claims, r.drillDue) {
		return
	}
	began := time.Now()
	digests, err := r.drill(ctx, one)
	if err != nil && ctx.Err() != nil {
		return
	}
	if err != nil {
		r.fail(fmt.Errorf("the drill of %s failed: %w", one.group, err))
		r.recordFailure(ctx, one.claims, volume.AnnDrillFailure, err)
		for _, c := range one.claims {
			if !errors.Is(err, errNoScratch) {
				r.trusted.Delete(c.PV.Name)
			}
		}
		return
	}
	for _, c := range one.claims {
		record := volume.Backup{Time: began, ID: one.backup.ID, Claim: c.volume.Claim.String()}
		r.record(ctx, c, kube.Fields{volume.AnnLastDrill: record.Encode(), volume.AnnDrillFailure: nil})
		r.Session.Note("The drill of claim %s has passed: backup %s was restored, and is the same when read back: %s.",
			c.volume.Claim, one.backup.ShortID(), describe(digests[c.Name]))
	}
}

// drillDue allows for a run that begins a little earlier in its day than the one of the last drill.
func (r *run) drillDue(c *Claim) bool {
	last, passed := volume.LastDrill(c.PV)
	_, failed := volume.FailureIn(c.PV, volume.AnnDrillFailure)
	return !passed || failed || time.Since(last.Time) >= r.DrillInterval-r.DrillInterval/20
}

// drill takes one claim at a time, so that it needs space only for the largest.
func (r *run) drill(ctx context.Context, one saved) (map[string]tarfile.Digest, error) {
	digests := map[string]tarfile.Digest{}
	err := backup.Read(ctx, r.repository, one.backup, func(in *tarfile.Input) error {
		return in.Each(func(claim tarfile.Claim) (err error) {
			// A filesystem that compresses counts fewer bytes than the tar has.
			digests[claim.Header.Folder], err = r.drillClaim(ctx, claim, max(claim.Header.UsedBytes, one.backup.Bytes))
			return err
		})
	})
	return digests, err
}

func (r *run) drillClaim(ctx context.Context, claim tarfile.Claim, dataBytes int64) (want tarfile.Digest, err error) {
	scratch, err := backup.PlanScratch(ctx, r.Session, claim.Header.Claim.StorageClass, dataBytes, r.Self)
	if err != nil {
		return want, fmt.Errorf("%w: %w", errNoScratch, err)
	}
	defer func() { r.fail(backup.SweepScratch(context.WithoutCancel(ctx), r.Session, r.Self)) }()

	want, err = digestOf(
		func(to io.Writer) error { return scratch.Fill(ctx, r.Session, io.TeeReader(claim, to), r.NewMeter()) },
		func(from io.Reader) (tarfile.Digest, error) {
			return tarfile.Claim{Reader: from, Header: claim.Header}.Digest()
		},
	)
	if err != nil {
		return want, fmt.Errorf("restoring claim %s: %w", claim.Header.Folder, err)
	}
	got, err := r.readBack(ctx, scratch)
	if err != nil {
		return want, fmt.Errorf("reading back claim %s: %w", claim.Header.Folder, err)
	}
	if got != want {
		return want, fmt.Errorf("what was restored of claim %s differs from the backup: it has %s, and the backup %s", claim.Header.Folder, describe(got), describe(want))
	}
	return want, nil
}

func (r *run) readBack(ctx context.Context, scratch backup.Scratch) (tarfile.Digest, error) {
	export, err := backup.PlanGroupExport(ctx, r.Session, []string{scratch.Name()})
	if err != nil {
		return tarfile.Digest{}, err
	}
	write := func(to io.Writer) error {
		_, err := export.Run(ctx, r.Session, to, r.NewMeter())
		return err
	}
	return digestOf(write, func(from io.Reader) (digest tarfile.Digest, err error) {
		in, err := tarfile.OpenStream(ctx, "the scratch claim", from)
		if err != nil {
			return digest, err
		}
		err = in.Each(func(claim tarfile.Claim) (err error) {
			digest, err = claim.Digest()
			return err
		})
		return digest, err
	})
}

// digestOf gives read what write writes. If either fails, the other does with the same error.
func digestOf(write func(io.Writer) error, read func(io.Reader) (tarfile.Digest, error)) (tarfile.Digest, error) {
	from, to := io.Pipe()
	written := make(chan error, 1)
	go func() {
		err := write(to)
		to.CloseWithError(err)
		written <- err
	}()
	digest, readErr := read(from)
	from.CloseWithError(readErr)
	if err := <-written; err != nil {
		return digest, err
	}
	return digest, readErr
}

func describe(d tarfile.Digest) string {
	return fmt.Sprintf("%s with %s", english.Plural(int(d.Files), "file", ""), admin.Size(d.Bytes))
}
