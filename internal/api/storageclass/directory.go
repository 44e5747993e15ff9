package storageclass

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
)

// Directory returns the volume's directory, relative to its base and strictly below it.
// Unless shareable, it is also one that only this claim can have.
func (s Subject) Directory(pattern string, shareable bool) (string, error) {
	if pattern == "" {
		return volume.DefaultName(s.PVName, s.PVC.Namespace, s.PVC.Name), nil
	}
	r, err := s.render("pathPattern", pattern)
	if err == nil {
		err = s.checkGaps(r)
	}
	if err != nil {
		return "", err
	}
	rendered := r.result()
	if shareable || strings.HasPrefix(pattern, "/") {
		// Where the class allows it, a leading slash means "from the base".
		rendered = strings.TrimLeft(rendered, "/")
	}
	if shareable && r.climbsOnlyByItself() {
		// What is left of ".." would leave the base, and is refused below.
		rendered = path.Clean(rendered)
	}
	if err := confined(rendered); err != nil {
		return "", fmt.Errorf("pathPattern gives %q, which %w", rendered, err)
	}
	dir := path.Clean(rendered)
	if !shareable && !s.owns(dir) {
		return "", fmt.Errorf("pathPattern gives %q, which another claim could get too: include {{ .PVName }}, "+
			"or begin with the claim's namespace and name joined by / or _ and follow the name with / or _ or nothing, "+
			"or set allowUnsafePathPattern", dir)
	}
	return dir, nil
}

// climbsOnlyByItself reports whether each ".." element, with the slashes around it, is the pattern's own text.
func (r *rendering) climbsOnlyByItself() bool {
	start := 0
	for name := range strings.SplitSeq(r.text.String(), "/") {
		end := start + len(name)
		if strings.TrimSpace(name) == ".." && slices.ContainsFunc(r.values, func(value [2]int) bool { return value[0] <= end && value[1] >= start }) {
			return false
		}
		start = end + 1
	}
	return true
}

func confined(dir string) error {
	switch {
	case path.IsAbs(dir):
		return errors.New("is an absolute path")
	case strings.Contains(dir, "$("):
		return errors.New("holds a $(NAME) expansion")
	case !utf8.ValidString(dir) || strings.ContainsFunc(dir, unicode.IsControl):
		return errors.New("holds a control character or broken text")
	}
	for name := range strings.SplitSeq(dir, "/") {
		switch {
		case name == "..":
			return errors.New(`holds ".."`)
		case strings.EqualFold(name, wire.ArchiveDir):
			return fmt.Errorf("holds %q, the name of the archive folder", name)
		case strings.EqualFold(name, wire.MetadataDir):
			return fmt.Errorf("holds %q, the name of the metadata folder", name)
		case strings.EqualFold(name, wire.SnapshotDir), strings.EqualFold(name, wire.SnapshotStore):
			return fmt.Errorf("holds %q, the name of the snapshot folder", name)
		case len(name) > wire.MaxNameBytes:
			return fmt.Errorf("holds a name of more than %d bytes", wire.MaxNameBytes)
		}
	}
	if path.Clean(dir) == "." {
		return errors.New("is the base directory itself")
	}
	return nil
}

func (s Subject) owns(dir string) bool {
	return strings.Contains(dir, s.PVName) || strings.HasPrefix(separated(dir), s.separatedName())
}

// separated puts a slash wherever a name must begin or end, since no namespace's or claim's name holds / or _.
func separated(dir string) string { return "/" + strings.ReplaceAll(dir, "_", "/") + "/" }

func (s Subject) separatedName() string { return separated(s.PVC.Namespace + "/" + s.PVC.Name) }
