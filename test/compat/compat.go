// Package compat pins the names that users of the released versions rely on. See docs/development/testing.md.
//
// The folder released holds one list for each kind of name. Names may be added to a list, and never removed.
package compat

import (
	"embed"
	"slices"
	"strings"
	"testing"
)

//go:embed released
var lists embed.FS

// Released returns the lines of a list, without its comments.
func Released(t *testing.T, list string) []string {
	t.Helper()
	text, err := lists.ReadFile("released/" + list + ".txt")
	if err != nil {
		t.Fatal(err)
	}
	var lines []string
	for line := range strings.Lines(string(text)) {
		if line = strings.TrimSpace(line); line != "" && !strings.HasPrefix(line, "#") {
			lines = append(lines, line)
		}
	}
	if len(lines) == 0 {
		t.Fatalf("the list %s is empty", list)
	}
	return lines
}

// Check fails the test for each line of a list that is not among the current names.
func Check(t *testing.T, list string, current []string) {
	t.Helper()
	for _, name := range missing(Released(t, list), current) {
		t.Errorf("%s: %q was released and is gone; users rely on it, so keep it beside any new name", list, name)
	}
}

func missing(released, current []string) []string {
	return slices.DeleteFunc(slices.Clone(released), func(name string) bool { return slices.Contains(current, name) })
}
