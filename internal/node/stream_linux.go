package node

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"net"
	"time"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/fstree"
	"local-path-provisioner/internal/node/transfer"
	"local-path-provisioner/internal/node/volumedir"
)

// connectWithin ends a helper whose command was killed before it connected.
const connectWithin = 2 * time.Minute

var errNoStream = errors.New("the request describes no stream")

// accept waits for the admin's command. That comes through the kubelet's port forwarding, so the port is open on loopback only.
func (s step) accept() (net.Conn, error) {
	limitMemory()
	listener, err := s.listenForStream()
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	if err := listener.SetDeadline(time.Now().Add(connectWithin)); err != nil {
		return nil, err
	}
	for {
		conn, err := listener.Accept()
		if err != nil {
			return nil, fmt.Errorf("waiting for the command to connect: %w", err)
		}
		if transfer.Greet(conn, func(conn net.Conn) error { return s.Stream.Admit(conn) }) == nil {
			return conn, nil
		}
	}
}

// importTar leaves nothing behind if it fails, since its command may be gone. Only a limit takes another step to clear.
func (s step) importTar(place volumedir.Place) error {
	if s.Stream == nil || s.Metadata == nil {
		return errNoStream
	}
	// A workload may have a finished import by now, and a restore of etcd can bring its helper pod back.
	switch own, err := volumedir.Metadata(place); {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return err
	case !own.UnfinishedCopy:
		return fmt.Errorf("%q holds a finished import, which is kept", place)
	}
	target, err := place.OpenOrMount()
	if err != nil {
		return err
	}
	defer target.Close()
	result, err := s.unpack(place, target)
	if err == nil {
		err = finishCopy(place, result.Consistency)
	}
	switch {
	case err == nil:
		s.result.Copied = result.Copied()
		return nil
	case s.Limited:
		return errors.Join(err, fstree.Clear(target))
	}
	return errors.Join(err, volumedir.Delete(place))
}

func (s step) unpack(place volumedir.Place, target *fstree.Dir) (result wire.Progress, err error) {
	defer every(progressInterval, func() { volumedir.MarkCopying(place) })()
	conn, err := s.accept()
	if err != nil {
		return result, err
	}
	defer conn.Close()
	own, err := target.Stat()
	if err != nil {
		return result, err
	}
	// The export has counted its volume's own directory, which is there already.
	const blockBytes = 512
	if err := transfer.CheckBytes(target, max(0, s.Stream.UsedBytes-own.Blocks*blockBytes)); err != nil {
		return result, err
	}
	limit := s.Bytes
	if s.Stream.AnySize {
		limit = math.MaxInt64
	}
	result, err = transfer.ReadTar(wire.NewStreamReader(conn), target, limit)
	advice := "give a larger one with --size"
	if s.Metadata.Role == wire.Incoming {
		advice = "expand the claim first"
	}
	switch {
	case errors.Is(err, transfer.ErrTooLarge):
		err = fmt.Errorf("%w; %s", err, advice)
	case s.Limited && (errors.Is(err, unix.EDQUOT) || errors.Is(err, unix.ENOSPC)):
		err = fmt.Errorf("%w; the class enforces the claim's size, so unless the disk is full, %s", err, advice)
	}
	return result, err
}
