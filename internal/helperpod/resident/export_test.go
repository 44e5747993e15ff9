package resident

import (
	"cmp"
	"context"
	"net"
	"net/rpc"
	"net/rpc/jsonrpc"
	"testing"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/helperpod/pods"
	"local-path-provisioner/internal/helperpod/podspec"
	"local-path-provisioner/internal/helperpod/transport"
)

// These let the tests that run whole tasks play a node's resident helper. They cannot be in this package, which helperpod imports.

// markWriter is a helper that answers a call to write a mark, with a failure if it has one.
type markWriter struct{ failure func() error }

func (w markWriter) Mark(wire.Unfinished, *struct{}) error { return w.failure() }

// Probe reaches into a client.
type Probe struct{ *Client }

// Watch follows the caches until the test ends, and starts no helper.
func (p Probe) Watch(t *testing.T) {
	t.Cleanup(p.queue.ShutDown)
	p.watch()
}

// Link is the connection that Serve makes.
type Link = link

// Outdate has the helper tell the first protocol and, if one is given, another digest.
func (l *link) Outdate(digest string) { l.Digest, l.protocol = cmp.Or(digest, l.Digest), 0 }

// Serve gives node n a helper that is up to date, and has mounted the base path.
func (p Probe) Serve(t *testing.T, base string, mark func() error) *Link {
	near, far := net.Pipe()
	server := rpc.NewServer()
	if err := server.RegisterName(wire.ResidentService, markWriter{mark}); err != nil {
		t.Fatal(err)
	}
	go server.ServeCodec(jsonrpc.NewServerCodec(far))
	p.mu.Lock()
	defer p.mu.Unlock()
	spec := podspec.ResidentSpec{Digest: p.plan(p.config()).Digest, Bases: []string{base}}
	n := p.node("n")
	n.link, n.present = &link{Conn: transport.Over(near), ResidentSpec: spec, node: "n", protocol: wire.ResidentProtocol}, spec.Bases
	t.Cleanup(n.link.close)
	return n.link
}

// FailWith leaves node n without a helper.
func (p Probe) FailWith(cause error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.node("n").failure = cause
}

// Remember stores a mark of the task on node n.
func (p Probe) Remember(t task.Task, metadata podspec.Metadata) {
	p.remember("n", p.unfinished("n", t, metadata.Encode()))
}

func (p Probe) MarksOf(v volume.Volume) []*Mark { return p.store.marksOf(v) }

func (p Probe) IsFinished(id string) bool { return p.isFinished(id) }

func (p Probe) Finished() int { return len(p.finished) }

func (p Probe) Introduce(ctx context.Context, pod *pods.Helper, ours string) (string, error) {
	return p.introduce(ctx, pod, ours)
}

var HasEnded = hasEnded

// Reconcile takes a node's helper one step on.
func (p Probe) Reconcile(ctx context.Context, node string) { p.reconcile(ctx, node) }

// IsUnwanted reports whether a look at the helper of node n ends with its removal. The helper has told of its bases already.
func (p Probe) IsUnwanted(ctx context.Context, pod *pods.Helper) (bool, error) {
	bases := p.basesToMount("n")
	p.mu.Lock()
	n := p.node("n")
	n.looked = bases
	p.mu.Unlock()
	err := p.review(ctx, n, pod)
	return p.linkOf("n") == nil, err
}
