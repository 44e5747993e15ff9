package node

import (
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
)

// memoryGoal has the garbage collector work harder once a very large directory has filled this much.
const memoryGoal = 56 << 20

// limitMemory keeps the process near memoryGoal for as long as what it holds fits in that.
var limitMemory = sync.OnceFunc(followLiveHeap)

// followLiveHeap runs again after each collection. Under a fixed limit that the heap has outgrown, the collector would never rest.
func followLiveHeap() {
	const headroomBytes = 16 << 20
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	debug.SetMemoryLimit(max(memoryGoal, int64(live[0].Value.Uint64()/4*5)+headroomBytes))
	runtime.AddCleanup(new(*byte), func(struct{}) { followLiveHeap() }, struct{}{})
}
