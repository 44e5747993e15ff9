//go:build linux

package freezer

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// version is how one version of cgroups freezes.
type version struct {
	// control takes freeze or thaw. status has the line frozen once every process has stopped.
	control, freeze, thaw string
	status, frozen        string
}

var (
	v1 = version{control: "freezer.state", freeze: "FROZEN", thaw: "THAWED", status: "freezer.state", frozen: "FROZEN"}
	v2 = version{control: "cgroup.freeze", freeze: "1", thaw: "0", status: "cgroup.events", frozen: "frozen 1"}
)

// hierarchy is the tree of cgroups that can freeze.
type hierarchy struct {
	version
	root string
}

// hierarchyIn takes the node's /sys/fs/cgroup. Where both versions are mounted, the kubelet uses the first.
func hierarchyIn(cgroups string) hierarchy {
	if _, err := os.Stat(path.Join(cgroups, "cgroup.controllers")); err == nil {
		return hierarchy{v2, cgroups}
	}
	return hierarchy{v1, path.Join(cgroups, "freezer")}
}

// podCgroup matches the name that a pod's cgroup has with the driver cgroupfs, and with systemd's.
var podCgroup = regexp.MustCompile(`^(?:pod([^.]+)|.*kubepods.*-pod([^-]+)\.slice)$`)

// find returns the cgroups of those pods that have one, relative to the root. A kubelet can be given any root of its own.
func (h hierarchy) find(uids []string) (found []string, err error) {
	err = fs.WalkDir(os.DirFS(h.root), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil && name == "." {
			return err
		}
		if err != nil || !entry.IsDir() {
			return nil //nolint:nilerr // Cgroups come and go.
		}
		match := podCgroup.FindStringSubmatch(entry.Name())
		if match != nil && slices.Contains(uids, match[1]+strings.ReplaceAll(match[2], "_", "-")) {
			found = append(found, name)
			return fs.SkipDir
		}
		return nil
	})
	return found, err
}

// isGone reports whether an error is that of a cgroup whose pod has ended.
func isGone(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENODEV) }

func (h hierarchy) set(cgroup, state string) error {
	file, err := os.OpenFile(path.Join(h.root, cgroup, h.control), os.O_WRONLY|os.O_TRUNC, 0)
	if err == nil {
		_, err = file.WriteString(state)
		err = errors.Join(err, file.Close())
	}
	if isGone(err) {
		return nil
	}
	return err
}

func (h hierarchy) setAll(cgroups []string, state string) (err error) {
	for _, cgroup := range cgroups {
		err = errors.Join(err, h.set(cgroup, state))
	}
	return err
}

// isStopped reports whether nothing runs in a cgroup, since it is frozen or gone.
func (h hierarchy) isStopped(cgroup string) bool {
	text, err := os.ReadFile(path.Join(h.root, cgroup, h.status))
	return isGone(err) || slices.Contains(strings.Split(string(text), "\n"), h.frozen)
}

func (h hierarchy) allStopped(cgroups []string) bool {
	return !slices.ContainsFunc(cgroups, func(cgroup string) bool { return !h.isStopped(cgroup) })
}

// canFreeze is false before Linux 5.2 with cgroup v2.
func (h hierarchy) canFreeze(cgroup string) bool {
	_, err := os.Stat(path.Join(h.root, cgroup, h.control))
	return err == nil
}
