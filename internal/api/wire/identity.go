package wire

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"time"
)

// KeepAlive notices within half a minute that a node has lost its power or its network.
var KeepAlive = net.KeepAliveConfig{Enable: true, Idle: 10 * time.Second, Interval: 5 * time.Second, Count: 4}

// Identity is one end of connections over mutual TLS. Its private key never leaves the process's memory.
type Identity struct {
	// Key is the SHA-256 of the public key, which the other end must be told.
	Key         string
	certificate tls.Certificate
}

// NewIdentity makes a key.
func NewIdentity() (Identity, error) {
	public, private, err := ed25519.GenerateKey(rand.Reader)
	if err != nil {
		return Identity{}, err
	}
	certificate, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, public, private)
	return Identity{Key: fingerprint(public), certificate: tls.Certificate{Certificate: [][]byte{certificate}, PrivateKey: private}}, err
}

func fingerprint(key ed25519.PublicKey) string { return fmt.Sprintf("%x", sha256.Sum256(key)) }

// TLS returns the settings for either end of a connection whose other end must have a key that is expected.
func (i Identity) TLS(expected func(key string) bool) *tls.Config {
	return &tls.Config{
		MinVersion: tls.VersionTLS13, SessionTicketsDisabled: true, DynamicRecordSizingDisabled: true,
		Certificates: []tls.Certificate{i.certificate},
		// The key is pinned, so no authority, name or clock takes part.
		InsecureSkipVerify: true, ClientAuth: tls.RequireAnyClientCert,
		VerifyConnection: func(state tls.ConnectionState) error {
			if key, ok := state.PeerCertificates[0].PublicKey.(ed25519.PublicKey); !ok || !expected(fingerprint(key)) {
				return errors.New("the other end does not have the expected key")
			}
			return nil
		},
	}
}
