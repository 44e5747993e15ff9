//go:build linux

package standby

import (
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"
)

// quietAfter is how long no pass must have ended before memory is given back.
const quietAfter = 3 * time.Second

var releases atomic.Bool

// ReleaseMemoryWhenIdle is for a process whose main work is to keep standbys, since it collects the garbage of the whole process.
func ReleaseMemoryWhenIdle() { releases.Store(true) }

var releaseTimer = sync.OnceValue(func() *time.Timer { return time.AfterFunc(quietAfter, releaseMemory) })

// releaseMemorySoon follows passes. Idle syncs allocate so little that the runtime would keep their buffers for minutes.
func releaseMemorySoon() {
	if releases.Load() {
		releaseTimer().Reset(quietAfter)
	}
}

func releaseMemory() {
	// The compressors' pools outlast one collection.
	runtime.GC()
	debug.FreeOSMemory()
}
