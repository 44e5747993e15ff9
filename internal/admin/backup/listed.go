package backup

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"local-path-provisioner/internal/api/wire"
)

// listed is one claim that is to be taken from a file.
type listed struct {
	// name is the claim's in the cluster, and folder its name in an export of several.
	name, folder string
	// header is nil for a tar that is no export.
	header *wire.ExportHeader
}

// explain says of which claim an error is, if the file has several.
func (l listed) explain(err error) error {
	if l.folder == "" {
		return err
	}
	return fmt.Errorf("claim %.260q: %w", l.folder, err)
}

// listedIn returns, by group, the claims that the names choose from a file with that header. No names choose all.
// In a file of one claim, a name is the one that the claim is to have.
func listedIn(header *wire.ExportHeader, names []string) ([][]listed, error) {
	switch {
	case header != nil && len(header.Groups) > 0:
		return chooseFrom(header.Groups, names)
	case len(names) > 1:
		return nil, errors.New("the file holds one claim, so give at most one name")
	case len(names) == 1:
		return [][]listed{{{name: names[0], header: header}}}, nil
	case header == nil:
		return nil, errors.New("this tar is no export, so name the claim that is to get it")
	}
	return [][]listed{{{name: header.Claim.Claim.Name, header: header}}}, nil
}

func chooseFrom(groups [][]wire.Metadata, names []string) (chosen [][]listed, err error) {
	all := sets.New[string]()
	for _, members := range groups {
		var groupNames []string
		for _, m := range members {
			if all.Has(m.Claim.Name) {
				return nil, fmt.Errorf("the export is damaged: it lists claim %.260q twice", m.Claim.Name)
			}
			all.Insert(m.Claim.Name)
			groupNames = append(groupNames, m.Claim.Name)
		}
		var group []listed
		for _, m := range members {
			if name := m.Claim.Name; len(names) == 0 || slices.Contains(names, name) {
				others := slices.DeleteFunc(slices.Clone(groupNames), func(other string) bool { return other == name })
				group = append(group, listed{name: name, folder: name, header: &wire.ExportHeader{Claim: m, UsedWith: others}})
			}
		}
		if len(group) > 0 {
			chosen = append(chosen, group)
		}
	}
	if unknown := sets.List(sets.New(names...).Difference(all)); len(unknown) > 0 {
		return nil, fmt.Errorf("the export has no claim %.260q, but only %.2000q; its claims keep their names, and -n gives them another namespace",
			unknown[0], strings.Join(sets.List(all), " "))
	}
	return chosen, nil
}

// leftBehind returns the names of the claims that were exported together with some of a group, and are not taken with them.
func leftBehind(group []listed) []string {
	if group[0].folder == "" {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(group[0].header.UsedWith), func(name string) bool {
		return slices.ContainsFunc(group, func(l listed) bool { return l.folder == name })
	})
}
