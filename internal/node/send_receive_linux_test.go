package node

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"local-path-provisioner/internal/api/wire"
	tt "local-path-provisioner/internal/node/fstree/treetest"
	"local-path-provisioner/internal/node/transfer"
)

const (
	// bulkBytes is the size of the file "bulk", and midway a point of a transfer that lies within it.
	bulkBytes = 4 << 20
	midway    = bulkBytes / 2
)

// writeRandom fills a file with bytes that do not compress.
func writeRandom(t *testing.T, file string, size int) {
	t.Helper()
	content := make([]byte, size)
	_, err := rand.Read(content)
	tt.Must(t, errors.Join(err, os.WriteFile(file, content, 0o644)))
}

func wantSameFile(t *testing.T, got, want string) {
	t.Helper()
	a, errA := os.ReadFile(got)
	b, errB := os.ReadFile(want)
	tt.Must(t, errors.Join(errA, errB))
	if !bytes.Equal(a, b) {
		t.Errorf("%s differs from %s", got, want)
	}
}

// twoNodes has the volume pv, with the files "bulk" and "data", in one base, and the prepared target of its copy in another.
type twoNodes struct {
	*testing.T
	from, to       string
	source, target wire.Request
}

func newTwoNodes(t *testing.T, target wire.Standing) *twoNodes {
	t.Helper()
	n := &twoNodes{T: t, from: t.TempDir(), to: t.TempDir()}
	n.source, n.target = copyAt(t, n.from, "v", wire.Standing{}), volumeAt(n.to, "v", "pv")
	n.source.Proof = &wire.Proof{PV: "pv", HasMetadata: true}
	writeRandom(t, n.from+"/v/bulk", bulkBytes)
	n.target.RequireEmpty, n.target.Move = true, target.Move
	n.target.Metadata.Standing, n.target.Metadata.UnfinishedCopy = target, true
	do(t, n.target, wire.Prepare, wire.Create)
	return n
}

func newMove(t *testing.T) *twoNodes {
	t.Helper()
	return newTwoNodes(t, wire.Standing{Role: wire.Incoming, Move: "m"})
}

func newClone(t *testing.T) *twoNodes {
	t.Helper()
	return newTwoNodes(t, wire.Standing{})
}

// transferEnds are the two helpers of one transfer.
type transferEnds struct{ sender, receiver *transferEnd }

// start returns once both helpers wait to be introduced.
func (n *twoNodes) start(kind wire.TransferKind) transferEnds {
	n.Helper()
	return n.startWith(wire.Transfer{Kind: kind})
}

func (n *twoNodes) startWith(transfer wire.Transfer) transferEnds {
	n.Helper()
	source, target := n.source, n.target
	source.Transfer, target.Transfer = &transfer, &transfer
	return transferEnds{startEnd(n.T, wire.Send, source, "127.0.0.1:0"), startEnd(n.T, wire.Receive, target, "")}
}

// finish introduces the helpers, and returns their errors.
func (n *twoNodes) finish(ends transferEnds) (sent, received error) {
	n.Helper()
	introduceEnds(n.T, ends.sender, ends.receiver)
	return <-ends.sender.ended, <-ends.receiver.ended
}

func (n *twoNodes) mustTransfer(kind wire.TransferKind) (last wire.Progress) {
	n.Helper()
	ends := n.start(kind)
	tt.Must(n.T, errors.Join(n.finish(ends)))
	return <-ends.sender.last
}

// finishPausing is finish over a connection that stops midway, and goes on only if paused reports true.
func (n *twoNodes) finishPausing(ends transferEnds, paused func() (goOn bool)) (sent, received error) {
	n.Helper()
	relay, err := net.Listen("tcp", "127.0.0.1:0")
	tt.Must(n.T, err)
	defer relay.Close()
	ends.sender.introduce(n.T, wire.Peer{Key: ends.receiver.first.Key})
	ends.receiver.introduce(n.T, wire.Peer{Key: ends.sender.first.Key, Address: relay.Addr().String()})
	receiver, err := relay.Accept()
	tt.Must(n.T, err)
	sender, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", ends.sender.first.Port))
	tt.Must(n.T, err)
	tt.Must(n.T, sender.(*net.TCPConn).SetReadBuffer(256<<10))
	hangUp := func() { _, _ = sender.Close(), receiver.Close() }
	go func() {
		_, _ = io.Copy(sender, receiver)
		hangUp()
	}()
	_, err = io.CopyN(receiver, sender, midway)
	tt.Must(n.T, err)
	if paused() {
		_, _ = io.Copy(receiver, sender)
	}
	hangUp()
	return <-ends.sender.ended, <-ends.receiver.ended
}

func (n *twoNodes) breakMidway(kind wire.TransferKind) {
	n.Helper()
	sent, received := n.finishPausing(n.start(kind), func() bool { return false })
	if sent == nil || !errors.Is(received, transfer.ErrBroken) {
		n.Fatalf("over a broken connection, the sender gives %v and the receiver %v", sent, received)
	}
}

// promote is the move's own promotion of its target or, with chosen, the admin's.
func (n *twoNodes) promote(chosen bool) error {
	n.Helper()
	request := volumeAt(n.to, "v", "pv")
	request.Metadata.Standing, request.Promotion = wire.Standing{Role: wire.Current, Epoch: 1, Move: "m"}, &wire.Promotion{Chosen: chosen}
	return try(n.T, wire.Promote, request)
}

func (n *twoNodes) wantNoPromotion(chosen bool) {
	n.Helper()
	if err := n.promote(chosen); refusalOf(err) != wire.Missing {
		n.Fatalf("the promotion gives %v, and the target's file has %+v", err, n.targetFile())
	}
}

func (n *twoNodes) targetFile() wire.Metadata { return fileAt(n.T, n.to, "v") }

func (n *twoNodes) wantCopied(files ...string) {
	n.Helper()
	tt.Want(n.T, n.to+"/v", files...)
	for _, file := range files {
		wantSameFile(n.T, n.to+"/v/"+file, n.from+"/v/"+file)
	}
}

func TestOnlyItsLastPassFinishesAMovesCopy(t *testing.T) {
	n := newMove(t)
	n.mustTransfer(wire.PreCopy)
	n.wantCopied("bulk", "data")
	if m := n.targetFile(); m.Role != wire.Incoming || !m.UnfinishedCopy || m.Partial() || m.Copy != wire.Changed {
		t.Errorf("after the pre-copy, the target's file has %+v", m)
	}
	n.wantNoPromotion(false)

	tt.Must(t, os.Rename(n.from+"/v/data", n.from+"/v/renamed"))
	if last := n.mustTransfer(wire.LastPass); last.Sent >= midway {
		t.Errorf("the last pass sent %d bytes", last.Sent)
	}
	n.wantCopied("bulk", "renamed")
	if m := n.targetFile(); m.Role != wire.Incoming || m.UnfinishedCopy || m.Copy != wire.Unchanged {
		t.Errorf("after the last pass, the target's file has %+v", m)
	}
	tt.Must(t, n.promote(false))
}

func TestAPreCopyAfterALastPassMakesTheCopyUnfinishedAgain(t *testing.T) {
	n := newMove(t)
	n.mustTransfer(wire.LastPass)
	n.mustTransfer(wire.PreCopy)
	n.wantNoPromotion(false)
}

func TestAnInterruptedTransferIsResumedAndNeverPromoted(t *testing.T) {
	for _, kind := range []wire.TransferKind{wire.Clone, wire.PreCopy, wire.LastPass} {
		t.Run(string(kind), func(t *testing.T) {
			n := newMove(t)
			if kind == wire.Clone {
				n = newClone(t)
			}
			n.breakMidway(kind)
			n.wantNoPromotion(true)

			if last := n.mustTransfer(kind); last.Sent == 0 || last.Sent >= bulkBytes {
				t.Errorf("the next try sent %d of %d bytes", last.Sent, bulkBytes)
			}
			n.wantCopied("bulk", "data")
			if m := n.targetFile(); m.Partial() || m.UnfinishedCopy != (kind == wire.PreCopy) {
				t.Errorf("the target's file has %+v", m)
			}
		})
	}
}

func TestAnInterruptedLastPassLeavesACopyThatOnlyTheAdminCanChoose(t *testing.T) {
	n := newMove(t)
	n.mustTransfer(wire.PreCopy)
	writeRandom(t, n.from+"/v/bulk", bulkBytes)
	n.breakMidway(wire.LastPass)
	tt.Want(t, n.to+"/v", "bulk", "data")
	n.wantNoPromotion(false)
	tt.Must(t, n.promote(true))
	if m := n.targetFile(); m.Copy != wire.Changed {
		t.Errorf("the copy is called %q", m.Copy)
	}
}

func TestALastPassDoesNotCountIfItsSourceStopsBeingTheVolume(t *testing.T) {
	for name, meanwhile := range map[string]func(*twoNodes){
		"promoted again": func(n *twoNodes) { copyAt(n.T, n.from, "v", wire.Standing{Role: wire.Current, Epoch: 2}) },
		"retired":        func(n *twoNodes) { copyAt(n.T, n.from, "v", wire.Standing{Role: wire.Retired}) },
		"replaced": func(n *twoNodes) {
			tt.Must(n.T, errors.Join(os.Rename(n.from+"/v", n.from+"/old"), os.Mkdir(n.from+"/v", 0o777)))
		},
	} {
		t.Run(name, func(t *testing.T) {
			n := newMove(t)
			sent, received := n.finishPausing(n.start(wire.LastPass), func() bool {
				meanwhile(n)
				return true
			})
			if _, told := errors.AsType[transfer.PeerError](received); sent == nil || !told {
				t.Errorf("the sender gives %v and the receiver %v", sent, received)
			}
			tt.Want(t, n.to+"/v", "bulk", "data")
			n.wantNoPromotion(false)
		})
	}
}

func TestASourceThatGoesWhileItsSenderWaitsDoesNotEmptyTheCopy(t *testing.T) {
	for _, kind := range []wire.TransferKind{wire.PreCopy, wire.LastPass} {
		t.Run(string(kind), func(t *testing.T) {
			n := newMove(t)
			n.mustTransfer(wire.PreCopy)
			ends := n.start(kind)
			tt.Must(t, os.RemoveAll(n.from+"/v"))
			if sent, received := n.finish(ends); sent == nil || received == nil {
				t.Errorf("the sender gives %v and the receiver %v", sent, received)
			}
			tt.Want(t, n.to+"/v", "bulk", "data")
		})
	}
}

func TestASourceThatGoesMidwayTakesNoFileOfTheCopyWithIt(t *testing.T) {
	n := newMove(t)
	tt.Add(t, n.from, "v/extra")
	n.mustTransfer(wire.PreCopy)
	// The sender is still within this file when the connection pauses.
	writeRandom(t, n.from+"/v/bulk", beyondBuffers)
	sent, received := n.finishPausing(n.start(wire.PreCopy), func() bool {
		tt.Must(t, os.RemoveAll(n.from+"/v"))
		return true
	})
	if sent == nil || received == nil {
		t.Errorf("the sender gives %v and the receiver %v", sent, received)
	}
	tt.Want(t, n.to+"/v", "bulk", "data", "extra")
}

func TestASourceThatGoesBeforeItsFirstPassLeavesNoCopyToChoose(t *testing.T) {
	n := newMove(t)
	ends := n.start(wire.PreCopy)
	tt.Must(t, os.RemoveAll(n.from+"/v"))
	if sent, received := n.finish(ends); sent == nil || received == nil {
		t.Errorf("the sender gives %v and the receiver %v", sent, received)
	}
	n.wantNoPromotion(true)
}

func TestAVolumeThatItsWorkloadHasEmptiedIsMovedAsItIs(t *testing.T) {
	n := newMove(t)
	n.mustTransfer(wire.PreCopy)
	tt.Must(t, errors.Join(os.Remove(n.from+"/v/bulk"), os.Remove(n.from+"/v/data")))
	n.mustTransfer(wire.LastPass)
	n.wantCopied()
	tt.Must(t, n.promote(false))
}

func TestAMoveFillsOnlyTheTargetThatItPrepared(t *testing.T) {
	for name, c := range map[string]struct {
		pv  string
		has wire.Standing
	}{
		"another volume":          {"other", wire.Standing{}},
		"another volume's target": {"other", wire.Standing{Role: wire.Incoming, Epoch: 1, Move: "m"}},
		"another move's target":   {"pv", wire.Standing{Role: wire.Incoming, Epoch: 1, Move: "earlier"}},
		"the current copy":        {"pv", wire.Standing{Role: wire.Current, Epoch: 1, Move: "m"}},
		"a retired copy":          {"pv", wire.Standing{Role: wire.Retired}},
		"a copy without a role":   {"pv", wire.Standing{}},
		"a later target":          {"pv", wire.Standing{Role: wire.Incoming, Epoch: 2, Move: "m"}},
	} {
		t.Run(name, func(t *testing.T) {
			n := newMove(t)
			n.to = tt.New(t, "v/precious")
			there := volumeAt(n.to, "v", c.pv)
			there.Metadata.Standing = c.has
			do(t, there, wire.Adopt)
			n.target = volumeAt(n.to, "v", "pv")
			n.target.Move, n.target.Epoch, n.target.Transfer = "m", 1, &wire.Transfer{Kind: wire.LastPass}

			// A receiver that went on would wait for a sender.
			if err := <-startEnd(t, wire.Receive, n.target, "").ended; err == nil {
				t.Error("the receiver has succeeded")
			}
			tt.Want(t, n.to, "v/precious", fileOf("v", c.pv))
			if got := readMetadata(t, n.to+"/"+fileOf("v", c.pv)).Standing; got != c.has {
				t.Errorf("the file now has %+v", got)
			}
		})
	}
}

func TestATargetThatIsPromotedWhileItsReceiverWaitsIsLeftAlone(t *testing.T) {
	n := newMove(t)
	n.mustTransfer(wire.PreCopy)
	ends := n.start(wire.LastPass)
	awaitLocked(t, n.to+"/v")
	tt.Must(t, n.promote(true))
	tt.Add(t, n.to, "v/newest")

	if _, received := n.finish(ends); refusalOf(received) != wire.Outdated {
		t.Errorf("the receiver gives %v", received)
	}
	tt.Want(t, n.to+"/v", "bulk", "data", "newest")
	if m := n.targetFile(); m.Role != wire.Current || m.UnfinishedCopy {
		t.Errorf("the target's file has %+v", m)
	}
}

func TestASecondReceiverDoesNotJoinOneThatIsAtWork(t *testing.T) {
	n := newMove(t)
	second := n.target
	second.Transfer = &wire.Transfer{Kind: wire.LastPass}
	sent, received := n.finishPausing(n.start(wire.LastPass), func() bool {
		tt.WantError(t, <-startEnd(t, wire.Receive, second, "").ended, "an earlier helper")
		return true
	})
	tt.Must(t, errors.Join(sent, received))
	n.wantCopied("bulk", "data")
}

func TestACloneReadsAgainWhatChangedWhileItWasRead(t *testing.T) {
	n := newClone(t)
	sent, received := n.finishPausing(n.start(wire.Clone), func() bool {
		writeRandom(t, n.from+"/v/bulk", bulkBytes)
		tt.Add(t, n.from, "v/added")
		return true
	})
	tt.Must(t, errors.Join(sent, received))
	n.wantCopied("added", "bulk", "data")
	if m := n.targetFile(); m.CopyRole() != wire.Current || m.Copy != wire.Unchanged {
		t.Errorf("the clone's file has %+v", m)
	}
}

func TestACloneWhoseSourceGoesStaysUnfinishedAndFreesItsSpace(t *testing.T) {
	n := newClone(t)
	sent, received := n.finishPausing(n.start(wire.Clone), func() bool {
		tt.Must(t, os.Rename(n.from+"/v", n.from+"/gone"))
		return true
	})
	if sent == nil || received == nil || !n.targetFile().Partial() {
		t.Errorf("the sender gives %v and the receiver %v, and the clone's file has %+v", sent, received, n.targetFile())
	}
	tt.Want(t, n.to+"/v")
}

func TestALateReceiverLeavesAFinishedCloneAlone(t *testing.T) {
	n := newClone(t)
	n.mustTransfer(wire.Clone)
	tt.Add(t, n.to, "v/newest")
	n.target.Transfer = &wire.Transfer{Kind: wire.Clone}
	// A receiver that went on would wait for a sender.
	tt.Must(t, <-startEnd(t, wire.Receive, n.target, "").ended)
	tt.Want(t, n.to+"/v", "bulk", "data", "newest")
}

// awaitLocked returns once a receiver has taken the directory, which it does after its first look at the metadata file.
func awaitLocked(t *testing.T, dir string) {
	t.Helper()
	// Trying the lock could keep the receiver from getting it.
	inode := fmt.Appendf(nil, ":%d ", tt.Stat(t, dir).Ino)
	for since := time.Now(); time.Since(since) < time.Minute; time.Sleep(time.Millisecond) {
		locks, err := os.ReadFile("/proc/locks")
		tt.Must(t, err)
		if bytes.Contains(locks, inode) {
			return
		}
	}
	t.Fatalf("nothing has locked %s", dir)
}
