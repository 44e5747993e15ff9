//go:build upgrade

package upgrade

import (
	"os"
	"path"

	"local-path-provisioner/test/kit"
)

// A holding script makes its file in the base path, and goes on once the test has removed it.
const setupHold, teardownHold = ".hold-setup", ".hold-teardown"

// holdingScripts stop a create after it has made its directory, and a delete before it has removed any data.
var holdingScripts = scripts{
	"setup":    "set -e\nlocal-path-provisioner volume create\n" + hold(setupHold),
	"teardown": "set -e\n" + hold(teardownHold) + "local-path-provisioner volume delete\n",
}

func hold(file string) string {
	return `hold="$VOL_BASE/` + file + `"; touch "$hold"; while [ -e "$hold" ]; do sleep 0.5; done` + "\n"
}

// inFlight is a create and a delete that the released controller has begun, and whose helper pods still run.
type inFlight struct {
	claim, dir string
	deleted    volume
}

// startWork needs holdingScripts in force.
func startWork(e *kit.Env, unwanted volume) inFlight {
	e.T.Helper()
	claim := e.CreateClaim("in-flight", kit.On(plainNode), kit.Sized(oldSize))
	e.DeleteClaim(unwanted.claim)
	for _, file := range []string{setupHold, teardownHold} {
		e.Await("a helper to make "+file, func() error {
			return kit.Expect(e.Exists(plainNode, path.Join(e.Base, file)), "it is not there")
		})
	}
	dir := path.Join(e.Base, "pvc-"+string(claim.UID)+"_"+e.Namespace+"_"+claim.Name)
	return inFlight{claim: claim.Name, dir: dir, deleted: unwanted}
}

// finish lets the helpers go on, checks that the new controller completes their work, and returns the new volume.
func (w inFlight) finish(e *kit.Env) volume {
	e.T.Helper()
	if bound := e.Claim(w.claim).Spec.VolumeName; bound != "" {
		e.T.Fatalf("claim %s was bound to %s before its setup ended", w.claim, bound)
	}
	// This fails if the PV went before its data.
	e.PV(w.deleted.pv.Name)
	for _, file := range []string{setupHold, teardownHold} {
		e.Must(os.Remove(e.NodePath(plainNode, path.Join(e.Base, file))))
	}

	e.AwaitPVGone(w.deleted.pv.Name)
	if e.Exists(w.deleted.node(), w.deleted.dir()) {
		e.T.Errorf("the delete in flight left %s", w.deleted.dir())
	}
	if dir := kit.DirOf(e.AwaitBound(w.claim)); dir != w.dir || !e.Exists(plainNode, dir) {
		e.T.Fatalf("the create in flight was to make %s; its PV names %s, and the base path holds %q", w.dir, dir, e.List(plainNode, e.Base))
	}
	return fill(e, w.claim)
}
