//go:build soak

package soak

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"local-path-provisioner/test/kit"
)

// metadataFolder lies in a base, and holds <directory below the base>/<pv>.json for each volume and archive.
const metadataFolder = ".local-path-metadata"

// auditMetadataLeftovers fails for a metadata file without a directory, and for an empty folder. It counts the files that it excused.
func (s *soak) auditMetadataLeftovers() (excused int) {
	var walk func(folder, dir place)
	walk = func(folder, dir place) {
		entries := s.list(folder)
		if len(entries) == 0 && s.exists(folder) {
			s.report(s.lifeOf(folder.dir).blame(fmt.Errorf("the metadata folder %s is left empty", folder)))
		}
		for _, entry := range entries {
			if entry.IsDir() {
				walk(folder.join(entry.Name()), dir.join(entry.Name()))
			} else if !s.exists(dir) && s.excuseMetadata(folder.join(entry.Name()), dir) {
				excused++
			}
		}
	}
	for _, base := range s.bases() {
		walk(base.join(metadataFolder), base)
	}
	return excused
}

// excuseMetadata fails the test for a file whose directory does not exist, unless the file has an excuse.
func (s *soak) excuseMetadata(file, dir place) bool {
	// A file that was being written has another ending than .json.
	pv, _, _ := strings.Cut(path.Base(file.dir), ".")
	helpers := slices.DeleteFunc(s.history.helpersAt(dir), func(h helper) bool { return h.pv != pv })
	story, ok := s.excuse(helpers)
	if ok {
		s.T.Logf("%s is left without its directory: %s", file, story)
	} else {
		s.report(s.lifeOf(pv).blame(fmt.Errorf("the metadata file %s is left without its directory", file)))
	}
	return ok
}

// checkHasMetadata wants a file that names the volume's PV. Only the shipped scripts are sure to write one.
func (s *soak) checkHasMetadata(v volume) error {
	base := s.baseOf(v.place)
	folder := base.join(metadataFolder, strings.TrimPrefix(v.dir, base.dir))
	return kit.Expect(s.exists(folder.join(v.pv+".json")), "%s has no metadata file for PV %s; %s holds %v", v.place, v.pv, folder, s.list(folder))
}
