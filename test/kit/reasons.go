package kit

import (
	"fmt"
	"path"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"
)

// A log that is cut to the lines around "--- FAIL" must still hold the reasons, so they are few and have one line each.
const mostReasons, longestReason = 4, 700

// T is a test that remembers why it failed, so that the reasons can be repeated after its dump.
type T struct{ *testing.T }

// Error is that of testing.T.
func (t T) Error(args ...any) {
	t.Helper()
	t.T.Error(t.remember(fmt.Sprintln(args...)))
}

// Errorf is that of testing.T.
func (t T) Errorf(format string, args ...any) {
	t.Helper()
	t.T.Error(t.remember(fmt.Sprintf(format, args...)))
}

// Fatal is that of testing.T.
func (t T) Fatal(args ...any) {
	t.Helper()
	t.T.Fatal(t.remember(fmt.Sprintln(args...)))
}

// Fatalf is that of testing.T.
func (t T) Fatalf(format string, args ...any) {
	t.Helper()
	t.T.Fatal(t.remember(fmt.Sprintf(format, args...)))
}

// reason is one error of a test.
type reason struct{ test, text string }

var reasons struct {
	sync.Mutex
	all []reason
}

func (t T) remember(message string) string {
	message = strings.TrimSuffix(message, "\n")
	text := fmt.Sprintf("at %s in %s: %s", time.Now().Format(time.TimeOnly), testCallers(), oneLine(message))
	reasons.Lock()
	defer reasons.Unlock()
	reasons.all = append(reasons.all, reason{test: t.Name(), text: text})
	return message
}

// RepeatReasons logs the first errors that a test and its subtests have reported through an Env. Each Env does so last of all.
// With -v, a parallel subtest's log is far from its "--- FAIL" line, so its parent should call this in a clean-up.
func RepeatReasons(t *testing.T) {
	t.Helper()
	reasons.Lock()
	defer reasons.Unlock()
	var lines []string
	for _, r := range reasons.all {
		if strings.HasPrefix(r.test+"/", t.Name()+"/") && len(lines) < mostReasons {
			lines = append(lines, r.test+" failed "+r.text)
		}
	}
	if len(lines) > 0 {
		t.Log(strings.Join(lines, "\n"))
	}
}

// testCallers returns the lines of test files that led here, the innermost first.
func testCallers() string {
	var places []string
	for depth := 0; ; depth++ {
		_, file, line, ok := runtime.Caller(depth)
		if !ok {
			return strings.Join(places, " < ")
		}
		if strings.HasSuffix(file, "_test.go") {
			places = append(places, fmt.Sprintf("%s:%d", path.Base(file), line))
		}
	}
}

// oneLine keeps both ends of a long message, since a program's output ends with its error.
func oneLine(message string) string {
	line := []rune(strings.ReplaceAll(strings.TrimSpace(message), "\n", " | "))
	if len(line) <= longestReason {
		return string(line)
	}
	return string(line[:longestReason/2]) + " [...] " + string(line[len(line)-longestReason/2:])
}
