package storageclass

import (
	"fmt"
	"path"
	"reflect"
	"strings"
	"unicode"
)

// gap is a part of the rendered text where a path element may have collapsed.
type gap struct {
	start, end int
	// key names what was missing or empty, and filled is what the part would be if it had not been.
	key, filled string
	// block is set for a block that printed nothing, which is how a pattern leaves out a parent directory on purpose.
	block bool
}

// collapses reports whether a part of a path has no element but empty ones, blank ones and ".".
func collapses(part string) bool {
	return !strings.Contains(part, "..") &&
		!strings.ContainsFunc(part, func(r rune) bool { return r != '/' && r != '.' && !unicode.IsSpace(r) })
}

// depthOf counts the elements of a path that name a directory.
func depthOf(dir string) (depth int) {
	for name := range strings.SplitSeq(dir, "/") {
		if !collapses(name) {
			depth++
		}
	}
	return depth
}

// printed sees each value that is about to be printed.
func (r *rendering) printed(v reflect.Value) (reflect.Value, error) {
	r.values = append(r.values, [2]int{r.text.Len(), r.text.Len() + len(fmt.Sprint(v))})
	if v.Kind() == reflect.String {
		b, ok := r.blankIn(v)
		if !ok && collapses(v.String()) {
			b, ok = blank{key: r.lastBlank, filled: placeholder}, true
		}
		if ok {
			r.noteGap(gap{start: r.text.Len(), end: r.text.Len() + v.Len(), key: b.key, filled: b.filled})
		}
	}
	return r.required(v)
}

// noteGap passes over a gap that only repeats an earlier one, as those of a range that prints nothing do.
func (r *rendering) noteGap(g gap) {
	for i := len(r.gaps) - 1; i >= 0 && r.gaps[i].start == g.start; i-- {
		if r.gaps[i].end == g.end && r.gaps[i].block == g.block {
			return
		}
	}
	r.gaps = append(r.gaps, g)
}

// checkGaps refuses a directory that has lost an element, as it could be the parent of other claims' directories.
// One that names its PV or its claim is nobody else's parent.
func (s Subject) checkGaps(r *rendering) error {
	text := r.text.String()
	if dir := path.Clean(r.result()); strings.Contains(dir, s.PVName) || strings.Contains(separated(dir), s.separatedName()) {
		return nil
	}
	for _, g := range r.gaps {
		before := text[strings.LastIndex(text[:g.start], "/")+1 : g.start]
		after, _, _ := strings.Cut(text[g.end:], "/")
		if g.block && !collapses(text[g.end:]) || depthOf(before+g.filled+after) <= depthOf(before+text[g.start:g.end]+after) {
			continue
		}
		return fmt.Errorf(`pathPattern gives %q, which could hold other claims' directories, because %s names no directory: `+
			`give it a value that is not empty, blank or "."`, r.result(), g.key)
	}
	return nil
}
