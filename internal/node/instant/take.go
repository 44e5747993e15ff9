//go:build linux

// Package instant copies volumes that are in use as they were at one instant, the same for all of them.
//
// It copies while the workload runs, until little changes. If a pass finds that nothing has, the copy is of one instant, and nothing
// is paused. Otherwise the pods are frozen for one more pass, which touches only the node's own disks. Either way the proof is
// that of transfer.Witness: no file has changed between being read and the end of the pass. So a writer that was not frozen is noticed.
package instant

import (
	"errors"
	"fmt"
	"time"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/changes"
	"local-path-provisioner/internal/node/freezer"
	"local-path-provisioner/internal/node/transfer"
)

const (
	// A round is one pass over each volume. There are at most so many before each pause.
	maxRounds = 5
	// quickRound leaves so little for the pause that another round would not shorten that.
	quickRound = 20 * time.Millisecond
	maxPauses  = 3
	// rest lets a workload catch up between two pauses.
	rest = time.Second
)

// Copy follows one volume.
type Copy interface {
	// CatchUp makes a pass while the workload runs.
	CatchUp() (*transfer.Witness, error)
	// Capture makes a pass that waits for no network. Deliver follows it once the workload runs again.
	Capture() (*transfer.Witness, error)
	Deliver() error
}

// notCapturedError is a failure of Capture that has left the copy as it was. Its text gives the cause and the fix.
type notCapturedError struct{ error }

// Frozen is a pause that has begun.
type Frozen interface {
	// End fails unless the pods were frozen until now.
	End() (time.Duration, error)
}

// Pauser pauses the workload of some volumes.
type Pauser struct {
	wire.Pause
	Freeze func(pods []string, limit time.Duration) (Frozen, error)
}

// PauserOn freezes through a node's cgroups. The pause may be nil, as in the request of an earlier release.
func PauserOn(node freezer.Node, pause *wire.Pause) Pauser {
	p := Pauser{Freeze: func(pods []string, limit time.Duration) (Frozen, error) { return node.Freeze(pods, limit) }}
	if pause != nil {
		p.Pause = *pause
	}
	return p
}

// Take brings the copies to one instant if it can. If it cannot, they are whole all the same, and the moment says why.
func Take(copies []Copy, pauser Pauser) (wire.Moment, error) {
	for pauses := 1; ; pauses++ {
		unchanged, err := catchUp(copies, pauser.Possible())
		switch {
		case err != nil:
			return wire.Moment{}, err
		case unchanged:
			return wire.Moment{Consistency: wire.Unchanged}, nil
		case !pauser.Possible():
			return spoilt(pauser.WhyImpossible()), nil
		}
		moment, hopeless, err := pauseOnce(copies, pauser)
		if err != nil || moment.Consistency == wire.Paused || pauses == maxPauses || hopeless && pauses > 1 {
			return moment, err
		}
		time.Sleep(rest)
	}
}

func spoilt(cause string) wire.Moment { return wire.Moment{Consistency: wire.Changed, Cause: cause} }

// catchUp makes rounds until one finds nothing changed, or more would not help.
func catchUp(copies []Copy, mayPause bool) (unchanged bool, err error) {
	leastRounds, waited := 3, false
	if mayPause {
		leastRounds = 2
	}
	for round, before := 1, time.Duration(0); ; round++ {
		begun := time.Now()
		witnesses, err := passOver(copies, Copy.CatchUp)
		if err != nil {
			return false, err
		}
		took := time.Since(begun)
		held, err := allHold(witnesses)
		settlesIn := latestSettling(witnesses)
		switch {
		case err != nil:
			return false, err
		case held && settlesIn == 0:
			return true, nil
		case round == maxRounds:
			return false, nil
		case held && (!waited || !mayPause):
			// The workload may be idle since a moment ago.
			waited = true
			time.Sleep(settlesIn)
		case round >= leastRounds && (took < quickRound || took > before/5*4):
			return false, nil
		}
		before = took
	}
}

func passOver(copies []Copy, pass func(Copy) (*transfer.Witness, error)) (witnesses []*transfer.Witness, err error) {
	for _, c := range copies {
		witness, err := pass(c)
		if err != nil {
			return nil, err
		}
		witnesses = append(witnesses, witness)
	}
	return witnesses, nil
}

// allHold must follow the last of the passes. Then there was a time at which every file was as it has been read.
func allHold(witnesses []*transfer.Witness) (bool, error) {
	for _, w := range witnesses {
		if holds, err := w.Holds(); !holds {
			return false, err
		}
	}
	return true, nil
}

// pauseOnce also reports whether another pause is unlikely to do better.
func pauseOnce(copies []Copy, pauser Pauser) (moment wire.Moment, hopeless bool, err error) {
	frozen, err := pauser.Freeze(pauser.Pods, pauser.Limit)
	if errors.Is(err, freezer.ErrTooLong) {
		return spoilt(fmt.Sprintf("the pods did not stop within %s, so one of their processes may hang on a disk; raise the annotation %s", pauser.Limit, wire.AnnMaxPause)), false, nil
	} else if err != nil {
		return spoilt(fmt.Sprintf("%v; try again, or stop the workload first", err)), true, nil
	}
	begun := time.Now()
	held, notCaptured := capture(copies)
	needed := time.Since(begun)
	lasted, notHeld := frozen.End()
	if notCaptured != nil && !errors.As(notCaptured, new(notCapturedError)) {
		return moment, true, notCaptured
	}
	for _, c := range copies {
		if err := c.Deliver(); err != nil {
			return moment, true, err
		}
	}
	switch {
	case notCaptured != nil:
		return spoilt(notCaptured.Error()), true, nil
	case errors.Is(notHeld, freezer.ErrTooLong):
		return spoilt(fmt.Sprintf("the last changes took %s to copy, and the workload may be paused for only %s; raise the annotation %s on the claim or its class, "+
			"or keep the data in btrfs subvolumes, whose pause does not grow with it", needed.Round(time.Millisecond), pauser.Limit, wire.AnnMaxPause)), needed > 2*pauser.Limit, nil
	case notHeld != nil:
		return spoilt(fmt.Sprintf("%v; try again", notHeld)), false, nil
	case !held:
		return spoilt("files changed although the volume's pods were paused, as when a pod has started since the copy began, or something on the node writes there; try again"), false, nil
	}
	return wire.Moment{Consistency: wire.Paused, PausedFor: lasted}, false, nil
}

// capture reports whether nothing was written since the pods were frozen. If the pause reaches its limit, it goes on as one more pass.
func capture(copies []Copy) (held bool, err error) {
	stopped := changes.AwaitTick()
	witnesses, err := passOver(copies, Copy.Capture)
	if err != nil {
		return false, err
	}
	for _, w := range witnesses {
		if w.ChangedAfter(stopped) {
			return false, nil
		}
	}
	return allHold(witnesses)
}
