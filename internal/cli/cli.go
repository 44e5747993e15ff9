// Package cli holds the flags and the printing of the commands that an admin runs from outside the cluster. Package admin has their rules.
package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"sync"

	"github.com/spf13/cobra"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"local-path-provisioner/config"
	"local-path-provisioner/internal/admin"
	"local-path-provisioner/internal/api/options"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/cli/install"
	"local-path-provisioner/internal/helperpod"
	"local-path-provisioner/internal/helperpod/podspec"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/kube/events"
)

// NewRunner returns a runner, good until ctx ends, that starts helpers as the install's controller would.
type NewRunner func(ctx context.Context, client kubernetes.Interface, access *rest.Config, in podspec.Install, version *config.Version, news events.Sink) (task.Runner, error)

// Commands returns the admin's commands.
func Commands(newRunner NewRunner) []*cobra.Command {
	c := &connection{newRunner: newRunner, newClient: newClient, newSnapshots: newSnapshotClient}
	return c.commands()
}

// connection holds the flags that say which cluster and which provisioner are meant.
type connection struct {
	newRunner NewRunner
	newClient func(clientcmd.ClientConfig) (kubernetes.Interface, error)
	// newSnapshots is called only for an install that serves them.
	newSnapshots func(clientcmd.ClientConfig) (kube.SnapshotClient, error)

	kubeconfig  string
	overrides   clientcmd.ConfigOverrides
	provisioner string
}

func (c *connection) commands() []*cobra.Command {
	return []*cobra.Command{
		c.volumesCommand(), c.disksCommand(), c.doctorCommand(), c.orphansCommand(), c.purgeCommand(), c.moveCommand(), c.evacuateCommand(),
		c.failoverCommand(), c.copiesCommand(), c.promoteCommand(), c.restoreCommand(), c.undeleteCommand(), c.recordCommand(), c.exportCommand(), c.importCommand(),
		c.snapshotCommand(), c.snapshotsCommand(), c.rollbackCommand(), c.backupsCommand(),
	}
}

// attach gives cmd the connection's flags, and has it call run with a session.
func (c *connection) attach(cmd *cobra.Command, run func(ctx context.Context, s *session, args []string) error) *cobra.Command {
	flags := cmd.Flags()
	flags.StringVar(&c.kubeconfig, clientcmd.RecommendedConfigPathFlag, "", "kubeconfig file to use")
	names := clientcmd.RecommendedConfigOverrideFlags("")
	// Only the commands that have a use for a namespace take one.
	names.ContextOverrideFlags.Namespace, names.ClusterOverrideFlags.APIServer.ShortName = clientcmd.FlagInfo{}, "s"
	clientcmd.BindOverrideFlags(&c.overrides, flags, names)
	flags.StringVar(&c.provisioner, "provisioner-name", "", "which provisioner, in a cluster that has several")
	cmd.SilenceUsage = true
	cmd.ValidArgsFunction = cobra.NoFileCompletions
	c.complete(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx, stop := context.WithCancel(cmd.Context())
		defer stop()
		// The runner outlasts an interrupt, since cleaning up may take a helper.
		running, end := context.WithCancel(context.WithoutCancel(ctx))
		defer end()
		// The first interrupt ends ctx and leaves time to clean up; a second one ends the program.
		context.AfterFunc(ctx, func() { signal.Reset(os.Interrupt) })
		s, err := c.open(ctx, running, cmd)
		if err != nil {
			return err
		}
		return run(ctx, s, args)
	}
	return cmd
}

func (c *connection) namespaceFlag(cmd *cobra.Command, usage string) {
	cmd.Flags().StringVarP(&c.overrides.Context.Namespace, clientcmd.FlagNamespace, "n", "", usage)
}

func (c *connection) clientConfig() clientcmd.ClientConfig {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = c.kubeconfig
	return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &c.overrides)
}

// These are kubectl's.
const clientQPS, clientBurst = 50, 300

func newClient(clientConfig clientcmd.ClientConfig) (kubernetes.Interface, error) {
	access, err := clientConfig.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, fmt.Errorf("no cluster is configured: set %s or pass --kubeconfig", clientcmd.RecommendedConfigPathEnvVar)
	} else if err != nil {
		return nil, err
	}
	access.QPS, access.Burst = clientQPS, clientBurst
	return kubernetes.NewForConfig(access)
}

func newSnapshotClient(clientConfig clientcmd.ClientConfig) (kube.SnapshotClient, error) {
	access, err := clientConfig.ClientConfig()
	if err != nil {
		return nil, err
	}
	access.QPS, access.Burst = clientQPS, clientBurst
	return kube.NewSnapshotClient(access)
}

// annWorksUninstalled marks a command that has something to show although the provisioner has been uninstalled.
const annWorksUninstalled = "worksUninstalled"

// session is what a command runs with: the admin's session, and all of the console.
type session struct {
	*admin.Session
	*console
	install install.Install
}

// open connects, and finds the install. The runner lasts as long as running.
func (c *connection) open(ctx, running context.Context, cmd *cobra.Command) (*session, error) {
	clientConfig := c.clientConfig()
	client, err := c.newClient(clientConfig)
	if err != nil {
		return nil, err
	}
	namespace, _, err := clientConfig.Namespace()
	if err != nil {
		return nil, err
	}
	all, err := install.All(ctx, client)
	if err != nil {
		return nil, err
	}
	in, err := install.Choose(all, c.provisioner)
	if errors.Is(err, install.ErrNone) && cmd.Annotations[annWorksUninstalled] != "" {
		in.Provisioner = cmp.Or(c.provisioner, options.DefaultProvisionerName)
		s := newSession(cmd, client, namespace, in)
		s.Version = func() (*config.Version, error) { return nil, err }
		s.Runner = func() (task.Runner, error) { return nil, err }
		return s, nil
	}
	if err != nil {
		return nil, err
	}
	s := newSession(cmd, client, namespace, in)
	if in.Flags.Snapshots {
		if s.Snapshots, err = c.newSnapshots(clientConfig); err != nil {
			return nil, err
		}
	}
	s.Version = sync.OnceValues(func() (*config.Version, error) { return in.Source.Load(ctx) })
	s.Runner = sync.OnceValues(func() (task.Runner, error) {
		version, err := s.Version()
		if err != nil {
			return nil, err
		}
		access, err := clientConfig.ClientConfig()
		if err != nil {
			return nil, err
		}
		return c.newRunner(running, client, access, in.Install, version, s.console)
	})
	return s, nil
}

func newSession(cmd *cobra.Command, client kubernetes.Interface, namespace string, in install.Install) *session {
	console := newConsole(cmd)
	return &session{console: console, install: in, Session: &admin.Session{
		Console: console, Client: client, Namespace: namespace,
		Provisioner: in.Provisioner, CapacityProvisioner: in.Flags.CapacityProvisioner, AllowQuotas: in.AllowQuotas, AllowPause: in.AllowPause,
		Classes:    in.Classes,
		Operations: func(ctx context.Context) (task.Store, error) { return helperpod.ListAll(ctx, client) },
	}}
}

// interrupted words the error of a command that the admin has ended.
func interrupted(err error) error {
	if errors.Is(err, context.Canceled) {
		return errors.New("interrupted")
	}
	return err
}
