package cli

import (
	"github.com/spf13/cobra"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
)

// CommandsOn is Commands for a caller that has a client already.
func CommandsOn(client kubernetes.Interface, newRunner NewRunner) []*cobra.Command {
	c := &connection{newRunner: newRunner, newClient: func(clientcmd.ClientConfig) (kubernetes.Interface, error) { return client, nil }}
	return c.commands()
}
