//go:build upgrade

package upgrade

import (
	"encoding/json"
	"maps"
	"path"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/test/kit"
)

// The released names are spelled out, so that this test does not follow a change of the product's.
const (
	moveRequest = "local.path.provisioner/move"
	moveState   = "local.path.provisioner/move-state"
	moveResult  = "local.path.provisioner/last-move"
)

const (
	// makeTree fills the directory $1 with each kind of thing that a copy must keep.
	makeTree = `cd "$1"; mkdir -m 750 folder; head -c 300K /dev/urandom >folder/random; ln folder/random hard; ln -s folder/random soft
		truncate -s 4M sparse; echo end >>sparse; chown -R 1000:2000 folder`
	// describeTree prints what the directory $1 holds.
	describeTree = `cd "$1"; { find . -mindepth 1 -printf '%p %y %m %U:%G %l\n' -type f -printf '%p has %n names\n'; find . -type f -exec sha256sum {} +; } | sort`
)

// stock is the claims of a test of moves, and what each must hold.
type stock struct {
	*kit.Env
	// A claim's PV has the same name and directory on either node.
	pvs, dirs map[string]string
	// data has the text of each claim's dataFile, and contents has what describeTree prints for it.
	data, contents map[string]string
}

// newStock makes and fills the claims on sourceNode.
func newStock(e *kit.Env, claims []string) *stock {
	e.T.Helper()
	s := &stock{Env: e, pvs: map[string]string{}, dirs: map[string]string{}, data: map[string]string{}, contents: map[string]string{}}
	for _, claim := range claims {
		e.CreateClaim(claim, kit.On(sourceNode))
	}
	for _, claim := range claims {
		s.add(claim)
	}
	return s
}

// add awaits a claim's volume on sourceNode, and fills it.
func (s *stock) add(claim string) {
	s.T.Helper()
	pv := s.AwaitBound(claim)
	s.pvs[claim], s.dirs[claim] = pv.Name, kit.DirOf(pv)
	s.OnNode(sourceNode, makeTree, kit.DirOf(pv))
	s.write(claim, sourceNode, "at first")
}

// write changes a claim's data on a node, which makes every other copy stale.
func (s *stock) write(claim, node, when string) {
	s.T.Helper()
	s.data[claim] = "the data of " + claim + " " + when
	s.WriteFile(node, path.Join(s.dirs[claim], dataFile), s.data[claim])
	s.contents[claim] = s.OnNode(node, describeTree, s.dirs[claim])
}

// expectCopy notes that a claim which is made later must hold what another holds now.
func (s *stock) expectCopy(claim, of string) {
	s.data[claim], s.contents[claim] = s.data[of], s.contents[of]
}

// wantWhole checks that a claim is bound to a directory on a node, which holds all that was last written.
func (s *stock) wantWhole(claim, node string) volume {
	s.T.Helper()
	v := volume{claim: claim, pv: s.AwaitBound(claim), data: s.data[claim]}
	if v.node() != node {
		s.T.Fatalf("claim %s is on %s, want %s", claim, v.node(), node)
	}
	if got := s.OnNode(node, describeTree, v.dir()); got != s.contents[claim] {
		s.T.Errorf("claim %s holds\n%swant\n%s", claim, got, s.contents[claim])
	}
	return v
}

func (s *stock) wantAllWhole() (volumes []volume) {
	s.T.Helper()
	for _, claim := range slices.Sorted(maps.Keys(s.contents)) {
		volumes = append(volumes, s.wantWhole(claim, kit.NodeOf(s.AwaitBound(claim))))
	}
	return volumes
}

// request is the value of moveRequest.
type request struct {
	ID        string `json:"id"`
	Node      string `json:"node"`
	NoEvict   bool   `json:"noEvict,omitempty"`
	Bandwidth int64  `json:"bandwidth,omitempty"`
	// Snapshots makes it a rollback.
	Snapshots map[string]string `json:"snapshots,omitempty"`
}

func (s *stock) ask(claim string, r request) {
	s.T.Helper()
	patchPV(s.Env, s.pvs[claim], `{"metadata": {"annotations": {%q: %q}}}`, moveRequest, kit.JSON(r))
}

func (s *stock) record(claim string) string { return "move-" + s.pvs[claim] }

func (s *stock) cancel(claim string) {
	s.T.Helper()
	s.Must(s.Client.CoreV1().PersistentVolumes().Delete(s.Ctx, s.record(claim), metav1.DeleteOptions{}))
}

// readJSON decodes an annotation of a PV.
func (s *stock) readJSON(pv, annotation string, value any) error {
	found, err := s.Client.CoreV1().PersistentVolumes().Get(s.Ctx, pv, metav1.GetOptions{})
	if err != nil {
		return err
	}
	text, ok := found.Annotations[annotation]
	if !ok {
		return kit.Expect(false, "PV %s lacks %s", pv, annotation)
	}
	return json.Unmarshal([]byte(text), value)
}

// state is the value of moveState.
type state struct {
	ID, Phase, Message string
	Volumes            []struct {
		Progress struct {
			Done    int64
			Waiting string
		}
	}
}

func (s *stock) awaitState(claim, what string, reached func(state) bool) (found state) {
	s.T.Helper()
	s.Await("the move of claim "+claim+" to be "+what, func() error {
		found = state{}
		if err := s.readJSON(s.record(claim), moveState, &found); err != nil {
			return err
		}
		return kit.Expect(reached(found), "it is %+v", found)
	})
	return found
}

func (s *stock) awaitPhase(claim, phase string) state {
	s.T.Helper()
	return s.awaitState(claim, phase, func(found state) bool { return found.Phase == phase })
}

// awaitEnd awaits the result of a move, and checks it and the data.
func (s *stock) awaitEnd(claim, id, outcome, node string) {
	s.T.Helper()
	var result struct{ ID, Outcome, Message string }
	s.Await("the move of claim "+claim+" to end", func() error {
		if err := s.readJSON(s.pvs[claim], moveResult, &result); err != nil {
			return err
		}
		return kit.Expect(result.ID == id, "its last result is %+v", result)
	})
	if result.Outcome != outcome {
		s.T.Fatalf("the move of claim %s ended as %+v, want %s", claim, result, outcome)
	}
	s.AwaitPVGone(s.record(claim))
	s.wantWhole(claim, node)
}
