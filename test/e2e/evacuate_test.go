//go:build e2e

package e2e

import (
	"bytes"
	"regexp"
	"strconv"
	"testing"

	"local-path-provisioner/test/kit"
)

func TestEvacuationKeepsEveryTransactionOfPostgreSQL(t *testing.T) {
	bin := postgres(t)
	e := kit.Exclusive(t).InstallWithMoves()
	uids := map[string]string{}
	for _, claim := range []string{"data", "wal"} {
		uids[claim] = string(e.CreateClaim(claim, kit.On(kit.Node2), kit.Sized("1Gi")).UID)
	}
	retained := e.Provision("retained", kit.Node2, kit.OfClass(e.CreateClass(nil, kit.Retain)))
	e.DeleteClaim("retained")
	startPostgres(e, bin, "/wal", kit.Mount("wal", "/wal"))
	var report bytes.Buffer
	load := awaitPostgres(e, bin, kit.Node2).startLoad(&report)
	defer load.Process.Kill() //nolint:errcheck // It has ended, unless the test has failed.

	adminWant(e, 0, []string{"evacuate", kit.Node2, "--yes"}, "is cordoned", "/data ", "/wal ", "postgres-0 will be evicted",
		"Left behind: the retained volume "+retained.Name, "No claim has a volume on node2")
	if load.Wait() == nil {
		t.Fatal("the load ended before the server did")
	}

	acknowledged := regexp.MustCompile(`actually processed: (\d+)`).FindStringSubmatch(report.String())
	if acknowledged == nil {
		t.Fatalf("pgbench said:\n%s", &report)
	}
	wanted, _ := strconv.Atoi(acknowledged[1])
	awaitPostgres(e, bin, kit.Node1).wantSound(wanted)
	for claim, uid := range uids {
		wantText(e, "the UID of claim "+claim, string(e.Claim(claim).UID), uid)
	}
}
