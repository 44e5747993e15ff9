package cli

import (
	"strings"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"

	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
)

func TestVolumesShowsEachStandbysNodeAndAge(t *testing.T) {
	withStandbys(t, func(t *testing.T, c *standbyCluster) {
		c.addClaim("cache", "n1")
		c.addClaim("far", "n1")
		c.annotate("far", volume.AnnStandbyCopy, volume.Standby{ID: "s", Group: "far", Copy: testVolume("far", "dead", "far"), Prepared: true})
		c.standbyOnDisk("wal").Partial, c.standbyOnDisk("logs").Dir = true, "elsewhere"
		table := strings.Join(strings.Fields(c.want(false, "volumes -n shop", "dead has not answered")), " ")
		for _, want := range []string{"n2 42s /base/data", "n2 <partial> /base/wal", "n2 <missing> /base/logs", "dead <unknown> /base/far", "<none> <none> /base/cache"} {
			if !strings.Contains(table, want) {
				t.Errorf("want %q in %s", want, table)
			}
		}
		if len(c.helpers) != 1 {
			t.Errorf("ran helpers on %v, want one on n2", c.helpers)
		}
		c.want(false, "volumes -n shop -o json", `"ageSeconds": 42`, `"state": "whole"`, `"state": "unknown"`)
	})
}

func TestVolumesWithoutStandbysStartsNoHelper(t *testing.T) {
	c := newStandbyCluster(t)
	c.addClaim("cache", "n1")
	if out := c.want(false, "volumes -n shop --node n1", "cache"); strings.Contains(out, "STANDBY") || len(c.helpers) > 0 {
		t.Errorf("ran helpers on %v, and printed:\n%s", c.helpers, out)
	}
}

func TestCopiesShowsAStandbyWithTheAgeOfItsInstant(t *testing.T) {
	withStandbys(t, func(_ *testing.T, c *standbyCluster) { c.want(false, "copies logs -n shop", "standby", "42s") })
}

func TestDisksCountStandbysAsAllocatedAndUsed(t *testing.T) {
	own, standby := testVolume("own", "n2", "own"), testVolume("data", "n2", "data")
	own.Bytes, standby.Bytes, standby.Claim = 10, 20, volume.Claim{Namespace: "shop", Name: "data"}
	report := wire.BaseReport{Path: testBase, TotalBytes: 100, FreeBytes: 90, Used: map[string]int64{"own": 1, "data": 7}}
	row := disksOf("n2", []wire.BaseReport{report, report}, []volume.Volume{own}, nil, standby)[0]
	if row.AllocatedBytes != 30 || row.VolumeBytes != 8 || row.OtherBytes != 2 || row.largest() != "shop/data(standby)=7B,/base/own=1B" {
		t.Errorf("got %+v, with the largest %s", row, row.largest())
	}
}

func TestMoveAndEvacuateDescribeASwitchOver(t *testing.T) {
	withStandbys(t, func(t *testing.T, c *standbyCluster) {
		c.addProtected("db", "n1", "db")
		c.client.PrependReactor("create", "selfsubjectaccessreviews", func(clienttesting.Action) (bool, runtime.Object, error) {
			return true, &authorizationv1.SelfSubjectAccessReview{Status: authorizationv1.SubjectAccessReviewStatus{Allowed: true}}, nil
		})
		const text = "switch-over to the standby on n2: there is nothing to copy first, and the old copy becomes the standby"
		c.want(false, "evacuate n1 --dry-run", text, "the standbys of claim shop/db, which stay on n1")
		c.want(false, "evacuate n2 --dry-run", "the standbys of claims shop/data, shop/db, shop/logs, shop/wal, which stay on n2")
		c.want(false, "move db -n shop --to-node n2 --yes", text, "<standby>")
		if request := c.asked["db"]; request.Node != "n2" || request.Path != "" || request.Failover {
			t.Errorf("asked for %+v", request)
		}
	})
}
