//go:build linux

package transfer

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"local-path-provisioner/internal/api/wire"
)

const (
	handshakeTime = 5 * time.Second
	redialEvery   = 100 * time.Millisecond
	// greeting is the listener's first word, which the other side repeats. In TLS 1.3, only that tells it that its key was accepted.
	// Its number is that of the messages' format.
	greeting = "local-path transfer 3\n"
)

// Endpoint is one end of a connection over mutual TLS. It has a key of its own, and accepts only its peer's.
type Endpoint struct {
	// Key is what the other end must be told.
	Key string
	// Network is TCP, unless it is replaced.
	Network wire.Network
	// peer returns what the controller has last said of the other end, which may be nothing.
	peer   func() wire.Peer
	config *tls.Config
}

// NewEndpoint makes a key that lives as long as the process.
func NewEndpoint(peer func() wire.Peer) (*Endpoint, error) {
	identity, err := wire.NewIdentity()
	return &Endpoint{Key: identity.Key, Network: TCP, peer: peer, config: identity.TLS(func(key string) bool { return key == peer().Key })}, err
}

// Accept returns the peer's connection, and closes the listener. Others who connect hold nothing up.
func (e *Endpoint) Accept(listener net.Listener) (net.Conn, error) {
	accepted := make(chan net.Conn, 1)
	for {
		raw, err := listener.Accept()
		if err != nil {
			select {
			case conn := <-accepted:
				return conn, nil
			default:
				return nil, err
			}
		}
		go func() {
			conn := tls.Server(raw, e.config)
			if err := Greet(conn, offerGreeting); err != nil {
				return
			}
			if len(accepted) == 0 {
				accepted <- conn
				_ = listener.Close()
			}
		}()
	}
}

// Listen opens the port for Accept.
func Listen(address string) (net.Listener, error) {
	return (&net.ListenConfig{KeepAliveConfig: wire.KeepAlive}).Listen(context.Background(), "tcp", address)
}

// TCP is the real network.
var TCP wire.Network = tcp{}

// Format is equal for two builds that can copy to each other.
const Format = greeting

type tcp struct{}

func (tcp) Listen(address string) (net.Listener, error) { return Listen(address) }

func (tcp) Dial(address string) (net.Conn, error) {
	dialer := net.Dialer{Timeout: handshakeTime, KeepAliveConfig: wire.KeepAlive}
	return dialer.Dial("tcp", address)
}

var errOtherBuild = errors.New("do the nodes have different builds of the image?")

func offerGreeting(conn net.Conn) error {
	if err := sendGreeting(conn); err != nil {
		return err
	}
	return awaitGreeting(conn)
}

func answerGreeting(conn net.Conn) error {
	if err := awaitGreeting(conn); err != nil {
		return err
	}
	return sendGreeting(conn)
}

func sendGreeting(conn net.Conn) error {
	_, err := io.WriteString(conn, greeting)
	return err
}

func awaitGreeting(conn net.Conn) error {
	got := make([]byte, len(greeting))
	_, err := io.ReadFull(conn, got)
	if err == nil && string(got) != greeting {
		err = fmt.Errorf("the other helper speaks %q; %w", got, errOtherBuild)
	}
	return err
}

// Greet makes the handshake and the first exchange, and closes the connection if they fail.
func Greet(conn net.Conn, exchange func(net.Conn) error) error {
	if err := errors.Join(conn.SetDeadline(time.Now().Add(handshakeTime)), exchange(conn), conn.SetDeadline(time.Time{})); err != nil {
		_ = conn.Close()
		return err
	}
	return nil
}

// Dial waits for as long as it has no peer. It gives up once it has tried one peer for that long.
func (e *Endpoint) Dial(patience time.Duration) (net.Conn, error) {
	var tried wire.Peer
	for since := time.Now(); ; time.Sleep(redialEvery) {
		if peer := e.peer(); peer != tried {
			tried, since = peer, time.Now()
		}
		if tried.Address == "" {
			continue
		}
		raw, err := e.Network.Dial(tried.Address)
		if err == nil {
			conn := tls.Client(raw, e.config)
			if err = Greet(conn, answerGreeting); err == nil {
				return conn, nil
			}
			if errors.Is(err, errOtherBuild) {
				return nil, err
			}
		}
		if time.Since(since) >= patience {
			_, port, _ := net.SplitHostPort(tried.Address)
			return nil, fmt.Errorf("cannot reach the helper pod on the source's node for %s: %w; "+
				"if a NetworkPolicy or a firewall is in the way, allow TCP port %s between helper pods", patience, err, port)
		}
	}
}
