package volume

import (
	"errors"
	"fmt"
	"path"

	"local-path-provisioner/config"
)

// RemovalBase returns the directory to mount in order to remove the volume, or says why its path is not ours to remove.
func RemovalBase(v Volume, cfg config.Config) (string, error) {
	bases := cfg.BasePaths()
	if !path.IsAbs(v.Path) {
		return "", errors.New("it has no absolute hostPath or local path")
	}
	if err := holdsNoBase(v.Path, bases); err != nil {
		return "", err
	}
	if v.Base != "" {
		if !path.IsAbs(v.Base) || v.Base == "/" || path.Clean(v.Base) != v.Base || !Below(v.Base, v.Path) {
			return "", fmt.Errorf("%s is not below its recorded base path %q", v.Path, v.Base)
		}
		return v.Base, nil
	}

	kind := "base path"
	if v.Shared {
		// Without a node to go to, a path on some node's own disk would be removed from the wrong one.
		// A class that the config no longer has simply has no shared filesystem.
		storage, _ := cfg.Storage(v.Class)
		bases, kind = []string{storage.SharedFileSystemPath}, "shared filesystem of its class, and the PV names no node"
	}
	if deepest := DeepestBase(bases, v.Path); deepest != "" {
		return deepest, nil
	}
	usualName := uncutName("pvc-"+string(v.Claim.UID), v.Claim.Namespace, v.Claim.Name)
	if parent, name := path.Split(v.Path); v.Claim.UID != "" && name == usualName && parent != "/" {
		return path.Clean(parent), nil
	}
	return "", fmt.Errorf("%s is outside every configured %s", v.Path, kind)
}
