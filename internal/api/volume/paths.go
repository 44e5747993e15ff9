package volume

import (
	"fmt"
	"path"
	"strings"

	"local-path-provisioner/internal/api/wire"
)

const maxPath = 4095 // PATH_MAX, less the NUL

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

func uncutName(pv, namespace, claim string) string { return pv + "_" + namespace + "_" + claim }

// DefaultName is a directory's name without a pattern. It cuts a long claim name to fit. The PV's name keeps the result unique.
func DefaultName(pv, namespace, claim string) string {
	name := uncutName(pv, namespace, claim)
	return name[:min(len(name), wire.MaxNameBytes)]
}

// Join returns dir's path in base. A base may lie inside another, and a volume never takes one in.
func Join(base, dir string, bases []string) (string, error) {
	full := path.Join(base, dir)
	if len(full) > maxPath {
		return "", fmt.Errorf("the volume's path would have %d bytes, and Linux allows %d", len(full), maxPath)
	}
	return full, holdsNoBase(full, bases)
}

func holdsNoBase(dir string, bases []string) error {
	for _, base := range bases {
		if Within(dir, base) {
			return fmt.Errorf("%s is or holds the base path %s", dir, base)
		}
	}
	return nil
}

// ArchivePath is where the volume's directory goes when it is archived.
func ArchivePath(v Volume) string {
	return path.Join(v.Root(), wire.ArchiveDir, DefaultName(v.PV, v.Claim.Namespace, v.Claim.Name))
}
