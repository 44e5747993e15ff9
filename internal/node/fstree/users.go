//go:build linux

package fstree

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// mount is a line of a mountinfo file. Its paths are escaped as they are there.
type mount struct {
	id, device string
	// root is the directory of the filesystem that is mounted, and point is where.
	root, point string
}

var escapeMountPath = strings.NewReplacer(" ", `\040`, "\t", `\011`, "\n", `\012`, `\`, `\134`).Replace

func readMounts(process string) (mounts []mount, err error) {
	info, err := os.ReadFile(process + "/mountinfo")
	for line := range strings.Lines(string(info)) {
		if fields := strings.SplitN(line, " ", 6); len(fields) == 6 {
			mounts = append(mounts, mount{id: fields[0], device: fields[2], root: fields[3], point: fields[4]})
		}
	}
	return mounts, err
}

// MountedBy describes a process that has the directory, or something in it, mounted. It returns "" if none has.
// It looks at every process in proc, since a hostPath volume is mounted only inside its containers.
// A mount of a directory further up does not count, and neither does a disk that is mounted on the directory itself.
func (d *Dir) MountedBy(proc string) (string, error) {
	own, err := d.asMount()
	if err != nil {
		return "", err
	}
	processes, _ := filepath.Glob(proc + "/[0-9]*") // The pattern is well-formed.
	if len(processes) == 0 {
		return "", fmt.Errorf("%s shows no processes", proc)
	}
	for _, process := range processes {
		mounts, err := readMounts(process)
		if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, unix.ESRCH) && !errors.Is(err, unix.EINVAL) {
			return "", err
		}
		for _, m := range mounts {
			inside := m.device == own.device && strings.HasPrefix(m.root+"/", strings.TrimSuffix(own.root, "/")+"/")
			if inside && !strings.HasSuffix(m.point, own.point) {
				name, _ := os.ReadFile(process + "/comm")
				return fmt.Sprintf("process %s (%q) has it mounted at %.200q", path.Base(process), strings.TrimSpace(string(name)), m.point), nil
			}
		}
	}
	return "", nil
}

// asMount returns the line that mountinfo would have if the directory were mounted on itself. Unless it is a mount point,
// no other mount has its point.
func (d *Dir) asMount() (mount, error) {
	id, errID := mountID(d.fd)
	at, errAt := os.Readlink(FDPath(d.fd))
	mounts, errMounts := readMounts("/proc/self")
	if err := errors.Join(errID, errAt, errMounts); err != nil {
		return mount{}, err
	}
	i := slices.IndexFunc(mounts, func(m mount) bool { return m.id == strings.TrimSpace(id) })
	if i < 0 {
		return mount{}, d.Fail("find the mount of", "", fs.ErrNotExist)
	}
	own := mounts[i]
	if below := strings.TrimPrefix(escapeMountPath(at), own.point); below != "" {
		own.root, own.point = path.Join(own.root, below), "\x00"
	}
	return own, nil
}
