package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/sets"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/cli/tarfile"
)

type exportOptions struct {
	file              string
	requireConsistent bool
}

func (c *connection) exportCommand() *cobra.Command {
	var o exportOptions
	cmd := &cobra.Command{
		Use:   "export CLAIM --file FILE",
		Short: "Save a volume, and what is needed to make its claim again, as a tar",
		Long: `Save a volume, and what is needed to make its claim again, as a tar. The workload keeps running.
A btrfs subvolume is read from a snapshot. For any other volume, the output says whether files changed while they were read.`,
		Example: `  local-path-provisioner export data-db-0 -n shop --file db.tar.zst
  restic backup --stdin-filename db.tar --stdin-from-command -- local-path-provisioner export data-db-0 -n shop --file -`,
		Args: cobra.ExactArgs(1),
	}
	c.namespaceFlag(cmd, "the claim's namespace")
	fileFlag(cmd, &o.file, "the file to write, or - for standard output; a name that ends in .zst or .gz is compressed")
	cmd.Flags().BoolVar(&o.requireConsistent, "require-consistent", false, "fail if files changed while they were read")
	return c.attach(cmd, func(ctx context.Context, s *session, args []string) error {
		claim := volume.Claim{Namespace: s.namespace, Name: args[0]}
		if err := o.run(ctx, s, claim); err != nil {
			return fmt.Errorf("claim %s was not exported: %w", claim, interrupted(err))
		}
		return nil
	})
}

func fileFlag(cmd *cobra.Command, file *string, usage string) {
	cmd.Flags().StringVarP(file, "file", "f", "", usage)
	_ = cmd.MarkFlagRequired("file") // It fails only for a flag that cmd lacks.
}

func interrupted(err error) error {
	if errors.Is(err, context.Canceled) {
		return errors.New("interrupted")
	}
	return err
}

func (o exportOptions) run(ctx context.Context, s *session, claim volume.Claim) error {
	inv, err := s.listVolumes(ctx)
	if err != nil {
		return err
	}
	b, err := s.bound(ctx, inv, claim)
	if err != nil {
		return err
	}
	usedWith := s.usedWith(ctx, inv, claim)
	out, err := tarfile.Create(o.file, s.out)
	if err != nil {
		return err
	}
	secret, key := wire.NewSecret()
	progress, guard := &meter{}, b.Guard(s.client)
	var result wire.Progress
	guard.Stream = task.Stream{Secret: secret, Use: func(conn io.ReadWriter) error {
		stream := wire.NewStreamReader(conn)
		archive, header, err := tarfile.Inspect(stream)
		if err != nil {
			return err
		}
		if header != nil {
			progress.total.Store(header.UsedBytes)
		}
		_, err = io.Copy(progress.counting(out), archive)
		result = stream.Trailer
		return err
	}}
	start, done := time.Now(), s.busy(func() string { return "exporting " + progress.String() })
	_, err = s.Run(ctx, task.ForExport(b.Volume, b.Metadata, wire.Stream{Key: key, RequireConsistent: o.requireConsistent, UsedWith: usedWith}), guard)
	done()
	if err != nil {
		return errors.Join(err, out.Abort())
	}
	if err := out.Commit(); err != nil {
		return err
	}
	if result.Skipped > 0 {
		s.note("Sockets cannot be kept in a tar, so %d are left out.", result.Skipped)
	}
	if result.Dropped != "" {
		s.note("After an import, %s.", result.Dropped)
	}
	s.note("Exported claim %s: %s in %s. The copy %s.", claim, size(result.Sent), time.Since(start).Round(time.Second), result.Consistency.Describe())
	return nil
}

// maxUsedWith keeps the names well inside what a helper pod's request can carry.
const maxUsedWith = 100

// usedWith returns the names of the claims that an import should find this one's node by.
// A backup is made without them rather than not at all.
func (s *session) usedWith(ctx context.Context, inv *inventory, claim volume.Claim) (names []string) {
	if err := inv.cache.ListClaims(ctx, s.client); err != nil {
		s.noteUnknownCompany(claim, err)
		return nil
	}
	for _, key := range sets.List(s.findCompany(ctx, inv, claim, nil).claims) {
		names = append(names, strings.TrimPrefix(key, claim.Namespace+"/"))
	}
	return names[:min(len(names), maxUsedWith)]
}
