// Package validate is the command that checks a configuration without a cluster.
package validate

import (
	"errors"
	"fmt"
	"io"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"local-path-provisioner/config"
)

// Command returns the `validate` command.
func Command() *cobra.Command {
	var allowUnsafe bool
	var in inputs
	cmd := &cobra.Command{
		Use:   "validate FILE...",
		Short: "Check a config, a helper pod template or a ConfigMap, without a cluster",
		Long: `Check a config, a helper pod template, or a ConfigMap (alone or in a manifest), and print what would be in force.
Each file is recognised by its content; "-" is standard input. Defaults stand in for the parts not given.`,
		Example: `  local-path-provisioner validate config.json helperPod.yaml
  kubectl -n local-path-storage get configmap local-path-config -o yaml | local-path-provisioner validate -`,
		SilenceUsage: true,
		RunE: func(cmd *cobra.Command, names []string) error {
			if len(names) == 0 {
				return errors.New(`name a file to check, or "-" for standard input`)
			}
			files, err := in.gather(names, cmd.InOrStdin())
			if err != nil {
				return err
			}
			version, err := files.Build(allowUnsafe)
			if problems, ok := errors.AsType[config.Problems](err); ok {
				for _, problem := range problems {
					cmd.PrintErrln(problem)
				}
				return errors.New("the configuration is not valid")
			}
			for _, warning := range version.Warnings {
				cmd.PrintErrln("warning:", warning)
			}
			return printSettings(cmd.OutOrStdout(), version)
		},
	}
	cmd.Flags().BoolVar(&allowUnsafe, "allow-unsafe-helper-pod-template", false, "check the template as a controller with this flag does")
	cmd.Flags().StringVar(&in.configMapName, "configmap-name", "local-path-config", "the ConfigMap to check, in a manifest that has several")
	return cmd
}

func printSettings(out io.Writer, version *config.Version) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, setting := range version.Settings() {
		if _, err := fmt.Fprintf(table, "%s:\t%s\n", setting.Name, setting.Value); err != nil {
			return err
		}
	}
	return table.Flush()
}
