//go:build linux

package simulation

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/kube"
)

// network joins helper pods in memory. Its latency is what gives a fault the time to come in the middle of a pass.
type network struct {
	latency time.Duration

	// synced says that a resident helper may have changed a disk.
	synced atomic.Bool

	// mu also guards all sockets and connections.
	mu        sync.Mutex
	listeners map[string]*listener
	// parted has the nodes that cannot be reached.
	parted map[string]bool
	// cut has the pairs of nodes that cannot reach each other, in both orders.
	cut map[[2]string]bool
	// hosts holds the nodes by their own addresses.
	hosts map[string]string
	// awaited counts down the writes of resident helpers, after which wake gets a value.
	awaited int
	wake    chan struct{}
}

func newNetwork(latency time.Duration) *network {
	return &network{latency: latency, listeners: map[string]*listener{}, parted: map[string]bool{}, cut: map[[2]string]bool{}, hosts: map[string]string{}}
}

// sockets is one container's wire.Network.
type sockets struct {
	*network
	node, ip string
	// syncs is set for a resident helper.
	syncs  bool
	killed bool
	conns  []*conn
}

func (n *network) setParted(node string, parted bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.parted[node] = parted
}

func (n *network) setCut(a, b string, cut bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.cut[[2]string{a, b}], n.cut[[2]string{b, a}] = cut, cut
}

// addHost returns a new node's address.
func (n *network) addHost(node string) string {
	n.mu.Lock()
	defer n.mu.Unlock()
	ip := fmt.Sprint("198.51.100.", len(n.hosts)+1)
	n.hosts[ip] = node
	return ip
}

func (n *network) reaches(from, to string) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.joins(from, to)
}

// joins needs the lock.
func (n *network) joins(from, to string) bool {
	return !n.parted[from] && !n.parted[to] && !n.cut[[2]string{from, to}]
}

func (n *network) wakeAfter(writes int, wake chan struct{}) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.awaited, n.wake = writes, wake
}

func (n *network) hasWoken() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.awaited <= 0
}

// Listen implements wire.Network. Each pod has an address of its own, so the port does not matter.
func (s *sockets) Listen(string) (net.Listener, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.killed {
		return nil, net.ErrClosed
	}
	l := &listener{sockets: s, arrivals: make(chan *conn, 8)}
	s.listeners[s.ip] = l
	return l, nil
}

// Dial implements wire.Network. It ends a killed container's goroutine, which would go on trying.
func (s *sockets) Dial(address string) (net.Conn, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.killed {
		runtime.Goexit()
	}
	host, _, _ := net.SplitHostPort(address)
	l, node := s.listeners[host], s.hosts[host]
	if l != nil {
		node = l.node
	}
	if node == "" || !s.joins(s.node, node) {
		return nil, syscall.EHOSTUNREACH
	}
	if l == nil || len(l.arrivals) == cap(l.arrivals) {
		return nil, syscall.ECONNREFUSED
	}
	near, far := s.newConn(), l.newConn()
	near.peer, far.peer = far, near
	l.arrivals <- far
	return near, nil
}

func (s *sockets) newConn() *conn {
	c := &conn{sockets: s, changed: make(chan struct{}, 1)}
	s.conns = append(s.conns, c)
	return c
}

func anyNode(string) bool { return true }

// reset breaks the connections to some nodes, and loses what is on its way.
func (s *sockets) reset(to func(node string) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.conns {
		if to(c.peer.node) {
			c.fail(syscall.ECONNRESET)
			c.peer.fail(syscall.ECONNRESET)
		}
	}
}

func (s *sockets) kill() {
	s.mu.Lock()
	s.killed = true
	if l := s.listeners[s.ip]; l != nil && l.sockets == s {
		l.close()
	}
	s.mu.Unlock()
	s.reset(anyNode)
}

// Addr implements net.Listener.
func (s *sockets) Addr() net.Addr {
	return &net.TCPAddr{IP: net.ParseIP(s.ip), Port: wire.TransferPort}
}

type listener struct {
	*sockets
	arrivals chan *conn
}

func (l *listener) Accept() (net.Conn, error) {
	if c, open := <-l.arrivals; open {
		return c, nil
	}
	return nil, net.ErrClosed
}

func (l *listener) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.close()
	return nil
}

func (l *listener) close() {
	if l.listeners[l.ip] == l {
		delete(l.listeners, l.ip)
		close(l.arrivals)
	}
}

// packet without data is the end of the stream.
type packet struct {
	arrives time.Time
	data    []byte
}

// conn never blocks a write. TLS holds a mutex while it writes, and the fake clock stands still for whoever waits for that.
type conn struct {
	*sockets
	peer     *conn
	inbox    []packet
	err      error
	deadline time.Time
	changed  chan struct{}
}

func (c *conn) fail(err error) {
	c.err = err
	kube.Offer(c.changed, struct{}{})
}

func (c *conn) send(data []byte) {
	c.peer.inbox = append(c.peer.inbox, packet{arrives: time.Now().Add(c.latency), data: data})
	kube.Offer(c.peer.changed, struct{}{})
}

func (c *conn) Write(data []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err != nil || len(data) == 0 {
		return 0, c.err
	}
	c.send(bytes.Clone(data))
	if c.syncs {
		c.synced.Store(true)
		if c.awaited--; c.awaited == 0 {
			kube.Offer(c.wake, struct{}{})
		}
	}
	return len(data), nil
}

func (c *conn) Read(data []byte) (int, error) {
	for {
		n, wait, err := c.take(data)
		if wait == 0 {
			return n, err
		}
		select {
		case <-c.changed:
		case <-time.After(wait):
		}
	}
}

// take reads what has arrived, or says how long to wait.
func (c *conn) take(data []byte) (n int, wait time.Duration, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	wait = time.Hour
	if !c.deadline.IsZero() {
		wait = time.Until(c.deadline)
	}
	switch {
	case c.err != nil:
		return 0, 0, c.err
	case wait <= 0:
		return 0, 0, os.ErrDeadlineExceeded
	case len(c.inbox) == 0:
		return 0, wait, nil
	}
	next := &c.inbox[0]
	if away := time.Until(next.arrives); away > 0 {
		return 0, min(wait, away), nil
	}
	if next.data == nil {
		return 0, 0, io.EOF
	}
	n = copy(data, next.data)
	if next.data = next.data[n:]; len(next.data) == 0 {
		c.inbox = c.inbox[1:]
	}
	return n, 0, nil
}

func (c *conn) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.send(nil)
	c.fail(net.ErrClosed)
	return nil
}

func (c *conn) SetDeadline(t time.Time) error { return c.SetReadDeadline(t) }

func (c *conn) SetReadDeadline(t time.Time) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.deadline = t
	kube.Offer(c.changed, struct{}{})
	return nil
}

func (*conn) SetWriteDeadline(time.Time) error { return nil }

func (c *conn) LocalAddr() net.Addr { return c.Addr() }

func (c *conn) RemoteAddr() net.Addr { return c.peer.Addr() }
