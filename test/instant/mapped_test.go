//go:build instant

package instant

import (
	"encoding/binary"
	"fmt"
	"os"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/node/freezer/freezertest"
	tt "local-path-provisioner/internal/node/fstree/treetest"
)

// The storer counts. It stores each number in the first file and then in the second, each time in another page, and never syncs.
const (
	storeCommand = "store"
	pages        = 512
	pageBytes    = 4 << 10
	// stride has no factor in common with the number of pages, so it comes to each in turn.
	stride = 37
)

func offsetOf(number int64) int64 { return number * stride % pages * pageBytes }

func storeForEver(first, second string) {
	var files [][]byte
	for _, name := range []string{first, second} {
		fd, err := unix.Open(name, unix.O_RDWR, 0)
		if err != nil {
			panic(err)
		}
		mapped, err := unix.Mmap(fd, 0, pages*pageBytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
		if err != nil {
			panic(err)
		}
		files = append(files, mapped)
	}
	for number := int64(1); ; number++ {
		for _, file := range files {
			atomic.StoreInt64((*int64)(unsafe.Pointer(&file[offsetOf(number)])), number)
		}
		if number%4 == 0 {
			time.Sleep(100 * time.Microsecond)
		}
	}
}

type storer struct{ *rig }

func startStorer(r *rig) workload {
	self, err := os.Executable()
	tt.Must(r, err)
	for _, claim := range r.claims {
		tt.Must(r, os.WriteFile(r.root+"/"+claim+"/numbers", make([]byte, pages*pageBytes), 0o600))
	}
	r.start(r.pod.Command(self, storeCommand, r.root+"/first/numbers", r.root+"/second/numbers"))
	return storer{r}
}

// highest returns the highest number in a file, and fails unless every page has the last number up to there that belongs in it.
func highest(name string) (last int64, err error) {
	data, err := os.ReadFile(name)
	if err != nil {
		return 0, err
	}
	at := func(offset int64) int64 { return int64(binary.NativeEndian.Uint64(data[offset:])) }
	for page := range int64(pages) {
		last = max(last, at(page*pageBytes))
	}
	for number := last; number > max(0, last-pages); number-- {
		if got := at(offsetOf(number)); got != number {
			return last, fmt.Errorf("%s has come to %d, and has %d in place of %d", name, last, got, number)
		}
	}
	return last, nil
}

func (s storer) committed() int64 {
	last, _ := highest(s.root + "/second/numbers") // It is being written.
	return last
}

func checkNumbers(copied string) (int64, error) {
	first, err := highest(copied + "/first/numbers")
	if err != nil {
		return 0, err
	}
	second, err := highest(copied + "/second/numbers")
	if err == nil && first != second && first != second+1 {
		err = fmt.Errorf("the first file has come to %d, and the second to %d", first, second)
	}
	return second, err
}

func (s storer) recover(copied string) int64 {
	last, err := checkNumbers(copied)
	tt.Must(s, err)
	return last
}

func TestAPlainCopyOfTheMappedFilesIsFoundOut(t *testing.T) {
	r := newRig(t, freezertest.Layouts()[0], "first", "second")
	startStorer(r)
	r.await("a plain copy that is not of one instant", func() bool {
		r.run("sh", "-ec", "mkdir -p plain; cp -R first second plain")
		_, err := checkNumbers(r.root + "/plain")
		return err != nil
	})
}
