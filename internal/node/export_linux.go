package node

import (
	"bufio"
	"cmp"
	"errors"
	"io"
	"time"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/instant"
	"local-path-provisioner/internal/node/transfer"
	"local-path-provisioner/internal/node/volumedir"
)

const exportBufferBytes = 64 << 10

// exportedClaim is one claim of an export.
type exportedClaim struct {
	place  volumedir.Place
	pv     string
	header wire.ExportHeader
}

func (s step) export(place volumedir.Place) error {
	if s.Stream == nil || s.Metadata == nil {
		return errNoStream
	}
	release, err := holdSnapshot(place)
	if err != nil {
		return err
	}
	defer release()
	dir, err := place.OpenOrMount()
	if err != nil {
		return err
	}
	dir.Close()
	return s.serveTar([]exportedClaim{{place, s.Owner, wire.ExportHeader{Claim: *s.Metadata, UsedWith: s.Stream.UsedWith}}}, transfer.EndTar)
}

// exportGroup leaves the archive without an end, since its command may add other groups.
func (s step) exportGroup() error {
	if s.Stream == nil || len(s.Stream.Group) == 0 {
		return errNoStream
	}
	var claims []exportedClaim
	for _, member := range s.Stream.Group {
		name := member.Metadata.Claim.Name
		place, err := provedPlace(member.Base, member.Path, member.Proof, name)
		if err != nil {
			return withAdvice(err)
		}
		release, err := holdSnapshot(place)
		if err != nil {
			return err
		}
		defer release()
		claims = append(claims, exportedClaim{place, member.Proof.PV, wire.ExportHeader{Claim: member.Metadata, UsedWith: member.UsedWith, Folder: name}})
	}
	return withAdvice(s.serveTar(claims, func(io.Writer) error { return nil }))
}

// serveTar lets the command connect first, since measuring a volume can take longer than that waits.
func (s step) serveTar(claims []exportedClaim, end func(io.Writer) error) error {
	conn, err := s.accept()
	if err != nil {
		return err
	}
	defer conn.Close()
	var volumes []*instant.Volume
	var groupBytes int64
	for i, c := range claims {
		v, err := s.openToRead(c.place, c.pv)
		if err != nil {
			return err
		}
		defer v.Close()
		volumes, claims[i].header.UsedBytes, groupBytes = append(volumes, v), v.Size.Bytes, groupBytes+v.Size.Bytes
	}
	if len(s.Stream.Paths) > 0 && (len(volumes) > 1 || !areSnapshots(volumes)) {
		return errors.New("single files can be taken only from the snapshot of one claim")
	}
	if len(claims) > 1 {
		claims[0].header.GroupBytes = groupBytes
	}
	view, err := s.viewOf(volumes)
	if err != nil {
		return err
	}
	stream := wire.NewStreamWriter(conn)
	// The command would otherwise write each header and each small file with a call of its own.
	out := bufio.NewWriterSize(stream, exportBufferBytes)
	var result wire.Progress
	if err := s.readView(view, conn, func() (err error) {
		result, err = s.writeClaims(out, claims, view)
		return err
	}); err != nil {
		return err
	}
	if err := errors.Join(end(out), out.Flush()); err != nil {
		return err
	}
	return stream.Finish(result)
}

func (s step) writeClaims(out io.Writer, claims []exportedClaim, view *instant.View) (result wire.Progress, err error) {
	if err := s.checkConsistent(view.Moment); err != nil {
		return result, err
	}
	if len(s.Stream.Paths) > 0 {
		result, err = transfer.WriteTarOf(out, view.Trees[0], s.Stream.Paths)
		result.Moment = view.Moment
		return result, err
	}
	var witnesses []*transfer.Witness
	result.Dropped = view.Dropped
	for i, c := range claims {
		c.header.Exported = time.Now().UTC()
		written, witness, err := transfer.WriteTar(out, view.Trees[i], c.header)
		if err != nil {
			return result, err
		}
		witnesses = append(witnesses, witness)
		result.Skipped, result.Dropped = result.Skipped+written.Skipped, cmp.Or(result.Dropped, written.Dropped)
	}
	if result.Moment, err = view.Conclude(witnesses); err != nil {
		return result, err
	}
	if err := s.checkConsistent(result.Moment); err != nil || result.Consistency != wire.Changed {
		return result, err
	}
	last := len(claims) - 1
	return result, transfer.MarkChanged(out, view.Trees[last].Dir, claims[last].header)
}

func (s step) checkConsistent(moment wire.Moment) error {
	if moment.Consistency == wire.Changed && s.Stream.RequireConsistent {
		return errors.New("files changed while they were read: " + moment.Cause)
	}
	return nil
}
