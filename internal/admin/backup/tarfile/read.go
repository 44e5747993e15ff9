// Package tarfile is the admin's side of an export: a file or a pipe that holds a tar, compressed or not.
package tarfile

import (
	"archive/tar"
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/term"

	"local-path-provisioner/internal/api/wire"
)

// Pipe is the name that stands for standard input or output.
const Pipe = "-"

const (
	// bufferBytes holds an export's header many times over.
	bufferBytes = 256 << 10
	blockBytes  = 512
	// typeOffset is where a header block has its type.
	typeOffset = 156
)

// Input reads the tar in a file, from its start.
type Input struct {
	io.Reader
	// Header is nil for a tar that is no export.
	Header *wire.ExportHeader
	file   *os.File
	// changed is by a claim's name.
	changed map[string]bool
}

// Open waits for the start of the tar, and refuses what is none.
func Open(ctx context.Context, name string, stdin io.Reader) (*Input, error) {
	if name == Pipe {
		if isTerminal(stdin) {
			return nil, errors.New("standard input is a terminal; pipe a tar into this command, or name a file")
		}
		return OpenStream(ctx, "standard input", stdin)
	}
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	in, err := OpenStream(ctx, name, file)
	if err != nil {
		_ = file.Close()
		return nil, err
	}
	in.file = file
	return in, nil
}

// OpenStream is Open for a reader, which errors call by that name.
func OpenStream(ctx context.Context, name string, from io.Reader) (_ *Input, err error) {
	in := &Input{}
	// A read from a pipe cannot be called off.
	opened := make(chan error, 1)
	go func() { opened <- in.start(interruptible{from, ctx.Err}, name) }()
	select {
	case err = <-opened:
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil {
		return nil, err
	}
	return in, nil
}

func (in *Input) start(from io.Reader, name string) (err error) {
	if from, err = decompress(from); err != nil {
		return unreadable(name, err)
	}
	in.Reader, in.Header, err = Inspect(namedReader{from, name})
	return err
}

// Close closes the file, if there is one.
func (in *Input) Close() { _ = in.file.Close() }

func isTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

func unreadable(name string, err error) error {
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return fmt.Errorf("%s is cut short", name)
	}
	return fmt.Errorf("reading %s: %w", name, err)
}

// interruptible ends the reading of a part that nobody takes, which can be long.
type interruptible struct {
	io.Reader
	stopped func() error
}

func (r interruptible) Read(buffer []byte) (int, error) {
	if err := r.stopped(); err != nil {
		return 0, err
	}
	return r.Reader.Read(buffer)
}

type namedReader struct {
	io.Reader
	name string
}

func (r namedReader) Read(buffer []byte) (int, error) {
	n, err := r.Reader.Read(buffer)
	if err != nil && !errors.Is(err, io.EOF) {
		err = unreadable(r.name, err)
	}
	return n, err
}

var errNoTar = errors.New("the input is no tar, or is cut short; if it is compressed with anything but zstd or gzip, pipe it through that program")

// Inspect returns the whole of a tar, and its header if it is an export. It leaves all other entries to the node.
func Inspect(from io.Reader) (io.Reader, *wire.ExportHeader, error) {
	whole := bufio.NewReaderSize(from, bufferBytes)
	block, err := whole.Peek(blockBytes)
	switch {
	case errors.Is(err, io.EOF) && len(block) == 0:
		return nil, nil, errors.New("the input is empty")
	case errors.Is(err, io.EOF):
		return nil, nil, errNoTar
	case err != nil:
		return nil, nil, err
	}
	if _, err := tar.NewReader(bytes.NewReader(block)).Next(); errors.Is(err, tar.ErrHeader) {
		return nil, nil, errNoTar
	}
	if block[typeOffset] != tar.TypeXGlobalHeader {
		return whole, nil, nil
	}
	var start bytes.Buffer
	first, err := tar.NewReader(io.TeeReader(whole, &start)).Next()
	if errors.Is(err, tar.ErrHeader) || errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, nil, errNoTar
	} else if err != nil {
		return nil, nil, err
	}
	all := bufio.NewReaderSize(io.MultiReader(&start, whole), bufferBytes)
	header, isExport, err := wire.ExportHeaderOf(first)
	if !isExport {
		return all, nil, nil
	}
	return all, &header, err
}
