//go:build linux

package transfer

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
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
	// greeting is the listener's first word. In TLS 1.3, only that tells the other side that its key was accepted.
	greeting = "local-path transfer 1\n"
)

// A node that has lost its power or its network is noticed within half a minute.
var keepAlive = net.KeepAliveConfig{Enable: true, Idle: 10 * time.Second, Interval: 5 * time.Second, Count: 4}

// Endpoint is one end of a connection over mutual TLS. It has a key of its own, and accepts only its peer's.
type Endpoint struct {
	// Key is what the other end must be told.
	Key string
	// peer returns what the controller has last said of the other end, which may be nothing.
	peer   func() wire.Peer
	config *tls.Config
}

// NewEndpoint makes a key that lives as long as the process.
func NewEndpoint(peer func() wire.Peer) (*Endpoint, error) {
	public, private, err := ed25519.GenerateKey(rand.Reader)
	if err != nil {
		return nil, err
	}
	certificate, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, public, private)
	if err != nil {
		return nil, err
	}
	e := &Endpoint{Key: fingerprint(public), peer: peer}
	e.config = &tls.Config{
		MinVersion: tls.VersionTLS13, SessionTicketsDisabled: true, DynamicRecordSizingDisabled: true,
		Certificates: []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: private}},
		// The key is pinned, so no authority, name or clock takes part.
		InsecureSkipVerify: true, ClientAuth: tls.RequireAnyClientCert, VerifyConnection: e.verify,
	}
	return e, nil
}

func fingerprint(key ed25519.PublicKey) string { return fmt.Sprintf("%x", sha256.Sum256(key)) }

func (e *Endpoint) verify(state tls.ConnectionState) error {
	if key, ok := state.PeerCertificates[0].PublicKey.(ed25519.PublicKey); !ok || fingerprint(key) != e.peer().Key {
		return errors.New("the other end does not have the key of this transfer")
	}
	return nil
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
			if conn := tls.Server(raw, e.config); Greet(conn, sendGreeting) == nil && len(accepted) == 0 {
				accepted <- conn
				_ = listener.Close()
			}
		}()
	}
}

// Listen opens the port for Accept.
func Listen(address string) (net.Listener, error) {
	return (&net.ListenConfig{KeepAliveConfig: keepAlive}).Listen(context.Background(), "tcp", address)
}

func sendGreeting(conn net.Conn) error {
	_, err := io.WriteString(conn, greeting)
	return err
}

func awaitGreeting(conn net.Conn) error {
	got := make([]byte, len(greeting))
	_, err := io.ReadFull(conn, got)
	if err == nil && string(got) != greeting {
		err = fmt.Errorf("the other helper speaks %q; do the nodes have different builds of the image?", got)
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
	dialer := net.Dialer{Timeout: handshakeTime, KeepAliveConfig: keepAlive}
	var tried wire.Peer
	for since := time.Now(); ; time.Sleep(redialEvery) {
		if peer := e.peer(); peer != tried {
			tried, since = peer, time.Now()
		}
		if tried.Address == "" {
			continue
		}
		raw, err := dialer.Dial("tcp", tried.Address)
		if err == nil {
			conn := tls.Client(raw, e.config)
			if err = Greet(conn, awaitGreeting); err == nil {
				return conn, nil
			}
		}
		if time.Since(since) >= patience {
			return nil, fmt.Errorf("cannot reach the helper pod on the source's node for %s: %w; "+
				"if a NetworkPolicy or a firewall is in the way, allow TCP port %d between helper pods", patience, err, wire.TransferPort)
		}
	}
}
