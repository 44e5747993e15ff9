package wire

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// Before there was a Result, each step had a text of its own. This file alone knows those. It reads them from the helpers
// of earlier releases, and writes them for the controllers and commands of earlier releases.

// Texts of earlier releases, which must stay as they are.
const (
	// NothingFound is the message of a removal or a move that found no directory.
	NothingFound = "nothing found"
	// OtherVolume is in the error of a step that leaves a directory alone because of its metadata files.
	OtherVolume = "belongs to another volume"

	staysInPlace  = "stays in place"
	freePrefix    = "free: "
	refusalPrefix = "refused: "
)

var (
	// otherVolume does not match an error about a workload's file that has those words in its name.
	otherVolume = regexp.MustCompile(`(?m)^"/(\\.|[^"\\])*" ` + OtherVolume)
	unwritable  = regexp.MustCompile(`no space left on device|disk quota exceeded|read-only file system|permission denied`)
)

// legacyMessage is empty for a Failure, so that the kubelet quotes the step's log.
func (r Result) legacyMessage() string {
	switch {
	case r.Refusal != nil:
		// The kubelet cuts a long message, which would then not parse.
		text, _ := json.Marshal(RefusalError{Kind: r.Refusal.Kind, Message: fmt.Sprintf("%.700s", r.Refusal.Message)})
		return refusalPrefix + string(text)
	case r.NothingFound:
		return NothingFound
	case r.StaysInPlace:
		return staysInPlace
	case r.FreeBytes != nil:
		return fmt.Sprint(freePrefix, *r.FreeBytes)
	case r.LimitID != "":
		return r.LimitID
	case r.Report != nil:
		text, _ := json.Marshal(r.Report)
		if message := ReportPrefix + string(text); len(message) < MaxMessageBytes {
			return message
		}
	case r.Copied != Copied{}:
		text, _ := json.Marshal(r.Copied)
		return string(text)
	}
	return ""
}

// readLegacyResult also gets what is only ever text: the output of a user's script, and the log of a step that could leave no message.
func readLegacyResult(verb Verb, exit Exit) Result {
	if exit.Code != 0 {
		return readLegacyFailure(exit.Message)
	}
	result := Result{NothingFound: exit.Message == NothingFound, StaysInPlace: exit.Message == staysInPlace}
	if text, ok := strings.CutPrefix(exit.Message, freePrefix); ok {
		if free, err := strconv.ParseInt(text, 10, 64); err == nil {
			result.FreeBytes = &free
		}
	}
	switch verb {
	case Survey, Verify:
		var report Report
		if json.Unmarshal([]byte(strings.TrimPrefix(exit.Message, ReportPrefix)), &report) == nil {
			result.Report = &report
		}
	case Copy, Receive, Import:
		_ = json.Unmarshal([]byte(exit.Message), &result.Copied) // The copy is good without it.
	case Limit, Relimit:
		result.LimitID = strings.TrimSpace(exit.Message)
	default:
	}
	return result
}

func readLegacyFailure(message string) Result {
	var refusal RefusalError
	if text, ok := strings.CutPrefix(message, refusalPrefix); ok && json.Unmarshal([]byte(text), &refusal) == nil {
		return Result{Refusal: &refusal}
	}
	failure := Failure{Message: message}
	switch {
	case otherVolume.MatchString(message):
		failure.Cause = CauseOtherVolume
	case SaysUnwritable(message):
		failure.Cause = CauseUnwritable
	}
	return Result{Failure: &failure}
}

// SaysUnwritable reports whether a text that comes with no Cause, such as the kubelet's, quotes an error of the kernel that is CauseUnwritable.
func SaysUnwritable(text string) bool { return unwritable.MatchString(text) }

// ReadLegacyKept returns Result.Kept from the log of a step whose message lacks it.
func ReadLegacyKept(log string) string { return LastLines(LastWith(log, KeptPrefix)) }
