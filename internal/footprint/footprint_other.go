//go:build !linux

package footprint

// Trim does nothing where the controller is not deployed.
func Trim() error { return nil }
