package node

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/fstree/treetest"
	"local-path-provisioner/internal/node/volumedir"
)

func TestMarkWritesItsOwnFileAndRemovesOnlyThoseThatAreDoneWith(t *testing.T) {
	dir, base := t.TempDir(), t.TempDir()
	mark := func(u wire.Unfinished, remove ...string) string {
		t.Helper()
		content, err := json.Marshal(wire.Marking{Write: u, Remove: remove})
		treetest.Must(t, err)
		treetest.Must(t, os.WriteFile(dir+"/"+wire.MarkingFile, content, 0o600))
		var out strings.Builder
		treetest.Must(t, step{requestFile: dir + "/request", out: &out}.mark())
		return out.String()
	}
	of := func(id string) wire.Unfinished {
		return wire.Unfinished{Base: base, ID: id, Directory: id, Task: "task"}
	}
	mark(of("a"))
	mark(of("b"))
	mark(of("c"), "a", "never-written")
	found, err := volumedir.ListUnfinished(base, time.Time{})
	if treetest.Must(t, err); !slices.Equal(found, []wire.Unfinished{of("b"), of("c")}) {
		t.Errorf("the marks are %+v", found)
	}
	if said := mark(wire.Unfinished{Base: dir + "/" + wire.MarkingFile, ID: "d"}); !strings.Contains(said, "not a directory") {
		t.Errorf("in a base that is a file, it said %q", said)
	}
}
