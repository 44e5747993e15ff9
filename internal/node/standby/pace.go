//go:build linux

package standby

import (
	"net"
	"time"
)

// paceStep is the longest that a write sleeps at a time. So a new limit, a last sync and a hang-up all take effect at once.
const paceStep = 50 * time.Millisecond

// paced is a connection whose writes are held to a rate, over all syncs and members.
type paced struct {
	net.Conn
	// bandwidth returns the present limit in bytes a second, or 0.
	bandwidth func() int64
	// paidUntil is when all that has been written would have been sent at that rate.
	paidUntil time.Time
}

func (p *paced) Write(data []byte) (written int, err error) {
	for len(data) > 0 && err == nil {
		n := len(data)
		if bandwidth := p.bandwidth(); bandwidth > 0 {
			n = int(min(int64(n), max(1, bandwidth/int64(time.Second/paceStep))))
			p.await(time.Duration(n) * time.Second / time.Duration(bandwidth))
		}
		n, err = p.Conn.Write(data[:n])
		written, data = written+n, data[n:]
	}
	return written, err
}

// await saves up at most one step of an idle time.
func (p *paced) await(cost time.Duration) {
	if earliest := time.Now().Add(-paceStep); p.paidUntil.Before(earliest) {
		p.paidUntil = earliest
	}
	p.paidUntil = p.paidUntil.Add(cost)
	time.Sleep(time.Until(p.paidUntil))
}
