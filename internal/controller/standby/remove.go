package standby

import (
	"context"
	"fmt"
	"strings"
	"time"

	"local-path-provisioner/internal/api/move"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/controller/loop"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/kube/events"
	"local-path-provisioner/internal/ownership"
)

// rollBackWithin keeps a disk that hangs from holding anything up.
const rollBackWithin = time.Minute

// Remove hands a standby to a stand-in, from where it goes the way of any spare copy: it is wiped once its volume has proved itself at
// that epoch, or has been deleted. The volume's PV must let go of the standby afterwards.
func Remove(ctx context.Context, env loop.Env, s volume.Standby, epoch int64) error {
	if !s.Prepared {
		return rollBack(ctx, env, s)
	}
	return kube.EnsureVolume(ctx, env.Client, move.Removal(s, epoch, env.Cache.Provisioner))
}

// Retire is Remove for a standby that is kept in the archive.
func Retire(ctx context.Context, env loop.Env, s volume.Standby, epoch int64) error {
	if !s.Prepared {
		return rollBack(ctx, env, s)
	}
	return kube.EnsureVolume(ctx, env.Client, move.Retirement(s, epoch, env.Cache.Provisioner))
}

// rollBack removes a directory whose setup has not succeeded, unless it holds someone else's data. No sync has reached it.
func rollBack(ctx context.Context, env loop.Env, s volume.Standby) error {
	bounded, cancel := context.WithTimeout(ctx, rollBackWithin)
	defer cancel()
	directory := ownership.Directory{Volume: s.Copy}
	directory.PV, directory.Of = s.RemovalPVName(), s.Copy.PV
	guard := &task.Guard{Confirm: func(context.Context) error {
		return ownership.State{Cache: env.Cache, Operations: env.Operations}.MayDestroy(directory)
	}}
	_, err := env.Runner.Run(bounded, task.ForStandbyRollback(s), guard)
	switch _, nodeExists := env.Cache.Nodes.Get(s.Copy.Node.Name); {
	case err == nil || ctx.Err() != nil:
		return ctx.Err()
	case nodeExists && strings.Contains(s.Copy.Dir(), s.Copy.PV):
		// A directory with this name is nobody else's, and a stand-in waits for as long as its node is down.
		return kube.EnsureVolume(ctx, env.Client, move.Removal(s, s.Copy.Epoch, env.Cache.Provisioner))
	}
	env.Events.Warn(s.Copy.Claim.Ref(), events.NotRolledBack, fmt.Sprintf("an empty directory may remain at %s: %v", s.Copy.Where(), err))
	return nil
}
