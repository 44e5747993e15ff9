package storageclass

import (
	"fmt"
	"strings"

	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
)

// maxSubpaths keeps the list well inside what one variable and one pod's annotations can hold.
const maxSubpaths = 32 << 10

// Owner renders and checks the class's userPattern, groupPattern and permPattern.
func (s Subject) Owner(c Class) (volume.Owner, error) {
	user, err := renderChecked(s, "userPattern", c.UserPattern, wire.ParseID)
	if err != nil {
		return volume.Owner{}, err
	}
	group, err := renderChecked(s, "groupPattern", c.GroupPattern, wire.ParseID)
	if err != nil {
		return volume.Owner{}, err
	}
	perm, err := renderChecked(s, "permPattern", c.PermPattern, wire.ParsePerm)
	return volume.Owner{User: user, Group: group, Perm: perm}, err
}

func renderChecked[T any](s Subject, name, pattern string, parse func(string) (T, error)) (string, error) {
	if pattern == "" {
		return "", nil
	}
	r, err := s.render(name, pattern)
	if err != nil || r.result() == "" {
		return "", err
	}
	value := r.result()
	if _, err := parse(value); err != nil {
		return "", fmt.Errorf("%s: %w", name, err)
	}
	return value, nil
}

// Subpaths returns the directories that the claim asks for, which it separates by commas or line ends.
func (s Subject) Subpaths() ([]string, error) {
	list := s.PVC.Annotations[volume.AnnSubpaths]
	if len(list) > maxSubpaths {
		return nil, fmt.Errorf("annotation %s has more than %d bytes", volume.AnnSubpaths, maxSubpaths)
	}
	var subpaths []string
	for item := range strings.FieldsFuncSeq(list, func(r rune) bool { return r == ',' || r == '\n' }) {
		item = strings.TrimSpace(item)
		if item == "" {
			continue
		}
		if err := wire.CheckSubpath(item); err != nil {
			return nil, fmt.Errorf("annotation %s: %w", volume.AnnSubpaths, err)
		}
		subpaths = append(subpaths, item)
	}
	return subpaths, nil
}
