package node

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"strconv"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/api/wire"
)

// listenOrSpare listens at the address or, if its port is taken, at the first spare port that is not.
// Only helpers that share their node's network ever need one.
func listenOrSpare(network func(address string) (net.Listener, error), address string) (net.Listener, error) {
	host, _, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	listener, err := network(address)
	for port := wire.FirstSparePort; errors.Is(err, unix.EADDRINUSE); port++ {
		if port > wire.LastSparePort {
			return nil, fmt.Errorf("%s and the ports %d to %d are all taken: %w", address, wire.FirstSparePort, wire.LastSparePort, unix.EADDRINUSE)
		}
		listener, err = network(net.JoinHostPort(host, strconv.Itoa(port)))
	}
	return listener, err
}

// portOf returns 0 for a listener that has no TCP port.
func portOf(listener net.Listener) int {
	if address, ok := listener.Addr().(*net.TCPAddr); ok {
		return address.Port
	}
	return 0
}

// listenForStream opens the loopback port of an export or an import, and prints which it is.
func (s step) listenForStream() (*net.TCPListener, error) {
	tcp := func(address string) (net.Listener, error) { return net.Listen("tcp", address) }
	listener, err := listenOrSpare(tcp, fmt.Sprint("127.0.0.1:", s.streamPort))
	if err != nil {
		return nil, err
	}
	if port := portOf(listener); port != wire.TransferPort {
		s.printProgress(wire.Progress{Port: port})
	}
	return listener.(*net.TCPListener), nil
}

func (s step) printProgress(progress wire.Progress) {
	line, _ := json.Marshal(progress)
	s.say("%s%s", wire.TransferPrefix, line)
}
