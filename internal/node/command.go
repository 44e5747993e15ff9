// Package node is the `volume` command, which helper pods run on a node.
package node

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"local-path-provisioner/internal/api/wire"
)

// Command returns the `volume` command.
func Command() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "volume",
		Short:   "Work on a volume's directory (run by helper pods)",
		Example: `  VOL_DIR=/opt/local-path-provisioner/pvc-1 local-path-provisioner volume create`,
		// Every step can be repeated, so a signal may end it on the spot.
		PersistentPreRun: func(*cobra.Command, []string) { signal.Reset(os.Interrupt, syscall.SIGTERM) },
		// Without these, a step that an older image does not know would print help and count as done.
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(
		scriptCommand("create", "Make a volume's directory, as the default setup script does", createHelp, step.create),
		scriptCommand("delete", "Remove a volume's directory, as the default teardown script does", deleteHelp, step.delete),
	)
	for _, verb := range []wire.Verb{
		wire.Check, wire.Prepare, wire.Limit, wire.Unlimit, wire.Subpaths, wire.Copy, wire.Send, wire.Receive,
		wire.Rollback, wire.Move, wire.Remove, wire.Adopt, wire.Disown, wire.Survey, wire.Scan,
		wire.Subvolume, wire.Relimit, wire.Export, wire.Import, wire.Record, wire.Promote, wire.Verify, wire.Mark,
		wire.ExportGroup, wire.Thaw, wire.Watchdog, wire.Tidy, wire.MarkChanged, wire.TakeSnapshots, wire.RemoveSnapshot, wire.ListSnapshots,
	} {
		cmd.AddCommand(stepCommand(verb))
	}
	cmd.AddCommand(serveCommand())
	return cmd
}

// step is one run of a built-in verb.
type step struct {
	wire.Request
	requestFile, messageFile, sourceRoot, hostRoot string
	peerFile, nodeProc, listen                     string
	cgroups, runDir                                string
	streamPort                                     int
	out                                            io.Writer
	// ctx ends a step that runs inside the resident helper, and getenv has its variables.
	ctx    context.Context
	getenv func(string) string
	// network, if set, takes the place of TCP in a transfer.
	network wire.Network
	// result is what the step has to tell so far.
	result *wire.Result
}

func newStep() step {
	return step{ctx: context.Background(), getenv: os.Getenv, cgroups: wire.NodeCgroups, runDir: wire.NodeRun}
}

func (s *step) defineFiles(flags *pflag.FlagSet) {
	flags.StringVar(&s.requestFile, "request", cmp.Or(os.Getenv(wire.EnvRequestFile), wire.RequestFile), "file that holds the controller's request")
	flags.StringVar(&s.messageFile, "message-file", cmp.Or(os.Getenv(wire.EnvMessageFile), wire.MessageFile), "file that gets the result for the controller")
}

func (s *step) readRequest() error {
	data, err := os.ReadFile(s.requestFile)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(data, &s.Request); err != nil {
		return fmt.Errorf("read %s: %w", s.requestFile, err)
	}
	return nil
}

func stepCommand(verb wire.Verb) *cobra.Command {
	s := newStep()
	cmd := &cobra.Command{
		Use:          string(verb),
		Short:        "Run a built-in step of a helper pod",
		Hidden:       true,
		Args:         cobra.NoArgs,
		SilenceUsage: true,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := s.readRequest(); err != nil {
				return err
			}
			s.out = cmd.OutOrStdout()
			if verb == wire.Watchdog {
				var stop context.CancelFunc
				s.ctx, stop = signal.NotifyContext(s.ctx, os.Interrupt, syscall.SIGTERM)
				defer stop()
			}
			return s.run(verb)
		},
	}
	flags := cmd.Flags()
	s.defineFiles(flags)
	flags.StringVar(&s.sourceRoot, "source-root", wire.SourceRoot, "base directory of a copy's source")
	flags.StringVar(&s.hostRoot, "host-root", wire.HostRoot, "the node's root directory")
	flags.StringVar(&s.peerFile, "peer-file", wire.PeerFile, "file that names the other helper of a transfer")
	flags.StringVar(&s.nodeProc, "node-proc", wire.NodeProc, "the node's /proc")
	flags.StringVar(&s.cgroups, "node-cgroups", wire.NodeCgroups, "the node's /sys/fs/cgroup")
	flags.StringVar(&s.runDir, "node-run", wire.NodeRun, "the folder that has the node's record of pauses")
	flags.StringVar(&s.listen, "listen", fmt.Sprint(":", wire.TransferPort), "where a transfer's sender listens")
	flags.IntVar(&s.streamPort, "stream-port", wire.TransferPort, "where an export or an import listens, on loopback")
	return cmd
}

func serveCommand() *cobra.Command {
	var bases []string
	var standbys bool
	cmd := &cobra.Command{
		Use:          "serve",
		Short:        "Run a node's resident helper",
		Hidden:       true,
		Args:         cobra.NoArgs,
		SilenceUsage: true,
		RunE:         func(cmd *cobra.Command, _ []string) error { return serve(bases, standbys, cmd.OutOrStdout()) },
	}
	cmd.Flags().StringArrayVar(&bases, "base", nil, "a base path that is mounted under its own name")
	cmd.Flags().BoolVar(&standbys, "standby", false, "keep standbys up to date")
	return cmd
}
