package node

import (
	"bufio"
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

const exportBufferBytes = 64 << 10

// accept waits for the admin's command. That comes through the kubelet's port forwarding, so the port is open on loopback only.
func (s step) accept() (net.Conn, error) {
	if s.Stream == nil || s.Metadata == nil {
		return nil, errors.New("the request describes no stream")
	}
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

func (s step) export(place volumedir.Place) error {
	dir, err := place.OpenOrMount()
	if err != nil {
		return err
	}
	defer dir.Close()
	conn, err := s.accept()
	if err != nil {
		return err
	}
	defer conn.Close()
	stream := wire.NewStreamWriter(conn)
	// The command would otherwise write each header and each small file with a call of its own.
	out := bufio.NewWriterSize(stream, exportBufferBytes)
	var result wire.Progress
	consistency, err := s.readWhole(place, dir, 1, func(from *fstree.Dir, size fstree.Size) (err error) {
		header := wire.ExportHeader{Claim: *s.Metadata, UsedBytes: size.Bytes, Exported: time.Now().UTC(), UsedWith: s.Stream.UsedWith}
		result, err = transfer.WriteTar(out, from, header)
		return err
	})
	if err != nil {
		return err
	}
	result.Consistency = consistency
	if consistency == wire.Changed && s.Stream.RequireConsistent {
		return errors.New("files changed while they were read; stop the workload first, or keep the volume on btrfs with the class parameter subvolume")
	}
	if consistency == wire.Changed {
		if err := transfer.MarkChanged(out, dir); err != nil {
			return err
		}
	}
	if err := errors.Join(transfer.EndTar(out), out.Flush()); err != nil {
		return err
	}
	return stream.Finish(result)
}

// importTar leaves nothing behind if it fails, since its command may be gone. Only a limit takes another step to clear.
func (s step) importTar(place volumedir.Place) error {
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
	if s.Limited && (errors.Is(err, unix.EDQUOT) || errors.Is(err, unix.ENOSPC)) {
		err = fmt.Errorf("%w; the class enforces the claim's size, so unless the disk is full, give a larger one with --size", err)
	}
	return result, err
}
