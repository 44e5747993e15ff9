//go:build linux

package freezer

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path"
	"time"

	"golang.org/x/sys/unix"
)

const (
	recordFile = "pause"
	// lockWithin is how long the pauses of other copies on the node are waited for.
	lockWithin = 30 * time.Second
)

// record is the file that names the cgroups which may be frozen. It is empty between pauses, and is never removed.
type record struct{ *os.File }

// entry is the content of the record. Helpers of other releases read it, so fields are only ever added.
type entry struct {
	Cgroups []string `json:"cgroups"`
	// Until is the end of the pause, as the time since the node's boot.
	Until time.Duration `json:"until"`
	// Helper is that of the Node which froze them.
	Helper string `json:"helper,omitempty"`
}

func sinceBoot() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // Every kernel has it.
	return time.Duration(now.Nano())
}

func (n Node) openRecord() (*record, error) {
	file, err := os.OpenFile(path.Join(n.Run, recordFile), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, fmt.Errorf("the node's record of pauses cannot be opened: %w", err)
	}
	return &record{file}, nil
}

func (r *record) tryLock() bool { return unix.Flock(int(r.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil }

func (n Node) lockRecord() (*record, error) {
	r, err := n.openRecord()
	if err != nil {
		return nil, err
	}
	for since := time.Now(); !r.tryLock(); time.Sleep(20 * time.Millisecond) {
		if time.Since(since) > lockWithin {
			return nil, errors.Join(fmt.Errorf("another copy on the node has not ended its pause within %s", lockWithin), r.Close())
		}
	}
	return r, nil
}

// read takes a record that was cut short for an empty one, since nothing was frozen by then.
func (r *record) read() (e entry) {
	_ = json.NewDecoder(io.NewSectionReader(r, 0, math.MaxInt64)).Decode(&e)
	return e
}

func (r *record) write(e entry) error {
	text, _ := json.Marshal(e) // It has only plain fields.
	if _, err := r.WriteAt(text, 0); err != nil {
		return fmt.Errorf("the node's record of pauses cannot be written: %w", err)
	}
	return nil
}

// thaw is for the holder of the lock.
func (r *record) thaw(h hierarchy) error {
	if err := h.setAll(r.read().Cgroups, h.thaw); err != nil {
		return fmt.Errorf("thawing a pod: %w", err)
	}
	return r.Truncate(0)
}
