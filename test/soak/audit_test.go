//go:build soak

package soak

import (
	"errors"
	"fmt"
	"os"
	"path"
	"time"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/test/kit"
)

// audit compares the cluster with the disks, once the controller has caught up.
func (s *soak) audit() {
	live := map[string]volume{}
	s.live.Range(func(_, value any) bool {
		live[value.(volume).pv] = value.(volume)
		return true
	})
	var problems []error
	settled := persist(s.Ctx, "waiting for the controller to catch up", func() error { return s.compareObjects(live) })
	for _, v := range live {
		problems = append(problems, v.verify())
	}
	lost := errors.Join(problems...)
	strays := s.strays(live)

	var explained int
	for _, stray := range strays {
		if gap, ok := s.explain(stray); ok {
			explained++
			s.T.Logf("%s on %s is left empty: its helper pod was deleted and the controller killed, %s apart", stray.dir, stray.node, gap.Round(100*time.Millisecond))
		} else {
			s.T.Errorf("%s on %s has no PV; it holds %q", stray.dir, stray.node, s.List(stray.node, stray.dir))
		}
	}
	s.Must(errors.Join(settled, lost))
	s.T.Logf("%d volumes and %d faults: all %d live volumes hold their data; no stray PV or helper pod; %d stray directories, %d of them explained",
		*volumes, *faults, len(live), len(strays), explained)
}

func (s *soak) compareObjects(live map[string]volume) error {
	var problems []error
	var bound int
	for _, pv := range s.PVs() {
		if _, ok := live[pv.Name]; ok && pv.Status.Phase == corev1.VolumeBound {
			bound++
		} else {
			problems = append(problems, fmt.Errorf("PV %s of %s is %s", pv.Name, pv.Spec.ClaimRef.Name, pv.Status.Phase))
		}
	}
	for _, pod := range s.Helpers() {
		problems = append(problems, fmt.Errorf("helper pod %s is %s", pod.Name, pod.Status.Phase))
	}
	return errors.Join(append(problems, kit.Expect(bound == len(live), "%d of %d live volumes have their PV", bound, len(live)))...)
}

type place struct{ node, dir string }

// strays returns the topmost directories that neither are nor hold a live volume.
func (s *soak) strays(live map[string]volume) []place {
	isVolume, holdsVolume := map[place]bool{}, map[place]bool{}
	for _, v := range live {
		isVolume[place{v.node, v.dir}] = true
		for dir := path.Dir(v.dir); dir != "/"; dir = path.Dir(dir) {
			holdsVolume[place{v.node, dir}] = true
		}
	}
	var strays []place
	var walk func(place)
	walk = func(parent place) {
		for _, name := range s.List(parent.node, parent.dir) {
			switch child := (place{parent.node, path.Join(parent.dir, name)}); {
			case holdsVolume[child]:
				walk(child)
			case !isVolume[child]:
				strays = append(strays, child)
			}
		}
	}
	for _, base := range s.bases {
		walk(place{kit.Node1, base})
		walk(place{kit.Node2, base})
	}
	return strays
}

// explain accepts the one leak that nothing is left to tell of: an empty directory whose helper pod was deleted at about the
// time when the controller was killed. It returns the time between the two. A pattern's parent is explained by what it holds.
func (s *soak) explain(stray place) (gap time.Duration, ok bool) {
	// On a busy node, a deleted pod takes some seconds to end, and its replacement as long to get a slot.
	const within = 30 * time.Second
	entries, err := os.ReadDir(kit.DiskPath(stray.node, stray.dir))
	if err != nil {
		return 0, false
	}
	for _, entry := range entries {
		if gap, ok = s.explain(place{stray.node, path.Join(stray.dir, entry.Name())}); !ok {
			return 0, false
		}
	}
	if len(entries) > 0 {
		return gap, true
	}
	gap = within
	for _, deleted := range s.unrecorded[stray] {
		for _, killed := range s.killed {
			gap = min(gap, killed.Sub(deleted).Abs())
		}
	}
	return gap, gap < within
}
