package task

import (
	"context"

	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
)

// Syncers are the helpers that keep standbys up to date, one on each node that has a standby or a volume with one.
type Syncers interface {
	// Assign gives a node's helper all of its duties, and returns how they stand.
	Assign(ctx context.Context, node string, duties wire.Duties) (wire.DutyReport, error)
	// Peer returns how another helper reaches a node's, or the zero Peer if that has none.
	Peer(node string) wire.Peer
	// Reaches has a node's helper try some TCP addresses, and reports whether a machine answers at any.
	Reaches(ctx context.Context, node string, addresses []string) (bool, error)
	// HoldDrain says whether a drain of the node must wait, and leave its helper running.
	HoldDrain(ctx context.Context, node string, hold bool) error
}

func onStandby(s volume.Standby, t Task) Task {
	t.Subject, t.About = s.Copy.PV+"-"+s.ID, s.Copy.Claim.Ref()
	return t
}

// ForStandby returns the task that makes a standby's directory, as a new volume's would be made.
func ForStandby(s volume.Standby, owner volume.Owner, metadata wire.Metadata) Task {
	metadata.Standing = wire.Standing{Role: wire.Standby, Epoch: s.Copy.Epoch}
	return onStandby(s, forUnfinished(Standby, s.Copy, owner, metadata))
}

// ForStandbyRollback returns the task that removes a standby's directory whose setup has not succeeded.
func ForStandbyRollback(s volume.Standby) Task {
	return onStandby(s, On(Standby, s.Copy, wire.Rollback))
}

// ForStandbyLimit returns the task that raises a standby's size limit to its Bytes.
func ForStandbyLimit(s volume.Standby) Task { return onStandby(s, On(Standby, s.Copy, wire.Limit)) }
