package standby

import (
	"maps"
	"sync"
	"time"
)

// remindEvery keeps a warning visible, since events expire after an hour.
const remindEvery = 30 * time.Minute

// reminders keeps one warning from being raised again and again. The zero value is ready for use.
type reminders struct {
	mu   sync.Mutex
	told map[reminder]time.Time
}

type reminder struct{ subject, cause string }

// due reports whether a warning is to be raised now, and then takes it as raised.
func (r *reminders) due(subject, cause string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.told[reminder{subject, cause}]) < remindEvery {
		return false
	}
	maps.DeleteFunc(r.told, func(_ reminder, at time.Time) bool { return time.Since(at) >= remindEvery })
	if r.told == nil {
		r.told = map[reminder]time.Time{}
	}
	r.told[reminder{subject, cause}] = time.Now()
	return true
}

// forget has the subject's next warning raised at once.
func (r *reminders) forget(subject string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.told, func(told reminder, _ time.Time) bool { return told.subject == subject })
}
