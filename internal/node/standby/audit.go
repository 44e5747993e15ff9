//go:build linux

package standby

import (
	"fmt"
	"time"

	"local-path-provisioner/internal/node/changes"
	"local-path-provisioner/internal/node/transfer"
)

const (
	// comparedWithin is how long it takes until every block has been compared.
	comparedWithin = 7 * 24 * time.Hour
	// A small volume gets one sample in this time, and so is compared sooner.
	slowestSampling = time.Hour
)

// audit goes through a volume a sample at a time, and reads both copies. Syncs trust change times and a manifest, so nothing else
// would find a disk that has lost a block, or a change that was missed.
type audit struct {
	// nextBlock is where the next sample begins, at dueAt.
	nextBlock int64
	dueAt     time.Time
}

func newAudit() audit { return audit{dueAt: time.Now().Add(slowestSampling)} }

// checkSample follows a sync of that instant. Its error ends the connection, and the next one compares everything.
func (s *sending) checkSample(instant time.Time) error {
	for i, m := range s.members {
		if time.Now().Before(m.dueAt) {
			continue
		}
		sample, total, err := m.Sample(m.nextBlock)
		if err != nil {
			return err
		}
		if m.nextBlock += transfer.SampleBlocks; m.nextBlock >= total {
			m.nextBlock = 0
		}
		samples := total/transfer.SampleBlocks + 1
		m.dueAt = time.Now().Add(min(comparedWithin/time.Duration(samples), slowestSampling))
		// Files have their times from the kernel's clock.
		if path := sample.DiffersInSource(m.volume.Tree, changes.Now().Add(-time.Since(instant))); path != "" {
			return fmt.Errorf("%.200q of volume %s has changed without a sign of it, so everything is compared again; check the volume's disk", path, m.volume.PV)
		}
		a, err := s.link.ask(request{Verb: check, Member: i, Sample: sample})
		if err != nil {
			return err
		}
		if len(a.Differs) > 0 {
			return fmt.Errorf("%.200q of volume %s is not on the standby as it was sent, so everything is compared again; check the standby's disk", a.Differs, m.volume.PV)
		}
	}
	return nil
}
