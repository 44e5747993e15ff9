package node

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"testing"

	"local-path-provisioner/internal/api/wire"
	tt "local-path-provisioner/internal/node/fstree/treetest"
)

// transferEnd is a step Send or Receive that runs in the background.
type transferEnd struct {
	step
	first wire.Progress
	// last gets the last progress that the step has printed.
	last  chan wire.Progress
	ended chan error
}

func startEnd(t *testing.T, verb wire.Verb, request wire.Request, listen string) *transferEnd {
	t.Helper()
	work := tt.New(t, "proc/1/mountinfo")
	printed, out := io.Pipe()
	e := &transferEnd{step: newStep(), last: make(chan wire.Progress, 1), ended: make(chan error, 1)}
	e.Request = request
	e.out, e.listen, e.nodeProc, e.peerFile, e.messageFile = out, listen, work+"/proc", work+"/peer", work+"/message"
	go func() {
		err := e.run(verb)
		out.CloseWithError(err)
		e.ended <- err
	}()
	lines := bufio.NewScanner(printed)
	parse := func() (progress wire.Progress) {
		if err := json.Unmarshal([]byte(strings.TrimPrefix(lines.Text(), wire.TransferPrefix)), &progress); err != nil {
			t.Errorf("%s printed %q", verb, lines.Text())
		}
		return progress
	}
	if !lines.Scan() {
		t.Fatalf("%s printed no key: %v", verb, lines.Err())
	}
	e.first = parse()
	go func() {
		last := e.first
		for lines.Scan() {
			last = parse()
		}
		e.last <- last
	}()
	return e
}

// transferOf returns a request for the volume v in a base.
func transferOf(base string, kind wire.TransferKind) wire.Request {
	return wire.Request{Base: base, Path: base + "/v", Transfer: &wire.Transfer{Kind: kind}}
}

func introduceEnds(t *testing.T, sender, receiver *transferEnd) {
	t.Helper()
	sender.introduce(t, wire.Peer{Key: receiver.first.Key})
	receiver.introduce(t, wire.Peer{Key: sender.first.Key, Address: fmt.Sprint("127.0.0.1:", sender.first.Port)})
}

func (e *transferEnd) introduce(t *testing.T, peer wire.Peer) {
	t.Helper()
	text, err := json.Marshal(peer)
	tt.Must(t, errors.Join(err, os.WriteFile(e.peerFile, text, 0o600)))
}

func TestSenderWhosePortIsTakenSaysWhereItListensAndCountsFiles(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	tt.Must(t, err)
	defer taken.Close()
	from, to := tt.New(t, "v/dir/"), tt.New(t, "v/")
	tt.Must(t, errors.Join(os.WriteFile(from+"/v/empty", nil, 0o600), os.Link(from+"/v/empty", from+"/v/dir/again")))
	sender, receiver := startEnd(t, wire.Send, transferOf(from, wire.Clone), taken.Addr().String()), startEnd(t, wire.Receive, transferOf(to, wire.Clone), "")
	if port := sender.first.Port; port < wire.FirstSparePort || port > wire.LastSparePort {
		t.Fatalf("the sender has port %d", port)
	}
	introduceEnds(t, sender, receiver)
	tt.Must(t, <-receiver.ended)
	tt.Must(t, <-sender.ended)
	tt.Want(t, to+"/v", "dir/again", "empty")
	if last := <-sender.last; last.Files != 3 || last.TotalFiles != 3 {
		t.Errorf("the sender's last progress is %+v", last)
	}
}

func TestSenderThatMayNotSeeMountsPrintsNoKey(t *testing.T) {
	tt.Unprivileged(t, func(t *testing.T) {
		root := tt.New(t, "v/", "proc/1/mountinfo", "proc/2/mountinfo")
		tt.Must(t, os.Chmod(root+"/proc/2/mountinfo", 0))
		for _, kind := range []wire.TransferKind{wire.PreCopy, wire.LastPass} {
			// A sender that went on would fail at this address, rather than wait for a receiver.
			out, err := runStep(t, wire.Send, transferOf(root, kind), "--node-proc", root+"/proc", "--listen", "no port")
			tt.WantError(t, err, "proc/2/mountinfo", "spc_t")
			if out != "" {
				t.Errorf("the sender of a %s printed %q", kind, out)
			}
		}
	})
}

func TestMoveThatRunsOutOfSpaceKeepsOnlyACopyThatHasBeenWhole(t *testing.T) {
	tt.WithMounts(t, func(t *testing.T) {
		from, to := tt.New(t, "v/data"), t.TempDir()
		tt.Disk(t, to, "1m")
		tt.Add(t, to, "v/")
		target := transferOf(to, wire.PreCopy)
		target.Owner, target.Move = "pv", "id"
		target.Metadata = &wire.Metadata{PV: "pv", UnfinishedCopy: true, Standing: wire.Standing{Role: wire.Incoming, Move: "id"}}
		_, err := runStep(t, wire.Prepare, target)
		tt.Must(t, err)
		preCopy := func(bytes int) error {
			tt.Must(t, os.WriteFile(from+"/v/growing", make([]byte, bytes), 0o600))
			sender, receiver := startEnd(t, wire.Send, transferOf(from, wire.PreCopy), "127.0.0.1:0"), startEnd(t, wire.Receive, target, "")
			introduceEnds(t, sender, receiver)
			return <-receiver.ended
		}

		tt.Add(t, to, "v/from-a-broken-try")
		tt.WantError(t, preCopy(2<<20), "no space left")
		tt.Want(t, to+"/v")
		tt.Must(t, preCopy(1))
		tt.WantError(t, preCopy(2<<20), "no space left")
		tt.Want(t, to+"/v", "data", "growing")
	})
}
