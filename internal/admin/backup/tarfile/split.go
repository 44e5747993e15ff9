package tarfile

import (
	"archive/tar"
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"local-path-provisioner/internal/api/wire"
)

const (
	// Where a header block has its size.
	sizeStart, sizeEnd = 124, 136
	// maxRecordBytes is the most that Go's reader accepts in one extended header.
	maxRecordBytes = 1 << 20
)

var (
	endBlocks = make([]byte, 2*blockBytes)

	errCutShort = errors.New("the export is cut short")
	errDamaged  = errors.New("the export is damaged, or was not written to its end")
)

// Several reports whether the file is an export of several claims.
func (in *Input) Several() bool { return in.Header != nil && len(in.Header.Groups) > 0 }

// Claim is the part of a file that holds one claim, as a tar of its own.
type Claim struct {
	io.Reader
	// Header is nil for a tar that is no export.
	Header *wire.ExportHeader
}

// Each calls take for each claim in the file, in order. What take leaves unread is passed over.
// It returns nil only if the file has every claim that it lists, and a proper end.
func (in *Input) Each(take func(Claim) error) error {
	if !in.Several() {
		return take(Claim{Reader: in.Reader, Header: in.Header})
	}
	s := &splitter{in: bufio.NewReaderSize(in.Reader, bufferBytes)}
	if _, _, err := s.header(); err != nil {
		return err
	}
	in.changed = map[string]bool{}
	for _, group := range in.Header.Groups {
		s.sawMark = false
		for _, listed := range group {
			if err := s.claim(listed.Claim.Name, take); err != nil {
				return err
			}
		}
		for _, listed := range group {
			in.changed[listed.Claim.Name] = s.sawMark
		}
	}
	return s.end()
}

// Changed reports, after Each, whether an export of several claims says that files of a claim's group changed while they were read.
func (in *Input) Changed(claim string) bool { return in.changed[claim] }

// splitter finds the bounds of entries, and changes none of their bytes. Go's reader would spell out the holes of a sparse file.
type splitter struct {
	in *bufio.Reader
	// sawMark says that an entry had wire.ChangedComment.
	sawMark bool
}

func (s *splitter) claim(name string, take func(Claim) error) error {
	raw, header, err := s.header()
	if err != nil {
		return fmt.Errorf("at claim %.260q: %w", name, err)
	}
	if header.Folder != name {
		return fmt.Errorf("%w: it has %.260q in place of claim %.260q", errDamaged, header.Folder, name)
	}
	claim := io.MultiReader(bytes.NewReader(raw), &entries{splitter: s}, bytes.NewReader(endBlocks))
	if err := take(Claim{Reader: claim, Header: &header}); err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, claim)
	return err
}

func cutShort(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return errCutShort
	}
	return err
}

func isZero(data []byte) bool { return !slices.ContainsFunc(data, func(b byte) bool { return b != 0 }) }

func padded(size int64) int64 { return size + -size&(blockBytes-1) }

// peek returns the type of the next entry, which is 0 at the archive's end, and the size that its block gives.
func (s *splitter) peek() (kind byte, size int64, err error) {
	block, err := s.in.Peek(blockBytes)
	if err != nil || isZero(block) {
		return 0, 0, cutShort(err)
	}
	if _, err := tar.NewReader(bytes.NewReader(block)).Next(); errors.Is(err, tar.ErrHeader) {
		return 0, 0, errDamaged
	}
	size, err = strconv.ParseInt(strings.Trim(string(block[sizeStart:sizeEnd]), " \x00"), 8, 64)
	if err != nil || size < 0 || block[typeOffset] == 0 {
		return 0, 0, errDamaged
	}
	return block[typeOffset], size, nil
}

// records reads an extended header whose block gives that size.
func (s *splitter) records(size int64) ([]byte, error) {
	if size > maxRecordBytes {
		return nil, errDamaged
	}
	raw := make([]byte, blockBytes+padded(size))
	_, err := io.ReadFull(s.in, raw)
	return raw, cutShort(err)
}

// header reads one of the export's own.
func (s *splitter) header() (raw []byte, header wire.ExportHeader, err error) {
	kind, size, err := s.peek()
	if err != nil {
		return nil, header, err
	}
	if kind != tar.TypeXGlobalHeader {
		return nil, header, errCutShort
	}
	if raw, err = s.records(size); err != nil {
		return nil, header, err
	}
	parsed, err := tar.NewReader(bytes.NewReader(raw)).Next()
	if err != nil {
		return nil, header, errDamaged
	}
	header, _, err = wire.ExportHeaderOf(parsed)
	return raw, header, err
}

// end reads on, since only the end of the input shows that its checksums were right.
func (s *splitter) end() error {
	buffer := make([]byte, len(endBlocks))
	n, err := io.ReadFull(s.in, buffer)
	if err != nil {
		return cutShort(err)
	}
	for ; isZero(buffer[:n]); n, err = s.in.Read(buffer) {
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
	return errors.New("more data follows the last claim of the export, as if two were joined")
}

// entries reads those of one claim.
type entries struct {
	*splitter
	// extended is what is unread of an extended header, and left of the entry after it.
	extended []byte
	left     int64
}

func (e *entries) Read(buffer []byte) (int, error) {
	if len(e.extended) == 0 && e.left == 0 {
		if err := e.next(); err != nil {
			return 0, err
		}
	}
	if len(e.extended) > 0 {
		n := copy(buffer, e.extended)
		e.extended = e.extended[n:]
		return n, nil
	}
	n, err := e.in.Read(buffer[:min(int64(len(buffer)), e.left)])
	e.left -= int64(n)
	return n, cutShort(err)
}

func (e *entries) next() error {
	kind, size, err := e.peek()
	switch {
	case err != nil:
		return err
	case kind == 0 || kind == tar.TypeXGlobalHeader:
		return io.EOF
	case kind == tar.TypeXHeader:
		if size, err = e.extend(size); err != nil {
			return err
		}
	}
	e.left = blockBytes + padded(size)
	return nil
}

// extend reads an extended header, and returns the size of the entry that it is for.
func (e *entries) extend(recordBytes int64) (size int64, err error) {
	if e.extended, err = e.records(recordBytes); err != nil {
		return 0, err
	}
	records, err := parseRecords(string(e.extended[blockBytes : blockBytes+recordBytes]))
	if err != nil {
		return 0, err
	}
	e.sawMark = e.sawMark || records["comment"] == wire.ChangedComment
	if _, size, err = e.peek(); err != nil || records["size"] == "" {
		return size, err
	}
	// A block cannot give a size of 8 GiB or more.
	large, err := strconv.ParseUint(records["size"], 10, 62)
	if err != nil {
		return 0, errDamaged
	}
	return int64(large), nil
}

// parseRecords takes each as "<length> <key>=<value>\n", since a value may hold any text.
func parseRecords(text string) (map[string]string, error) {
	records := map[string]string{}
	for text != "" {
		digits, _, _ := strings.Cut(text, " ")
		length, err := strconv.Atoi(digits)
		if err != nil || length < len(digits)+len(" =\n") || length > len(text) {
			return nil, errDamaged
		}
		key, value, _ := strings.Cut(text[len(digits)+1:length-1], "=")
		records[key], text = value, text[length:]
	}
	return records, nil
}
