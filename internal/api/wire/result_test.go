package wire_test

import (
	"reflect"
	"strings"
	"testing"

	"local-path-provisioner/internal/api/wire"
)

var typed = wire.Request{TypedResult: true}

func TestResultIsReadInBothForms(t *testing.T) {
	for _, c := range []struct {
		step   wire.Verb
		result wire.Result
		// released is what earlier releases write, and read.
		released string
	}{
		{wire.Check, wire.Result{}, ""},
		{wire.Remove, wire.Result{NothingFound: true}, "nothing found"},
		{wire.Move, wire.Result{StaysInPlace: true}, "stays in place"},
		{"setup", wire.Result{FreeBytes: new(int64(0))}, "free: 0"},
		{wire.Limit, wire.Result{LimitID: "project:7"}, "project:7"},
		{wire.Receive, wire.Result{Copied: wire.Copied{Sent: 5, Skipped: 1}}, `{"sent":5,"skipped":1}`},
		{wire.Survey, wire.Result{Report: &wire.Report{Others: []string{"/a"}}}, `report: {"bases":null,"others":["/a"]}`},
	} {
		if got := c.result.MessageFor(wire.Request{}); got != c.released {
			t.Errorf("%s answers an earlier release with %q, want %q", c.step, got, c.released)
		}
		for _, message := range []string{c.released, c.result.MessageFor(typed)} {
			if got := wire.ReadResult(string(c.step), wire.Exit{Message: message}); !reflect.DeepEqual(got, c.result) {
				t.Errorf("%q is read as %+v", message, got)
			}
		}
	}
}

func TestRefusalKeepsItsKindHoweverLong(t *testing.T) {
	for _, message := range []string{"it is of epoch 3", strings.Repeat("é", 3000)} {
		result := wire.Result{Refusal: &wire.RefusalError{Kind: wire.Outdated, Message: message}}
		for _, request := range []wire.Request{{}, typed} {
			text := result.MessageFor(request)
			got := wire.ReadResult("remove", wire.Exit{Code: 1, Message: text})
			if len(text) >= wire.MaxMessageBytes || got.Refusal == nil || got.Refusal.Kind != wire.Outdated {
				t.Errorf("%d bytes are read as %+v", len(text), got)
			}
		}
	}
}

func TestCauseOfAFailure(t *testing.T) {
	const other = `"/base/v" belongs to another volume, "new"`
	for message, want := range map[string]wire.Cause{
		other: wire.CauseOtherVolume,
		`unlink "/base/v/belongs to another volume": input/output error`: "",
		"mkdir /base/v: read-only file system":                           wire.CauseUnwritable,
		// The text of a typed failure decides nothing.
		wire.Result{Failure: &wire.Failure{Message: "permission denied"}}.MessageFor(typed): "",
		wire.Result{Failure: &wire.Failure{Cause: wire.CauseOtherVolume}}.MessageFor(typed): wire.CauseOtherVolume,
		// The step was killed after it had answered.
		wire.Result{NothingFound: true}.MessageFor(typed): "",
	} {
		got := wire.ReadResult("remove", wire.Exit{Code: 1, Message: message})
		if got.Failure == nil || got.Failure.Cause != want || got.NothingFound {
			t.Errorf("%q is read as %+v", message, got)
		}
	}
}
