//go:build linux

package instant

import (
	"fmt"
	"math/rand/v2"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/node/changes"
	"local-path-provisioner/internal/node/fstree"
	tt "local-path-provisioner/internal/node/fstree/treetest"
	"local-path-provisioner/internal/node/transfer"
)

const mappedBytes = 2 << 20

// change makes one of any kind, some of which hide from all but the change time. Many fail, and those are simply no change.
func change(random *rand.Rand, root string, mapped []byte) {
	place := func() string {
		return root + []string{"/a", "/b", "/large", "/d", "/d/a", "/d/b", "/e", "/e/a"}[random.IntN(8)]
	}
	path, offset, length := place(), random.Int64N(3<<20), 1+random.IntN(40<<10)
	withFile := func(do func(*os.File)) {
		if file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|unix.O_NOFOLLOW, 0o644); err == nil {
			do(file)
			file.Close()
		}
	}
	switch random.IntN(15) {
	case 0, 1:
		// The same few pages, so that most stores find theirs dirty already.
		mapped[random.IntN(3)*mappedBytes/3]++
	case 2, 3:
		withFile(func(file *os.File) { _, _ = file.WriteAt(noise(byte(offset), length), offset) })
	case 4:
		withFile(func(file *os.File) {
			info, _ := file.Stat()
			_, _ = file.WriteAt([]byte{byte(length)}, min(offset, max(0, info.Size()-1)))
			_ = os.Chtimes(path, info.ModTime(), info.ModTime())
		})
	case 5:
		withFile(func(file *os.File) { _, _ = file.WriteAt(noise(byte(offset), 1<<20+length), 0) })
	case 6:
		withFile(func(file *os.File) { _ = file.Truncate(offset) })
	case 7:
		mode := []uint32{0, unix.FALLOC_FL_PUNCH_HOLE | unix.FALLOC_FL_KEEP_SIZE}[random.IntN(2)]
		withFile(func(file *os.File) { _ = unix.Fallocate(int(file.Fd()), mode, offset/2, int64(length)*30) })
	case 8:
		_ = os.Mkdir(path, 0o750)
	case 9:
		_ = os.RemoveAll(path)
	case 10:
		_ = os.Link(place(), path)
	case 11:
		_ = os.Rename(place(), path)
	case 12:
		_ = unix.Renameat2(unix.AT_FDCWD, place(), unix.AT_FDCWD, path, unix.RENAME_EXCHANGE)
	case 13:
		_ = os.Symlink(fmt.Sprint("/nowhere/", offset), path)
	default:
		_ = os.Chmod(path, 0o700|os.FileMode(random.IntN(0o100)))
	}
}

// followers each return a function that makes the next pass.
var followers = map[string]func(t *testing.T, v *Volume, target string) func() (*transfer.Witness, error){
	"a mirror": func(t *testing.T, v *Volume, target string) func() (*transfer.Witness, error) {
		return newLocal(t, v, target).CatchUp
	},
	"put aside and delivered": func(t *testing.T, v *Volume, target string) func() (*transfer.Witness, error) {
		remote := newRemote(t, v, target)
		_, err := remote.CatchUp()
		tt.Must(t, err)
		return func() (*transfer.Witness, error) {
			witness, err := remote.Capture()
			tt.Must(t, err)
			return witness, remote.Deliver()
		}
	},
	"a new helper for each pass, with pins": func(t *testing.T, v *Volume, target string) func() (*transfer.Witness, error) {
		folder := open(t, target+".aside")
		return func() (*transfer.Witness, error) {
			source, end := connect(t, target, new(transfer.Counters))
			defer end()
			source.Manifest = transfer.NewManifest(folder, nil)
			if v.Signs.Extents {
				source.Manifest.Pins = transfer.NewPins(folder, 1<<30)
			}
			tt.Must(t, source.Recall())
			witness, err := source.Pass(v.Tree, fstree.Size{})
			tt.Must(t, err)
			left, err := source.Leave()
			if !left {
				t.Error("no manifest was left")
			}
			return witness, err
		}
	},
}

func TestEveryChangeIsFoundThatAFullHashFinds(t *testing.T) {
	for name, follow := range followers {
		for seed := range uint64(3) {
			t.Run(fmt.Sprint(name, " ", seed), func(t *testing.T) {
				t.Parallel()
				random, base := rand.New(rand.NewPCG(seed, 2)), tt.New(t, "volume/d/")
				root, mapped := base+"/volume", mapFile(t, base+"/volume/mapped", mappedBytes)
				v := openVolume(t, base, "volume")
				if seed == 0 {
					v.Signs = changes.Signs{}
				}
				pass := follow(t, v, base+"/copy")
				for range 12 {
					time.Sleep(time.Duration(random.IntN(2)) * 2 * settles)
					witness, err := pass()
					tt.Must(t, err)
					checkPass(t, v, witness, base, func() {
						for range 1 + random.IntN(8) {
							change(random, root, mapped)
						}
					})
				}
			})
		}
	}
}

// checkPass compares a volume with its copy, and asks the witness both before and after more changes.
func checkPass(t *testing.T, v *Volume, witness *transfer.Witness, base string, changeMore func()) {
	t.Helper()
	root := base + "/volume"
	before := describe(t, root)
	wantTree(t, base+"/copy", before)
	if holds, err := witness.Holds(); !holds {
		t.Fatalf("nothing has changed, and the witness does not hold: %v", err)
	}
	changeMore()
	if holds, _ := witness.Holds(); holds && witness.SettlesIn() == 0 && v.Signs.Times && describe(t, root) != before {
		t.Fatalf("the witness holds, though\n%s\nhas become\n%s", before, describe(t, root))
	}
}
