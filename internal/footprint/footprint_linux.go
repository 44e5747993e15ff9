package footprint

import (
	"fmt"
	"os"
	"runtime/debug"
	"slices"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// Trim gives up what only starting needed. Registering client-go's API groups touches the whole binary, and the
// kernel keeps those pages mapped although few are run again. They stay in the page cache, and come back on use.
func Trim() error {
	debug.FreeOSMemory()
	if !unrelocated() {
		return nil
	}
	program, err := os.Executable()
	if err != nil {
		return err
	}
	self, err := procfs.Self()
	if err != nil {
		return err
	}
	mappings, err := self.ProcMaps()
	if err != nil {
		return err
	}
	for _, m := range mappings {
		if m.Pathname != program || m.Perms.Write {
			continue
		}
		if _, _, errno := unix.Syscall(unix.SYS_MADVISE, m.StartAddr, m.EndAddr-m.StartAddr, unix.MADV_DONTNEED); errno != 0 {
			return fmt.Errorf("madvise: %w", errno)
		}
	}
	return nil
}

// unrelocated reports whether the read-only pages still equal the file's. A dynamic loader writes to some before it protects them.
func unrelocated() bool {
	build, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(build.Settings, debug.BuildSetting{Key: "CGO_ENABLED", Value: "0"}) &&
		slices.Contains(build.Settings, debug.BuildSetting{Key: "-buildmode", Value: "exe"})
}
