package verify

import (
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/kube/kubetest"
)

// beginMove stores the record of a move of pvc-db to the node b, and returns what removes it.
func (c *cluster) beginMove(outcome move.Outcome) (end func()) {
	v := move.Volume{Source: kubetest.Volume("db", "a", "db"), Target: kubetest.Volume("db", "b", "db")}
	m := move.Move{Request: move.Request{ID: "m", Node: "b"}, Volumes: []move.Volume{v}, Begun: time.Now(), Outcome: outcome}
	pvs := c.client.CoreV1().PersistentVolumes()
	if _, err := pvs.Create(c.Context(), m.Record(v, kubetest.Provisioner), metav1.CreateOptions{}); err != nil {
		c.Fatal(err)
	}
	return func() {
		if err := pvs.Delete(c.Context(), m.Name(), metav1.DeleteOptions{}); err != nil {
			c.Fatal(err)
		}
	}
}

func TestAVolumeThatWasMovingAtTheStartIsJudgedHoweverItsMoveEnds(t *testing.T) {
	for name, outcome := range map[string]move.Outcome{"failed": move.Failed, "cancelled": move.Cancelled, "switched": ""} {
		t.Run(name, func(t *testing.T) {
			inCluster(t, func(c *cluster) {
				end := c.beginMove(outcome)
				c.Show("b", wire.BaseReport{Copies: []wire.FoundCopy{{Dir: "db", PV: "pvc-db", Standing: wire.Standing{Role: wire.Current, Epoch: 2}}}})
				c.want(time.Minute, "", "")
				end()
				c.want(time.Minute, volume.Outdated, "DisksAhead")
			})
		})
	}
}

func TestADiskThatGoesMissingDuringAMoveIsReportedOnceThatIsCancelled(t *testing.T) {
	inCluster(t, func(c *cluster) {
		c.want(time.Hour, "", "")
		end := c.beginMove(move.Cancelled)
		c.Show("a", wire.BaseReport{Refusals: map[string]wire.RefusalError{"db": {Kind: wire.Missing}}})
		rebooted := kubetest.Node("a", "a")
		rebooted.Status.NodeInfo.BootID = "another"
		c.update(rebooted)
		c.want(time.Minute, "", "")
		end()
		c.want(time.Minute, volume.Missing, "VolumeMissing")
	})
}

func TestAMoveInQuietTimesCostsNoHelper(t *testing.T) {
	inCluster(t, func(c *cluster) {
		c.want(time.Hour, "", "")
		before, end := c.Ran(task.Verify), c.beginMove("")
		c.want(time.Minute, "", "")
		end()
		c.want(time.Hour, "", "")
		if ran := c.Ran(task.Verify) - before; ran > 0 {
			c.Errorf("%d helpers have run", ran)
		}
	})
}
