package wire

import (
	"slices"
	"strings"
	"unicode"
)

// LastLines returns the end of a program's output as one line that is safe to show in a terminal.
func LastLines(output string) string {
	const maxLines, maxRunes = 5, 700
	lines := strings.FieldsFunc(output, func(r rune) bool { return r == '\n' || r == '\r' })
	text := []rune(strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, strings.Join(lines[max(0, len(lines)-maxLines):], " | ")))
	if len(text) > maxRunes {
		return "…" + string(text[len(text)-maxRunes:])
	}
	return strings.TrimSpace(string(text))
}

// LastWith returns the rest of the last line that has the prefix, or "".
func LastWith(output, prefix string) string {
	for _, line := range slices.Backward(strings.Split(output, "\n")) {
		if rest, ok := strings.CutPrefix(line, prefix); ok {
			return rest
		}
	}
	return ""
}
