//go:build linux

package changes

import (
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// settles is Signs.Settles on every filesystem. The kernel sets a change time before the data lands, and nothing that a
// reader may call waits for a direct write that is on its way.
const settles = time.Second

func read(clock int32) time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(clock, &now) // Every kernel has the clocks that are asked for.
	return time.Duration(now.Nano())
}

// Now is the time of the kernel, which files get theirs from.
func Now() time.Time { return time.Unix(0, int64(read(unix.CLOCK_REALTIME))) }

// AwaitTick returns a time that is no earlier than any file's last change, once each further change will get a later one.
// Files get their times from a clock that moves only every few milliseconds.
func AwaitTick() time.Time {
	now := read(unix.CLOCK_REALTIME)
	// The bound is for a clock that is set back meanwhile.
	for tries := 0; read(unix.CLOCK_REALTIME_COARSE) <= now && tries < 200; tries++ {
		_ = unix.Nanosleep(&unix.Timespec{Nsec: 250_000}, nil) // A signal only makes it shorter.
	}
	return time.Unix(0, int64(now))
}

// Clock is how the node's clock is set.
type Clock struct {
	BootID string `json:"bootID"`
	// Booted is the time of the boot by this clock. It changes when the clock is stepped, and not when it is slewed.
	Booted time.Duration `json:"booted"`
}

var bootID = sync.OnceValue(func() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id") // Without it, SameBoot says no.
	return string(id)
})

// ReadClock returns the present setting.
func ReadClock() Clock {
	return Clock{BootID: bootID(), Booted: read(unix.CLOCK_REALTIME) - read(unix.CLOCK_BOOTTIME)}
}

// SameBoot reports whether the node has not been restarted since the reading.
func (c Clock) SameBoot() bool { return c.BootID != "" && c.BootID == bootID() }

// Stepped reports whether the clock has since been set by so much that a fresh change time could pass for an old one.
func (c Clock) Stepped() bool { return (ReadClock().Booted - c.Booted).Abs() > settles/2 }
