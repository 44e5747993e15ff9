package move

import (
	"cmp"
	"time"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/api/volume"
)

// This file says what becomes of a volume's standby.

// HasTarget reports whether the move's targets were there before it began, so that it neither makes nor removes them.
func (m Move) HasTarget() bool { return m.DataIsThere || m.ToStandby }

// OldestData returns the instant that the standbys of a failover hold.
func (m Move) OldestData() (oldest time.Time) {
	for i, v := range m.Volumes {
		if i == 0 || v.AsOf.Before(oldest) {
			oldest = v.AsOf
		}
	}
	return oldest
}

// keepsSourceAsStandby reports whether the old directory takes the place of the standby that has become the volume.
func (m Move) keepsSourceAsStandby() bool { return m.ToStandby && m.HasLastPass() && !m.PurgeSource }

// passStandbyOn gives a PV that is being switched the standby that it is to have at its target. As a rule that is the one that it has.
func (m Move) passStandbyOn(v Volume, pv *corev1.PersistentVolume) {
	had, ok := volume.StandbyOf(pv)
	switch {
	case m.keepsSourceAsStandby():
		old := volume.Standby{ID: m.ID, Group: had.Group, Copy: v.Source, Prepared: true, Vacated: cmp.Or(m.Stopped, m.Begun)}
		pv.Annotations[volume.AnnStandbyCopy] = old.Encode()
	case ok && had.Copy.SamePlace(v.Target), v.RetiredStandby != nil:
		delete(pv.Annotations, volume.AnnStandbyCopy)
	}
}

// Removal returns the PV that has a standby torn down once its volume has proved itself at that epoch.
func Removal(s volume.Standby, epoch int64, provisioner string) *corev1.PersistentVolume {
	s.Copy.Archive = false
	return giveUp(s, epoch, provisioner)
}

// Retirement is Removal for a standby that is kept in the archive, since it may hold what no other copy does.
func Retirement(s volume.Standby, epoch int64, provisioner string) *corev1.PersistentVolume {
	s.Copy.Archive = true
	return giveUp(s, epoch, provisioner)
}

func giveUp(s volume.Standby, epoch int64, provisioner string) *corev1.PersistentVolume {
	s.Copy.ArchiveFor, s.Copy.Epoch = 0, epoch
	return standIn(s.Copy, s.RemovalPVName(), corev1.PersistentVolumeReclaimDelete, provisioner)
}
