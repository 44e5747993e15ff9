package kit

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
)

// lock takes a machine-wide lock, which lasts until the file is closed or the process ends.
func lock(name string, how int) (*os.File, error) {
	path := lockPath(name)
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o644)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(file.Fd()), how); err != nil {
		return nil, errors.Join(fmt.Errorf("locking %s: %w", path, err), file.Close())
	}
	return file, nil
}

func lockPath(name string) string { return filepath.Join(cluster.state, "locks", name) }

// lockCluster takes the cluster, shared or alone, and repairs what a killed run left broken.
func lockCluster(how int) (*os.File, error) {
	// Whoever waits holds the turnstile, so a stream of sharers cannot starve an exclusive test.
	turnstile, err := lock("turnstile", syscall.LOCK_EX)
	if err != nil {
		return nil, err
	}
	defer turnstile.Close()
	file, err := lock("cluster", how)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(restoreCluster(), removeAbandoned(), loadProductImage()); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}
