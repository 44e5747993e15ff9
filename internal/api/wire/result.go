package wire

import (
	"encoding/json"
	"strings"
	"time"
)

// Result is a built-in step's answer, which it leaves in MessageFile. A step that has nothing to tell leaves none.
type Result struct {
	// NothingFound says that a removal or a move found no directory.
	NothingFound bool `json:"nothingFound,omitempty"`
	// StaysInPlace says that Move has retired a copy, and could not rename it.
	StaysInPlace bool `json:"staysInPlace,omitempty"`
	// FreeBytes is what a setup saw of its disk.
	FreeBytes *int64 `json:"freeBytes,omitempty"`
	// LimitID is the limit that Limit or Relimit has set.
	LimitID string `json:"limitID,omitempty"`
	// Kept is what a step says of data that it left in place.
	Kept string `json:"kept,omitempty"`
	// Report is set if it is short. The step's log has it in any case.
	Report *Report `json:"report,omitempty"`
	Copied
	// TakenAt is the instant of TakeSnapshots, whose result also has a Moment.
	TakenAt time.Time `json:"takenAt,omitzero"`

	// A step that fails sets one of these, and nothing else.
	Refusal *RefusalError `json:"refusal,omitempty"`
	Failure *Failure      `json:"failure,omitempty"`
}

// Copied is the result of Copy, Receive or Import. Its fields are those of Progress.
type Copied struct {
	Sent int64 `json:"sent,omitempty"`
	Moment
	Skipped int64  `json:"skipped,omitempty"`
	Dropped string `json:"dropped,omitempty"`
}

// Copied returns the part of a copy's last progress that is its result.
func (p Progress) Copied() Copied {
	return Copied{Sent: p.Sent, Moment: p.Moment, Skipped: p.Skipped, Dropped: p.Dropped}
}

// Failure is the end of a step that, unlike one that refuses, may have changed the disk.
type Failure struct {
	// Cause is empty unless someone acts on it.
	Cause Cause `json:"cause,omitempty"`
	// Message is for people.
	Message string `json:"message"`
}

// Cause is a kind of Failure.
type Cause string

const (
	// CauseOtherVolume is a directory that was left alone, since its metadata files name another volume.
	CauseOtherVolume Cause = "OtherVolume"
	// CauseUnwritable is a disk that is full or read-only, or that denies the helper access.
	CauseUnwritable Cause = "Unwritable"
)

// MaxMessageBytes is below what the kubelet keeps of a termination message.
const MaxMessageBytes = 2 << 10

// typedMessage is a Result as it is written. Its first key tells it from any other message.
type typedMessage struct {
	Version int `json:"result"`
	Result
}

const typedPrefix = `{"result":`

// MessageFor returns the result as a termination message, in the form that the request asks for.
func (r Result) MessageFor(request Request) string {
	switch {
	case r == Result{}:
		return ""
	case !request.TypedResult:
		return r.legacyMessage()
	case r.LimitID != "":
		// After a downgrade, an earlier controller may adopt the pod. It would record the whole message as the limit's ID.
		return r.legacyMessage()
	}
	return r.typedMessage()
}

// typedMessage shortens what is too long, since a message that the kubelet has cut would not parse.
func (r Result) typedMessage() string {
	for {
		text, _ := json.Marshal(typedMessage{Version: 1, Result: r}) // It has only plain fields.
		if len(text) < MaxMessageBytes {
			return string(text)
		}
		switch {
		case r.Report != nil:
			r.Report = nil
		case r.Failure != nil:
			r.Failure = &Failure{Cause: r.Failure.Cause, Message: shorten(r.Failure.Message)}
		case r.Refusal != nil:
			r.Refusal = &RefusalError{Kind: r.Refusal.Kind, Message: shorten(r.Refusal.Message)}
		case len(r.Cause) > 100:
			r.Cause = shorten(r.Cause)
		case r.Kept != "":
			r.Kept = ""
		default:
			return string(text)
		}
	}
}

// shorten keeps the end of a text, which is where an error has its cause.
func shorten(text string) string {
	runes := []rune(text)
	return "…" + string(runes[len(runes)/4+1:])
}

// ReadResult returns the result of the step with that name, which is a verb or a script's. If the step has failed, so has the result.
func ReadResult(step string, exit Exit) Result {
	var typed typedMessage
	if !strings.HasPrefix(exit.Message, typedPrefix) || json.Unmarshal([]byte(exit.Message), &typed) != nil {
		return readLegacyResult(Verb(step), exit)
	}
	if exit.Code != 0 && typed.Refusal == nil && typed.Failure == nil {
		// It was killed after it had answered.
		return Result{Failure: &Failure{}}
	}
	return typed.Result
}
