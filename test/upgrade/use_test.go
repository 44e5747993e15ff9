//go:build upgrade

package upgrade

import (
	"fmt"
	"path"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"local-path-provisioner/test/kit"
)

const newSize = "32Mi"

// mountPath is where a volume is in the pod that is named after its node.
func (v volume) mountPath() string { return "/volumes/" + v.claim }

// startPods starts one pod on each node, with all of that node's volumes.
func startPods(e *kit.Env, volumes []volume) {
	e.T.Helper()
	mounts := map[string][]kit.PodOption{}
	for _, v := range volumes {
		mounts[v.node()] = append(mounts[v.node()], kit.Mount(v.claim, v.mountPath()))
	}
	for node, options := range mounts {
		e.CreatePod(node, "", kit.Idle, options...)
	}
	for node := range mounts {
		e.AwaitRunning(node)
	}
}

func stopPods(e *kit.Env) {
	e.T.Helper()
	e.DeletePod(plainNode)
	e.DeletePod(quotaNode)
}

// wantData has the pods write to each volume, and read what it held before.
func wantData(e *kit.Env, volumes []volume) {
	e.T.Helper()
	script, want := map[string]string{}, map[string]string{}
	for _, v := range volumes {
		script[v.node()] += fmt.Sprintf("touch %s/new; cat %s; echo\n", v.mountPath(), path.Join(v.mountPath(), dataFile))
		want[v.node()] += v.data + "\n"
	}
	for node := range script {
		if got := e.Exec(node, script[node]); got != want[node] {
			e.T.Errorf("the volumes on %s hold\n%swant\n%s", node, got, want[node])
		}
	}
}

// wantNoFalseAlarm checks that the new controller has not taken what the release stored for a fault of the disks.
func wantNoFalseAlarm(e *kit.Env, volumes []volume) {
	e.T.Helper()
	for _, v := range volumes {
		for _, event := range e.Events(v.claim) {
			if slices.Contains([]string{"VolumeMissing", "DisksAhead", "CopyKept"}, event.Reason) {
				e.T.Errorf("claim %s has the event %s: %s", v.claim, event.Reason, event.Message)
			}
		}
	}
}

// expand raises every claim to newSize, and checks that the size limits follow.
func expand(e *kit.Env, volumes []volume) {
	e.T.Helper()
	patch := fmt.Appendf(nil, `{"spec": {"resources": {"requests": {"storage": %q}}}}`, newSize)
	for _, v := range volumes {
		_, err := e.Client.CoreV1().PersistentVolumeClaims(e.Namespace).Patch(e.Ctx, v.claim, types.MergePatchType, patch, metav1.PatchOptions{})
		e.Must(err)
	}
	for _, v := range volumes {
		e.Await("claim "+v.claim+" to have "+newSize, func() error {
			status, size := e.Claim(v.claim).Status, e.PV(v.pv.Name).Spec.Capacity.Storage().String()
			done := size == newSize && status.Capacity.Storage().String() == newSize && len(status.Conditions) == 0
			return kit.Expect(done, "its PV has %s, and its status is %+v", size, status)
		})
		if v.node() == quotaNode {
			wantRaisedLimit(e, v)
		}
	}
}

// wantRaisedLimit writes twice. One write is more than oldSize, and the two are more than newSize.
func wantRaisedLimit(e *kit.Env, v volume) {
	e.T.Helper()
	write := "dd if=/dev/zero bs=1M count=24 conv=fsync of=" + v.mountPath()
	e.Exec(v.node(), write+"/first")
	if result := e.TryExec(v.node(), write+"/second"); !strings.Contains(strings.ToLower(result.Output()), "quota exceeded") {
		e.T.Errorf("writing past the limit of claim %s gave: %s", v.claim, result.Output())
	}
}
