//go:build linux

package transfer

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/fstree"
	tt "local-path-provisioner/internal/node/fstree/treetest"
)

func open(t testing.TB, path string) *fstree.Dir {
	t.Helper()
	dir, err := fstree.Open(path)
	tt.Must(t, err)
	t.Cleanup(dir.Close)
	return dir
}

// tampered changes or ends what is written, after so many bytes.
type tampered struct {
	net.Conn
	after int
	flip  bool
}

func (c *tampered) Write(data []byte) (int, error) {
	before := c.after
	if c.after -= len(data); before < 0 || c.after >= 0 {
		return c.Conn.Write(data)
	}
	if !c.flip {
		return 0, errors.Join(io.ErrClosedPipe, c.Close())
	}
	data = slices.Clone(data)
	data[before] ^= 1
	return c.Conn.Write(data)
}

// pass makes one pass from root/from to root/to, and returns the bytes sent and the receiver's error.
func pass(t *testing.T, root string, size fstree.Size, tamper *tampered) (int64, error) {
	t.Helper()
	near, far := net.Pipe()
	if tamper != nil {
		tamper.Conn, near = near, tamper
	}
	var count Counters
	source, sent := NewSource(near, 0, &count), make(chan error)
	from := open(t, root+"/from")
	go func() {
		_, err := source.Pass(Tree{Dir: from}, size)
		sent <- source.End(err)
	}()
	received, err := Receive(open(t, root+"/to"), far, Hooks{})
	if sendErr := <-sent; err == nil && (sendErr != nil || received.Sent != count.Sent.Load()) {
		t.Errorf("the receiver has finished with %d bytes, and the sender has sent %d: %v", received.Sent, count.Sent.Load(), sendErr)
	}
	return count.Sent.Load(), err
}

// update makes a pass over a connection, and returns what the receiver says.
func update(from, to *fstree.Dir) (wire.Progress, error) {
	near, far := net.Pipe()
	source, sent := NewSource(near, 0, new(Counters)), make(chan error)
	go func() {
		_, err := source.Pass(Tree{Dir: from, AtRest: true}, fstree.Size{})
		sent <- source.End(err)
	}()
	received, err := Receive(to, far, Hooks{})
	return received, errors.Join(err, <-sent)
}

func wantEqualAfterPass(t *testing.T, root string) (sent int64) {
	t.Helper()
	sent, err := pass(t, root, fstree.Size{}, nil)
	tt.Must(t, err)
	if got, want := describe(t, root+"/to"), describe(t, root+"/from"); !slices.Equal(got, want) {
		t.Fatalf("the copy is\n%s\nthe source is\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
	return sent
}

func noise(seed byte, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

// scramble makes one change of any kind. Many fail, as when the parent is a file, and those are simply no change.
func scramble(random *rand.Rand, root string) {
	place := func() string {
		path := root
		for range 1 + random.IntN(2) {
			path += "/" + []string{"a", "b", "c", "a.b", "with space"}[random.IntN(5)]
		}
		return path
	}
	path, offset, length := place(), random.Int64N(5*blockBytes), 1+random.IntN(2*blockBytes)
	withFile := func(change func(*os.File)) {
		if file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|unix.O_NOFOLLOW, 0o644); err == nil {
			if info, _ := file.Stat(); info.Mode().IsRegular() {
				change(file)
			}
			file.Close()
		}
	}
	switch random.IntN(13) {
	case 0, 1, 2:
		withFile(func(file *os.File) { _, _ = file.WriteAt(noise(byte(offset), length), offset) })
	case 3:
		withFile(func(file *os.File) { _ = file.Truncate(offset) })
	case 4:
		withFile(func(file *os.File) {
			_ = unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, offset, int64(length))
		})
	case 5:
		_ = os.Mkdir(path, 0o750)
	case 6:
		if _, err := os.Lstat(path); err == nil { // RemoveAll would open a FIFO that is named as the parent.
			_ = os.RemoveAll(path)
		}
	case 7:
		_ = os.Link(place(), path)
	case 8:
		_ = os.Rename(place(), path)
	case 9:
		_ = os.Symlink(fmt.Sprint("/nowhere/", offset), path)
	case 10:
		_ = unix.Mkfifo(path, 0o600)
	case 11:
		_ = os.Chmod(path, 0o700|os.FileMode(random.IntN(0o100)))
	default:
		if unix.Lremovexattr(path, "user.note") != nil {
			_ = unix.Lsetxattr(path, "user.note", []byte(fmt.Sprint(offset)), 0)
		}
	}
}

func TestAnyTargetBecomesEqualToAnySource(t *testing.T) {
	for seed := range uint64(12) {
		random, root := rand.New(rand.NewPCG(seed, 1)), tt.New(t, "from/a/", "from/b/", "to/")
		for round := range 12 {
			for range 15 {
				scramble(random, root+"/from")
			}
			if round%3 == 0 {
				for range 15 {
					scramble(random, root+"/to")
				}
			}
			if round%2 == 1 {
				// No disk is sure to hold this much, so a pruner goes first.
				_, err := pass(t, root, fstree.Size{Inodes: 1, Lengths: 1 << 60}, nil)
				tt.Must(t, err)
				if got, want := describe(t, root+"/to"), describe(t, root+"/from"); !slices.Equal(got, want) {
					t.Fatalf("after pruning, the copy is\n%s\nthe source is\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
				}
				continue
			}
			wantEqualAfterPass(t, root)
		}
	}
}

func TestPassKeepsOwnersDevicesAttributesHolesAndNames(t *testing.T) {
	tt.NeedRoot(t)
	root := tt.New(t, "from/dir/program", "from/caf\xe9", "to/")
	sparse, err := os.Create(root + "/from/dir/sparse")
	tt.Must(t, err)
	_, err = sparse.WriteAt([]byte("past 32 bits"), 5<<30)
	tt.Must(t, errors.Join(err, sparse.Close(), os.Chown(root+"/from/dir/program", 70, 4_000_000_000>>1), unix.Chmod(root+"/from/dir/program", 0o6755),
		unix.Mknod(root+"/from/null", unix.S_IFCHR|0o666, int(unix.Mkdev(1, 3)))))
	setAttribute(t, root+"/from/dir/program", "security.capability", capability)
	setAttribute(t, root+"/from/dir", "system.posix_acl_default", acl)
	_, err = pass(t, root, fstree.Size{}, nil)
	tt.Must(t, err)
	copied, err := os.Open(root + "/to/dir/sparse")
	tt.Must(t, err)
	defer copied.Close()
	end := make([]byte, 12)
	if _, err := copied.ReadAt(end, 5<<30); err != nil || string(end) != "past 32 bits" || tt.Stat(t, copied.Name()).Blocks > 100 {
		t.Errorf("the sparse file ends in %q, and takes %d sectors: %v", end, tt.Stat(t, copied.Name()).Blocks, err)
	}

	// The new file would inherit the ACL, and the write takes the capability away.
	tt.Add(t, root, "from/new")
	tt.Must(t, errors.Join(os.Rename(root+"/from/new", root+"/from/dir/new"), os.Remove(sparse.Name()), os.WriteFile(root+"/to/dir/program", []byte("x"), 0)))
	wantEqualAfterPass(t, root)
}

func TestLaterPassSendsOnlyChangedBlocksAndTrustsNoTime(t *testing.T) {
	root := tt.New(t, "from/", "to/")
	file, err := os.Create(root + "/from/table")
	tt.Must(t, err)
	defer file.Close()
	_, err = file.Write(noise(1, 4<<20))
	tt.Must(t, err)
	mapped, err := unix.Mmap(int(file.Fd()), 0, 4<<20, unix.PROT_WRITE, unix.MAP_SHARED)
	tt.Must(t, err)
	defer unix.Munmap(mapped) //nolint:errcheck // The test is over.
	mapped[1<<20]++
	if sent := wantEqualAfterPass(t, root); sent != 4<<20 {
		t.Errorf("the first pass sent %d bytes", sent)
	}
	if sent := wantEqualAfterPass(t, root); sent != 0 {
		t.Errorf("with no change, %d bytes were sent", sent)
	}

	before := tt.Stat(t, file.Name())
	mapped[1<<20]++
	_, err = file.WriteAt([]byte("changed"), 3<<20)
	tt.Must(t, errors.Join(err, unix.UtimesNano(file.Name(), []unix.Timespec{before.Atim, before.Mtim})))
	if sent := wantEqualAfterPass(t, root); sent != 2*blockBytes {
		t.Errorf("for two changed blocks, %d bytes were sent", sent)
	}
}

func TestBrokenPassFailsAndTheNextResumes(t *testing.T) {
	for name, flip := range map[string]bool{"cut short": false, "a bit flipped": true} {
		t.Run(name, func(t *testing.T) {
			root := tt.New(t, "from/", "to/")
			tt.Must(t, os.WriteFile(root+"/from/big", noise(2, 4<<20), 0o600))
			if _, err := pass(t, root, fstree.Size{}, &tampered{after: 3 << 20, flip: flip}); !errors.Is(err, ErrBroken) {
				t.Fatalf("got %v", err)
			}
			if sent := wantEqualAfterPass(t, root); sent > 2<<20 {
				t.Errorf("with nearly 3 of 4 MiB there, %d bytes were sent", sent)
			}
		})
	}
}

func TestEachSidesFailureReachesTheReceiver(t *testing.T) {
	tt.WithMounts(t, func(t *testing.T) {
		root := tt.New(t, "from/mnt/", "outside/secret")
		tt.Must(t, os.WriteFile(root+"/from/big", noise(3, 2<<20), 0o600))
		tt.Disk(t, root+"/to", "1m")
		_, err := pass(t, root, fstree.Size{Inodes: 2, FileBytes: 2 << 20}, nil)
		tt.WantError(t, err, "the copy needs 2.0 MiB")
		tt.Want(t, root+"/to")
		if _, err := pass(t, root, fstree.Size{}, nil); !errors.Is(err, unix.ENOSPC) {
			t.Errorf("on a full disk: %v", err)
		}
		tt.Must(t, os.Remove(root+"/from/big"))
		tt.Bind(t, root+"/outside", root+"/from/mnt")
		_, err = pass(t, root, fstree.Size{}, nil)
		tt.WantError(t, err, "the other helper failed", "is a mount point")
	})
}

func TestPassGoesDeeperThanDescriptorsReach(t *testing.T) {
	root := tt.New(t, "from/", "to/")
	tt.Deep(t, root+"/from", 300)
	t.Run("with few descriptors", func(t *testing.T) {
		tt.LimitFiles(t, 96)
		for _, want := range []int64{300 * int64(len("deep")), 0} {
			if sent, err := pass(t, root, fstree.Size{}, nil); err != nil || sent != want {
				t.Errorf("sent %d bytes, want %d: %v", sent, want, err)
			}
		}
	})
}

func stream(messages ...message) (all []byte) {
	for _, m := range messages {
		all = append(m.appendHead(all), m.data...)
	}
	return all
}

// FuzzStreamStaysInsideItsTarget feeds the parser and the writer. Each seed tries one way out.
func FuzzStreamStaysInsideItsTarget(f *testing.F) {
	own := metadata{mode: unix.S_IFLNK | 0o777, uid: uint32(os.Getuid()), gid: uint32(os.Getgid()), accessed: time.Unix(1, 0), modified: time.Unix(1, 0)}
	link := func(target string) message {
		m := message{op: opSpecial, name: "out", metadata: own}
		m.metadata.target = target
		return m
	}
	write, closed, leave := message{op: opWrite, data: []byte("x")}, message{op: opClose, metadata: own}, message{op: opLeave, metadata: own}
	for _, seed := range [][]message{
		{{op: opCreate, name: "../outside/new"}, write, closed},
		{{op: opEnter, name: ".."}, {op: opRemove, name: "outside"}},
		{leave, leave, {op: opRemove, name: "outside"}},
		{link("../outside"), {op: opEnter, name: "out"}, {op: opRemove, name: "secret"}, leave},
		{link("../outside"), {op: opRemove, name: "out"}},
		{link("../outside/secret"), {op: opOpen, name: "out"}, write, closed},
		{link("../outside/new"), {op: opCreate, name: "out"}, write, closed},
		{link("../outside"), {op: opLink, name: "l", data: []byte("out/secret")}, {op: opOpen, name: "l"}, write, closed},
		{link("../outside/secret"), {op: opLink, name: "l", data: []byte("out")}, {op: opOpen, name: "l"}, write, closed},
		{{op: opLink, name: "l", data: []byte("../outside/secret")}},
		{{op: opEnter, name: "d"}, {op: opCreate, name: "f"}, write, {op: opZero, length: 1}, closed, leave, leave},
	} {
		f.Add(stream(seed...))
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		root := tt.New(t, "outside/secret", "to/")
		before, w := describe(t, root+"/outside"), newWriter(open(t, root+"/to"))
		for in, m := newDecoder(bytes.NewReader(input)), new(message); w.dir != nil && in.decode(m) == nil; {
			if w.apply(m) != nil {
				break
			}
		}
		w.close()
		tt.Must(t, fstree.Clear(w.root))
		entries, err := filepath.Glob(root + "/*")
		if after := describe(t, root+"/outside"); err != nil || len(entries) != 2 || !slices.Equal(after, before) {
			t.Errorf("there is %q, and outside is\n%s", entries, strings.Join(after, "\n"))
		}
	})
}

func TestStreamCannotOpenADeviceOrSetALabel(t *testing.T) {
	root := tt.New(t)
	tt.Must(t, unix.Mkfifo(root+"/device", 0o600))
	tt.WantError(t, newWriter(open(t, root)).apply(&message{op: opOpen, name: "device"}), "not a regular file")
	label := message{op: opLeave, metadata: metadata{attributes: []attribute{{"security.selinux", "x"}}}}
	tt.WantError(t, newDecoder(bytes.NewReader(stream(label))).decode(new(message)), "security.selinux")
}

func TestOnlyTheNamedKeysConnect(t *testing.T) {
	listener, err := Listen("127.0.0.1:0")
	tt.Must(t, err)
	defer listener.Close()
	var expected atomic.Value
	expected.Store("")
	server, err := NewEndpoint(func() wire.Peer { return wire.Peer{Key: expected.Load().(string)} })
	tt.Must(t, err)
	client := func(serverKey string) *Endpoint {
		e, err := NewEndpoint(func() wire.Peer { return wire.Peer{Address: listener.Addr().String(), Key: serverKey} })
		tt.Must(t, err)
		return e
	}
	accepted := make(chan error, 1)
	go func() {
		conn, err := server.Accept(listener)
		if err == nil {
			err = conn.Close()
		}
		accepted <- err
	}()
	silent, err := net.Dial("tcp", listener.Addr().String())
	tt.Must(t, err)
	defer silent.Close()

	right, misled := client(server.Key), client("another")
	_, err = right.Dial(0)
	tt.WantError(t, err, "bad certificate", "NetworkPolicy")
	expected.Store(misled.Key)
	_, err = misled.Dial(0)
	tt.WantError(t, err, "does not have the expected key")
	_, err = right.Dial(0)
	tt.WantError(t, err, "bad certificate")

	expected.Store(right.Key)
	conn, err := right.Dial(time.Minute)
	tt.Must(t, err)
	defer conn.Close()
	tt.Must(t, <-accepted)
}
