//go:build linux

package standby

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"time"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/transfer"
)

const (
	// format is equal for two builds that can sync with each other. Its number is that of the messages below.
	format = transfer.Format + "standby 1"
	// mostMessageBytes is ample for a sample of many small files with long paths.
	mostMessageBytes = 32 << 20
)

// hello is the standby's first message, and welcome answers it.
type hello struct {
	Format, Group string
	Members       []volumeAt
}

type volumeAt struct {
	PV    string
	Epoch int64
}

func helloFor(duty wire.Duty) hello {
	h := hello{Format: format, Group: duty.Group}
	for _, m := range duty.Members {
		h.Members = append(h.Members, volumeAt{PV: m.Proof.PV, Epoch: m.Proof.Epoch})
	}
	return h
}

type welcome struct{ Refusal string }

// verb is what the source asks of the standby. A sync lasts from begin until commit, confirm or abort.
type verb string

const (
	begin verb = "begin"
	// pass is followed by one pass of a transfer into a member. It has no other answer.
	pass verb = "pass"
	// commit says that the passes add up to one instant, confirm that nothing has changed, and abort that neither is so.
	commit  verb = "commit"
	confirm verb = "confirm"
	abort   verb = "abort"
	// check has a member compared with a sample. It comes between two syncs.
	check verb = "check"
)

type request struct {
	Verb   verb
	Member int `json:",omitempty"`
	// After is how long after the answer to begin the instant was. So the two nodes' clocks need not agree, and no delay makes a standby look newer.
	After time.Duration `json:",omitempty"`
	// Bytes has, for a commit, about the most that each member takes after any of the passes.
	Bytes  []int64         `json:",omitempty"`
	Sample transfer.Sample `json:",omitempty"`
}

type answer struct {
	// Journaled says of each member whether it gets the sync only at the commit. It answers begin.
	Journaled []bool `json:",omitempty"`
	// Differs answers check with the path of a file that is not as the sample has it.
	Differs []byte `json:",omitempty"`
}

// link is a connection over TLS. Its messages have their length before them, so that a transfer can take its turn between two.
type link struct {
	net.Conn
	raw net.Conn
}

// hangUp says no goodbye, which a node that is frozen would not take. It does nothing for the zero link.
func (l link) hangUp() {
	if l.raw != nil {
		_ = l.raw.Close()
	}
}

// Close is hangUp.
func (l link) Close() error { return l.raw.Close() }

func broken(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", transfer.ErrBroken, err)
}

func (l link) send(message any) error {
	text, _ := json.Marshal(message) // Each has only plain fields.
	_, err := l.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(text))), text...))
	return broken(err)
}

func (l link) receive(message any) error {
	var length uint32
	if err := binary.Read(l, binary.BigEndian, &length); err != nil {
		return broken(err)
	}
	if length > mostMessageBytes {
		return fmt.Errorf("the other helper has sent a message of %d bytes", length)
	}
	text := make([]byte, length)
	if _, err := io.ReadFull(l, text); err != nil {
		return broken(err)
	}
	return json.Unmarshal(text, message)
}

func (l link) ask(r request) (a answer, err error) {
	if err := l.send(r); err != nil {
		return a, err
	}
	err = l.receive(&a)
	return a, err
}
