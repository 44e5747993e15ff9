//go:build linux

package transfer

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/node/changes"
	"local-path-provisioner/internal/node/fstree"
	tt "local-path-provisioner/internal/node/fstree/treetest"
)

// chain is a source, and mirrors of it of which each has inherited from the one before.
type chain struct {
	*testing.T
	from  string
	signs changes.Signs
	// folders have each mirror's target as "tree", and were says what the source was for each, or is nil for one that a test has damaged.
	folders []string
	were    [][]string
	// last is the newest mirror, and copied counts its passes.
	last   *Mirror
	copied *Counters
}

func newChain(t *testing.T, entries ...string) *chain {
	t.Helper()
	return &chain{T: t, from: tt.New(t, entries...), signs: changes.Signs{Times: true}}
}

var linkCount = regexp.MustCompile(` links=\d+`)

// filesOf returns each name that is no directory.
func filesOf(t *testing.T, root string) (names []string) {
	t.Helper()
	tt.Must(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			names = append(names, strings.TrimPrefix(path, root))
		}
		return err
	}))
	return names
}

// describeAlone is describe that gives, in place of the counts of links, which of the tree's own names are one file.
func describeAlone(t *testing.T, root string) (lines []string) {
	t.Helper()
	for _, line := range describe(t, root) {
		lines = append(lines, linkCount.ReplaceAllString(line, ""))
	}
	first := map[uint64]string{}
	for _, name := range filesOf(t, root) {
		inode := tt.Stat(t, root+name).Ino
		if first[inode] == "" {
			first[inode] = name
		}
		lines = append(lines, name+" is "+first[inode])
	}
	return lines
}

// extend adds a mirror, which makes one more pass after each of the changes. It checks that one and all earlier ones.
func (c *chain) extend(between ...func()) {
	c.Helper()
	folder := tt.New(c, "tree/")
	manifest := NewManifest(open(c, folder), nil)
	defer manifest.Forget()
	var err error
	c.copied = new(Counters)
	c.last, err = NewMirror(Tree{Dir: open(c, c.from), Signs: c.signs}, open(c, folder+"/tree"), fstree.Size{}, manifest, c.copied)
	tt.Must(c, err)
	if len(c.folders) > 0 {
		tt.Must(c, c.last.Inherit(open(c, c.newest()+"/tree"), open(c, c.newest())))
	}
	c.pass()
	for _, change := range between {
		change()
		c.pass()
	}
	tt.Must(c, c.last.Bequeath(open(c, folder)))
	c.folders, c.were = append(c.folders, folder), append(c.were, describeAlone(c.T, c.from))
	for i, folder := range c.folders {
		if c.were[i] == nil {
			continue
		}
		if got := describeAlone(c.T, folder+"/tree"); !slices.Equal(got, c.were[i]) {
			c.Fatalf("mirror %d of %d is\n%s\nand its source was\n%s", i+1, len(c.folders), strings.Join(got, "\n"), strings.Join(c.were[i], "\n"))
		}
	}
}

func (c *chain) pass() {
	c.Helper()
	changes.AwaitTick()
	witness, err := c.last.Pass()
	tt.Must(c, err)
	if holds, err := witness.Holds(); !holds {
		c.Fatalf("the witness of a pass over a source at rest does not hold: %v", err)
	}
}

func (c *chain) newest() string { return c.folders[len(c.folders)-1] }

// shares reports whether the two newest mirrors have one file under that name.
func (c *chain) shares(name string) bool {
	c.Helper()
	return tt.Stat(c, c.newest()+"/tree/"+name).Ino == tt.Stat(c, c.folders[len(c.folders)-2]+"/tree/"+name).Ino
}

func (c *chain) editState(edit func(*savedState)) {
	c.Helper()
	var state savedState
	text, err := os.ReadFile(c.newest() + "/" + stateFile)
	tt.Must(c, errors.Join(err, json.Unmarshal(text, &state)))
	edit(&state)
	text, err = json.Marshal(state)
	tt.Must(c, errors.Join(err, os.WriteFile(c.newest()+"/"+stateFile, text, 0o600)))
}

func (c *chain) reboot() {
	c.Helper()
	c.editState(func(state *savedState) { state.Clock.BootID = "another" })
}

// forge changes a byte of a regular file, and leaves its length and its time of modification.
func forge(t *testing.T, path string) {
	t.Helper()
	before := tt.Stat(t, path)
	if before.Mode&unix.S_IFMT != unix.S_IFREG || before.Size == 0 {
		return
	}
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	tt.Must(t, err)
	one := make([]byte, 1)
	_, errRead := file.ReadAt(one, before.Size/2)
	_, errWrite := file.WriteAt([]byte{one[0] + 1}, before.Size/2)
	tt.Must(t, errors.Join(errRead, errWrite, file.Close(), unix.UtimesNano(path, []unix.Timespec{before.Atim, before.Mtim})))
}

// disturb makes a few changes: those of scramble, and those that it is hard to see.
func (c *chain) disturb(random *rand.Rand) {
	c.Helper()
	for range random.IntN(12) {
		scramble(random, c.from)
	}
	files := filesOf(c.T, c.from)
	for range min(len(files), random.IntN(3)) {
		path := c.from + files[random.IntN(len(files))]
		switch random.IntN(4) {
		case 0:
			// Only root may do this.
			_ = os.Lchown(path, random.IntN(3), random.IntN(3))
		case 1:
			tt.Must(c, os.Link(path, fmt.Sprint(c.from, []string{"/Before", "/later"}[random.IntN(2)], random.Uint32())))
		default:
			forge(c.T, path)
		}
	}
}

// stamps has those of the source's regular files that have one name.
func (c *chain) stamps() map[string]fstree.Stamp {
	c.Helper()
	stamps := map[string]fstree.Stamp{}
	for _, name := range filesOf(c.T, c.from) {
		if stat := tt.Stat(c, c.from+name); stat.Mode&unix.S_IFMT == unix.S_IFREG && stat.Nlink == 1 {
			stamps[name] = fstree.StampOf(&stat)
		}
	}
	return stamps
}

func TestEachMirrorOfAChainStaysWhatItsSourceWasAndSharesWhatHasNotChanged(t *testing.T) {
	for seed := range uint64(6) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 2))
			c := newChain(t, "a/a", "a/b", "a/c", "b/a", "b/a.b", "c", "still/there")
			c.signs.Times = seed%3 > 0
			disturb := func() { c.disturb(random) }
			c.extend()
			for range 8 {
				before := c.stamps()
				if random.IntN(4) == 0 {
					c.reboot()
				}
				disturb()
				// A file that has been away during a pass is copied afresh.
				stayed := []map[string]fstree.Stamp{c.stamps()}
				c.extend(slices.Repeat([]func(){func() { disturb(); stayed = append(stayed, c.stamps()) }}, random.IntN(3))...)
				for name, stamp := range before {
					changed := slices.ContainsFunc(stayed, func(now map[string]fstree.Stamp) bool { return now[name] != stamp })
					if !changed && !c.shares(name) {
						t.Errorf("mirror %d does not share %s, which has not changed", len(c.folders), name)
					}
				}
			}
		})
	}
}

func TestAFileThatHasChangedInAnyWayIsNotShared(t *testing.T) {
	edits := map[string]func(t *testing.T, path string){
		"content alone": forge,
		"mode":          func(t *testing.T, path string) { tt.Must(t, os.Chmod(path, 0o600)) },
		"owner":         func(t *testing.T, path string) { tt.NeedRoot(t); tt.Must(t, os.Chown(path, 5, 6)) },
		"attribute":     func(t *testing.T, path string) { setAttribute(t, path, "user.note", "new") },
		"flags":         func(t *testing.T, path string) { chattr(t, path, flagNoDump) },
		"time":          func(t *testing.T, path string) { tt.Must(t, unix.Utimes(path, []unix.Timeval{{Sec: 1}, {Sec: 2}})) },
	}
	for name, edit := range edits {
		for _, when := range []string{"before the first pass", "after a reboot", "between passes"} {
			t.Run(name+" "+when, func(t *testing.T) {
				c := newChain(t, "changes", "stays")
				change := func() { edit(t, c.from+"/changes") }
				c.extend()
				if when == "after a reboot" {
					c.reboot()
				}
				if when == "between passes" {
					c.extend(change)
				} else {
					change()
					c.extend()
				}
				if c.shares("changes") || !c.shares("stays") {
					t.Errorf("the changed file is shared: %t, and the other: %t", c.shares("changes"), c.shares("stays"))
				}
			})
		}
	}
}

// The kubelet does this to each file of a volume whose pod has an fsGroup.
func TestAFileThatWasGivenTheModeThatItHadIsShared(t *testing.T) {
	c := newChain(t, "file")
	writeAt(t, c.from+"/sparse", 8<<20, 0, 3<<20)
	c.extend()
	for _, name := range []string{"/file", "/sparse"} {
		tt.Must(t, unix.Chmod(c.from+name, tt.Stat(t, c.from+name).Mode))
	}
	c.extend()
	if !c.shares("file") || !c.shares("sparse") || c.copied.Sent.Load() > 0 {
		t.Errorf("%d bytes were copied", c.copied.Sent.Load())
	}
}

func TestContentDecidesOnceStampsCannotBeBelieved(t *testing.T) {
	for name, meanwhile := range map[string]func(*chain){
		"after a reboot":            (*chain).reboot,
		"after the clock was set":   func(c *chain) { c.editState(func(s *savedState) { s.Clock.Booted += time.Hour }) },
		"once times show no change": func(c *chain) { c.signs.Times = false },
	} {
		t.Run(name, func(t *testing.T) {
			c := newChain(t, "differs", "stays")
			c.extend()
			// This stands for a write that has left no trace in the source's stamp.
			forge(t, c.newest()+"/tree/differs")
			c.were[0] = nil
			meanwhile(c)
			c.extend()
			if !c.shares("stays") {
				t.Error("the equal file is not shared")
			}
		})
	}
}

func TestAMirrorThatCannotInheritCopiesEverything(t *testing.T) {
	rewrite := func(edit func([]byte) []byte) func(*chain) {
		return func(c *chain) {
			data, err := os.ReadFile(c.newest() + "/" + listingFile)
			tt.Must(c, errors.Join(err, os.WriteFile(c.newest()+"/"+listingFile, edit(data), 0o600)))
		}
	}
	for name, damage := range map[string]func(*chain){
		"no manifest":    func(c *chain) { tt.Must(c, os.Remove(c.newest()+"/"+listingFile)) },
		"no state":       func(c *chain) { tt.Must(c, os.Remove(c.newest()+"/"+stateFile)) },
		"an empty state": func(c *chain) { tt.Must(c, os.Truncate(c.newest()+"/"+stateFile, 0)) },
		"another format": func(c *chain) { c.editState(func(s *savedState) { s.Format = "another" }) },
		"empty":          rewrite(func([]byte) []byte { return nil }),
		"cut short":      rewrite(func(data []byte) []byte { return data[:len(data)-1] }),
		"a flipped bit":  rewrite(func(data []byte) []byte { data[len(data)/2] ^= 1; return data }),
	} {
		t.Run(name, func(t *testing.T) {
			c := newChain(t, "dir/one", "two")
			c.extend()
			damage(c)
			c.extend()
			if c.shares("dir/one") || c.shares("two") {
				t.Error("a file was inherited")
			}
			c.extend()
			if !c.shares("dir/one") || !c.shares("two") {
				t.Error("the next mirror has not inherited")
			}
		})
	}
}

func TestWhatAnEarlierMirrorHasLostOrGainedIsNotInherited(t *testing.T) {
	c := newChain(t, "cut", "gone/file", "link", "removed", "stays")
	c.extend()
	earlier := c.newest() + "/tree"
	tt.Must(t, errors.Join(os.Truncate(earlier+"/cut", 1), os.RemoveAll(earlier+"/gone"), os.Remove(earlier+"/link"), os.Remove(earlier+"/removed")))
	tt.Add(t, earlier, "added/file", "link -> four", "more")
	c.were[0] = nil
	c.extend()
	if !c.shares("stays") {
		t.Error("the file that is whole is not shared")
	}
}

func TestAFileWithManyNamesIsCopiedBeforeItRunsOutOfLinks(t *testing.T) {
	c := newChain(t, "file")
	tt.Must(t, os.Link(c.from+"/file", c.from+"/other"))
	c.extend()
	// These stand for the names that many earlier mirrors have. ext4 allows 65,000.
	elsewhere := open(t, t.TempDir())
	for i := range mostLinks {
		tt.Must(t, unix.Linkat(unix.AT_FDCWD, c.newest()+"/tree/file", elsewhere.FD(), fmt.Sprint(i), 0))
	}
	c.extend()
	if c.shares("file") {
		t.Error("the file is shared")
	}
}

func TestFlagsAreThoseOfTheSourceAndNotOfTheEarlierMirror(t *testing.T) {
	c := newChain(t, "dir/file", "fixed")
	chattr(t, c.from+"/fixed", flagImmutable)
	c.extend()
	chattr(t, c.newest()+"/tree/dir", flagNoDump)
	c.extend()
	if flags := flagsAt(t, c.newest()+"/tree/dir"); flags != 0 {
		t.Errorf("the directory has the flags %#x", flags)
	}
	if lacks := c.last.Dropped(); !c.shares("fixed") || !strings.Contains(lacks, "immutable flag (chattr +i) of 1 file") {
		t.Errorf("the file is shared: %t, and the mirror says %q", c.shares("fixed"), lacks)
	}
}

// Taking or removing another snapshot moves the change time of a file that is being read.
func TestATreeAtRestKeepsItsLinksWhileOthersLinkToIt(t *testing.T) {
	root := tt.New(t, "from/a", "from/b", "to/")
	tt.Must(t, os.Link(root+"/from/a", root+"/from/c"))
	mirror, err := NewMirror(Tree{Dir: open(t, root+"/from"), AtRest: true}, open(t, root+"/to"), fstree.Size{}, nil, new(Counters))
	tt.Must(t, err)
	links := 0
	mirror.Allow = func(int64) error {
		changes.AwaitTick()
		links++
		return os.Link(root+"/from/a", fmt.Sprint(root, "/", links))
	}
	_, err = mirror.Pass()
	tt.Must(t, err)
	if got, want := describeAlone(t, root+"/to"), describeAlone(t, root+"/from"); !slices.Equal(got, want) {
		t.Errorf("the copy is %q, and the source %q", got, want)
	}
}
