package cli

import (
	"fmt"
	"path"
	"slices"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/kube"
)

// scope holds the flags that say where to look for orphans.
type scope struct {
	node string
	// bases are looked at besides those that the config and the PVs name.
	bases  []string
	shared bool
}

func (s *scope) define(cmd *cobra.Command, nodeUsage string) {
	cmd.Flags().StringVar(&s.node, "node", "", nodeUsage)
	cmd.Flags().StringArrayVar(&s.bases, "base", nil, "also look in this base path, which has left the config")
	cmd.Flags().BoolVar(&s.shared, "shared", false, "that base path is on a shared filesystem")
	cmd.MarkFlagsMutuallyExclusive("node", "shared")
}

// widen adds the base paths of --base, and those that the paths themselves tell, to each site's.
func (s scope) widen(bases map[string][]string, inv *inventory, paths []string) (map[string][]string, error) {
	var given []string
	for _, base := range s.bases {
		if !path.IsAbs(base) || path.Clean(base) == "/" || !utf8.ValidString(base) || slices.Contains(wire.Names(base), "..") {
			return nil, fmt.Errorf("--base %q is not the full path of a directory below /", base)
		}
		given = append(given, path.Clean(base))
	}
	for _, site := range s.sites(bases, inv) {
		all := slices.Concat(bases[site], given)
		for _, dir := range paths {
			// A path in a shared filesystem that is known is not looked for on each node too.
			if base := impliedBase(dir, slices.Concat(all, bases[sharedSite])); base != "" {
				all = append(all, base)
			}
		}
		if slices.Sort(all); len(all) > 0 {
			bases[site] = slices.Compact(all)
		}
	}
	return bases, nil
}

// sites returns where a base path that has left the config may be.
func (s scope) sites(known map[string][]string, inv *inventory) (sites []string) {
	if _, shared := known[sharedSite]; s.shared || s.node == "" && shared && len(known) == 1 {
		return []string{sharedSite}
	}
	for _, node := range inv.cache.Nodes.List() {
		if !kube.Windows(node) {
			sites = append(sites, node.Name)
		}
	}
	return sites
}

// impliedBase returns the base path that a directory with the usual name shows that it had, unless that is known already.
func impliedBase(dir string, known []string) string {
	base := path.Dir(dir)
	archive := path.Base(base) == wire.ArchiveDir
	if archive {
		base = path.Dir(base)
	}
	if pv, _ := volume.ParseDefaultName(path.Base(dir)); pv == "" || base == "/" || !utf8.ValidString(base) ||
		slices.Contains(known, base) || !archive && volume.DeepestBase(known, dir) != "" {
		return ""
	}
	return base
}
