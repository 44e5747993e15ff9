package binding

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	storagev1 "k8s.io/api/storage/v1"

	"local-path-provisioner/internal/api/storageclass"
)

const annDefaultClass = "storageclass.kubernetes.io/is-default-class"

// Classes are the StorageClasses of one provisioner.
type Classes struct {
	Provisioner string
	All         []storagev1.StorageClass
}

// Choose returns the class of that name. Given none, it returns the only one that suits, or else the cluster's default among those.
// If none suits, as when a base path has left the config, all do.
func (c Classes) Choose(name string, suits func(storagev1.StorageClass) bool) (storageclass.Class, error) {
	if name != "" {
		i := slices.IndexFunc(c.All, func(sc storagev1.StorageClass) bool { return sc.Name == name })
		if i < 0 {
			return storageclass.Class{}, fmt.Errorf("there is no class %s; create it, or %w", name, c.askForOne())
		}
		return storageclass.Parse(&c.All[i])
	}
	suitable := slices.DeleteFunc(slices.Clone(c.All), func(sc storagev1.StorageClass) bool { return !suits(sc) })
	if len(suitable) == 0 {
		suitable = c.All
	}
	if i := slices.IndexFunc(suitable, isDefault); i >= 0 {
		return storageclass.Parse(&suitable[i])
	}
	if len(suitable) == 1 {
		return storageclass.Parse(&suitable[0])
	}
	return storageclass.Class{}, c.askForOne()
}

// AnyClass is the test for Choose that every class passes.
func AnyClass(storagev1.StorageClass) bool { return true }

func isDefault(sc storagev1.StorageClass) bool { return sc.Annotations[annDefaultClass] == "true" }

func (c Classes) askForOne() error {
	var names []string
	for _, sc := range c.All {
		names = append(names, sc.Name)
	}
	return fmt.Errorf("choose a class of %s with --class: %s", c.Provisioner, cmp.Or(strings.Join(names, ", "), "it has none"))
}
