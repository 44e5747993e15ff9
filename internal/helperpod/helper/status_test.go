package helper

import (
	"errors"
	"strings"
	"testing"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/helperpod/podspec"
)

func statusAfter(verb wire.Verb, code int32, result wire.Result) Status {
	info := Info{Metadata: podspec.Metadata{Steps: []podspec.Step{{Name: string(verb)}}}}
	exit := wire.Exit{Code: code, Message: result.MessageFor(wire.Request{TypedResult: true})}
	return StatusOf(info, Facts{Exits: []Exit{{Exit: exit}}})
}

func TestTaskHasWhatItsStepAnswered(t *testing.T) {
	if got := statusAfter(wire.Rollback, 0, wire.Result{Kept: "data"}); got.State != task.Succeeded || got.Result.Kept != "data" {
		t.Errorf("a rollback gives %+v", got)
	}
	if got := statusAfter(wire.Remove, 0, wire.Result{NothingFound: true}); !got.Result.NothingFound {
		t.Errorf("a removal gives %+v", got)
	}
	if got := statusAfter(wire.Receive, 0, wire.Result{Copied: wire.Copied{Sent: 7}}); got.Result.Sent != 7 {
		t.Errorf("a transfer gives %+v", got)
	}
	refusal := wire.Result{Refusal: &wire.RefusalError{Kind: wire.Outdated}}
	if got := statusAfter(wire.Remove, 1, refusal); got.State != task.Failed || !task.Refused(got.Err, wire.Outdated) {
		t.Errorf("a refusal gives %+v", got)
	}
}

func TestOnlyTheCauseOfAFailureDecidesItsError(t *testing.T) {
	const misleading = `"/base/v" belongs to another volume: permission denied`
	for _, cause := range []wire.Cause{"", wire.CauseOtherVolume, wire.CauseUnwritable} {
		err := statusAfter(wire.Remove, 1, wire.Result{Failure: &wire.Failure{Cause: cause, Message: misleading}}).Err
		other, unwritable := errors.Is(err, task.ErrOtherVolume), errors.As(err, new(task.UnwritableError))
		if other != (cause == wire.CauseOtherVolume) || unwritable != (cause == wire.CauseUnwritable) || !strings.Contains(err.Error(), misleading) {
			t.Errorf("the cause %q gives %v, which is unwritable: %t", cause, err, unwritable)
		}
	}
}
