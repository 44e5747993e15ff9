// Package validate is the command that checks a configuration without a cluster.
package validate

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"local-path-provisioner/config"
)

// maxAligned is the length of the longest name to which the other lines are padded.
const maxAligned = 120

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
	settings, width := version.Settings(), 0
	for _, setting := range settings {
		if length := utf8.RuneCountInString(setting.Name); length <= maxAligned {
			width = max(width, length)
		}
	}
	table := bufio.NewWriter(out)
	for _, setting := range settings {
		if _, err := fmt.Fprintf(table, "%-*s  %s\n", width+1, setting.Name+":", setting.Value); err != nil {
			return err
		}
	}
	return table.Flush()
}
