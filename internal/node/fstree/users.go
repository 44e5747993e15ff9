//go:build linux

package fstree

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// mount is a line of a mountinfo file. Its paths are escaped as they are there.
type mount struct {
	id, device string
	// root is the directory of the filesystem that is mounted, and point is where.
	root, point string
	// rest is what follows on the line.
	rest string
}

// options returns those of the filesystem, which come last.
func (m mount) options() []string {
	return strings.Split(strings.TrimSpace(m.rest[strings.LastIndexByte(m.rest, ' ')+1:]), ",")
}

var escapeMountPath = strings.NewReplacer(" ", `\040`, "\t", `\011`, "\n", `\012`, `\`, `\134`).Replace

func readMounts(process string) (mounts []mount, err error) {
	info, err := os.ReadFile(process + "/mountinfo")
	for line := range strings.Lines(string(info)) {
		if fields := strings.SplitN(line, " ", 6); len(fields) == 6 {
			mounts = append(mounts, mount{id: fields[0], device: fields[2], root: fields[3], point: fields[4], rest: fields[5]})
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
	var user string
	err = eachProcess(proc, func(process string, mounts []mount) bool {
		for _, m := range mounts {
			inside := m.device == own.device && strings.HasPrefix(m.root+"/", strings.TrimSuffix(own.root, "/")+"/")
			if inside && !strings.HasSuffix(m.point, own.point) {
				name, _ := os.ReadFile(process + "/comm")
				user = fmt.Sprintf("process %s (%q) has it mounted at %.200q", path.Base(process), strings.TrimSpace(string(name)), m.point)
				return false
			}
		}
		return true
	})
	return user, err
}

// CheckMountsVisible fails unless MountedBy could read the mounts of every process in proc.
func CheckMountsVisible(proc string) error {
	return eachProcess(proc, func(string, []mount) bool { return true })
}

// eachProcess goes on while visit returns true. A process that has ended has no mounts.
func eachProcess(proc string, visit func(process string, mounts []mount) bool) error {
	processes, _ := filepath.Glob(proc + "/[0-9]*") // The pattern is well-formed.
	if len(processes) == 0 {
		return fmt.Errorf("%s shows no processes", proc)
	}
	for _, process := range processes {
		mounts, err := readMounts(process)
		if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, unix.ESRCH) && !errors.Is(err, unix.EINVAL) {
			return err
		}
		if !visit(process, mounts) {
			break
		}
	}
	return nil
}

// asMount returns the line that mountinfo would have if the directory were mounted on itself. Unless it is a mount point,
// no other mount has its point.
func (d *Dir) asMount() (mount, error) {
	own, err := d.mount()
	if err != nil {
		return mount{}, err
	}
	at, err := os.Readlink(FDPath(d.fd))
	if err != nil {
		return mount{}, err
	}
	if below := strings.TrimPrefix(escapeMountPath(at), own.point); below != "" {
		own.root, own.point = path.Join(own.root, below), "\x00"
	}
	return own, nil
}
