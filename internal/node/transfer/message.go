//go:build linux

package transfer

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"strings"

	"github.com/klauspost/compress/s2"
	"github.com/zeebo/xxh3"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/fstree"
)

// op is the first byte of a message. Any change to the format needs a new greeting, by which two builds know that they differ.
type op byte

const (
	// What the sender says. A walk lasts from opPrune, opBegin or opResume until the root is left.

	// opAsk has the inodes and bytes that a copy takes at least, as offset and length. hasSpace answers it.
	opAsk op = iota + 1
	// opStamp asks for the target's stamp. hasStamp answers it.
	opStamp
	// opPrune begins a walk that only frees space, and opBegin one that makes the target equal to the source: a pass.
	// opResume begins a pass for which the sender needs no listing. A walk whose root is left by opDone is no whole pass.
	opPrune
	opBegin
	opResume
	opEnter
	opLeave
	// opDone closes the open file, or else leaves the directory, and sets no metadata.
	opDone
	opRemove
	// opCreate makes a regular file, and opOpen opens one. opWrite and opZero change it, until opClose gives its length and metadata.
	opCreate
	opOpen
	opWrite
	opZero
	opClose
	// opResize cuts or extends the open file, opPunch frees a range if the filesystem can, and opReserve preallocates one.
	opResize
	opPunch
	opReserve
	// opSpecial makes any other kind of file, and opLink a hard link to the path in its data.
	opSpecial
	opLink
	// opFinish says that the passes are over, and that their result counts. Its data is the JSON wire.Moment.
	opFinish

	// What the receiver says.

	hasDir
	hasEnd
	// hasFile is a regular file, with the sum of its metadata, its length as offset and the bytes that it takes as length.
	// A hasBlock follows for each block that is no hole. In a manifest, a file also has its source's stamp, its pin and its marks.
	hasFile
	hasBlock
	hasSpecial
	// hasAlias is a further name of a file. A change through it would also change the first.
	hasAlias
	// hasSpace has the inodes and bytes that are free, as offset and length, and NOCOW if files can have that.
	hasSpace
	hasStamp
	// hasSynced answers the end of a walk.
	hasSynced

	// opFail has the cause of either side's failure.
	opFail
)

// field is a part that a message may have.
type field byte

const (
	withName field = 1 << iota
	withRange
	withSum
	withData
	withMetadata
	withFlags
	withStamp
	withMarks
)

// marks are what else a message says.
type marks byte

const (
	// markExtras is a file with flags or preallocated space. Each pass sets those, so that the last knows all that the copy lacks.
	markExtras marks = 1 << iota
	// markBorrowed is a file whose content was not copied.
	markBorrowed
	// markUnsure is free space that a limit may hide a part of.
	markUnsure
	// markInherited is a file that an earlier mirror has too, and that is never written to.
	markInherited
)

var fieldsOf = [...]field{
	opAsk: withRange, opBegin: withFlags, opResume: withFlags, opEnter: withName | withFlags, opLeave: withMetadata, opRemove: withName,
	opCreate: withName | withFlags, opOpen: withName | withFlags, opWrite: withRange | withData, opZero: withRange,
	opClose: withRange | withMetadata, opResize: withRange, opPunch: withRange, opReserve: withRange,
	opSpecial: withName | withMetadata, opLink: withName | withData,
	hasDir: withName, hasFile: withName | withRange | withSum | withFlags | withStamp | withMarks, hasBlock: withRange | withSum,
	hasSpecial: withName | withSum | withStamp, hasAlias: withName, hasSpace: withRange | withFlags | withMarks, hasStamp: withStamp,
	opFinish: withData, opFail: withData,
}

type message struct {
	op             op
	name           string
	offset, length int64
	sum            xxh3.Uint128
	// parentFlags are those of the directory that the source lies in.
	flags, parentFlags inodeFlags
	// stamp is 0 for a file whose time could not be trusted.
	stamp fstree.Stamp
	pin   pinID
	marks marks
	// data is good until the next message is read.
	data     []byte
	metadata metadata
}

// takesSpace reports whether applying the message may, and returns how much for data.
func (m *message) takesSpace() (bytes int64, takes bool) {
	if m.op != opCreate && m.op != opWrite && m.op != opReserve {
		return 0, false
	}
	return m.length + int64(len(m.data)), true
}

var errMalformed = errors.New("the other helper sent a malformed stream")

func malformed(format string, args ...any) error {
	return fmt.Errorf("%w: %s", errMalformed, fmt.Sprintf(format, args...))
}

func appendText(to []byte, text string) []byte {
	return append(binary.AppendUvarint(to, uint64(len(text))), text...)
}

// appendHead appends all but the bytes of the data, which come last.
func (m *message) appendHead(to []byte) []byte {
	fields := fieldsOf[m.op]
	to = append(to, byte(m.op))
	if fields&withName != 0 {
		to = appendText(to, m.name)
	}
	if fields&withRange != 0 {
		to = binary.AppendUvarint(binary.AppendUvarint(to, uint64(m.offset)), uint64(m.length))
	}
	if fields&withSum != 0 {
		to = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(to, m.sum.Hi), m.sum.Lo)
	}
	if fields&withFlags != 0 {
		to = binary.AppendUvarint(binary.AppendUvarint(to, uint64(m.flags)), uint64(m.parentFlags))
	}
	if fields&withStamp != 0 {
		to = binary.AppendUvarint(binary.AppendUvarint(to, uint64(m.stamp)), uint64(m.pin))
	}
	if fields&withMarks != 0 {
		to = binary.AppendUvarint(to, uint64(m.marks))
	}
	if fields&withMetadata != 0 {
		to = m.metadata.appendTo(to)
	}
	if fields&withData != 0 {
		to = binary.AppendUvarint(to, uint64(len(m.data)))
	}
	return to
}

// encoder writes messages in S2's framing, which compresses what it can and gives each frame a checksum.
type encoder struct {
	*s2.Writer
	head []byte
}

func newEncoder(to io.Writer, frameBytes int) *encoder {
	return &encoder{Writer: s2.NewWriter(to, s2.WriterConcurrency(1), s2.WriterBlockSize(frameBytes))}
}

func (e *encoder) encode(m *message) error {
	e.head = m.appendHead(e.head[:0])
	_, err := e.Write(e.head)
	if err == nil && len(m.data) > 0 {
		_, err = e.Write(m.data)
	}
	return err
}

func (e *encoder) encodeNow(m *message) error {
	if err := e.encode(m); err != nil {
		return err
	}
	return e.Flush()
}

type byteReader interface {
	io.Reader
	io.ByteReader
}

// decoder trusts nothing. A name that it returns is one element of a path, a range does not overflow, and every size is bounded.
type decoder struct {
	from   byteReader
	buffer []byte
	// err is the first failure. After it, every read gives zero.
	err error
}

func newDecoder(from byteReader) *decoder {
	return &decoder{from: from, buffer: make([]byte, chunkBytes)}
}

func framed(from io.Reader) byteReader { return s2.NewReader(from, s2.ReaderMaxBlockSize(chunkBytes)) }

func (d *decoder) fail(err error) {
	if d.err == nil {
		d.err = err
	}
}

func (d *decoder) check(err error) {
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	if err != nil {
		d.fail(fmt.Errorf("%w: %w", ErrBroken, err))
	}
}

func (d *decoder) number(limit uint64) uint64 {
	if d.err != nil {
		return 0
	}
	n, err := binary.ReadUvarint(d.from)
	d.check(err)
	if err == nil && n > limit {
		d.fail(malformed("%d is more than %d", n, limit))
	}
	if d.err != nil {
		return 0
	}
	return n
}

func (d *decoder) exactly(n uint64) []byte {
	if d.err == nil && n > 0 {
		_, err := io.ReadFull(d.from, d.buffer[:n])
		d.check(err)
	}
	return d.buffer[:n]
}

func (d *decoder) text(limit int) string { return string(d.exactly(d.number(uint64(limit)))) }

func checkName(name string) error {
	if name == "" || name == "." || name == ".." || strings.ContainsAny(name, "/\x00") {
		return malformed("%.80q is not the name of a file", name)
	}
	return nil
}

// decode turns opFail into an error.
func (d *decoder) decode(m *message) error {
	*m = message{op: op(d.number(uint64(opFail)))}
	fields := fieldsOf[m.op]
	if fields&withName != 0 {
		m.name = d.text(wire.MaxNameBytes)
		d.fail(checkName(m.name))
	}
	if fields&withRange != 0 {
		m.offset = int64(d.number(math.MaxInt64))
		m.length = int64(d.number(math.MaxInt64))
	}
	if m.op != hasFile && m.op != hasSpace && m.length > math.MaxInt64-m.offset {
		d.fail(malformed("the range of message %d overflows", m.op))
	}
	if fields&withSum != 0 {
		sum := d.exactly(16)
		m.sum = xxh3.Uint128{Hi: binary.BigEndian.Uint64(sum), Lo: binary.BigEndian.Uint64(sum[8:])}
	}
	if fields&withFlags != 0 {
		m.flags = inodeFlags(d.number(math.MaxUint32)).known()
		m.parentFlags = inodeFlags(d.number(math.MaxUint32)).known()
	}
	if fields&withStamp != 0 {
		m.stamp = fstree.Stamp(d.number(math.MaxUint64))
		m.pin = pinID(d.number(math.MaxUint64))
	}
	if fields&withMarks != 0 {
		m.marks = marks(d.number(math.MaxUint8))
	}
	if fields&withMetadata != 0 {
		m.metadata = d.metadata()
	}
	if fields&withData != 0 {
		m.data = d.exactly(d.number(chunkBytes))
	}
	if m.op == opFail {
		d.fail(PeerError(m.data))
	}
	return d.err
}
