package kit

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
)

const freezerV1, freezerV2 = "freezer.state", "cgroup.freeze"

func topCgroups(node string) (Cgroups, error) {
	list, err := os.ReadFile(filepath.Join(cluster.state, "nodes", machineOf(node), "cgroups"))
	if err != nil {
		return nil, fmt.Errorf("%s has no power: %w", node, err)
	}
	return strings.Fields(string(list)), nil
}

// beginFreeze starts no program, so a node stops at the moment that the caller has chosen.
func beginFreeze(node string) error {
	tops, err := topCgroups(node)
	if err != nil {
		return err
	}
	if freezer := tops.file(freezerV1); freezer != "" {
		return os.WriteFile(freezer, []byte("FROZEN"), 0)
	}
	return os.WriteFile(tops.file(freezerV2), []byte("1"), 0)
}

// Cgroups are those of a pod or a node, one in each hierarchy. Reading them starts no program and needs no API server.
type Cgroups []string

// CgroupsOf finds those of a pod that has started.
func (e *Env) CgroupsOf(pod *corev1.Pod) (found Cgroups) {
	e.T.Helper()
	tops, err := topCgroups(pod.Spec.NodeName)
	e.Must(err)
	for _, top := range tops {
		// Only a guaranteed pod has no folder for its class.
		for _, class := range []string{"", strings.ToLower(string(pod.Status.QOSClass))} {
			if cgroup := filepath.Join(top, "kubepods", class, "pod"+string(pod.UID)); exists(cgroup) {
				found = append(found, cgroup)
			}
		}
	}
	e.Must(Expect(len(found) > 0, "pod %s has no cgroup below %q", pod.Name, tops))
	return found
}

func exists(file string) bool {
	_, err := os.Stat(file)
	return err == nil
}

// file returns the file of the first name that some cgroup has, or "". Names differ between the two versions of cgroups.
func (c Cgroups) file(names ...string) string {
	for _, name := range names {
		for _, cgroup := range c {
			if file := filepath.Join(cgroup, name); exists(file) {
				return file
			}
		}
	}
	return ""
}

// Gone reports whether the pod has ended, and its kubelet has cleaned up.
func (c Cgroups) Gone() bool { return c.file("cgroup.procs") == "" }

// PauseProbe returns a quick test of whether the pod itself, and not just its node, has been told to freeze.
func (c Cgroups) PauseProbe() func() bool {
	file := c.file("freezer.self_freezing", freezerV2)
	return func() bool {
		state, _ := os.ReadFile(file)
		return string(state) == "1\n"
	}
}

// Usage is what all of a pod's containers use.
type Usage struct {
	// CPU counts from the pod's start.
	CPU time.Duration
	// WorkingSet is the bytes that `kubectl top` shows, and RSS those of anonymous memory, as the kubelet reports them.
	WorkingSet, RSS int64
}

// Usage is of this moment, whereas the kubelet measures every 10 to 15 s.
func (c Cgroups) Usage() (Usage, error) {
	var failure error
	// The key "" reads a file that holds one number.
	read := func(name, key string) int64 {
		text, err := os.ReadFile(c.file(name))
		found := regexp.MustCompile(`(?m)^` + key + ` ?(\d+)$`).FindSubmatch(text)
		if found == nil {
			failure = errors.Join(failure, fmt.Errorf("no cgroup has %q in %s", key, name), err)
			return 0
		}
		number, _ := strconv.ParseInt(string(found[1]), 10, 64) // It has only digits.
		return number
	}
	var usage Usage
	if c.file("cpuacct.usage") != "" {
		usage.CPU = time.Duration(read("cpuacct.usage", ""))
		usage.WorkingSet = read("memory.usage_in_bytes", "") - read("memory.stat", "total_inactive_file")
		usage.RSS = read("memory.stat", "total_rss")
	} else {
		usage.CPU = time.Duration(read("cpu.stat", "usage_usec")) * time.Microsecond
		usage.WorkingSet = read("memory.current", "") - read("memory.stat", "inactive_file")
		usage.RSS = read("memory.stat", "anon")
	}
	return usage, failure
}
