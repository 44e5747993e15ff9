package cli

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/clientcmd"

	"local-path-provisioner/internal/admin/binding"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/cli/suggest"
)

// A shell waits for its completions, so an absent cluster must not hold it for long.
const completionTime = 3 * time.Second

// fileFlags name a file on the admin's own machine, which the shell completes by itself.
var fileFlags = []string{"file", clientcmd.RecommendedConfigPathFlag, clientcmd.FlagCertFile, clientcmd.FlagKeyFile, clientcmd.FlagCAFile}

// complete has a shell complete cmd's arguments and the values of its flags. A flag that has a completion already keeps that.
func (c *connection) complete(cmd *cobra.Command) {
	cmd.ValidArgsFunction = c.argumentCompletion(cmd.Name())
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		if takesValue := flag.NoOptDefVal == ""; takesValue && !slices.Contains(fileFlags, flag.Name) {
			_ = cmd.RegisterFlagCompletionFunc(flag.Name, c.flagCompletion(cmd.Name(), flag.Name)) // It fails for a flag that has one.
		}
	})
}

func (c *connection) argumentCompletion(command string) cobra.CompletionFunc {
	switch command {
	case "move", "promote", "record", "import":
		return c.completeClaims
	case "export", "snapshot", "rollback":
		return c.completeWorkloads
	case "evacuate":
		return c.arguments(suggest.Nodes)
	case "undelete":
		return c.arguments(suggest.ArchivedClaims)
	case "copies", "purge":
		return c.arguments(suggest.Claims, suggest.ArchivedClaims)
	case "restore", "remove":
		return c.arguments(suggest.Archives)
	}
	return cobra.NoFileCompletions
}

func (c *connection) flagCompletion(command, flag string) cobra.CompletionFunc {
	switch flag {
	case clientcmd.FlagContext, clientcmd.FlagClusterName, clientcmd.FlagAuthInfoName:
		return c.fromKubeconfig(flag)
	case clientcmd.FlagNamespace, "to-namespace":
		return c.fromCluster(suggest.Namespaces)
	case "provisioner-name":
		return c.fromCluster(suggest.Provisioners)
	case "node":
		return c.fromCluster(suggest.Nodes)
	case "to-node":
		return c.fromCluster(suggest.Nodes, func(context.Context, suggest.Cluster) []string { return []string{autoNode} })
	case "to-path":
		return c.fromCluster(suggest.BasePaths)
	case "path":
		return c.pathCompletion(command)
	case "archive":
		return c.fromCluster(suggest.Archives)
	case "class":
		return c.fromCluster(suggest.Classes)
	case "to", "snapshot":
		return c.fromCluster(suggest.Snapshots)
	case "snapshot-class":
		return c.fromCluster(suggest.SnapshotClasses)
	case "older-than":
		return oneOf("1h", "1d", "7d", "30d")
	case "access-mode":
		return oneOf(corev1.ReadWriteOnce, corev1.ReadWriteOncePod, corev1.ReadWriteMany, corev1.ReadOnlyMany)
	case "volume-type":
		return oneOf(volume.Local, volume.HostPath)
	case "reclaim-policy":
		return oneOf(corev1.PersistentVolumeReclaimRetain, corev1.PersistentVolumeReclaimDelete, binding.PolicyRecorded)
	}
	return cobra.NoFileCompletions
}

// pathCompletion offers nothing for a path inside a volume, which only a helper could list.
func (c *connection) pathCompletion(command string) cobra.CompletionFunc {
	switch command {
	case "volumes":
		return c.fromCluster(suggest.BasePaths)
	case "promote":
		return c.fromCluster(suggest.BasePaths, suggest.Archives)
	}
	return cobra.NoFileCompletions
}

// completeClaims offers the namespace's claims.
func (c *connection) completeClaims(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	return c.arguments(suggest.Claims)(cmd, args, typed)
}

// completeOneClaim is for a command whose further arguments are no claims.
func (c *connection) completeOneClaim(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return c.completeClaims(cmd, args, typed)
}

// completeWorkloads offers the namespace's claims, and as KIND/NAME what has claims.
func (c *connection) completeWorkloads(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	if kind, _, hasKind := strings.Cut(typed, "/"); hasKind {
		return c.arguments(suggest.OfKind(kind))(cmd, args, typed)
	}
	return c.arguments(suggest.Claims, suggest.OfKind("statefulset"), suggest.OfKind("deployment"))(cmd, args, typed)
}

// completeFailover offers the nodes, and the namespace's claims that have a standby.
func (c *connection) completeFailover(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	if strings.Contains(typed, "/") {
		return c.arguments(suggest.Prefixed("node/", suggest.Nodes), suggest.Prefixed("pvc/", suggest.ClaimsWithStandby))(cmd, args, typed)
	}
	return c.arguments(suggest.Nodes, suggest.ClaimsWithStandby)(cmd, args, typed)
}

// arguments offers no value twice, and none once the command has all the arguments that it takes.
func (c *connection) arguments(sources ...suggest.Source) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		if full := cmd.ValidateArgs(args) == nil && cmd.ValidateArgs(append(slices.Clone(args), typed)) != nil; full {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		found, directive := c.fromCluster(sources...)(cmd, args, typed)
		return slices.DeleteFunc(found, func(value string) bool { return slices.Contains(args, value) }), directive
	}
}

func (c *connection) fromCluster(sources ...suggest.Source) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
		access := c.clientConfig()
		client, err := c.newClient(access)
		if err != nil {
			return nil, cobra.ShellCompDirectiveError
		}
		cluster := suggest.Cluster{Client: client, Provisioner: c.provisioner}
		// What fails here leaves some values out.
		cluster.Namespace, _, _ = access.Namespace()
		if snapshots, err := c.newSnapshots(access); err == nil {
			cluster.Snapshots = snapshots
		}
		ctx, cancel := context.WithTimeout(cmd.Context(), completionTime)
		defer cancel()
		return suggest.All(ctx, cluster, sources...), cobra.ShellCompDirectiveNoFileComp
	}
}

func (c *connection) fromKubeconfig(flag string) cobra.CompletionFunc {
	return func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
		file, _ := c.clientConfig().RawConfig()
		names := maps.Keys(file.Contexts)
		switch flag {
		case clientcmd.FlagClusterName:
			names = maps.Keys(file.Clusters)
		case clientcmd.FlagAuthInfoName:
			names = maps.Keys(file.AuthInfos)
		}
		return slices.Sorted(names), cobra.ShellCompDirectiveNoFileComp
	}
}

func oneOf[T ~string](values ...T) cobra.CompletionFunc {
	var words []string
	for _, value := range values {
		words = append(words, string(value))
	}
	return cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp|cobra.ShellCompDirectiveKeepOrder)
}
