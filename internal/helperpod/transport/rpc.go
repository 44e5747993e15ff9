// Package transport carries bytes to a helper: calls to a resident helper, and the stream of an export or an import.
package transport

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

	"local-path-provisioner/internal/api/wire"
)

const (
	dialWithin   = 3 * time.Second
	answerWithin = 10 * time.Second
)

// ErrNoAnswer says that a resident helper is silent, or out of reach.
var ErrNoAnswer = errors.New("the resident helper does not answer")

// Conn is a connection to a resident helper.
type Conn struct {
	raw    net.Conn
	client *rpc.Client
	closed atomic.Bool
}

// Dial connects to the resident helper at an IP address, which must have that key.
func Dial(ctx context.Context, identity wire.Identity, ip, key string) (*Conn, error) {
	dialer := tls.Dialer{
		NetDialer: &net.Dialer{Timeout: dialWithin, KeepAliveConfig: wire.KeepAlive},
		Config:    identity.TLS(func(offered string) bool { return offered == key }),
	}
	conn, err := dialer.DialContext(ctx, "tcp", net.JoinHostPort(ip, strconv.Itoa(wire.ResidentPort)))
	if err != nil {
		return nil, err
	}
	return Over(conn), nil
}

// Over makes calls over a connection that is open.
func Over(conn net.Conn) *Conn {
	c := &Conn{raw: conn, client: jsonrpc.NewClient(conn)}
	if secure, ok := conn.(*tls.Conn); ok {
		c.raw = secure.NetConn()
	}
	return c
}

// Closed reports whether calls can no longer be made.
func (c *Conn) Closed() bool { return c.closed.Load() }

// Close says no goodbye, which a node that is frozen would not take.
func (c *Conn) Close() {
	wasClosed := c.closed.Swap(true)
	if !wasClosed {
		_ = c.raw.Close()
	}
}

// Call hangs up on a helper that is silent, unless the method waits for a disk.
func Call[Reply any](ctx context.Context, c *Conn, method wire.Method, argument any) (Reply, error) {
	var reply, none Reply
	done := make(chan error, 1)
	go func() { done <- c.client.Call(string(method), argument, &reply) }()
	timeout := time.NewTimer(answerWithin)
	defer timeout.Stop()
	select {
	case err := <-done:
		if err != nil && !Refused(err) {
			c.Close()
		}
		return reply, err
	case <-ctx.Done():
		return none, ctx.Err()
	case <-timeout.C:
		if method != wire.MarkUnfinished && method != wire.UnmarkUnfinished {
			c.Close()
		}
		return none, ErrNoAnswer
	}
}

// Tell is Call for a method that has no reply.
func (c *Conn) Tell(ctx context.Context, method wire.Method, argument any) error {
	_, err := Call[struct{}](ctx, c, method, argument)
	return err
}

// Refused reports whether the helper has answered with an error.
func Refused(err error) bool { return errors.As(err, new(rpc.ServerError)) }

// Follow hands on each change to the helper's jobs, until the connection ends.
func (c *Conn) Follow(revision int64, apply func(wire.Jobs)) {
	defer c.Close()
	for {
		var jobs wire.Jobs
		if c.client.Call(string(wire.WatchJobs), revision, &jobs) != nil {
			return
		}
		apply(jobs)
		revision = jobs.Revision
	}
}
