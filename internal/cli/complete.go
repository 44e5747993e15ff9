package cli

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/cli/install"
)

// A shell waits for its completions, so an absent cluster must not hold it for long.
const completionTime = 3 * time.Second

type lookUp func(context.Context, kubernetes.Interface) []string

// complete has a shell complete the values of those of these flags that cmd has.
func (c *connection) complete(cmd *cobra.Command) {
	all := metav1.ListOptions{}
	nodes := func(ctx context.Context, client kubernetes.Interface) []string {
		return names(client.CoreV1().Nodes().List(ctx, all))
	}
	for flag, values := range map[string]lookUp{
		clientcmd.FlagNamespace: func(ctx context.Context, client kubernetes.Interface) []string {
			return names(client.CoreV1().Namespaces().List(ctx, all))
		},
		"node": nodes, "to-node": nodes,
		"class": func(ctx context.Context, client kubernetes.Interface) []string {
			return names(client.StorageV1().StorageClasses().List(ctx, all))
		},
		"provisioner-name": func(ctx context.Context, client kubernetes.Interface) (found []string) {
			installs, _ := install.All(ctx, client)
			for _, in := range installs {
				found = append(found, in.Provisioner)
			}
			return found
		},
	} {
		_ = cmd.RegisterFlagCompletionFunc(flag, c.fromCluster(values)) // It fails for a flag that cmd lacks.
	}
	_ = cmd.RegisterFlagCompletionFunc(clientcmd.FlagContext, func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
		file, _ := c.clientConfig().RawConfig()
		return slices.Sorted(maps.Keys(file.Contexts)), cobra.ShellCompDirectiveNoFileComp
	})
}

// completeFailover offers the nodes, and the namespace's claims that have a standby.
func (c *connection) completeFailover(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	namespace, _, _ := c.clientConfig().Namespace()
	found, directive := c.fromCluster(failoverTargets(namespace, strings.Contains(typed, "/")))(cmd, args, typed)
	slices.Sort(found)
	return slices.Compact(found), directive
}

func failoverTargets(namespace string, withKind bool) lookUp {
	var nodeKind, claimKind string
	if withKind {
		nodeKind, claimKind = "node/", "pvc/"
	}
	return func(ctx context.Context, client kubernetes.Interface) (found []string) {
		for _, name := range names(client.CoreV1().Nodes().List(ctx, metav1.ListOptions{})) {
			found = append(found, nodeKind+name)
		}
		pvs, err := client.CoreV1().PersistentVolumes().List(ctx, metav1.ListOptions{})
		if err != nil {
			return found
		}
		for i := range pvs.Items {
			if standby, ok := volume.StandbyOf(&pvs.Items[i]); ok && standby.Copy.Claim.Namespace == namespace {
				found = append(found, claimKind+standby.Copy.Claim.Name)
			}
		}
		return found
	}
}

func (c *connection) fromCluster(values lookUp) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
		client, err := c.newClient(c.clientConfig())
		if err != nil {
			return nil, cobra.ShellCompDirectiveError
		}
		ctx, cancel := context.WithTimeout(cmd.Context(), completionTime)
		defer cancel()
		return values(ctx, client), cobra.ShellCompDirectiveNoFileComp
	}
}

func names(list runtime.Object, err error) (found []string) {
	if err != nil {
		return nil
	}
	items, _ := meta.ExtractList(list)
	for _, item := range items {
		if object, ok := item.(metav1.Object); ok {
			found = append(found, object.GetName())
		}
	}
	return found
}
