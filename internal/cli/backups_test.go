package cli

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/api/volume"
)

func TestBackupsListsEveryClaimAlsoWhileTheyAreSwitchedOff(t *testing.T) {
	c := newFakeCluster(t)
	for _, name := range []string{"saved", "new"} {
		pv := testPV(name, "n1", name, bound, wipe)
		ref := pv.Spec.ClaimRef
		if ref.Name = name; name == "saved" {
			pv.Annotations[volume.AnnLastBackup] = volume.Backup{Time: time.Now().Add(-5 * time.Hour), ID: "0123456789", Claim: ref.Namespace + "/saved"}.Encode()
		}
		c.add(pv, &corev1.PersistentVolumeClaim{
			ObjectMeta: metav1.ObjectMeta{Namespace: ref.Namespace, Name: name, UID: ref.UID}, Spec: corev1.PersistentVolumeClaimSpec{VolumeName: pv.Name},
		})
	}
	c.want(false, "backups -A", "new     never", "saved   5h ago        01234567 ", "NotSelected", "set the chart value backup.enabled")
	c.want(false, "backups -A -o json", `"id": "0123456789"`, `"status": "NotSelected"`)
	c.want(false, "backups -n other -o json", `"items": []`)
	c.refuses("backups run", "backups are switched off")
}

func TestWhatARestoreOfBackupsLacksIsNamed(t *testing.T) {
	c := newFakeCluster(t)
	t.Setenv("RESTIC_REPOSITORY", "")
	t.Setenv("RESTIC_REPOSITORY_FILE", "")
	t.Setenv("PATH", t.TempDir())
	for line, want := range map[string]string{
		"backups restore":                       "give either the names",
		"backups restore db --all":              "give either the names",
		"backups restore db --backup=":          "--backup is empty",
		"backups restore db --before=":          "give a day such as",
		"backups restore db --to-namespace=":    "--to-namespace is empty",
		"backups history --before yesterday":    "give a day such as",
		"backups get statefulset/db a --file -": "is no claim's name",
		"backups restore db":                    "make that Secret in namespace local-path-storage, or set RESTIC_REPOSITORY",
	} {
		c.refuses(line, want)
	}
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "local-path-storage", Name: "local-path-backup"}}
	secret.Data = map[string][]byte{"RESTIC_REPOSITORY": []byte(t.TempDir())}
	c.add(secret)
	c.refuses("backups restore db", "restic is not on PATH")
}

func TestAFileFromABackupIsWholeAndReplacesNone(t *testing.T) {
	name := filepath.Join(t.TempDir(), "file")
	write := func(text string, outcome error) error {
		return writeNewFile(name, nil, func(to io.Writer) error {
			_, err := io.WriteString(to, text)
			return errors.Join(err, outcome)
		})
	}
	if write("half", errors.New("damaged")) == nil || write("whole", nil) != nil || write("other", nil) == nil {
		t.Error("only the second write should have succeeded")
	}
	if got, err := os.ReadFile(name); string(got) != "whole" {
		t.Errorf("the file has %q: %v", got, err)
	}
}
