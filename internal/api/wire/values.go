package wire

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// MaxNameBytes is the kernel's NAME_MAX.
const MaxNameBytes = 255

// maxPathBytes is the kernel's PATH_MAX.
const maxPathBytes = 4096

// ParseID reads a user or group id. Names are refused, since a helper's image does not know the workload's users.
func ParseID(text string) (int, error) {
	id, err := strconv.ParseUint(text, 10, 31)
	if err != nil {
		return 0, fmt.Errorf("%.40q is not a numeric id from 0 to %d", text, math.MaxInt32)
	}
	return int(id), nil
}

// ParsePerm reads an octal mode as chmod does, with its setuid, setgid and sticky bits.
func ParsePerm(text string) (uint32, error) {
	perm, err := strconv.ParseUint(text, 8, 12)
	if err != nil {
		return 0, fmt.Errorf("%.40q is not an octal mode such as 0750 or 2770", text)
	}
	return uint32(perm), nil
}

// CheckSubpath says why subpath does not name a directory strictly inside a volume.
// Repeated and trailing slashes and "." elements are allowed, as in a pod's subPath.
func CheckSubpath(subpath string) error {
	if err := checkRelative(subpath); err != nil {
		return fmt.Errorf("subpath %.80q %w", subpath, err)
	}
	return nil
}

func checkRelative(path string) error {
	switch {
	case len(path) > maxPathBytes:
		return fmt.Errorf("is longer than %d bytes", maxPathBytes)
	case strings.HasPrefix(path, "/"):
		return errors.New("must be relative to the volume")
	case !utf8.ValidString(path) || strings.ContainsFunc(path, unicode.IsControl):
		return errors.New("holds a control character or is not UTF-8")
	}
	names := Names(path)
	if len(names) == 0 {
		return errors.New("names no directory")
	}
	for _, name := range names {
		if name == ".." {
			return errors.New(`must not contain ".."`)
		}
		if len(name) > MaxNameBytes {
			return fmt.Errorf("has an element longer than %d bytes", MaxNameBytes)
		}
	}
	return nil
}

// Names splits a path into its elements, leaving out the empty ones and ".". It keeps "..".
func Names(path string) []string {
	var names []string
	for name := range strings.SplitSeq(path, "/") {
		if name != "" && name != "." {
			names = append(names, name)
		}
	}
	return names
}
