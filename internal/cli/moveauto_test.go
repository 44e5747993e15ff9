package cli

import (
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"

	"local-path-provisioner/internal/api/move"
)

func TestAutoPrefersTheStandbyAndPlansItsGroupOnce(t *testing.T) {
	withStandbys(t, func(t *testing.T, c *standbyCluster) {
		c.add(node("a-first", true))
		c.addProtected("db", "n1", "db")
		c.addProtected("db-wal", "n1", "db")
		c.client.PrependReactor("create", "selfsubjectaccessreviews", func(clienttesting.Action) (bool, runtime.Object, error) {
			return true, &authorizationv1.SelfSubjectAccessReview{Status: authorizationv1.SubjectAccessReviewStatus{Allowed: true}}, nil
		})
		c.want(false, "move db db-wal -n shop --to-node auto --dry-run", "switch-over to the standby on n2")
		if len(c.asked) > 0 {
			t.Fatalf("a dry run asked for %+v", c.asked)
		}
		c.want(false, "move db db-wal -n shop --to-node auto --yes")
		if request := c.asked["db"]; len(c.asked) != 1 || request.Node != "n2" || len(request.With) != 1 {
			t.Errorf("asked for %+v", c.asked)
		}
	})
}

func TestAutoMovesNothingUnlessEveryClaimHasANode(t *testing.T) {
	withStandbys(t, func(t *testing.T, c *standbyCluster) {
		c.addProtected("db", "n1", "db")
		// The fake disks cannot measure a volume.
		c.addClaim("cache", "n1")
		c.want(true, "move db cache -n shop --to-node auto --yes", "claim shop/cache cannot be moved:\nto n2: ")
		c.want(true, "move db -n shop --to-node auto --to-path /base --yes", "need the name of a node")
		c.want(true, "move db -n shop --to-node auto --data-is-there --yes", "need the name of a node")
		c.want(true, "move logs -n shop --to-node auto --yes", "its node dead is not Ready")
		if len(c.asked) > 0 {
			t.Errorf("asked for %+v", c.asked)
		}
	})
}

func TestANodeNamedAutoKeepsItsName(t *testing.T) {
	withStandbys(t, func(_ *testing.T, c *standbyCluster) {
		c.add(node("auto", false))
		c.addProtected("db", "n1", "db")
		c.want(true, "move db -n shop --to-node auto --yes", "has a node named auto", "node auto is not Ready")
	})
}

func TestAutoWatchesAMoveOnlyIfThatChangesTheNode(t *testing.T) {
	c := newMovingCluster(t, move.Request{})
	c.begin()
	c.want(false, "move wal -n shop --to-node auto --no-wait", "has begun")

	c = newMovingCluster(t, move.Request{})
	c.annotate("data", move.AnnRequest, move.Request{Path: "/other-disk"})
	c.want(true, "move data -n shop --to-node auto --no-wait", "being moved already")
}
