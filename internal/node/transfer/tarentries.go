//go:build linux

package transfer

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/big"
	"slices"
	"strconv"
	"strings"
)

const (
	// maxHeaderBytes bounds the long names and the records that come before one entry.
	maxHeaderBytes = 4 << 20
	// maxReadExtents bounds the memory for one file's map of holes, at 32 MiB.
	maxReadExtents = 1 << 21
)

// Places in a header block, and in a block that continues the map of an entry of the type tar.TypeGNUSparse.
const (
	numberBytes = 12
	sizeAt      = 124
	typeAt      = 156
	firstMapAt  = 386
	firstMapEnd = firstMapAt + 4*2*numberBytes
	laterMapEnd = 21 * 2 * numberBytes
)

var (
	errNoEnd        = errors.New("the archive is cut short: it lacks the mark that ends a tar")
	errTooManyHoles = fmt.Errorf("a file has more than %d holes; make the archive without --sparse", maxReadExtents)
)

// tarEntry is a header, and the places in its file of the data that follows it.
type tarEntry struct {
	*tar.Header
	sparse  bool
	extents []extent
}

// tarReader cuts an archive into entries, and has Go's reader decode each header. That reader cannot do the rest: it refuses a map of
// holes beyond 1 MiB, spells out each hole, and takes an archive that ends between two entries for a whole one.
type tarReader struct {
	in    io.Reader
	count int64
	// left is what remains of the present entry's data.
	left int64
	head bytes.Buffer
}

// Read reads the present entry's data.
func (r *tarReader) Read(buffer []byte) (int, error) {
	if r.left == 0 {
		return 0, io.EOF
	}
	buffer = buffer[:min(int64(len(buffer)), r.left)]
	if err := r.fill(buffer); err != nil {
		return 0, err
	}
	r.left -= int64(len(buffer))
	return len(buffer), nil
}

func (r *tarReader) fill(buffer []byte) error {
	n, err := io.ReadFull(r.in, buffer)
	r.count += int64(n)
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return errNoEnd
	}
	return err
}

// next returns io.EOF at the mark that ends the archive.
func (r *tarReader) next() (e tarEntry, err error) {
	r.left += -(r.count + r.left) & (tarBlockBytes - 1)
	if _, err := io.Copy(io.Discard, r); err != nil {
		return e, err
	}
	block, err := r.readHead()
	if err != nil {
		return e, err
	}
	// Go's reader goes on to a sparse entry's map, and gets an empty one.
	emptyMap := make([]byte, tarBlockBytes)
	if block[typeAt] != tar.TypeGNUSparse {
		copy(emptyMap, "0\n")
	}
	if e.Header, err = tar.NewReader(io.MultiReader(&r.head, bytes.NewReader(emptyMap))).Next(); err != nil {
		return e, err
	}
	switch e.Typeflag {
	case tar.TypeXGlobalHeader, tar.TypeLink, tar.TypeSymlink, tar.TypeChar, tar.TypeBlock, tar.TypeDir, tar.TypeFifo:
		return e, nil
	}
	if size := e.PAXRecords["size"]; size != "" {
		r.left, err = decimal(size)
	} else {
		r.left, err = headerNumber(block[sizeAt:])
	}
	if err != nil {
		return e, err
	}
	return r.withExtents(e, block)
}

// readHead collects an entry's header and all that comes before it, and returns that header's block.
func (r *tarReader) readHead() ([]byte, error) {
	r.head.Reset()
	for {
		block := make([]byte, tarBlockBytes)
		if err := r.fill(block); err != nil {
			return nil, err
		}
		if isZero(block) {
			return nil, r.readEnd(block)
		}
		r.head.Write(block)
		kind := block[typeAt]
		if !slices.Contains([]byte{tar.TypeXHeader, tar.TypeXGlobalHeader, tar.TypeGNULongName, tar.TypeGNULongLink}, kind) {
			return block, nil
		}
		size, err := headerNumber(block[sizeAt:])
		if err != nil || size > int64(maxHeaderBytes-r.head.Len()) {
			return nil, tar.ErrHeader
		}
		r.left = size + int64(len(padding(size)))
		if _, err := r.head.ReadFrom(r); err != nil {
			return nil, err
		}
		if kind == tar.TypeXGlobalHeader {
			return block, nil
		}
	}
}

// readEnd takes the second empty block.
func (r *tarReader) readEnd(block []byte) error {
	if err := r.fill(block); err != nil {
		return err
	}
	if r.head.Len() > 0 || !isZero(block) {
		return tar.ErrHeader
	}
	return io.EOF
}

// withExtents reads the map of holes, in any of GNU's four formats.
func (r *tarReader) withExtents(e tarEntry, block []byte) (_ tarEntry, err error) {
	switch major, list := e.PAXRecords[sparsePrefix+"major"], e.PAXRecords[sparsePrefix+"map"]; {
	case e.Typeflag == tar.TypeGNUSparse:
		e.extents, err = r.mapInBlocks(block)
	case major == "1":
		e.extents, err = r.mapInData()
	case list != "":
		// Go's reader has put the records of format 0.0 into the list of format 0.1.
		e.extents, err = mapInList(list)
	case major != "":
		return e, fmt.Errorf("entry %.200q has holes in the unknown format %.10q", e.Name, major)
	default:
		e.extents = []extent{{0, r.left}}
		return e, nil
	}
	if err != nil {
		return e, err
	}
	e.sparse = true
	var end, stored int64
	for _, next := range e.extents {
		if next.offset < end || next.offset > e.Size || next.length > e.Size-next.offset {
			return e, tar.ErrHeader
		}
		end, stored = next.offset+next.length, stored+next.length
	}
	if stored != r.left {
		return e, tar.ErrHeader
	}
	return e, nil
}

func (r *tarReader) mapInBlocks(block []byte) (extents []extent, err error) {
	for start, end := firstMapAt, firstMapEnd; len(extents) <= maxReadExtents; start, end = 0, laterMapEnd {
		for pair := range slices.Chunk(block[start:end], 2*numberBytes) {
			if pair[0] == 0 {
				break
			}
			offset, errOffset := headerNumber(pair)
			length, errLength := headerNumber(pair[numberBytes:])
			if errOffset != nil || errLength != nil {
				return nil, tar.ErrHeader
			}
			extents = append(extents, extent{offset, length})
		}
		if continued := block[end] != 0; !continued {
			return extents, nil
		}
		if err := r.fill(block); err != nil {
			return nil, err
		}
	}
	return nil, errTooManyHoles
}

// mapInData reads a count and so many pairs, a number on each line, to the end of their last block.
func (r *tarReader) mapInData() ([]extent, error) {
	var text string
	number := func() (int64, error) {
		if !strings.Contains(text, "\n") {
			if r.left < tarBlockBytes {
				return 0, tar.ErrHeader
			}
			block := make([]byte, tarBlockBytes)
			if _, err := r.Read(block); err != nil {
				return 0, err
			}
			text += string(block)
		}
		var line string
		line, text, _ = strings.Cut(text, "\n")
		return decimal(line)
	}
	count, err := number()
	if err != nil {
		return nil, err
	}
	if count > maxReadExtents {
		return nil, errTooManyHoles
	}
	extents := make([]extent, count)
	for i := range extents {
		if extents[i].offset, err = number(); err != nil {
			return nil, err
		}
		if extents[i].length, err = number(); err != nil {
			return nil, err
		}
	}
	return extents, nil
}

func mapInList(list string) (extents []extent, err error) {
	for pair := range slices.Chunk(strings.Split(list, ","), 2) {
		offset, errOffset := decimal(pair[0])
		length, errLength := decimal(pair[len(pair)-1])
		if errOffset != nil || errLength != nil || len(pair) < 2 {
			return nil, tar.ErrHeader
		}
		extents = append(extents, extent{offset, length})
	}
	return extents, nil
}

// numberBits leaves room to add to a number.
const numberBits = 62

func decimal(text string) (int64, error) { return unsigned(text, 10) }

func unsigned(text string, base int) (int64, error) {
	number, err := strconv.ParseUint(text, base, numberBits)
	if err != nil {
		return 0, tar.ErrHeader
	}
	return int64(number), nil
}

// headerNumber reads the field at the start of a slice, which is octal or, after a first byte of 0x80, binary.
func headerNumber(field []byte) (int64, error) {
	field = field[:numberBytes]
	if field[0] == 0x80 {
		return decimal(new(big.Int).SetBytes(field[1:]).String())
	}
	return unsigned("0"+strings.Trim(string(field), " \x00"), 8)
}

// isZero takes at most len(zeros) bytes.
func isZero(data []byte) bool { return bytes.Equal(data, zeros[:len(data)]) }
