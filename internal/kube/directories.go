package kube

import (
	"path"
	"slices"

	"k8s.io/client-go/tools/cache"
)

const (
	indexPath     = "path"
	indexAncestor = "ancestor"
)

// IndexByDirectory makes Overlapping work for an informer that has not started.
func IndexByDirectory[T any](informer cache.SharedIndexInformer, directories func(T) []string) {
	// The only error is a name that is taken.
	_ = informer.AddIndexers(cache.Indexers{
		indexPath: IndexBy(directories),
		indexAncestor: IndexBy(func(object T) (above []string) {
			for _, dir := range directories(object) {
				above = append(above, ancestors(dir)...)
			}
			return above
		}),
	})
}

// Overlapping returns the objects, of any node, that have a directory which equals, holds or lies in dir.
func (w Watched[T]) Overlapping(dir string) []T {
	found := slices.Concat(w.ByIndex(indexPath, dir), w.ByIndex(indexAncestor, dir))
	for _, above := range ancestors(dir) {
		found = append(found, w.ByIndex(indexPath, above)...)
	}
	return found
}

func ancestors(dir string) []string {
	var all []string
	for path.IsAbs(dir) && dir != "/" {
		dir = path.Dir(dir)
		all = append(all, dir)
	}
	return all
}
