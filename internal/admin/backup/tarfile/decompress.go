package tarfile

import (
	"bufio"
	"bytes"
	"errors"
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

const (
	gzipMagic      = "\x1f\x8b"
	zstdMagicBytes = 4
	// maxWindow is the most memory that zstd itself gives a file without being asked.
	maxWindow = 128 << 20
)

var errTrailing = errors.New("other data follows the compressed archive")

// decompress goes by the first bytes, since a pipe has no name.
// Zeros may follow the compressed data: bsdtar, dd and tapes fill their last block with them.
func decompress(from io.Reader) (io.Reader, error) {
	buffered := bufio.NewReaderSize(from, bufferBytes)
	switch start, err := buffered.Peek(zstd.HeaderMaxSize); {
	case bytes.HasPrefix(start, []byte(gzipMagic)):
		member, err := gzip.NewReader(buffered)
		if err != nil {
			return nil, err
		}
		member.Multistream(false)
		return &gzipMembers{from: buffered, member: member}, nil
	case isZstd(start):
		source := &paddedSource{from: buffered}
		// With a concurrency of 1, the decoder reads no further than it has decoded.
		decoder, err := zstd.NewReader(source, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow))
		return &zstdFrames{from: source, decoder: decoder}, err
	case errors.Is(err, io.EOF):
		return buffered, nil
	default:
		return buffered, err
	}
}

// isZstd also knows a skippable frame, with which pzstd begins.
func isZstd(start []byte) bool { return new(zstd.Header).Decode(start) == nil }

// skipPadding returns io.EOF if only zeros are left.
func skipPadding(from io.Reader) error {
	buffer := make([]byte, 4<<10)
	for {
		n, err := from.Read(buffer)
		if len(bytes.TrimLeft(buffer[:n], "\x00")) > 0 {
			return errTrailing
		}
		if err != nil {
			return err
		}
	}
}

// gzipMembers reads one member after another.
type gzipMembers struct {
	from   *bufio.Reader
	member *gzip.Reader
	err    error
}

func (g *gzipMembers) Read(buffer []byte) (n int, err error) {
	for n == 0 && g.err == nil && len(buffer) > 0 {
		n, g.err = g.member.Read(buffer)
		if errors.Is(g.err, io.EOF) {
			g.err = g.next()
		}
	}
	return n, g.err
}

func (g *gzipMembers) next() error {
	start, err := g.from.Peek(1)
	if err != nil {
		return err
	}
	if start[0] != gzipMagic[0] {
		return skipPadding(g.from)
	}
	err = g.member.Reset(g.from)
	g.member.Multistream(false)
	return err
}

// paddedSource adds the length of a frame's magic number in zeros to its input. So the decoder ends in one way after the last whole
// frame, with or without padding: it finds zeros where a frame should begin.
type paddedSource struct {
	from io.Reader
	// zeros counts those that end what has been read, and added those that the input did not have.
	zeros, added int
}

func (p *paddedSource) Read(buffer []byte) (int, error) {
	n, err := p.from.Read(buffer)
	if n == 0 && errors.Is(err, io.EOF) && p.added < zstdMagicBytes {
		n, err = min(len(buffer), zstdMagicBytes-p.added), nil
		p.added += n
		clear(buffer[:n])
	}
	data := len(bytes.TrimRight(buffer[:n], "\x00"))
	if data > 0 {
		p.zeros = 0
	}
	p.zeros += n - data
	return n, err
}

type zstdFrames struct {
	from    *paddedSource
	decoder *zstd.Decoder
}

func (z *zstdFrames) Read(buffer []byte) (int, error) {
	n, err := z.decoder.Read(buffer)
	switch noFrame := errors.Is(err, zstd.ErrMagicMismatch); {
	case noFrame && z.from.zeros >= zstdMagicBytes:
		return n, skipPadding(z.from)
	case noFrame:
		return n, errTrailing
	case err != nil && z.from.added > 0:
		return n, io.ErrUnexpectedEOF
	}
	return n, err
}
