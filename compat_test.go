package main

import (
	"regexp"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"local-path-provisioner/test/compat"
)

func TestReleasedCommandsKeepTheirFlagsAndVariables(t *testing.T) {
	root := rootCommand("local-path-provisioner")
	root.InitDefaultCompletionCmd()
	root.InitDefaultVersionFlag()
	compat.Check(t, "flags", commandLines(root))
}

var variableInUsage = regexp.MustCompile(`\[(\$\w+)\]`)

// commandLines returns a line for a command and for each one below it, and for each of their flags, shorthands and variables.
func commandLines(command *cobra.Command) []string {
	lines := []string{command.CommandPath()}
	add := func(flag *pflag.Flag) {
		line := command.CommandPath() + " --" + flag.Name
		lines = append(lines, line)
		if flag.Shorthand != "" {
			lines = append(lines, line+" -"+flag.Shorthand)
		}
		for _, match := range variableInUsage.FindAllStringSubmatch(flag.Usage, -1) {
			lines = append(lines, line+" "+match[1])
		}
	}
	command.LocalFlags().VisitAll(add)
	command.InheritedFlags().VisitAll(add)
	for _, below := range command.Commands() {
		lines = append(lines, commandLines(below)...)
	}
	return lines
}
