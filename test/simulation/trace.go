//go:build linux

package simulation

import (
	"fmt"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
)

// trace is the story of one history.
type trace struct {
	begun time.Time
	// detailed adds each write, event and container to the steps.
	detailed bool

	mu   sync.Mutex
	text strings.Builder
}

// uidPadding makes up the length of each UID.
const uidPadding = "-0000-4000-8000-000000000000"

func (t *trace) step(format string, args ...any) {
	t.mu.Lock()
	defer t.mu.Unlock()
	fmt.Fprintf(&t.text, "%9.2fs  %s\n", time.Since(t.begun).Seconds(), strings.ReplaceAll(fmt.Sprintf(format, args...), uidPadding, ""))
}

func (t *trace) detail(format string, args ...any) {
	if t.detailed {
		t.step("      "+format, args...)
	}
}

// Event implements events.Sink.
func (t *trace) Event(_ runtime.Object, kind, reason, message string) {
	t.detail("%s %s: %s", kind, reason, message)
}

func (t *trace) story() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.String()
}
