//go:build linux

package freezer

// ThawIfEnding is one round of a watchdog that has been told to end.
func (n Node) ThawIfEnding() (thawed []string, pending bool, err error) { return n.thawAbandoned(true) }
