package wire

import "net"

// Network is how the two helpers of a transfer reach each other.
type Network interface {
	Listen(address string) (net.Listener, error)
	Dial(address string) (net.Conn, error)
}
