package orphans

import (
	"context"
	"fmt"
	"path"
	"strconv"

	"local-path-provisioner/internal/admin"
	"local-path-provisioner/internal/copies"
)

// Pick returns the orphan at each path, or says why there is not exactly one.
func Pick(ctx context.Context, s *admin.Session, where Scope, typed []string) ([]Orphan, error) {
	paths, err := parsePaths(typed)
	if err != nil {
		return nil, err
	}
	all, err := scan(ctx, s, where, paths)
	if err != nil && where.Node == "" {
		return nil, fmt.Errorf("%w\nIf the directory is on another node, name that one with --node", err)
	}
	if err != nil {
		return nil, err
	}
	var picked []Orphan
	for _, dir := range paths {
		matches := at(all, dir)
		if len(matches) == 0 {
			return nil, whyNoOrphan(ctx, s, where, dir)
		}
		if len(matches) > 1 {
			return nil, fmt.Errorf("there is %s and %s; choose with --node", matches[0], matches[1])
		}
		picked = append(picked, matches[0])
	}
	return picked, nil
}

func parsePaths(typed []string) (paths []string, err error) {
	for _, dir := range typed {
		// The table quotes a name that a terminal cannot show.
		if unquoted, err := strconv.Unquote(dir); err == nil {
			dir = unquoted
		}
		if !isFullPath(dir) {
			return nil, fmt.Errorf("%q is not a directory's full path, as `orphans` prints it", dir)
		}
		paths = append(paths, path.Clean(dir))
	}
	return paths, nil
}

// at returns the orphans that have a path. Those that are held count only if there is no other.
func at(all []Orphan, dir string) []Orphan {
	var unheld, held []Orphan
	for _, o := range all {
		if o.Path != dir {
			continue
		}
		if o.Held == nil {
			unheld = append(unheld, o)
		} else {
			held = append(held, o)
		}
	}
	if len(unheld) > 0 {
		return unheld
	}
	return held
}

func whyNoOrphan(ctx context.Context, s *admin.Session, where Scope, dir string) error {
	if err := checkUnheld(ctx, s, directoryAt(where.Node, "", dir)); err != nil {
		return err
	}
	return fmt.Errorf("%s is no archive or orphan below a base path of %s; `orphans` lists them, and --base names a base path that has left the config",
		copies.Quote(dir), s.Provisioner)
}
