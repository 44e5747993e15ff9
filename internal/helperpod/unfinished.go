package helperpod

import (
	"context"
	"slices"
	"time"

	"github.com/google/uuid"
	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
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

// marksOf returns the marks of that very directory.
func (s *Store) marksOf(v volume.Volume) []*Helper {
	return slices.DeleteFunc(s.standIns.ByIndex(indexSubject, v.PV), func(h *Helper) bool { return h.unfinished == nil || !h.Volume.SamePlace(v) })
}

// unfinished returns the mark that a task is to have, or nil.
func (r *residents) unfinished(nodeName string, t task.Task, metadata string) *wire.Unfinished {
	node, exists := r.Cache.Nodes.Get(nodeName)
	if t.Action != task.Create || !exists {
		return nil
	}
	if marks := r.store.marksOf(t.Volume); len(marks) > 0 {
		return &marks[0].unfinished.Unfinished
	}
	return &wire.Unfinished{
		Base: t.Volume.Root(), ID: uuid.NewString(), Directory: t.Volume.Dir(), Task: metadata,
		Provisioner: r.install.Provisioner, NodeUID: string(node.UID),
	}
}

// mark has a helper write a mark ahead of the work. One that does not answer may have written it all the same.
func (r *residents) mark(ctx context.Context, l *link, u *wire.Unfinished) (confirmed bool) {
	if u == nil {
		return false
	}
	err := l.tell(ctx, wire.MarkUnfinished, u)
	if !refused(err) {
		r.remember(l.node, u)
	}
	return err == nil
}

// remember puts a mark in the store, unless it is there.
func (r *residents) remember(node string, u *wire.Unfinished) {
	if u == nil {
		return
	}
	helper := standIn(r.store.namespace, "unfinished-"+u.ID, u.ID, u.Task)
	helper.unfinished = &marked{Unfinished: *u, node: node, shared: helper.Volume.Shared}
	if !helper.Volume.Shared {
		helper.Spec.NodeName = helper.Volume.Node.Name
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, known := r.store.current(helper.Pod); !known {
		r.store.put(helper)
	}
}

// found takes in the marks that a helper has listed. They come from a disk, so each must describe a create in its own base.
func (r *residents) found(ctx context.Context, l *link, marks []wire.Unfinished) {
	for _, u := range marks {
		described := standIn("", "", "", u.Task)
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

// finish takes a create's marks out of the store at once, and off the disk soon.
func (r *residents) finish(ctx context.Context, v volume.Volume) {
	for _, helper := range r.store.marksOf(v) {
		r.finishMark(ctx, helper)
	}
}

func (r *residents) finishMark(ctx context.Context, mark *Helper) {
	r.unmark(ctx, *mark.unfinished)
	r.dropMark(mark)
}

func (r *residents) dropMark(mark *Helper) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.store.drop(mark)
	r.lookAgainIfLeaving(r.node(mark.unfinished.node))
}

func (r *residents) isFinished(id string) bool {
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
func (r *residents) unmark(ctx context.Context, m marked) {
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
func (r *residents) unmarkFinished(ctx context.Context, l *link) {
	for _, mark := range r.finished {
		r.askToUnmark(ctx, l, mark)
	}
}

// askToUnmark does not wait, since the disk may hang. It needs the lock.
func (r *residents) askToUnmark(ctx context.Context, l *link, m *finishedMark) {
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
		err := l.tell(ctx, wire.UnmarkUnfinished, m.Unfinished)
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
