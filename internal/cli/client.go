package cli

import (
	"github.com/spf13/cobra"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"local-path-provisioner/internal/kube"
)

// CommandsOn is Commands for a caller that has its clients already.
func CommandsOn(client kubernetes.Interface, snapshots kube.SnapshotClient, newRunner NewRunner) []*cobra.Command {
	c := &connection{
		newRunner:    newRunner,
		newClient:    func(clientcmd.ClientConfig) (kubernetes.Interface, error) { return client, nil },
		newSnapshots: func(clientcmd.ClientConfig) (kube.SnapshotClient, error) { return snapshots, nil },
	}
	return c.commands()
}
