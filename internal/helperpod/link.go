package helperpod

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/rpc"
	"net/rpc/jsonrpc"
	"strconv"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"local-path-provisioner/internal/api/wire"
)

const (
	dialWithin   = 3 * time.Second
	answerWithin = 10 * time.Second
)

var errNoAnswer = errors.New("the resident helper does not answer")

// link is the connection to one resident helper.
type link struct {
	residentSpec
	node string
	pod  types.UID
	// protocol is the wire.ResidentProtocol that the helper has told.
	protocol int

	raw    net.Conn
	client *rpc.Client
	closed atomic.Bool
}

func dial(ctx context.Context, identity wire.Identity, helper *Helper, key string) (*link, error) {
	dialer := tls.Dialer{
		NetDialer: &net.Dialer{Timeout: dialWithin, KeepAliveConfig: wire.KeepAlive},
		Config:    identity.TLS(func(offered string) bool { return offered == key }),
	}
	conn, err := dialer.DialContext(ctx, "tcp", net.JoinHostPort(helper.Status.PodIP, strconv.Itoa(wire.ResidentPort)))
	if err != nil {
		return nil, err
	}
	return &link{residentSpec: *helper.resident, node: helper.Spec.NodeName, pod: helper.UID, raw: conn.(*tls.Conn).NetConn(), client: jsonrpc.NewClient(conn)}, nil
}

func (l *link) up() bool { return l != nil && !l.closed.Load() }

// close says no goodbye, which a node that is frozen would not take.
func (l *link) close() {
	if l != nil && !l.closed.Swap(true) {
		_ = l.raw.Close()
	}
}

// call hangs up on a helper that is silent, unless the method waits for a disk.
func call[Reply any](ctx context.Context, l *link, method wire.Method, argument any) (Reply, error) {
	var reply, none Reply
	done := make(chan error, 1)
	go func() { done <- l.client.Call(string(method), argument, &reply) }()
	timeout := time.NewTimer(answerWithin)
	defer timeout.Stop()
	select {
	case err := <-done:
		if err != nil && !refused(err) {
			l.close()
		}
		return reply, err
	case <-ctx.Done():
		return none, ctx.Err()
	case <-timeout.C:
		if method != wire.MarkUnfinished && method != wire.UnmarkUnfinished {
			l.close()
		}
		return none, errNoAnswer
	}
}

// tell is call for a method that has no reply.
func (l *link) tell(ctx context.Context, method wire.Method, argument any) error {
	_, err := call[struct{}](ctx, l, method, argument)
	return err
}

// refused reports whether the helper has answered with an error.
func refused(err error) bool { return errors.As(err, new(rpc.ServerError)) }

// follow hands on each change to the helper's jobs, until the connection ends.
func (l *link) follow(revision int64, apply func(wire.Jobs)) {
	defer l.close()
	for {
		var jobs wire.Jobs
		if l.client.Call(string(wire.WatchJobs), revision, &jobs) != nil {
			return
		}
		apply(jobs)
		revision = jobs.Revision
	}
}
