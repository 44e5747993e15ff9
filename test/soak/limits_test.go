//go:build soak

package soak

import (
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"

	"local-path-provisioner/test/kit"
)

// auditLimits wants a subvolume with the right limit for each volume on btrfs, and no other subvolume or qgroup.
// A directory that was excused may be a subvolume, and so may a snapshot's tree.
func (s *soak) auditLimits(excused []place) {
	for _, snap := range s.snapshotsOnDisk() {
		excused = append(excused, snap.tree())
	}
	for _, node := range nodes {
		qgroups, limits := s.subvolumes(node), s.limits(node)
		s.report(s.eachKept(func(v volume) error {
			if v.node != node || !within(s.btrfsBase(), v.dir) {
				return nil
			}
			qgroup, size := qgroups[v.place], resource.MustParse(v.size)
			limit := limits[qgroup]
			delete(qgroups, v.place)
			delete(limits, qgroup)
			return kit.Expect(limit == strconv.FormatInt(size.Value(), 10), "%s should be limited to %s, but its qgroup %q has the limit %q", v.place, v.size, qgroup, limit)
		}))
		for subvolume, qgroup := range qgroups {
			delete(limits, qgroup)
			if !slices.Contains(excused, subvolume) {
				s.report(s.lifeOf(subvolume.dir).blame(fmt.Errorf("the subvolume %s is left over", subvolume)))
			}
		}
		const topLevel = "0/5"
		delete(limits, topLevel)
		for qgroup, limit := range limits {
			s.T.Errorf("qgroup %s on %s is left over, with the limit %s", qgroup, node, limit)
		}
	}
}

// awaitSubvolumesFreed has btrfs finish the deletion of snapshots, whose qgroups last until then.
func (s *soak) awaitSubvolumesFreed() {
	for _, node := range nodes {
		s.OnNode(node, `btrfs filesystem sync "$1"; btrfs subvolume sync "$1"`, s.btrfsDisk())
	}
}

// subvolumes maps each subvolume of a node's disk to its qgroup.
func (s *soak) subvolumes(node string) map[place]string {
	qgroups := map[place]string{}
	// A line reads "ID 256 gen 9 top level 5 path base/name".
	for line := range strings.Lines(s.OnNode(node, `btrfs subvolume list "$1"`, s.btrfsDisk())) {
		fields := strings.Fields(line)
		qgroups[place{node, path.Join(s.btrfsDisk(), fields[len(fields)-1])}] = "0/" + fields[1]
	}
	return qgroups
}

// limits maps each qgroup of a node's disk to its limit in bytes, or "none".
func (s *soak) limits(node string) map[string]string {
	limits := map[string]string{}
	// The columns are the qgroup, its referenced and exclusive bytes, and its limit.
	for line := range strings.Lines(s.OnNode(node, `btrfs qgroup show -r --raw --sync "$1"`, s.btrfsDisk())) {
		if fields := strings.Fields(line); len(fields) >= 4 && strings.Contains(fields[0], "/") {
			limits[fields[0]] = fields[3]
		}
	}
	return limits
}
