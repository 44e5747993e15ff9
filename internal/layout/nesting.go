package layout

import "strings"

// Below reports whether the clean path lies strictly below the clean directory.
func Below(directory, path string) bool {
	return path != directory && strings.HasPrefix(path, strings.TrimSuffix(directory, "/")+"/")
}

// Within reports whether the clean path is the clean directory, or lies below it.
func Within(directory, path string) bool { return path == directory || Below(directory, path) }

// Overlap reports whether one clean path is, holds or lies in the other.
func Overlap(a, b string) bool { return Within(a, b) || Below(b, a) }

// DeepestBase returns the innermost base that dir lies strictly below, or "".
func DeepestBase(bases []string, dir string) (deepest string) {
	for _, base := range bases {
		if len(base) > len(deepest) && Below(base, dir) {
			deepest = base
		}
	}
	return deepest
}
