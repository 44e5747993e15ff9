//go:build linux

package standby

import (
	"errors"
	"math/rand/v2"
	"runtime"
	"sync"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
)

// power stands between one thread and its disks. Once it is cut, no call of that thread changes them, so no cleaning up happens either.
type power struct {
	dice *rand.Rand

	mu sync.Mutex
	// left counts the calls until the cut, and is negative if none is to come.
	left int
	// cached is how many calls before the cut may still be in the page cache then. Writes among them are lost at random.
	cached    int
	lost, off bool
}

func newPower(t *testing.T, seed uint64) *power {
	t.Helper()
	p := &power{dice: rand.New(rand.NewPCG(seed, 1)), left: -1}
	if err := p.run(func() error { return nil }); err != nil {
		t.Skipf("no permission to filter system calls: %v", err)
	}
	return p
}

func (p *power) cutAfter(calls, cached int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.left, p.cached, p.lost, p.off = calls, cached, false, false
}

func (p *power) wasCut() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.off
}

// call and verdict are the kernel's seccomp_notif and seccomp_notif_resp.
type call struct {
	id     uint64
	_, _   uint32
	number int32
	_      uint32
	_      uint64
	args   [6]uint64
}

type verdict struct {
	id    uint64
	value int64
	errno int32
	flags uint32
}

func (p *power) judge(c call) verdict {
	p.mu.Lock()
	defer p.mu.Unlock()
	// A sync that returned would have saved what is lost.
	if p.left == 0 || p.lost && c.number == unix.SYS_SYNCFS {
		p.off = true
	}
	if p.off {
		return verdict{id: c.id, errno: -int32(unix.EIO)}
	}
	p.left--
	if c.number == unix.SYS_PWRITE64 && p.left >= 0 && p.left < p.cached && p.dice.IntN(2) == 0 {
		p.lost = true
		return verdict{id: c.id, value: int64(c.args[2])}
	}
	return verdict{id: c.id, flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}
}

var diskCalls = []uint32{
	unix.SYS_PWRITE64, unix.SYS_FTRUNCATE, unix.SYS_FALLOCATE, unix.SYS_UNLINKAT, unix.SYS_MKDIRAT, unix.SYS_LINKAT, unix.SYS_SYMLINKAT,
	unix.SYS_RENAMEAT, unix.SYS_UTIMENSAT, unix.SYS_FSYNC, unix.SYS_SYNCFS,
}

// filterThread returns the descriptor through which each of the thread's diskCalls must be allowed.
func filterThread() (int, error) {
	filter := []unix.SockFilter{{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}}
	for _, number := range diskCalls {
		filter = append(filter,
			unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: number, Jf: 1},
			unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_USER_NOTIF})
	}
	filter = append(filter, unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW})
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return 0, err
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	// With the second flag, a signal does not repeat a call that has been judged.
	const flags = unix.SECCOMP_FILTER_FLAG_NEW_LISTENER | unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV
	fd, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		return 0, errno
	}
	return int(fd), nil
}

// run does work on a thread of its own, which ends with it.
func (p *power) run(work func() error) error {
	var ended [2]int
	if err := unix.Pipe2(ended[:], unix.O_CLOEXEC); err != nil {
		return err
	}
	defer unix.Close(ended[0])
	listener, result := make(chan int, 1), make(chan error, 1)
	var attempt func()
	attempt = func() {
		runtime.LockOSThread()
		if unix.Gettid() == unix.Getpid() {
			// The first thread never ends, so it is kept busy while another does the work.
			defer runtime.UnlockOSThread()
			var other sync.WaitGroup
			other.Go(attempt)
			other.Wait()
			return
		}
		defer unix.Close(ended[1])
		fd, err := filterThread()
		if err == nil {
			listener <- fd
			err = work()
		}
		close(listener)
		result <- err
	}
	go attempt()
	if fd, ok := <-listener; ok {
		p.supervise(fd, ended[0])
	}
	return <-result
}

func (p *power) supervise(listener, ended int) {
	defer unix.Close(listener)
	for {
		ready := []unix.PollFd{{Fd: int32(listener), Events: unix.POLLIN}, {Fd: int32(ended), Events: unix.POLLIN}}
		if _, err := unix.Poll(ready, -1); errors.Is(err, unix.EINTR) {
			continue
		}
		if ready[1].Revents != 0 {
			return
		}
		var c call
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(listener), unix.SECCOMP_IOCTL_NOTIF_RECV, uintptr(unsafe.Pointer(&c))); errno != 0 {
			continue // A signal has come between, and the call is made again.
		}
		v := p.judge(c)
		for errno := unix.EINTR; errno == unix.EINTR; {
			_, _, errno = unix.Syscall(unix.SYS_IOCTL, uintptr(listener), unix.SECCOMP_IOCTL_NOTIF_SEND, uintptr(unsafe.Pointer(&v)))
		}
	}
}
