package orphans

import (
	"fmt"
	"path"
	"slices"
	"unicode/utf8"

	"local-path-provisioner/internal/admin"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/kube"
)

// Scope says where to look for orphans.
type Scope struct {
	// Node is empty for every site.
	Node string
	// Bases are looked at besides those that the config and the PVs name. Shared says that they are on a shared filesystem.
	Bases  []string
	Shared bool
}

// AddBases adds the scope's base paths to each site's.
func (s Scope) AddBases(bases map[string][]string, inv *admin.Inventory) error {
	return s.widen(bases, inv, nil)
}

// widen adds the scope's base paths, and those that the paths themselves tell, to each site's.
func (s Scope) widen(bases map[string][]string, inv *admin.Inventory, paths []string) error {
	var given []string
	for _, base := range s.Bases {
		if !isFullPath(base) || path.Clean(base) == "/" || !utf8.ValidString(base) {
			return fmt.Errorf("--base %q is not the full path of a directory below /", base)
		}
		given = append(given, path.Clean(base))
	}
	for _, site := range s.sites(bases, inv) {
		all := slices.Concat(bases[site], given)
		for _, dir := range paths {
			// A path in a shared filesystem that is known is not looked for on each node too.
			if base := impliedBase(dir, slices.Concat(all, bases[admin.SharedSite])); base != "" {
				all = append(all, base)
			}
		}
		if len(all) > 0 {
			slices.Sort(all)
			bases[site] = slices.Compact(all)
		}
	}
	return nil
}

func isFullPath(dir string) bool { return path.IsAbs(dir) && !slices.Contains(wire.Names(dir), "..") }

// sites returns where a base path that has left the config may be.
func (s Scope) sites(known map[string][]string, inv *admin.Inventory) (sites []string) {
	_, hasShared := known[admin.SharedSite]
	onlyShared := hasShared && len(known) == 1
	if s.Shared || s.Node == "" && onlyShared {
		return []string{admin.SharedSite}
	}
	for _, node := range inv.Cache.Nodes.List() {
		if !kube.Windows(node) {
			sites = append(sites, node.Name)
		}
	}
	return sites
}

// impliedBase returns the base path that a directory with the usual name shows that it had, unless that is known already.
func impliedBase(dir string, known []string) string {
	if pv, _ := volume.ParseDefaultName(path.Base(dir)); pv == "" {
		return ""
	}
	base := path.Dir(dir)
	if path.Base(base) == wire.ArchiveDir {
		base = path.Dir(base)
	} else if volume.DeepestBase(known, dir) != "" {
		return ""
	}
	if base == "/" || !utf8.ValidString(base) || slices.Contains(known, base) {
		return ""
	}
	return base
}
