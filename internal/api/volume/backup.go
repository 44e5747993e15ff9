package volume

import (
	"encoding/json"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// Annotations that the backup job puts on a PV. A move, a rollback and a failover keep them, and a clone has a PV of its own.
const (
	// AnnLastBackup holds the Backup that was last stored whole.
	AnnLastBackup = Prefix + "last-backup"
	// AnnLastDrill holds the Backup that was last restored and found to be right, with the time of that drill.
	AnnLastDrill = Prefix + "last-drill"
	// AnnBackupFailure and AnnDrillFailure hold a Failure until the next success.
	AnnBackupFailure = Prefix + "backup-failure"
	AnnDrillFailure  = Prefix + "drill-failure"
	// AnnRestored holds the Backup from which the volume got its data, with the time of that restore.
	AnnRestored = Prefix + "restored-from"
)

const (
	// LabelBackup with the value BackupOff keeps a claim out of backups, also if its pod's other claims are saved.
	LabelBackup = Prefix + "backup"
	// BackupOff is the only value of that label that counts.
	BackupOff = "off"
	// LabelScratch is on the claim and the PV of a drill. It holds the UID of the job's pod, or is empty.
	LabelScratch = Prefix + "scratch"
)

// IsScratch reports whether a drill has made the PV.
func IsScratch(pv *corev1.PersistentVolume) bool {
	_, ok := pv.Labels[LabelScratch]
	return ok
}

// Backup names one snapshot of a restic repository. It outlives the release that wrote it, so fields are only ever added.
type Backup struct {
	// Time is when the work began, so the data is no older.
	Time time.Time `json:"time"`
	// ID is restic's.
	ID string `json:"id"`
	// Claim is the namespace/name under which the repository has the data.
	Claim string `json:"claim"`
	// Inconsistent says that files changed while they were read.
	Inconsistent bool `json:"inconsistent,omitempty"`
}

// Failure says why a backup or a drill failed.
type Failure struct {
	Time  time.Time `json:"time"`
	Cause string    `json:"cause"`
}

// LastBackup returns the last good backup of a PV's claim.
func LastBackup(pv *corev1.PersistentVolume) (Backup, bool) { return backupIn(pv, AnnLastBackup) }

// LastDrill returns the last drill that a PV's claim has passed.
func LastDrill(pv *corev1.PersistentVolume) (Backup, bool) { return backupIn(pv, AnnLastDrill) }

// RestoredFrom returns the backup that was last restored into a PV's claim.
func RestoredFrom(pv *corev1.PersistentVolume) (Backup, bool) { return backupIn(pv, AnnRestored) }

// Encode returns the value of an annotation.
func (b Backup) Encode() string {
	b.Time = b.Time.UTC().Truncate(time.Second)
	text, _ := json.Marshal(b) // It has only plain fields.
	return string(text)
}

// Encode returns the value of an annotation.
func (f Failure) Encode() string {
	f.Time = f.Time.UTC().Truncate(time.Second)
	text, _ := json.Marshal(f) // It has only plain fields.
	return string(text)
}

// BackupOverdue returns for how long a claim has needed a new backup, or 0. A claim that has none counts from its creation.
func BackupOverdue(claim *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume, maxAge time.Duration) time.Duration {
	since := claim.CreationTimestamp.Time
	if last, ok := LastBackup(pv); ok {
		since = last.Time
	}
	return max(0, time.Since(since)-maxAge)
}

// backupIn passes over what was stored for an earlier claim of a retained PV, since no restore of today's claim would find it.
func backupIn(pv *corev1.PersistentVolume, key string) (b Backup, ok bool) {
	ref := pv.Spec.ClaimRef
	if ref == nil || json.Unmarshal([]byte(pv.Annotations[key]), &b) != nil || b.Time.IsZero() || b.Claim != ref.Namespace+"/"+ref.Name {
		return Backup{}, false
	}
	return b, true
}

// FailureIn reads AnnBackupFailure or AnnDrillFailure.
func FailureIn(pv *corev1.PersistentVolume, key string) (f Failure, ok bool) {
	if json.Unmarshal([]byte(pv.Annotations[key]), &f) != nil || f.Time.IsZero() {
		return Failure{}, false
	}
	return f, true
}
