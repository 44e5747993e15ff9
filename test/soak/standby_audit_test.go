//go:build soak

package soak

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/api/standby"
	record "local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/test/kit"
)

// The names of the files beside a standby's metadata file are its PV's, one of these, and more.
const (
	standbyInfix = ".standby."
	journalInfix = standbyInfix + "journal."
)

func asksForStandby(claim *corev1.PersistentVolumeClaim) bool {
	interval := claim.Annotations[standby.AnnInterval]
	return interval != "" && interval != never
}

// checkStandbyRecord wants a PV to record a standby just if its claim asks for one. checkBound reports an object that is gone.
func checkStandbyRecord(v volume, pv *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim) error {
	if pv == nil || claim == nil {
		return nil
	}
	if asksForStandby(claim) {
		_, err := recordedStandby(v, pv)
		return err
	}
	text := pv.Annotations[record.AnnStandbyCopy]
	return kit.Expect(text == "", "claim %s asks for no standby, and its PV records %s", v.claim, text)
}

// findStandbys succeeds once each standby equals its volume. It notes them, with their volumes' stages, as what the audit must find.
func (s *soak) findStandbys() error {
	pvs, claims, err := s.listObjects()
	if err != nil {
		return err
	}
	var problems []error
	for _, l := range s.lives {
		l.standbys, l.stages = nil, nil
		for _, v := range l.live {
			if pvs[v.pv] == nil || claims[v.claim] == nil || !asksForStandby(claims[v.claim]) {
				continue
			}
			found, err := s.checkStandby(v, pvs[v.pv])
			if err == nil {
				l.standbys = append(l.standbys, found)
			}
			stages := s.stagesOf(v)
			l.stages = append(l.stages, stages...)
			problems = append(problems, l.blame(errors.Join(err, kit.Expect(len(stages) <= 1, "PV %s has the stages %v", v.pv, stages))))
		}
	}
	return errors.Join(problems...)
}

// stagesOf returns the folders in which syncs keep a volume's last instant, beside the volume.
func (s *soak) stagesOf(v volume) (stages []place) {
	folder := s.baseOf(v.place).join(wire.SnapshotDir)
	for _, entry := range s.list(folder) {
		if strings.HasPrefix(entry.Name(), v.pv+".") && !strings.HasSuffix(entry.Name(), ".move") {
			stages = append(stages, folder.join(entry.Name()))
		}
	}
	return stages
}

// auditStandbyFile fails for a journal that is not a live volume's standby's, and for any file of a standby without its metadata file.
func (s *soak) auditStandbyFile(folder, dir place, name string) {
	pv, _, ok := strings.Cut(name, standbyInfix)
	if !ok {
		return
	}
	l := s.lifeOf(pv)
	inUse := l != nil && slices.ContainsFunc(l.standbys, func(v volume) bool { return v.pv == pv && v.place == dir })
	if !s.exists(folder.join(pv+".json")) || strings.Contains(name, journalInfix) && !inUse {
		s.report(l.blame(fmt.Errorf("%s is left over from a standby", folder.join(name))))
	}
}

// noteForgotten comes before a node is deleted, which makes the controller let go of the standbys there. When the node returns, it
// finds them again, but only in the base paths that the config has by then.
func (s *soak) noteForgotten(node string) error {
	pvs, _, err := s.listObjects()
	if err != nil {
		return err
	}
	for name, pv := range pvs {
		at, ok := record.StandbyOf(pv)
		if l := s.lifeOf(name); ok && l != nil && at.Copy.Node.Name == node && l.class.storage == twoBases {
			l.forgotten = append(l.forgotten, place{node, at.Copy.Path})
		}
	}
	return nil
}

// formerStandbys returns the directories that were standbys, and that the controller has rightly left when their node or disk was away.
func (s *soak) formerStandbys() (places []place) {
	for _, l := range s.lives {
		for _, p := range l.forgotten {
			if s.exists(p) && !slices.ContainsFunc(l.standbys, func(v volume) bool { return v.place == p }) {
				places = append(places, p)
			}
		}
	}
	for _, node := range nodes {
		archive := place{node, s.btrfsBase()}.join(".archive")
		for _, entry := range s.list(archive) {
			// A standby that stays missing is given up, and archived if its disk comes back.
			pv, _, givenUp := strings.Cut(entry.Name(), record.AbandonedPVName("", ""))
			if l := s.lifeOf(pv); givenUp && l != nil && s.mayHaveLostStandby(l, node) {
				places = append(places, archive.join(entry.Name()))
			}
		}
	}
	return places
}

// mayHaveLostStandby reports whether a node has run without the disk on which a life could have had its standby.
func (s *soak) mayHaveLostStandby(l *life, node string) bool {
	return l.hadStandby && l.class.storage == btrfs && s.absences(place{node, s.btrfsBase()}) > 0
}
