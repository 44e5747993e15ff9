// Package layout decides what a volume's directory is called, who owns it, and whether a path may be removed.
package layout

import (
	"errors"
	"fmt"
	"path"
	"strings"
	"unicode"
	"unicode/utf8"

	"local-path-provisioner/internal/nodework"
	"local-path-provisioner/internal/record"
)

const maxPath = 4095 // PATH_MAX, less the NUL

// Directory returns the volume's directory, relative to its base and strictly below it.
// Unless shareable, it is also one that only this claim can have.
func (s Subject) Directory(pattern string, shareable bool) (string, error) {
	if pattern == "" {
		return defaultName(s.PVName, s.PVC.Namespace, s.PVC.Name), nil
	}
	r, err := s.render("pathPattern", pattern)
	if err == nil {
		err = s.checkGaps(r)
	}
	if err != nil {
		return "", err
	}
	rendered := r.result()
	if strings.HasPrefix(pattern, "/") {
		// The class's own slash, not the claim's, and it means "from the base".
		rendered = strings.TrimLeft(rendered, "/")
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

func uncutName(pv, namespace, claim string) string { return pv + "_" + namespace + "_" + claim }

// defaultName cuts a long claim name to fit. The PV's name keeps the result unique.
func defaultName(pv, namespace, claim string) string {
	name := uncutName(pv, namespace, claim)
	return name[:min(len(name), nodework.MaxNameBytes)]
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
		case strings.EqualFold(name, nodework.ArchiveDir):
			return fmt.Errorf("holds %q, the name of the archive folder", name)
		case strings.EqualFold(name, nodework.MetadataDir):
			return fmt.Errorf("holds %q, the name of the metadata folder", name)
		case len(name) > nodework.MaxNameBytes:
			return fmt.Errorf("holds a name of more than %d bytes", nodework.MaxNameBytes)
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
func ArchivePath(v record.Volume) string {
	return path.Join(v.Root(), nodework.ArchiveDir, defaultName(v.PV, v.Claim.Namespace, v.Claim.Name))
}
