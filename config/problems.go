package config

import (
	"fmt"
	"strings"

	"github.com/agnivade/levenshtein"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// Problems is everything that is wrong with a configuration, each with its file and place.
// Unlike a failed API call, it stays until someone edits the configuration.
type Problems []string //nolint:errname // It reads best as a plural.

func (p Problems) Error() string {
	return strings.Join(p, "; ")
}

// findings collects problems, which reject a version, and warnings, which do not.
type findings struct {
	problems Problems
	warnings []string
	// failed holds the places that have a problem, so that one mistake is reported once.
	failed map[string]bool
}

// place is a file and the path to a value in it. The path is nil for the file as a whole.
type place struct {
	findings *findings
	file     string
	path     *field.Path
}

func (f *findings) in(file string) place {
	return place{findings: f, file: file}
}

func (p place) key(name string) place {
	// Keys are users' text, bound for logs and terminals.
	p.path = p.path.Child(strings.Trim(fmt.Sprintf("%.80q", name), `"`))
	return p
}

func (p place) index(i int) place {
	p.path = p.path.Index(i)
	return p
}

func (p place) String() string {
	if p.path == nil {
		return p.file
	}
	return p.file + ": " + p.path.String()
}

func (p place) problem(format string, args ...any) {
	if p.hasProblem() {
		return
	}
	if p.findings.failed == nil {
		p.findings.failed = map[string]bool{}
	}
	p.findings.failed[p.String()] = true
	p.findings.problems = p.report(p.findings.problems, "problems", format, args...)
}

// hasProblem is true of every place once the list is full, so that no time goes into checks that nobody would see.
func (p place) hasProblem() bool {
	return len(p.findings.problems) > maxFindings || p.findings.failed[p.String()]
}

func (p place) warn(format string, args ...any) {
	p.findings.warnings = p.report(p.findings.warnings, "warnings", format, args...)
}

// report adds a line to a list, unless the list is full.
func (p place) report(lines []string, kind, format string, args ...any) []string {
	switch {
	case len(lines) < maxFindings:
		return append(lines, p.String()+": "+fmt.Sprintf(format, args...))
	case len(lines) == maxFindings:
		return append(lines, "and more "+kind)
	}
	return lines
}

// Nearest returns the known name that word is most likely a misspelling of, if any is close.
func Nearest(word string, known []string) (string, bool) {
	best, least := "", -1
	for _, name := range known {
		allowed := max(2, len(name)/3)
		if len(word) > len(name)+allowed {
			continue
		}
		distance := levenshtein.ComputeDistance(strings.ToLower(word), strings.ToLower(name))
		if distance <= allowed && (least < 0 || distance < least) {
			best, least = name, distance
		}
	}
	return best, least >= 0
}

// suggestion offers the nearest known name. It searches only if it is printed.
type suggestion struct {
	word  string
	known []string
}

func (s suggestion) String() string {
	if name, ok := Nearest(s.word, s.known); ok {
		return fmt.Sprintf(" (did you mean %s?)", name)
	}
	return ""
}
