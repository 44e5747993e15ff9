// Command local-path-provisioner gives Kubernetes pods storage on their own node's disk.
package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"

	"local-path-provisioner/internal/api/options"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/cli"
	"local-path-provisioner/internal/cli/validate"
	"local-path-provisioner/internal/controller"
	"local-path-provisioner/internal/helperpod/podspec"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/node"
)

// version is set by the build.
var version = "dev"

func main() {
	// The admin's commands report errors themselves, and the controller sets its own log.
	controller.LogLibrariesTo(controller.NewLogger(io.Discard, "text", false))
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := rootCommand(os.Args[0]).ExecuteContext(ctx)
	stop()
	if err != nil {
		if _, logged := err.(loggedError); !logged { //nolint:errorlint // Only startCommand returns it, unwrapped.
			fmt.Fprintln(os.Stderr, err)
		}
		os.Exit(1)
	}
}

// loggedError has been written to the log, in the log's format.
type loggedError struct{ error }

func rootCommand(program string) *cobra.Command {
	root := &cobra.Command{
		Use:           task.Binary,
		Short:         "Give Kubernetes pods storage on their own node's disk",
		Version:       version,
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	debug := root.PersistentFlags().BoolP("debug", "d", false, "log more")
	options.Variable(root.PersistentFlags().Lookup("debug"), "RANCHER_DEBUG")
	start, onNode := startCommand(debug), node.Command()
	root.AddCommand(start, onNode, validate.Command(), versionCommand())
	root.AddCommand(cli.Commands(newAdminRunner)...)
	if strings.HasPrefix(filepath.Base(program), "kubectl-") {
		root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: pluginName}
		start.Hidden, onNode.Hidden = true, true
		renameInExamples(root)
	}
	return root
}

// pluginName is how the binary is called when it is installed as a kubectl plugin.
const pluginName = "kubectl local-path"

func renameInExamples(command *cobra.Command) {
	command.Example = strings.ReplaceAll(command.Example, " "+task.Binary+" ", " "+pluginName+" ")
	for _, child := range command.Commands() {
		renameInExamples(child)
	}
}

func versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "version",
		Short:   "Print this program's version",
		Example: "  local-path-provisioner version",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			_, err := fmt.Fprintln(command.OutOrStdout(), command.Root().DisplayName(), "version", version)
			return err
		},
	}
}

func startCommand(debug *bool) *cobra.Command {
	var flags options.Start
	command := &cobra.Command{
		Use:     "start",
		Short:   "Run the controller",
		Example: "  local-path-provisioner start --config /etc/config/config.json --leader-elect",
		RunE: func(command *cobra.Command, extra []string) error {
			if err := options.FromEnvironment(command.Flags(), os.Getenv); err != nil {
				return err
			}
			if err := flags.Validate(); err != nil {
				return err
			}
			log := controller.NewLogger(command.ErrOrStderr(), flags.LogFormat, *debug)
			controller.LogLibrariesTo(log)
			if len(extra) > 0 {
				log.WithField("arguments", extra).Warn("Ignoring arguments that are not flags")
			}
			if err := runController(command.Context(), flags, log); err != nil && command.Context().Err() == nil {
				for line := range strings.Lines(err.Error()) {
					log.Error(strings.TrimSpace(line))
				}
				return loggedError{err}
			}
			return nil
		},
	}
	flags.Define(command.Flags())
	return command
}

// runController works until ctx ends.
func runController(ctx context.Context, flags options.Start, log logrus.FieldLogger) error {
	process, err := controller.Start(ctx, flags, version, log)
	if err != nil {
		return err
	}
	return process.Lead(ctx, podspec.Slug(flags.ProvisionerName), func(ctx context.Context) { lead(ctx, process) })
}

// lead provisions and deletes volumes for as long as this replica is the leader.
func lead(ctx context.Context, process *controller.Process) {
	cache := kube.NewCache(process.Client, process.Log, process.Flags.ProvisionerName)
	cache.CapacityProvisioner = process.Flags.CapacityProvisioner
	if process.Snapshots != nil {
		cache.Snapshots = kube.NewSnapshots(process.Snapshots, process.Log)
	}
	c := controller.New(process, cache, newHelperPods(process, cache))
	janitor := newJanitor(c)
	c.Run(ctx, provisioner{c, janitor}, janitor.run)
}
