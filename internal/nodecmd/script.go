package nodecmd

import (
	"cmp"
	"fmt"
	"os"
	"path"
	"strings"

	"github.com/spf13/cobra"

	"local-path-provisioner/internal/nodework"
)

const createHelp = `Make a volume's directory and its parents. A directory that holds data keeps its owner and mode.

Variables:
  VOL_DIR              the directory
  VOL_BASE             the directory that it must lie below (default: its parent)
  VOL_USER, VOL_GROUP  its owner, as numeric ids
  VOL_PERM             its mode, in octal (default: 0777)
  VOL_SUBPATHS         directories to make in it, one a line`

const deleteHelp = `Remove a volume's directory and its empty parents. No symlink is followed and no mount is crossed.

Variables:
  VOL_DIR   the directory
  VOL_BASE  the directory that it must lie below (default: its parent)`

// scriptCommand builds a command that can stand in for a setup or teardown script, so it takes their arguments.
func scriptCommand(action, short, long string, run func(base, dir string) error) *cobra.Command {
	var dir, mode, askedAction string
	cmd := &cobra.Command{
		Use:          action,
		Short:        short,
		Long:         long,
		Args:         cobra.NoArgs,
		SilenceUsage: true,
		RunE: func(*cobra.Command, []string) error {
			dir = cmp.Or(dir, os.Getenv(nodework.EnvDir))
			mode = cmp.Or(mode, os.Getenv(nodework.EnvMode))
			switch {
			case askedAction != action:
				return fmt.Errorf("`volume %s` was called to %q; are setup and teardown swapped?", action, askedAction)
			case dir == "":
				return fmt.Errorf("no directory given: set %s or pass -p", nodework.EnvDir)
			case mode != "" && !strings.EqualFold(mode, "Filesystem"):
				return fmt.Errorf("volume mode %q is not supported; use Filesystem", mode)
			}
			return run(cmp.Or(os.Getenv(nodework.EnvBase), path.Dir(path.Clean(dir))), dir)
		},
	}
	flags := cmd.Flags()
	flags.StringVarP(&dir, "path", "p", "", "the directory, in place of "+nodework.EnvDir)
	flags.StringP("size", "s", "", "the size in bytes; accepted and unused")
	flags.StringVarP(&mode, "mode", "m", "", "the volume mode; only Filesystem")
	flags.StringVarP(&askedAction, "action", "a", action, "must match the command")
	return cmd
}
