package node

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"local-path-provisioner/internal/api/wire"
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
func scriptCommand(action, short, long string, run func(step) error) *cobra.Command {
	s := newStep()
	var dir, mode, askedAction string
	cmd := &cobra.Command{
		Use:          action,
		Short:        short,
		Long:         long,
		Args:         cobra.NoArgs,
		SilenceUsage: true,
		RunE: func(cmd *cobra.Command, _ []string) error {
			s.out = cmd.OutOrStdout()
			dir = cmp.Or(dir, os.Getenv(wire.EnvDir))
			mode = cmp.Or(mode, os.Getenv(wire.EnvMode))
			switch {
			case askedAction != action:
				return fmt.Errorf("`volume %s` was called to %q; are setup and teardown swapped?", action, askedAction)
			case dir == "":
				return fmt.Errorf("no directory given: set %s or pass -p", wire.EnvDir)
			case mode != "" && !strings.EqualFold(mode, "Filesystem"):
				return fmt.Errorf("volume mode %q is not supported; use Filesystem", mode)
			}
			if err := s.aimAt(cmp.Or(os.Getenv(wire.EnvBase), path.Dir(path.Clean(dir))), dir); err != nil {
				return err
			}
			return run(s)
		},
	}
	flags := cmd.Flags()
	s.defineFiles(flags)
	flags.VisitAll(func(flag *pflag.Flag) { flag.Hidden = true })
	flags.StringVarP(&dir, "path", "p", "", "the directory, in place of "+wire.EnvDir)
	flags.StringP("size", "s", "", "the size in bytes; accepted and unused")
	flags.StringVarP(&mode, "mode", "m", "", "the volume mode; only Filesystem")
	flags.StringVarP(&askedAction, "action", "a", action, "must match the command")
	return cmd
}

// aimAt takes from the helper pod's request whose directory this is. That does not apply outside a helper pod,
// nor where a script calls us for some other directory. A template may have mounted the base elsewhere.
func (s *step) aimAt(base, dir string) error {
	if err := s.readRequest(); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	below := func(base, dir string) []string {
		names := wire.Names(dir)
		return names[min(len(wire.Names(base)), len(names)):]
	}
	asked := wire.Request{Base: base, Path: dir}
	if slices.Equal(below(base, dir), below(s.Base, s.Path)) {
		asked.Owner, asked.Metadata, asked.MissingOK = s.Owner, s.Metadata, s.MissingOK
		asked.Epoch, asked.Spare = s.Epoch, s.Spare
		asked.OwnerSince, asked.InUse, asked.Shared, asked.TellFree = s.OwnerSince, s.InUse, s.Shared, s.TellFree
		asked.TypedResult = s.TypedResult && s.OwnScript
	}
	s.Request = asked
	return nil
}
