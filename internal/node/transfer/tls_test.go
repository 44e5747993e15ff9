//go:build linux

package transfer

import (
	"crypto/tls"
	"io"
	"testing"
	"time"

	"local-path-provisioner/internal/api/wire"
	tt "local-path-provisioner/internal/node/fstree/treetest"
)

func TestSenderOfAnotherBuildIsNamedAtOnce(t *testing.T) {
	listener, err := Listen("127.0.0.1:0")
	tt.Must(t, err)
	defer listener.Close()
	var client *Endpoint
	server, err := NewEndpoint(func() wire.Peer { return wire.Peer{Key: client.Key} })
	tt.Must(t, err)
	client, err = NewEndpoint(func() wire.Peer { return wire.Peer{Address: listener.Addr().String(), Key: server.Key} })
	tt.Must(t, err)
	go func() {
		// Like any sender, it accepts only once.
		defer listener.Close()
		if raw, err := listener.Accept(); err == nil {
			defer raw.Close()
			_, _ = io.WriteString(tls.Server(raw, server.config), "local-path transfer 1\n")
		}
	}()
	_, err = client.Dial(10 * time.Second)
	tt.WantError(t, err, "transfer 1", "different builds")
}
