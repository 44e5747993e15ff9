package layout

import (
	"fmt"
	"strings"

	"local-path-provisioner/internal/class"
	"local-path-provisioner/internal/nodework"
	"local-path-provisioner/internal/record"
)

// maxSubpaths keeps the list well inside what one variable and one pod's annotations can hold.
const maxSubpaths = 32 << 10

// Owner is the owner and mode of a new directory, as scripts get them. Empty means the script's default.
type Owner struct {
	User, Group, Perm string
}

// Owner renders and checks the class's userPattern, groupPattern and permPattern.
func (s Subject) Owner(c class.Class) (Owner, error) {
	user, err := renderChecked(s, "userPattern", c.UserPattern, nodework.ParseID)
	if err != nil {
		return Owner{}, err
	}
	group, err := renderChecked(s, "groupPattern", c.GroupPattern, nodework.ParseID)
	if err != nil {
		return Owner{}, err
	}
	perm, err := renderChecked(s, "permPattern", c.PermPattern, nodework.ParsePerm)
	return Owner{User: user, Group: group, Perm: perm}, err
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
	list := s.PVC.Annotations[record.AnnSubpaths]
	if len(list) > maxSubpaths {
		return nil, fmt.Errorf("annotation %s has more than %d bytes", record.AnnSubpaths, maxSubpaths)
	}
	var subpaths []string
	for item := range strings.FieldsFuncSeq(list, func(r rune) bool { return r == ',' || r == '\n' }) {
		item = strings.TrimSpace(item)
		if item == "" {
			continue
		}
		if err := nodework.CheckSubpath(item); err != nil {
			return nil, fmt.Errorf("annotation %s: %w", record.AnnSubpaths, err)
		}
		subpaths = append(subpaths, item)
	}
	return subpaths, nil
}
