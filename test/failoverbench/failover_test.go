//go:build failover

package failoverbench

import (
	"testing"
	"time"

	"local-path-provisioner/internal/api/standby"
	"local-path-provisioner/test/kit"
)

// The nodes have their root disks, since they are booted again.
func TestTimeToFailOver(t *testing.T) {
	s := newSite(t)
	p := startPostgres(s, newTemplates(t), *failoverMiB)
	s.askForStandby()
	s.AnnotateClaim(claim, map[string]string{standby.AnnFailover: "fenced"})
	for _, c := range []struct {
		name string
		// notice is what comes between the node's death and the start of the clock.
		notice, act func()
	}{
		{"the command, while the node still counts as Ready", func() {}, func() { s.admin("failover", s.source) }},
		{"the taint, once the node is NotReady", func() { s.AwaitNotReady(s.source) }, func() { s.TaintNode(s.source, kit.OutOfService) }},
	} {
		var times []time.Duration
		for range *rounds {
			times = append(times, p.timeFailover(c.notice, c.act).Round(100*time.Millisecond))
		}
		t.Logf("from %s, to the pod's start: %v", c.name, times)
		if percentile(times, 100) > startWithin {
			t.Errorf("the target is %s", startWithin)
		}
	}
}

func (p *postgres) timeFailover(notice, act func()) time.Duration {
	stopLoad := p.startLoad()
	p.awaitSynced()
	p.PowerOff(p.source)
	stopLoad()
	notice()
	begun := time.Now()
	act()
	took := p.awaitMark("started", begun).Sub(begun)

	p.UntaintNode(p.source, kit.OutOfService)
	p.PowerOn(p.source)
	p.swap()
	p.awaitReady()
	return took
}
