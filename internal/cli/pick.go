package cli

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"

	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/ownership"
)

// pick returns the orphan at each path, or says why there is not exactly one.
func (s *session) pick(ctx context.Context, where scope, paths []string) ([]orphan, error) {
	paths = slices.Clone(paths)
	for i, dir := range paths {
		// The table quotes a name that a terminal cannot show.
		if unquoted, err := strconv.Unquote(dir); err == nil {
			dir = unquoted
		}
		if !path.IsAbs(dir) || slices.Contains(wire.Names(dir), "..") {
			return nil, fmt.Errorf("%q is not a directory's full path, as `orphans` prints it", dir)
		}
		paths[i] = path.Clean(dir)
	}
	orphans, err := s.scan(ctx, where, paths)
	if err != nil && where.node == "" {
		err = fmt.Errorf("%w\nIf the directory is on another node, name that one with --node", err)
	}
	if err != nil {
		return nil, err
	}
	var picked []orphan
	for _, dir := range paths {
		matches := slices.DeleteFunc(slices.Clone(orphans), func(o orphan) bool { return o.Path != dir })
		if free := slices.DeleteFunc(slices.Clone(matches), func(o orphan) bool { return o.held != nil }); len(free) > 0 {
			matches = free
		}
		switch len(matches) {
		case 0:
			if err := s.checkFree(ctx, orphanAt(where.node, "", dir)); err != nil {
				return nil, err
			}
			return nil, fmt.Errorf("%s is no archive or orphan below a base path of %s; `orphans` lists them, and --base names a base path that has left the config", printable(dir), s.install.Provisioner)
		case 1:
			picked = append(picked, matches[0])
		default:
			return nil, fmt.Errorf("there is %s and %s; choose with --node", matches[0], matches[1])
		}
	}
	return picked, nil
}

// checkFree asks the controller's own question, of the cluster as it is now: may this directory be destroyed?
func (s *session) checkFree(ctx context.Context, d ownership.Directory) error {
	inv, err := s.listHolders(ctx)
	if err != nil {
		return err
	}
	if d.Base != "" {
		if d, err = ownership.FindAliases(ctx, s, d, inv.owners.Lookalikes(d)); err != nil {
			return err
		}
	}
	err = inv.owners.MayDestroy(d)
	if elsewhere := inv.heldElsewhere(d.Node.Name, err); elsewhere != nil {
		return fmt.Errorf("%s is in use: %w", printable(d.Path), elsewhere)
	} else if err != nil {
		return fmt.Errorf("%s is in use: %s", printable(d.Path), printable(err.Error()))
	}
	return nil
}

func onAnotherNode(site string, v volume.Volume) bool {
	return site != sharedSite && !v.Shared && v.Node.String() != "" && v.Node.Name != site
}

// heldElsewhere words a refusal of MayDestroy whose cause is a PV of another node than site. For any other it returns nil.
func (inv *inventory) heldElsewhere(site string, err error) error {
	held, ok := errors.AsType[*ownership.HeldError](err)
	if !ok || held.Holder.PV == "" {
		return nil
	}
	other := held.Holder
	if node, err := inv.cache.Nodes.Locate(other.Node); err == nil {
		other.Node.Name = node.Name
	}
	if !onAnotherNode(site, other) {
		return nil
	}
	return fmt.Errorf("PV %s has %s, and may mean this very directory. If its disk was carried here, run `move %s -n %s --to-node %s --data-is-there`. "+
		"If that volume is lost, set the PV's reclaim policy to Retain, delete its claim and the PV, and try again. `copies %[3]s -n %[4]s` lists the volume's copies",
		other.PV, printable(other.Where()), other.Claim.Name, other.Claim.Namespace, site)
}
