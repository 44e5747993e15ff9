package resident

import (
	"context"
	"slices"
	"time"

	"github.com/google/uuid"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/helperpod/helper"
	"local-path-provisioner/internal/helperpod/podspec"
	"local-path-provisioner/internal/helperpod/transport"
)

// A resident helper marks each create as unfinished on the disk. While the volume has neither a pod nor a job, the store
// shows that mark as a create that has failed, so the volume is finished or rolled back like any other.

// marked is a mark, and the node whose helper wrote or found it.
type marked struct {
	wire.Unfinished
	node string
	// shared says that any helper with its base path can remove it.
	shared bool
}

// Mark is the entry of a mark.
type Mark struct {
	// ObjectMeta has the name by which the store keeps it.
	metav1.ObjectMeta
	metadata podspec.Metadata
	file     marked
}

// Info implements helper.Entry.
func (m *Mark) Info() helper.Info {
	info := helper.Info{Metadata: m.metadata, Name: m.Name, ID: m.file.ID}
	if !m.file.shared {
		info.Node = m.metadata.Volume.Node.Name
	}
	return info
}

// Progress implements helper.Entry. For all that a mark says, every step may have run.
func (*Mark) Progress() helper.Status {
	return helper.Status{State: task.Failed, Err: task.ErrDeleted, Result: task.Result{Started: true}, Completed: true}
}

// Stop implements helper.Entry. A mark has no steps that run.
func (*Mark) Stop(context.Context) error { return nil }

// Remove implements helper.Entry. A mark outlasts each try at its volume, and goes only with Client.Finish.
func (*Mark) Remove(context.Context) error { return nil }

// unfinished returns the mark that a task is to have, or nil.
func (r *Client) unfinished(nodeName string, t task.Task, metadata string) *wire.Unfinished {
	node, exists := r.Cache.Nodes.Get(nodeName)
	if t.Action != task.Create || !exists {
		return nil
	}
	if marks := r.store.marksOf(t.Volume); len(marks) > 0 {
		return &marks[0].file.Unfinished
	}
	return &wire.Unfinished{
		Base: t.Volume.Root(), ID: uuid.NewString(), Directory: t.Volume.Dir(), Task: metadata,
		Provisioner: r.install.Provisioner, NodeUID: string(node.UID),
	}
}

// mark has a helper write a mark ahead of the work. One that does not answer may have written it all the same.
func (r *Client) mark(ctx context.Context, l *link, u *wire.Unfinished) (confirmed bool) {
	if u == nil {
		return false
	}
	err := l.Tell(ctx, wire.MarkUnfinished, u)
	if !transport.Refused(err) {
		r.remember(l.node, u)
	}
	return err == nil
}

// remember puts a mark in the store, unless it is there.
func (r *Client) remember(node string, u *wire.Unfinished) {
	if u == nil {
		return
	}
	metadata, _ := podspec.ParseMetadata(u.Task) // Without steps it is not listed.
	mark := &Mark{ObjectMeta: metav1.ObjectMeta{Name: "unfinished-" + u.ID}, metadata: metadata, file: marked{*u, node, metadata.Volume.Shared}}
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, known := r.store.Marks.Get(mark.Name); !known {
		r.store.putMark(mark)
	}
}

// found takes in the marks that a helper has listed. They come from a disk, so each must describe a create in its own base.
func (r *Client) found(ctx context.Context, l *link, marks []wire.Unfinished) {
	for _, u := range marks {
		described, _ := podspec.ParseMetadata(u.Task) // One that cannot be read describes no create.
		v := described.Volume
		switch {
		case u.Task == "" || r.isFinished(u.ID):
			r.unmark(ctx, marked{u, l.node, v.Shared})
		case u.Provisioner != r.install.Provisioner || described.Action != task.Create || described.Subject != v.PV || v.Base != u.Base:
		case slices.ContainsFunc(r.Cache.Nodes.List(), func(node *corev1.Node) bool { return string(node.UID) == u.NodeUID }):
			r.remember(l.node, &u)
		}
	}
}

// Finish takes a create's marks out of the store at once, and off the disk soon.
func (r *Client) Finish(ctx context.Context, v volume.Volume) {
	for _, mark := range r.store.marksOf(v) {
		r.finishMark(ctx, mark)
	}
}

func (r *Client) finishMark(ctx context.Context, mark *Mark) {
	r.unmark(ctx, mark.file)
	r.dropMark(mark)
}

func (r *Client) dropMark(mark *Mark) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.store.dropMark(mark)
	r.lookAgainIfLeaving(r.node(mark.file.node))
}

func (r *Client) isFinished(id string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.finished[id] != nil
}

// finishedMark is a mark that is done with, and may still be on a disk.
type finishedMark struct {
	marked
	// askedBy is the connection that last tried, at askedAt.
	askedBy *link
	askedAt time.Time
}

// unmark has a mark removed now or, if no helper can do that, at the next review of one that can.
func (r *Client) unmark(ctx context.Context, m marked) {
	l := r.linkOf(m.node)
	if l == nil && m.shared {
		l = r.linkWith(m.Base)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.finished[m.ID] == nil {
		r.finished[m.ID] = &finishedMark{marked: m}
	}
	r.askToUnmark(ctx, l, r.finished[m.ID])
	if l == nil {
		// A connection may have been made meanwhile.
		r.queue.Add(m.node)
	} else if !slices.Contains(l.Bases, m.Base) {
		// A pod may have made the base path since the helper last looked, and the next helper can mount it.
		r.node(l.node).looked = nil
		r.queue.Add(l.node)
	}
}

// unmarkFinished gives a helper the marks that it can remove. It needs the lock.
func (r *Client) unmarkFinished(ctx context.Context, l *link) {
	for _, mark := range r.finished {
		r.askToUnmark(ctx, l, mark)
	}
}

// askToUnmark does not wait, since the disk may hang. It needs the lock.
func (r *Client) askToUnmark(ctx context.Context, l *link, m *finishedMark) {
	if !l.up() || ctx.Err() != nil || !slices.Contains(l.Bases, m.Base) || l.node != m.node && !m.shared {
		return
	}
	if wait := askAgainAfter - time.Since(m.askedAt); m.askedBy == l && wait > 0 {
		r.queue.AddAfter(l.node, wait)
		return
	}
	m.askedBy, m.askedAt = l, time.Now()
	n := r.node(l.node)
	n.unmarking++
	go func() {
		err := l.Tell(ctx, wire.UnmarkUnfinished, m.Unfinished)
		r.mu.Lock()
		defer r.mu.Unlock()
		if err == nil {
			delete(r.finished, m.ID)
		} else {
			r.queue.Add(n.node)
		}
		n.unmarking--
		r.lookAgainIfLeaving(n)
	}()
}
