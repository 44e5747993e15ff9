//go:build linux

package transfer

import (
	"bytes"
	"errors"
	"os"
	"strings"
	"testing"

	tt "local-path-provisioner/internal/node/fstree/treetest"
)

func treeToPick(t *testing.T) string {
	t.Helper()
	root := tt.New(t, "from/a/file", "from/a/sub/deep", "from/a.b", "from/ab/file", "from/empty/", "from/z/", "from/out -> ../outside", "outside/secret")
	tt.Must(t, errors.Join(os.Link(root+"/from/a/file", root+"/from/z/second"), os.Link(root+"/from/a/file", root+"/from/z/third")))
	writeAt(t, root+"/from/sparse", 4<<20, 1<<20)
	return root + "/from"
}

func TestATarOfSomePathsHasOnlyThose(t *testing.T) {
	for name, c := range map[string]struct{ paths, want []string }{
		"a file":                        {[]string{"a/sub/deep"}, []string{"a/sub/deep"}},
		"a directory":                   {[]string{"a"}, []string{"a/file", "a/sub/deep"}},
		"an empty directory":            {[]string{"empty"}, []string{"empty/"}},
		"a symlink":                     {[]string{"out"}, []string{"out -> ../outside"}},
		"a file with holes":             {[]string{"sparse"}, []string{"sparse"}},
		"paths that overlap":            {[]string{"a/sub/deep", "a/sub", "a.b", "a.b"}, []string{"a.b", "a/sub/deep"}},
		"a link to a file not picked":   {[]string{"z/third"}, []string{"z/third"}},
		"two links to one not picked":   {[]string{"z"}, []string{"z/second", "z/third"}},
		"a file and a link to that one": {[]string{"z/third", "a/file"}, []string{"a/file", "z/third"}},
	} {
		t.Run(name, func(t *testing.T) {
			from, to := treeToPick(t), t.TempDir()
			var archive bytes.Buffer
			_, err := WriteTarOf(&archive, Tree{Dir: open(t, from), AtRest: true}, c.paths)
			tt.Must(t, errors.Join(err, EndTar(&archive)))
			before := tt.Stat(t, to)
			gnuTar(t, archive.Bytes(), "-x", "-C", to)
			tt.Want(t, to, c.want...)
			// Whoever unpacks it keeps the mode of their own directory.
			tt.WantMode(t, to, before.Mode&0o7777)
			inodes := map[uint64]uint64{}
			for _, file := range filesOf(t, to) {
				got, _ := os.ReadFile(to + file)
				want, _ := os.ReadFile(from + file)
				source, unpacked := tt.Stat(t, from+file), tt.Stat(t, to+file)
				if earlier, linked := inodes[source.Ino]; !bytes.Equal(got, want) || linked && earlier != unpacked.Ino {
					t.Errorf("%s has other content or other names than its source", file)
				}
				inodes[source.Ino] = unpacked.Ino
			}
		})
	}
}

func TestAPathThatIsNotThereFailsBeforeAnythingIsWritten(t *testing.T) {
	from := treeToPick(t)
	for _, absent := range []string{"nothing", "a/nothing", "nothing/file", "a.b/file", "out/secret", "../outside/secret", "/a", "a/", ".", "", strings.Repeat("n", 300)} {
		var archive bytes.Buffer
		_, err := WriteTarOf(&archive, Tree{Dir: open(t, from), AtRest: true}, []string{"a", absent})
		tt.WantError(t, err, absent[:min(len(absent), 100)])
		if archive.Len() > 0 {
			t.Errorf("%d bytes were written before %q failed", archive.Len(), absent)
		}
	}
}
