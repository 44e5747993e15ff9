package task

import (
	"errors"
	"fmt"
	"time"

	"local-path-provisioner/internal/api/wire"
)

// ErrNoBinary says that built-in work cannot run, since no image is known to hold our binary.
var ErrNoBinary = errors.New("built-in work needs an image that holds local-path-provisioner: set --helper-image")

// ErrDeleted says that someone else deleted the task's pod.
var ErrDeleted = errors.New("was deleted before it finished")

// ErrOtherVolume says that the node left a directory alone, since its metadata names another volume.
var ErrOtherVolume = errors.New("the node has left it as it is")

// ErrCannotPull says that a node cannot get a helper's image.
var ErrCannotPull = errors.New("cannot pull image")

// UnwritableError is a failure on a disk that is full or read-only, or that denies the helper access.
type UnwritableError struct{ error }

// Unwritable returns an UnwritableError with this cause.
func Unwritable(cause error) error { return UnwritableError{cause} }

func (u UnwritableError) Unwrap() error { return u.error }

// MissingBase is the failure of work that may not make its base path. where is the path, and may name its node.
func MissingBase(where string) error {
	return fmt.Errorf("base path %s %w", where, ErrMissingBase)
}

// ErrMissingBase is what MissingBase wraps.
var ErrMissingBase = errors.New("does not exist, and requireBasePath forbids making it; is its disk mounted?")

// BlockedError is likely to pass when a node or another volume changes.
type BlockedError struct {
	// On is the name of the node or the PV.
	On      string
	Message string
	// RetryIn, if set, is when it passes by itself.
	RetryIn time.Duration
}

func (b *BlockedError) Error() string { return b.Message }

// BlockedOn returns a BlockedError.
func BlockedOn(name, format string, args ...any) error {
	return &BlockedError{On: name, Message: fmt.Sprintf(format, args...)}
}

// ErrQuotasNotAllowed says that a task needs SYS_ADMIN, which the admin has not granted.
var ErrQuotasNotAllowed = errors.New("size limits need a helper with SYS_ADMIN: start the controller with --allow-quotas (ALLOW_QUOTAS=true)")

// ErrSkip ends a try with no event and no retry: the work is not wanted, or whoever has it will queue it again.
var ErrSkip = errors.New("nothing to do now")

// RescheduleError is a failure that another node might not have. The claim goes back to the scheduler.
type RescheduleError struct{ error }

// Reschedule returns a RescheduleError with this cause.
func Reschedule(cause error) error { return RescheduleError{cause} }

// Refused reports whether a node has refused a task for this kind of cause.
func Refused(err error, kind wire.RefusalKind) bool {
	refusal, ok := errors.AsType[wire.RefusalError](err)
	return ok && refusal.Kind == kind
}
