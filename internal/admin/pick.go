package admin

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"

	"local-path-provisioner/internal/nodework"
)

// pick returns the orphan at each path, or says why there is not exactly one.
func (s *session) pick(ctx context.Context, node string, paths []string) ([]orphan, error) {
	paths = slices.Clone(paths)
	for i, dir := range paths {
		if !path.IsAbs(dir) || slices.Contains(nodework.Names(dir), "..") {
			return nil, fmt.Errorf("%q is not a directory's full path, as `orphans` prints it", dir)
		}
		paths[i] = path.Clean(dir)
	}
	orphans, err := s.scan(ctx, node, paths)
	if err != nil && node == "" {
		err = fmt.Errorf("%w\nIf the directory is on another node, name that one with --node", err)
	}
	if err != nil {
		return nil, err
	}
	var picked []orphan
	for _, dir := range paths {
		matches := slices.DeleteFunc(slices.Clone(orphans), func(o orphan) bool { return o.Path != dir })
		switch len(matches) {
		case 0:
			return nil, cmp.Or(s.checkFree(ctx, node, dir),
				fmt.Errorf("%s is no archive or orphan below a base path of %s; `orphans` lists them", printable(dir), s.install.Provisioner))
		case 1:
			picked = append(picked, matches[0])
		default:
			return nil, fmt.Errorf("there is %s and %s; choose with --node", matches[0], matches[1])
		}
	}
	return picked, nil
}

// checkFree looks afresh for a volume that is, holds or lies in dir.
func (s *session) checkFree(ctx context.Context, site, dir string) error {
	inv, err := s.listHolders(ctx)
	if err != nil {
		return err
	}
	return inv.checkFree(site, dir)
}

func (inv *inventory) checkFree(site, dir string) error {
	if h, held := inv.holderOf(site, dir); held {
		return fmt.Errorf("%s is in use: %s has %s", printable(dir), h, printable(h.Path))
	}
	return nil
}
