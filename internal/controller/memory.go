package controller

import (
	"os"
	"runtime"
	"runtime/debug"
)

// gcPercent is half of Go's default. The heap is mostly caches that last, and the controller mostly waits.
const gcPercent = 50

// tuneMemory is for the start of the process. GOGC overrules it.
func tuneMemory() {
	// A dependency links the profiler in, whose samples nothing reads.
	runtime.MemProfileRate = 0
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
}
