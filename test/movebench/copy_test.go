//go:build movebench

// Package movebench measures the copy between two nodes against rsync, a move's downtime, and snapshots. It fails where a target is missed.
package movebench

import (
	"bufio"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/test/kit"
)

var tools = flag.String("tools", "", "the folder that holds rsync and socat")

const (
	largeFiles, largeBytes = 5, 1 << 30
	// Data goes from node2 to node1.
	sourceAddress = "10.77.0.12"
)

func TestMain(m *testing.M) { kit.Main(m) }

// fill writes files that do not compress, so many to a directory.
func fill(e *kit.Env, dir string, files, perDirectory int, size int64) {
	random := rand.NewChaCha8([32]byte{})
	buffer := make([]byte, 1<<20)
	for i := range files {
		folder := fmt.Sprintf("%s/%d", dir, i/perDirectory)
		if i%perDirectory == 0 {
			e.Must(os.MkdirAll(folder, 0o755))
		}
		file, err := os.Create(fmt.Sprintf("%s/file-%012d", folder, i))
		e.Must(err)
		_, err = io.CopyBuffer(struct{ io.Writer }{file}, io.LimitReader(random, size), buffer)
		e.Must(errors.Join(err, file.Close()))
	}
	syscall.Sync()
}

// inNetwork runs a program with a node's address, and with this machine's files.
func inNetwork(e *kit.Env, node string, args ...string) *exec.Cmd {
	return e.Command("nsenter", append([]string{"--net=" + kit.Network(node)}, args...)...)
}

// helper is `volume send` or `volume receive`, without a pod.
type helper struct {
	*exec.Cmd
	key, peerFile string
}

// writeRequest returns a folder with the request of a move's transfer.
func writeRequest(e *kit.Env, dir string, kind wire.TransferKind) (work string) {
	const name = "bench"
	request := wire.Request{
		Base: filepath.Dir(dir), Path: dir, Owner: name, Move: name, Transfer: &wire.Transfer{Kind: kind},
		Metadata: &wire.Metadata{PV: name, UnfinishedCopy: true, Standing: wire.Standing{Role: wire.Incoming, Move: name}},
	}
	work = e.T.TempDir()
	e.Must(os.WriteFile(work+"/request", []byte(kit.JSON(request)), 0o600))
	return work
}

// prepareTarget makes the directory, with the metadata file that a receiver asks for.
func prepareTarget(e *kit.Env, dir string) {
	work := writeRequest(e, dir, wire.PreCopy)
	e.Must(os.MkdirAll(dir, 0o755))
	e.Run(kit.Binary(), "volume", string(wire.Prepare), "--request", work+"/request", "--message-file", work+"/message")
}

func startHelper(e *kit.Env, node string, verb wire.Verb, dir string, kind wire.TransferKind) helper {
	work := writeRequest(e, dir, kind)
	h := helper{peerFile: work + "/peer", Cmd: inNetwork(e, node, kit.Binary(), "volume", string(verb),
		"--request", work+"/request", "--message-file", work+"/message", "--peer-file", work+"/peer", "--node-proc", e.NodePath(node, "/proc"))}
	out, err := h.StdoutPipe()
	h.Stderr = os.Stderr
	e.Must(errors.Join(err, h.Start()))
	line, err := bufio.NewReader(out).ReadString('\n')
	var progress wire.Progress
	e.Must(errors.Join(err, json.Unmarshal([]byte(strings.TrimPrefix(line, wire.TransferPrefix)), &progress)))
	go io.Copy(io.Discard, out) //nolint:errcheck // It ends with the helper.
	h.key = progress.Key
	return h
}

// ours returns the time of one synced transfer, and the larger of the two helpers' peak memory.
func ours(e *kit.Env, from, to string, kind wire.TransferKind) (took time.Duration, peakBytes uint64) {
	start := time.Now()
	sender, receiver := startHelper(e, kit.Node2, wire.Send, from, kind), startHelper(e, kit.Node1, wire.Receive, to, kind)
	e.Must(os.WriteFile(sender.peerFile, []byte(kit.JSON(wire.Peer{Key: receiver.key})), 0o600))
	e.Must(os.WriteFile(receiver.peerFile, []byte(kit.JSON(wire.Peer{Key: sender.key, Address: fmt.Sprint(sourceAddress, ":", wire.TransferPort)})), 0o600))
	// What the kernel reports at a process's end includes the memory of the parent that forked it.
	for running := true; running; time.Sleep(20 * time.Millisecond) {
		running = false
		for _, h := range []helper{receiver, sender} {
			process, err := procfs.NewProc(h.Process.Pid)
			e.Must(err)
			if status, err := process.NewStatus(); err == nil && status.VmHWM > 0 {
				running, peakBytes = true, max(peakBytes, status.VmHWM)
			}
		}
	}
	e.Must(errors.Join(receiver.Wait(), sender.Wait()))
	return time.Since(start), peakBytes
}

// rsync returns the time of a copy through TLS with our cipher, and of the sync that ours includes.
func rsync(e *kit.Env, from, to string) time.Duration {
	// The test's own folder has its name, in which socat would take a comma for the end of an option.
	work := kit.DiskPath(kit.Node2, e.Dir)
	e.Run("openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=bench", "-keyout", work+"/key", "-out", work+"/cert")
	e.Must(os.WriteFile(work+"/conf", []byte("[source]\npath = "+from+"\nuid = 0\ngid = 0\nreverse lookup = no\n"), 0o600))
	e.Must(os.WriteFile(work+"/connect", []byte("#!/bin/sh\nexec "+*tools+"/socat -b 262144 - OPENSSL:"+sourceAddress+":7444,verify=0\n"), 0o700))
	e.Must(os.WriteFile(work+"/openssl", []byte("openssl_conf=a\n[a]\nssl_conf=b\n[b]\nsystem_default=c\n[c]\nCiphersuites=TLS_AES_128_GCM_SHA256\n"), 0o600))
	server := inNetwork(e, kit.Node2, "env", "OPENSSL_CONF="+work+"/openssl", *tools+"/socat", "-b", "262144",
		"OPENSSL-LISTEN:7444,pf=ip4,reuseaddr,verify=0,cert="+work+"/cert,key="+work+"/key", "EXEC:"+*tools+"/rsync --server --daemon --config="+work+"/conf .")
	e.Must(server.Start())
	e.Await("socat to listen", func() error {
		return kit.Expect(e.OnNode(kit.Node2, "grep ':1D14 00000000:0000 0A' /proc/net/tcp || true") != "", "it does not")
	})
	start := time.Now()
	if out, err := inNetwork(e, kit.Node1, *tools+"/rsync", "-aHAXS", "--numeric-ids", "-e", work+"/connect", "node2::source/", to).CombinedOutput(); err != nil {
		e.T.Fatalf("%v: %s", errors.Join(err, server.Process.Kill()), out)
	}
	e.Run("sync", "--file-system", to)
	took := time.Since(start)
	e.Must(server.Wait())
	return took
}

func TestCopyIsAsFastAsRsync(t *testing.T) {
	for _, c := range []struct {
		name  string
		files int
		size  int64
	}{{"5 GiB in large files", largeFiles, largeBytes}, {"200,000 files of 4 KiB", 200_000, 4 << 10}} {
		t.Run(c.name, func(t *testing.T) {
			e := kit.Exclusive(t)
			from, to := kit.DiskPath(kit.Node2, e.Base), kit.DiskPath(kit.Node1, e.Dir)
			fill(e, from, c.files, 1000, c.size)
			prepareTarget(e, to+"/ours")
			took, _ := ours(e, from, to+"/ours", wire.PreCopy)
			theirs := rsync(e, from, to+"/rsync")
			if t.Logf("ours: %.1f s, rsync: %.1f s", took.Seconds(), theirs.Seconds()); took > theirs {
				t.Error("the target is to be at least as fast")
			}
			if differences := e.Run(*tools+"/rsync", "-aHAX", "--dry-run", "--itemize-changes", "--delete", from+"/", to+"/ours"); differences != "" {
				t.Errorf("our copy differs:\n%.1000s", differences)
			}
		})
	}
}

// One directory is the worst case, since its names are sorted in memory. The last pass goes by the manifest, and a second one by the target's listing.
func TestMemoryAtAMillionFiles(t *testing.T) {
	const files = 1_000_000
	for _, c := range []struct {
		name      string
		linked    bool
		targetMiB uint64
	}{{"one name each", false, 100}, {"a second name each in another directory", true, 200}} {
		t.Run(c.name, func(t *testing.T) {
			e := kit.Exclusive(t)
			from, to := kit.DiskPath(kit.Node2, e.Base), kit.DiskPath(kit.Node1, e.Base)
			fill(e, from, files, files, 0)
			if c.linked {
				e.Run("cp", "--recursive", "--link", from+"/0", from+"/again")
			}
			prepareTarget(e, to)
			for _, kind := range []wire.TransferKind{wire.PreCopy, wire.LastPass, wire.LastPass} {
				took, peak := ours(e, from, to, kind)
				if t.Logf("%s: %.1f s, at most %d MiB resident", kind, took.Seconds(), peak>>20); peak > c.targetMiB<<20 {
					t.Errorf("the target is %d MiB", c.targetMiB)
				}
			}
		})
	}
}
