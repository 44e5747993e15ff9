//go:build movebench

package movebench

import (
	"os"
	"time"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/test/kit"
)

// markingScript leaves a file at its start and at its end. Told to stop, it first waits for the file may-end.
const markingScript = `touch /out/started
trap 'touch /out/stopping; until [ -e /out/may-end ]; do sleep 0.1; done; touch /out/ended; exit' TERM
sleep 86400 & wait`

// workload is a StatefulSet on the claim "db".
type workload struct {
	*kit.Env
	began time.Time
}

// startWorkload takes the lines with which its script begins.
func startWorkload(e *kit.Env, lines string) workload {
	pod := e.NewPod("db", "db", lines+markingScript, kit.AsRoot, kit.MountHost(e.Shared, "/out", corev1.HostPathDirectoryOrCreate))
	pod.Spec.TerminationGracePeriodSeconds = new(int64(600))
	e.Apply(e.NewStatefulSet(map[string]string{"app": "db"}, pod))
	w := workload{Env: e}
	w.began = w.awaitMark("started", time.Time{})
	return w
}

func (w workload) awaitMark(name string, after time.Time) (at time.Time) {
	// A pre-copy can take longer than a test usually waits.
	w.AwaitWithin(20*time.Minute, "the workload's file "+name, func() error {
		info, err := os.Stat(kit.SharedPath(w.Shared + "/" + name))
		if err != nil {
			return err
		}
		at = info.ModTime()
		return kit.Expect(at.After(after), "it is from before")
	})
	return at
}

// downtimeOf runs an admin's command, and returns the time from the end of one pod to the start of the next.
// It calls lastWork once the pod has been told to stop.
func (w workload) downtimeOf(lastWork func(), args ...string) time.Duration {
	command := w.Command(kit.Binary(), append(args, "-n", w.Namespace, "--yes", "--provisioner-name", w.Provisioner)...)
	command.Stdout, command.Stderr = w.T.Output(), w.T.Output()
	w.Must(command.Start())
	w.awaitMark("stopping", w.began)
	lastWork()
	w.WriteFile(kit.Node2, w.Shared+"/may-end", "")
	ended := w.awaitMark("ended", w.began)
	downtime := w.awaitMark("started", ended).Sub(ended)
	w.Must(command.Wait())
	return downtime
}
