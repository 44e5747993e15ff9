package backup

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/admin/admintest"
	"local-path-provisioner/internal/admin/backup/catalog"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/wire"
)

// dumps holds each backup's export by its ID.
type dumps map[string][]byte

func (d dumps) Dump(_ context.Context, id, _ string) (io.ReadCloser, error) {
	return io.NopCloser(bytes.NewReader(d[id])), nil
}

// replicaBackups returns one backup for each replica of shop's StatefulSet.
func replicaBackups(t *testing.T) (dumps, []catalog.Pick) {
	t.Helper()
	c, repository := shop(t), dumps{}
	serveGroups(c)
	var picks []catalog.Pick
	for _, id := range []string{"0", "1"} {
		names := []string{"data-pg-" + id, "wal-pg-" + id}
		export, err := PlanGroupExport(t.Context(), c.Session, names)
		admintest.WantError(t, "plan", err, "")
		var file bytes.Buffer
		_, err = export.Run(t.Context(), c.Session, &file, &fakeMeter{})
		admintest.WantError(t, "export", err, "")
		repository[id] = file.Bytes()
		picks = append(picks, catalog.Pick{Backup: catalog.Backup{ID: id, Members: []catalog.Member{{Claim: names[0]}, {Claim: names[1]}}}, Taken: names})
	}
	return repository, picks
}

func TestBackupsOfReplicasAreRestoredApartAndTogetherOrNotAtAll(t *testing.T) {
	repository, picks := replicaBackups(t)
	c := admintest.New(t)
	// A node is preferred only if it has space.
	for _, node := range []string{"n1", "n2"} {
		c.Disks.Show(node, wire.BaseReport{TotalBytes: 1 << 40, FreeBytes: 1 << 40})
	}
	c.Outcome = func(work task.Task, _ *task.Guard) (task.Result, error) {
		if work.Action != task.Import {
			return task.Result{}, nil
		}
		return task.Result{}, work.Stream.Use(oneWay(strings.NewReader(""), io.Discard))
	}
	stored, err := OpenStored(t.Context(), repository, picks)
	admintest.WantError(t, "open", err, "")
	plans, err := PlanImport(t.Context(), c.Session, ImportOptions{}, stored.Header())
	if err != nil || len(plans) != 4 {
		t.Fatalf("got %d plans: %v", len(plans), err)
	}
	var destinations []*Destination
	var nodes string
	for _, plan := range plans {
		destinations, nodes = append(destinations, &plan.Destination), nodes+plan.Volume.Node.Name
	}
	if nodes != "n1n1n2n2" && nodes != "n2n2n1n1" {
		t.Errorf("the claims go to %s", nodes)
	}
	repository["1"] = repository["1"][:len(repository["1"])-600]
	admintest.WantError(t, "fill", stored.Fill(t.Context(), c.Session, destinations, &fakeMeter{}), "backup 1: ")
	left := map[string]bool{}
	for _, work := range c.Changes() {
		left[work.Request.Path] = work.Steps[0].Verb != wire.Remove && work.Steps[0].Verb != wire.Rollback
	}
	for _, plan := range plans[:2] {
		if kept, filled := left[plan.Volume.Path]; kept || !filled {
			t.Errorf("the first backup's claim %s was not filled and removed again", plan.For())
		}
	}
}

func TestWhatARecoveryDoesWithClaimsThatExist(t *testing.T) {
	repository, picks := replicaBackups(t)
	c := admintest.New(t, admintest.Bound("data-pg-0", "n1")...)
	plan := func(replace bool) (string, error) {
		r, err := PlanRecovery(t.Context(), c.Session, picks[:1], replace)
		var text string
		for _, pick := range r.New {
			text += fmt.Sprint("new", pick.Taken)
		}
		for _, pick := range r.Replaced {
			text += fmt.Sprint("replaced", pick.Taken)
		}
		return text, err
	}
	_, err := plan(false)
	admintest.WantError(t, "without --replace", err, "claim ns/data-pg-0 exists already")
	if got, err := plan(true); err != nil || got != "new[wal-pg-0]replaced[data-pg-0]" {
		t.Errorf("with --replace: got %s, %v", got, err)
	}

	stored, err := OpenStored(t.Context(), repository, []catalog.Pick{{Backup: picks[0].Backup, Taken: []string{"data-pg-0"}}})
	admintest.WantError(t, "mark", errors.Join(err, stored.MarkRestored(t.Context(), c.Session)), "")
	if got, err := plan(false); err != nil || got != "new[wal-pg-0]" {
		t.Errorf("after a part was restored: got %s, %v", got, err)
	}

	c.Add(&corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "wal-pg-0"}})
	_, err = plan(true)
	admintest.WantError(t, "a pending claim", err, "exists, and has no volume")
}
