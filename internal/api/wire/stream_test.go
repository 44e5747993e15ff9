package wire

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"testing"
)

func reading(data []byte) io.ReadWriter {
	return struct {
		io.Reader
		io.Writer
	}{bytes.NewReader(data), io.Discard}
}

func TestAStreamEndsProperlyOnlyIfAllOfItCame(t *testing.T) {
	data := make([]byte, 3*streamFrameBytes)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data[:len(data)/2])
	var sent bytes.Buffer
	w := NewStreamWriter(struct {
		io.Reader
		io.Writer
	}{new(bytes.Buffer), &sent})
	for part := range slices.Chunk(data, 70_001) {
		if _, err := w.Write(part); err != nil {
			t.Fatal(err)
		}
	}
	if err := w.Finish(Progress{Moment: Moment{Consistency: Changed}}); err != nil {
		t.Fatal(err)
	}
	r := NewStreamReader(reading(sent.Bytes()))
	if got, err := io.ReadAll(r); err != nil || !bytes.Equal(got, data) || r.Trailer.Consistency != Changed {
		t.Fatalf("read %d bytes and %+v: %v", len(got), r.Trailer, err)
	}
	for at := sent.Len() - 1; at >= 0; at -= 1 + (sent.Len()-at)/8 {
		flipped := slices.Clone(sent.Bytes())
		flipped[at] ^= 4
		for what, stream := range map[string][]byte{"cut": sent.Bytes()[:at], "flipped": flipped} {
			if got, err := io.ReadAll(NewStreamReader(reading(stream))); !errors.Is(err, ErrCutShort) && !bytes.Equal(got, data) || what == "cut" && err == nil {
				t.Errorf("%s at %d: %v", what, at, err)
			}
		}
	}
}

func TestOnlyItsSecretOpensAStream(t *testing.T) {
	secret, key := NewSecret()
	other, _ := NewSecret()
	if stream := (Stream{Key: key}); stream.Admit(reading(secret[:])) != nil || stream.Admit(reading(other[:])) == nil || stream.Admit(reading([]byte(key))) == nil {
		t.Error("the wrong one was admitted")
	}
}
