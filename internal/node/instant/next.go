//go:build linux

package instant

import (
	"errors"
	"time"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/freezer"
	"local-path-provisioner/internal/node/transfer"
)

// longRound leaves so much for the pause that another round may shorten that.
const longRound = time.Second

// Attempt is the result of Next.
type Attempt struct {
	wire.Moment
	// At is a time at which the volumes were as the copies are, if those are consistent.
	At time.Time
	// Frozen is how long the workload was paused, also in vain.
	Frozen time.Duration
}

// Next is Take for copies that follow their volumes. Little has changed since their last instant, and another try comes soon.
// So as a rule it makes one round, and it pauses at most once.
func Next(copies []Copy, pauser Pauser) (Attempt, error) {
	at, unchanged, err := catchUpBriefly(copies, pauser.Possible())
	switch {
	case err != nil:
		return Attempt{}, err
	case unchanged:
		return Attempt{Moment: wire.Moment{Consistency: wire.Unchanged}, At: at}, nil
	case !pauser.Possible():
		return Attempt{Moment: spoilt(pauser.WhyImpossible())}, nil
	}
	var attempt Attempt
	freeze := pauser.Freeze
	pauser.Freeze = func(pods []string, limit time.Duration) (Frozen, error) {
		frozen, err := freeze(pods, limit)
		if errors.Is(err, freezer.ErrTooLong) {
			// Some processes were stopped for all that time.
			attempt.Frozen = limit
		}
		return timed{frozen, &attempt}, err
	}
	attempt.Moment, _, err = pauseOnce(copies, pauser)
	return attempt, err
}

// timed notes the end of a pause.
type timed struct {
	Frozen
	attempt *Attempt
}

func (t timed) End() (lasted time.Duration, err error) {
	t.attempt.At = time.Now()
	t.attempt.Frozen, err = t.Frozen.End()
	return t.attempt.Frozen, err
}

// catchUpBriefly also returns the time at which its last round had read everything.
func catchUpBriefly(copies []Copy, mayPause bool) (at time.Time, unchanged bool, err error) {
	for round, before := 1, time.Duration(0); ; round++ {
		begun := time.Now()
		witnesses, err := passOver(copies, Copy.CatchUp)
		if err != nil {
			return at, false, err
		}
		at = time.Now()
		took := at.Sub(begun)
		held, err := allHold(witnesses)
		settlesIn := latestSettling(witnesses)
		switch {
		case err != nil:
			return at, false, err
		case held && settlesIn == 0:
			return at, true, nil
		case round == maxRounds:
			return at, false, nil
		case held && !mayPause:
			time.Sleep(settlesIn)
		case took < longRound || round > 1 && took > before/5*4:
			return at, false, nil
		}
		before = took
	}
}

func latestSettling(witnesses []*transfer.Witness) (settlesIn time.Duration) {
	for _, w := range witnesses {
		settlesIn = max(settlesIn, w.SettlesIn())
	}
	return settlesIn
}
