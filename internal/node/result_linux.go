package node

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/volumedir"
)

// answering runs a step, and leaves its one result in the message file.
func (s step) answering(work func(step) error) error {
	output := &lastOutput{}
	s.result, s.out = &wire.Result{}, io.MultiWriter(s.out, output)
	s.thawAbandoned()
	if err := work(s); err != nil {
		// Without the message it counts as a failure with no known cause, and the log is quoted.
		_ = s.leave(s.failureMessage(err, output.String()))
		return err
	}
	err := s.leave(s.result.MessageFor(s.Request))
	switch {
	case s.result.LimitID != "", s.result.StaysInPlace:
		return err
	case s.result.NothingFound && !errors.Is(err, unix.ENOSPC):
		// An event must not say that data was wiped or archived. But a full disk must not stop a delete.
		return err
	}
	// The rest is in the log too, or is only for messages to people.
	return nil
}

func (s step) say(format string, args ...any) { _, _ = fmt.Fprintf(s.out, format+"\n", args...) }

func (s step) leave(message string) error {
	if message == "" {
		return nil
	}
	return os.WriteFile(s.messageFile, []byte(message), 0o600)
}

// failureMessage quotes what the step has printed before its error, as the end of its log would.
func (s step) failureMessage(err error, output string) string {
	if refusal, ok := errors.AsType[wire.RefusalError](err); ok {
		refusal.Message = fmt.Sprintf("%.700s", refusal.Message)
		return wire.Result{Refusal: &refusal}.MessageFor(s.Request)
	}
	if errors.As(err, new(transferError)) {
		// Its output is only lines of progress.
		output = ""
		if !s.TypedResult {
			return err.Error()
		}
	}
	failure := wire.Failure{Cause: causeOf(err), Message: wire.LastLines(output + err.Error())}
	return wire.Result{Failure: &failure}.MessageFor(s.Request)
}

func causeOf(err error) wire.Cause {
	switch {
	case errors.Is(err, volumedir.ErrOtherVolume):
		return wire.CauseOtherVolume
	case errors.Is(err, unix.ENOSPC), errors.Is(err, unix.EDQUOT), errors.Is(err, unix.EROFS), errors.Is(err, unix.EACCES):
		return wire.CauseUnwritable
	}
	return ""
}

// lastOutput keeps the end of what a step prints.
type lastOutput struct {
	mu   sync.Mutex
	text []byte
}

func (o *lastOutput) Write(data []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.text = append(o.text, data[max(0, len(data)-wire.MaxMessageBytes):]...)
	o.text = o.text[max(0, len(o.text)-wire.MaxMessageBytes):]
	return len(data), nil
}

func (o *lastOutput) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return string(o.text)
}
