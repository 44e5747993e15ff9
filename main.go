// Command local-path-provisioner gives Kubernetes pods storage on their own node's disk.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"local-path-provisioner/internal/admin"
	"local-path-provisioner/internal/logging"
	"local-path-provisioner/internal/nodecmd"
	"local-path-provisioner/internal/options"
	"local-path-provisioner/internal/podspec"
	"local-path-provisioner/internal/validate"
)

// version is set by the build.
var version = "dev"

func main() {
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
		Use:           podspec.Binary,
		Short:         "Give Kubernetes pods storage on their own node's disk",
		Version:       version,
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	if strings.HasPrefix(filepath.Base(program), "kubectl-") {
		root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl local-path"}
	}
	debug := root.PersistentFlags().BoolP("debug", "d", false, "log more")
	options.Variable(root.PersistentFlags().Lookup("debug"), "RANCHER_DEBUG")
	root.AddCommand(startCommand(debug), nodecmd.Command(), validate.Command())
	root.AddCommand(admin.Commands(newAdminRunner)...)
	return root
}

func startCommand(debug *bool) *cobra.Command {
	var flags options.Start
	command := &cobra.Command{
		Use:   "start",
		Short: "Run the controller",
		RunE: func(command *cobra.Command, extra []string) error {
			if err := options.FromEnvironment(command.Flags(), os.Getenv); err != nil {
				return err
			}
			if err := flags.Validate(); err != nil {
				return err
			}
			log := logging.New(command.ErrOrStderr(), flags.LogFormat, *debug)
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
