package cli

import (
	"errors"
	"strings"
	"testing"
	"time"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
)

// newPurgeCluster has two archives of the deleted claim shop/db on n1, of which one has a PV.
func newPurgeCluster(t *testing.T) *fakeCluster {
	c := newFakeCluster(t, archiveDir, ".archive/"+olderDir, "stray")
	c.found[0].Changed, c.found[1].Changed = time.Now().Add(-5*time.Hour), time.Now().Add(-10*24*time.Hour)
	pv := testPV("archive-"+oldPV, "n1", archiveDir, released, retain)
	pv.Spec.ClaimRef.Name, pv.Annotations[volume.AnnPurgeAfter] = "db", time.Now().Add(48*time.Hour).UTC().Format(time.RFC3339)
	c.add(pv)
	return c
}

func TestPurgeNeedsAChoiceAndAnAnswer(t *testing.T) {
	c := newPurgeCluster(t)
	for line, text := range map[string]string{
		"purge --yes":                         "name a claim, or give",
		"purge -A --yes":                      "name a claim, or give",
		"purge db -A --yes":                   "goes with neither",
		"purge db --all --yes":                "goes with neither",
		"purge --all -A -n shop --yes":        "all-namespaces",
		"purge --node= --older-than 1h --yes": "--node is empty",
		"purge --node n9 --yes":               `there is no node "n9"`,
		"purge db --older-than= --yes":        "not a time with its unit",
		"purge --older-than 7 --yes":          "not a time with its unit",
		"purge --older-than=-1h --yes":        "not a time with its unit",
		"purge shop/db --yes":                 "is not a claim's name",
		"purge db":                            `Remove these 2 copies (3.0Gi) for good? Type "yes"`,
	} {
		c.refuses(line, text)
	}
}

func TestPurgeShowsWhatItWouldRemove(t *testing.T) {
	c := newPurgeCluster(t)
	out := c.want(false, "purge --all --dry-run --yes", "all that is left of a deleted claim")
	want := "CLAIM KIND NODE AGE SIZE MAY-LOSE PATH shop/db archive n1 10d 1.5Gi claim /base/.archive/" + olderDir + " shop/db archive n1 5h 1.5Gi claim /base/" + archiveDir + " Warning"
	if !strings.HasPrefix(strings.Join(strings.Fields(out), " "), want) {
		t.Errorf("want %s in:\n%s", want, out)
	}
	c.want(false, "purge db -n other --yes", "Namespace other has no such", "Other namespaces have 2")
	if len(c.changes) > 0 || len(c.pvs()) != 1 {
		t.Errorf("ran %v, and left %d PVs", c.changes, len(c.pvs()))
	}
}

func TestPurgeRemovesWhatWasAgreedTo(t *testing.T) {
	c := newPurgeCluster(t)
	c.input = "yes\n"
	c.want(false, "purge -A --older-than 7d", "Remove this copy (1.5Gi)", olderDir+" on n1 removed")
	if len(c.changes) != 1 || len(c.pvs()) != 1 {
		t.Errorf("ran %v, and left %d PVs", c.changes, len(c.pvs()))
	}
}

func TestPurgeGoesOnAfterAFailureAndEndsWithEveryReason(t *testing.T) {
	c := newPurgeCluster(t)
	c.add(node("down", false), testPV("archive-x", "down", ".archive/x", released, retain), testPV("archive-y", "gone", ".archive/y", released, retain))
	c.before = func(work task.Task) {
		c.failure = nil
		if strings.HasSuffix(work.Volume.Path, olderDir) {
			c.failure = errors.New("the disk hangs")
		}
	}
	c.want(true, "purge --all --yes", oldDir+" on n1 removed", olderDir+" on n1: the disk hangs",
		"/base/.archive/x on down is kept: the node is not Ready", "<node-gone>", "PV archive-y goes once")
	if pvs := c.pvs(); len(pvs) != 2 {
		t.Errorf("the PVs are %+v", pvs)
	}
}
