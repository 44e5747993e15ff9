package wire

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/s2"
)

// ErrCutShort is a failure of the connection between an admin's command and its helper.
var ErrCutShort = errors.New("the stream was cut short")

// Stream is the part of a request that Export and Import have in common.
type Stream struct {
	// Key is the SHA-256 of the secret with which the command opens its connection.
	Key string `json:"key"`
	// UsedBytes, if known, is what the data of an Import will take.
	UsedBytes int64 `json:"usedBytes,omitempty"`
	// AnySize lets an Import write more than the request's Bytes. A limit on the volume holds all the same.
	AnySize bool `json:"anySize,omitempty"`
	// UsedWith is for the header of an Export.
	UsedWith []string `json:"usedWith,omitempty"`
	// RequireConsistent has Export fail if files changed while it read them.
	RequireConsistent bool `json:"requireConsistent,omitempty"`
	// Paths, if set, has the Export of a snapshot write only those files and directories. They are clean, and relative to its top.
	Paths []string `json:"paths,omitempty"`
	// Group is for ExportGroup.
	Group []Member `json:"group,omitempty"`
}

// Member is one of the volumes that ExportGroup reads. Its fields are those of the Request and the Stream of an Export.
type Member struct {
	Base     string   `json:"base"`
	Path     string   `json:"path"`
	Proof    Proof    `json:"proof"`
	Metadata Metadata `json:"metadata"`
	UsedWith []string `json:"usedWith,omitempty"`
}

const streamGreeting = "local-path stream 1\n"

// Secret opens one helper's stream. It is never stored in the cluster.
type Secret [32]byte

// NewSecret returns a secret, and its Stream.Key.
func NewSecret() (secret Secret, key string) {
	_, _ = rand.Read(secret[:]) // It never fails.
	return secret, secret.key()
}

func (s Secret) key() string { return fmt.Sprintf("%x", sha256.Sum256(s[:])) }

// Open is the command's half of the handshake.
func (s Secret) Open(conn io.ReadWriter) error {
	if _, err := conn.Write(s[:]); err != nil {
		return err
	}
	got := make([]byte, len(streamGreeting))
	_, err := io.ReadFull(conn, got)
	if err == nil && string(got) != streamGreeting {
		err = fmt.Errorf("the helper speaks %q; use the plugin of the controller's version", got)
	}
	return err
}

// Admit is the helper's half.
func (s Stream) Admit(conn io.ReadWriter) error {
	var secret Secret
	if _, err := io.ReadFull(conn, secret[:]); err != nil {
		return err
	}
	if secret.key() != s.Key {
		return errors.New("the other end does not have the secret of this stream")
	}
	_, err := io.WriteString(conn, streamGreeting)
	return err
}

const streamFrameBytes = 256 << 10

// StreamWriter sends bytes through the API server, which may end a connection without an error. So each write has its
// length, and a trailer has their sum. S2's framing compresses what it can, and gives each frame a checksum.
type StreamWriter struct {
	conn io.ReadWriter
	out  *s2.Writer
	sent int64
}

// NewStreamWriter returns a writer whose stream counts only once it is finished.
func NewStreamWriter(conn io.ReadWriter) *StreamWriter {
	return &StreamWriter{conn: conn, out: s2.NewWriter(conn, s2.WriterConcurrency(1), s2.WriterBlockSize(streamFrameBytes))}
}

func cutShort(err error) error {
	if err == nil {
		return nil
	}
	// Not wrapped: a reader of the bytes would take io.EOF for their proper end.
	return fmt.Errorf("%w: %s", ErrCutShort, err.Error())
}

func (w *StreamWriter) send(length int, data []byte) error {
	_, err := w.out.Write(binary.AppendUvarint(nil, uint64(length)))
	if err == nil {
		_, err = w.out.Write(data)
	}
	return cutShort(err)
}

func (w *StreamWriter) Write(data []byte) (int, error) {
	if len(data) == 0 {
		return 0, nil
	}
	if err := w.send(len(data), data); err != nil {
		return 0, err
	}
	w.sent += int64(len(data))
	return len(data), nil
}

// Finish sends the trailer, and waits until the reader has it or has gone, since closing earlier could lose the last bytes.
func (w *StreamWriter) Finish(trailer Progress) error {
	trailer.Sent = w.sent
	text, _ := json.Marshal(trailer)
	if err := w.send(0, text); err != nil {
		return err
	}
	if err := w.out.Flush(); err != nil {
		return cutShort(err)
	}
	_, _ = w.conn.Read(make([]byte, 1))
	return nil
}

// StreamReader reads what a StreamWriter sent. It returns io.EOF only after the trailer.
type StreamReader struct {
	// Trailer is set at the end.
	Trailer Progress

	conn io.ReadWriter
	in   *s2.Reader
	// left is what is still to come of the present write.
	left     uint64
	received int64
	err      error
}

// NewStreamReader returns a reader of the connection.
func NewStreamReader(conn io.ReadWriter) *StreamReader {
	return &StreamReader{conn: conn, in: s2.NewReader(conn, s2.ReaderMaxBlockSize(streamFrameBytes))}
}

func (r *StreamReader) Read(buffer []byte) (n int, err error) {
	if r.err == nil && r.left == 0 {
		r.err = r.next()
	}
	if r.err != nil {
		return 0, r.err
	}
	n, err = r.in.Read(buffer[:min(uint64(len(buffer)), r.left)])
	r.left, r.received, r.err = r.left-uint64(n), r.received+int64(n), cutShort(err)
	return n, r.err
}

func (r *StreamReader) next() (err error) {
	if r.left, err = binary.ReadUvarint(r.in); err != nil || r.left > 0 {
		return cutShort(err)
	}
	if err := json.NewDecoder(io.LimitReader(r.in, streamFrameBytes)).Decode(&r.Trailer); err != nil {
		return cutShort(err)
	}
	if r.Trailer.Sent != r.received {
		return fmt.Errorf("%w: %d of its %d bytes came", ErrCutShort, r.received, r.Trailer.Sent)
	}
	_, _ = r.conn.Write([]byte{0}) // The writer also goes on if the connection closes.
	return io.EOF
}
