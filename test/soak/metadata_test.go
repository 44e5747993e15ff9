//go:build soak

package soak

import (
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	record "local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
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
			switch {
			case entry.IsDir():
				walk(folder.join(entry.Name()), dir.join(entry.Name()))
			case s.exists(dir):
				s.auditStandbyFile(folder, dir, entry.Name())
			case s.excuseMetadata(folder.join(entry.Name()), dir):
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

func (s *soak) metadataFolderOf(v volume) place {
	base := s.baseOf(v.place)
	return base.join(metadataFolder, strings.TrimPrefix(v.dir, base.dir))
}

// metadataOf reads the file that names the volume's PV. The archive that a move has left has the file of the moved volume.
func (s *soak) metadataOf(v volume) (m wire.Metadata, err error) {
	pv, _, _ := strings.Cut(v.pv, "-moved-")
	folder := s.metadataFolderOf(v)
	text, err := s.readFile(folder.join(pv + ".json"))
	if err == nil {
		err = json.Unmarshal(text, &m)
	}
	if err != nil {
		return m, fmt.Errorf("%s has no whole metadata file for PV %s; %s holds %v: %w", v.place, pv, folder, s.list(folder), err)
	}
	return m, nil
}

// checkHasMetadata holds for the shipped scripts, which are sure to write the file.
func (s *soak) checkHasMetadata(v volume) error {
	_, err := s.metadataOf(v)
	return err
}

// checkStandings wants each live volume to be the current copy by its own disk, at the epoch that its PV knows.
func (s *soak) checkStandings() error {
	pvs, _, err := s.listObjects()
	if err != nil {
		return err
	}
	var problems []error
	for _, l := range s.lives {
		for _, v := range l.live {
			// Other checks report a PV or a file that is missing.
			if m, err := s.metadataOf(v); err == nil && pvs[v.pv] != nil {
				epoch := record.FromPV(pvs[v.pv]).Epoch
				problems = append(problems, l.blame(kit.Expect(m.CopyRole() == wire.Current && m.Epoch == epoch && !m.UnfinishedCopy,
					"PV %s is at epoch %d, and the metadata file of %s says %+v", v.pv, epoch, v.place, m)))
			}
		}
	}
	return errors.Join(problems...)
}

// marks returns the files by which resident helpers mark creates as unfinished.
func (s *soak) marks() (marks []place) {
	for _, base := range s.bases() {
		for _, entry := range s.list(base.join(metadataFolder)) {
			if strings.HasSuffix(entry.Name(), ".unfinished") {
				marks = append(marks, base.join(metadataFolder, entry.Name()))
			}
		}
	}
	return marks
}
