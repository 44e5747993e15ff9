//go:build failover

package failover

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// stretch is the rows of the ledger that one start of a database has written.
type stretch struct {
	writer             string
	first, last, count int
}

// ack is a commit that its client was told of, at that time or before.
type ack struct {
	n  int
	at time.Time
}

// logged is what testdata/database.sh has printed.
type logged struct {
	// found is the ledger at the start, once checked is set.
	found           []stretch
	checked, failed bool
	// balanced says that every account is there, with the balance that the ledger gives it.
	balanced bool
	acks     []ack
}

func parseLog(text string) (l logged) {
	for line := range strings.Lines(text) {
		var s stretch
		var n int
		var milliseconds int64
		// A line that was cut short matches no format.
		matches := func(format string, into ...any) bool {
			_, err := fmt.Sscanf(strings.ReplaceAll(line, "|", " "), format, into...)
			return err == nil && strings.HasSuffix(line, "\n")
		}
		switch {
		case matches("ack %d %d\n", &n, &milliseconds):
			// The database has rounded it.
			l.acks = append(l.acks, ack{n, time.UnixMilli(milliseconds + 1)})
		case matches("rows %s %d %d %d\n", &s.writer, &s.first, &s.last, &s.count):
			l.found = append(l.found, s)
		case line == "accounts|3000|0\n":
			l.balanced = true
		case line == "checked\n":
			l.checked = true
		case line == "failed\n":
			l.failed = true
		}
	}
	return l
}

// rows returns the number of the last row that was found.
func (l logged) rows() int {
	if len(l.found) == 0 {
		return 0
	}
	return l.found[len(l.found)-1].last
}

// acknowledged returns the number of the last row that was found, or acknowledged since.
func (l logged) acknowledged() int {
	if len(l.acks) == 0 {
		return l.rows()
	}
	return l.acks[len(l.acks)-1].n
}

// lostBy returns the acknowledged commits that a copy with so many rows lacks.
func (l logged) lostBy(rows int) []ack {
	return slices.DeleteFunc(slices.Clone(l.acks), func(a ack) bool { return a.n <= rows })
}

// checkPrefix returns nil if a copy is sound, and holds all that the writer had found, then an unbroken prefix of its commits, and nothing else.
func checkPrefix(copied logged, writer string, written logged) error {
	if !copied.checked {
		return errors.New("it does not recover, or fails its own check")
	}
	if !copied.balanced {
		return errors.New("its accounts do not agree with its ledger")
	}
	want := slices.Clone(written.found)
	if before, now := written.rows(), copied.rows(); now > before {
		want = append(want, stretch{writer, before + 1, now, now - before})
	}
	if !slices.Equal(copied.found, want) {
		return fmt.Errorf("its ledger has %v, and a prefix would be %v", copied.found, want)
	}
	// One commit may not have been acknowledged yet.
	if copied.rows() > written.acknowledged()+1 {
		return fmt.Errorf("it has %d rows, and only %d were acknowledged", copied.rows(), written.acknowledged())
	}
	return nil
}
