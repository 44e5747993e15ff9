//go:build linux

package resident

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"local-path-provisioner/internal/api/wire"
)

const (
	// windDownWithin is how long jobs on other disks may hold on to one that the node has unmounted.
	windDownWithin = 3 * time.Second
	// lastWord is the time that controllers get to hear of the last job's end.
	lastWord = 100 * time.Millisecond
)

// jobs keeps each job until a controller has it forgotten, so that the next controller can take it up.
type jobs struct {
	runner runner

	mu       sync.Mutex
	byID     map[string]*job
	revision int64
	// next is closed at the next change.
	next   chan struct{}
	ending bool
}

type job struct {
	status wire.JobStatus
	// revision is that of its last change.
	revision int64
	base     string
	cancel   context.CancelFunc
	output   *tail
}

func newJobs(settings Settings, disks *disks) *jobs {
	return &jobs{runner: runner{settings, disks}, byID: map[string]*job{}, revision: 1, next: make(chan struct{})}
}

// change edits a job that is still there, and tells the controllers.
func (js *jobs) change(id string, edit func(*job)) {
	js.mu.Lock()
	defer js.mu.Unlock()
	if j, ok := js.byID[id]; ok {
		edit(j)
		js.publish(j)
	}
}

// publish needs the lock.
func (js *jobs) publish(j *job) {
	js.revision++
	j.revision = js.revision
	close(js.next)
	js.next = make(chan struct{})
}

func (js *jobs) start(work wire.Job) error {
	js.mu.Lock()
	defer js.mu.Unlock()
	if js.ending {
		return errors.New("the helper is about to end")
	}
	for id, other := range js.byID {
		if other.status.Name != work.Name {
			continue
		}
		if id != work.Replaces || !other.status.Ended {
			return fmt.Errorf("there is a job %s already", work.Name)
		}
		delete(js.byID, id)
	}
	ctx, cancel := context.WithCancel(context.Background())
	j := &job{status: wire.JobStatus{ID: work.ID, Name: work.Name, Task: work.Task}, base: work.Base, cancel: cancel, output: &tail{}}
	js.byID[work.ID] = j
	js.publish(j)
	go js.run(ctx, work, j.output)
	return nil
}

func (js *jobs) run(ctx context.Context, work wire.Job, output *tail) {
	for i := range work.Steps {
		exit, err := js.runner.step(ctx, work, i, output)
		if errors.Is(err, errMountChanged) {
			// The job has done nothing wrong, and is for the next helper.
			js.forget(work.ID)
			return
		}
		ended := exit.Code != 0 || i == len(work.Steps)-1
		js.change(work.ID, func(j *job) { j.status.Exits, j.status.Ended = append(j.status.Exits, exit), ended })
		if ended {
			return
		}
	}
}

func (js *jobs) stop(id string) {
	js.change(id, func(j *job) {
		j.status.Stopped = true
		j.cancel()
	})
}

func (js *jobs) forget(id string) {
	js.change(id, func(j *job) {
		j.cancel()
		delete(js.byID, id)
	})
}

func (js *jobs) output(id string) (string, error) {
	js.mu.Lock()
	defer js.mu.Unlock()
	j, ok := js.byID[id]
	if !ok {
		return "", errors.New("the job has gone")
	}
	return j.output.String(), nil
}

// after waits for a revision after since, or until gone is closed.
func (js *jobs) after(since int64, gone <-chan struct{}) wire.Jobs {
	js.mu.Lock()
	defer js.mu.Unlock()
	if next := js.next; js.revision == since {
		js.mu.Unlock()
		select {
		case <-next:
		case <-gone:
		}
		js.mu.Lock()
	}
	news := wire.Jobs{Protocol: wire.ResidentProtocol, Revision: js.revision}
	for id, j := range js.byID {
		news.IDs = append(news.IDs, id)
		if j.revision > since {
			status := j.status
			status.Exits = slices.Clone(status.Exits)
			news.Changed = append(news.Changed, status)
		}
	}
	return news
}

// windDown takes no more jobs, drops those at work on a base, and gives the others a moment to end.
func (js *jobs) windDown(base string) {
	js.closeBase(base)
	for deadline := time.Now().Add(windDownWithin); js.anyRunning() && time.Now().Before(deadline); {
		time.Sleep(lastWord)
	}
	time.Sleep(lastWord)
}

func (js *jobs) closeBase(base string) {
	js.mu.Lock()
	defer js.mu.Unlock()
	js.ending = true
	for id, j := range js.byID {
		if j.base == base && !j.status.Ended {
			j.cancel()
			delete(js.byID, id)
		}
	}
}

func (js *jobs) anyRunning() bool {
	js.mu.Lock()
	defer js.mu.Unlock()
	for _, j := range js.byID {
		if !j.status.Ended {
			return true
		}
	}
	return false
}
