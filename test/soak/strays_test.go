//go:build soak

package soak

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"local-path-provisioner/test/kit"
)

// auditDirectories fails for everything below a base that is no live volume, standby or stage of one, kept archive or snapshot,
// and is not allowed. It returns what it excused.
func (s *soak) auditDirectories(allowed []place) (excused []place) {
	wanted, parents := map[place]bool{}, map[place]bool{}
	for _, p := range slices.Concat(s.keptPlaces(), allowed) {
		wanted[p] = true
		for dir := path.Dir(p.dir); dir != "/"; dir = path.Dir(dir) {
			parents[place{p.node, dir}] = true
		}
	}
	var walk func(place)
	walk = func(p place) {
		entries, err := s.readDir(p)
		switch {
		case wanted[p]:
		case err == nil && len(entries) > 0 && (parents[p] || !slices.ContainsFunc(entries, isFile)):
			// A pattern's parent is judged by what it holds.
			for _, entry := range entries {
				walk(p.join(entry.Name()))
			}
		case s.excuseDirectory(p, entries, err):
			excused = append(excused, p)
		}
	}
	for _, base := range s.bases() {
		for _, entry := range s.list(base) {
			if entry.Name() != metadataFolder {
				walk(base.join(entry.Name()))
			}
		}
	}
	return excused
}

func (s *soak) keptPlaces() (places []place) {
	for _, l := range s.lives {
		for _, v := range slices.Concat(l.live, l.standbys, l.archives) {
			places = append(places, v.place)
		}
		places = append(places, l.stages...)
	}
	for _, snap := range s.snapshotsOnDisk() {
		places = append(places, snap.folder)
	}
	return places
}

// auditRootDisks fails for what was made in place of a missing disk, and is now hidden by it. The kubelet makes the empty
// directories that pods mount, unless their class requires its base path.
func (s *soak) auditRootDisks() {
	for _, d := range s.disks {
		root := kit.DiskPath(d.Node, "/")
		s.Must(filepath.WalkDir(kit.DiskPath(d.Node, d.Dir), func(file string, entry fs.DirEntry, err error) error {
			if err != nil {
				return err
			}
			hidden := place{d.Node, strings.TrimPrefix(file, root)}
			if hidden.dir != d.Dir && (isFile(entry) || !within(s.unguardedBase(), hidden.dir)) {
				s.report(s.lifeOf(hidden.dir).blame(fmt.Errorf("%s was made on the root disk", hidden)))
			}
			return nil
		}))
	}
}

func isFile(entry os.DirEntry) bool { return !entry.IsDir() }

// excuseDirectory fails the test for a stray, unless that is an empty directory with an excuse.
func (s *soak) excuseDirectory(p place, entries []os.DirEntry, readErr error) bool {
	helpers := s.history.helpersAt(p)
	story, ok := s.excuse(helpers)
	if !ok {
		story, ok = s.excuseUnmadeStandby(p, helpers)
	}
	if ok && readErr == nil && len(entries) == 0 {
		s.T.Logf("%s is left empty: %s", p, story)
		return true
	}
	owner := p.dir
	if len(helpers) > 0 {
		owner = helpers[len(helpers)-1].pv
	}
	holds := fmt.Sprintf("it holds %d entries %v", len(entries), entries[:min(len(entries), 3)])
	if readErr != nil {
		holds = readErr.Error()
	}
	s.report(s.lifeOf(owner).blame(fmt.Errorf("%s is left over: %s", p, holds)))
	return false
}

// list returns nothing for a directory that is missing.
func (s *soak) list(p place) []os.DirEntry {
	entries, err := s.readDir(p)
	if !os.IsNotExist(err) {
		s.Must(err)
	}
	return entries
}
