//go:build linux

package resident

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/rpc"
	"net/rpc/jsonrpc"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"local-path-provisioner/internal/api/wire"
	tt "local-path-provisioner/internal/node/fstree/treetest"
)

// helper is a running server with one base path, and a controller's connection to it.
type helper struct {
	*testing.T
	*rpc.Client
	base, controllers, address, key string
	// ended gets what Serve returns.
	ended chan error
}

func serve(t *testing.T) *helper {
	t.Helper()
	dir := t.TempDir()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	tt.Must(t, err)
	t.Cleanup(func() { listener.Close() })
	h := &helper{T: t, base: dir + "/base", controllers: dir + "/controllers", address: listener.Addr().String(), ended: make(chan error, 1)}
	tt.Must(t, os.Mkdir(h.base, 0o755))
	logged, log := io.Pipe()
	go func() {
		h.ended <- Serve(listener, Settings{
			Bases: []string{h.base}, HostRoot: "/", ControllersFile: h.controllers, Scratch: dir, Log: log,
			Builtin: func(_ context.Context, verb wire.Verb, getenv func(string) string, out io.Writer) error {
				request, err := os.ReadFile(getenv(wire.EnvRequestFile))
				fmt.Fprintf(out, "%s %s", verb, request)
				return err
			},
		})
	}()
	line, err := bufio.NewReader(logged).ReadString('\n')
	tt.Must(t, err)
	go func() { _, _ = io.Copy(io.Discard, logged) }()
	h.key = strings.TrimSpace(strings.TrimPrefix(line, wire.KeyPrefix))
	h.Client = h.connect(true)
	return h
}

// connect makes a new controller, which replaces the last if it is trusted.
func (h *helper) connect(trusted bool) *rpc.Client {
	identity, err := wire.NewIdentity()
	tt.Must(h.T, err)
	if trusted {
		tt.Must(h.T, os.WriteFile(h.controllers, []byte(identity.Key), 0o600))
	}
	conn, err := tls.Dial("tcp", h.address, identity.TLS(func(key string) bool { return key == h.key }))
	tt.Must(h.T, err)
	h.Cleanup(func() { conn.Close() })
	return jsonrpc.NewClient(conn)
}

func (h *helper) tell(method wire.Method, argument any) error {
	return h.Call(string(method), argument, &struct{}{})
}

func (h *helper) script(id string, scripts ...string) wire.Job {
	job := wire.Job{ID: id, Name: id, Base: h.base}
	for _, script := range scripts {
		job.Steps = append(job.Steps, wire.JobStep{Command: []string{"/bin/sh", "-c", script}, Env: map[string]string{"VOL_BASE": h.base}})
	}
	return job
}

func (h *helper) run(job wire.Job) wire.JobStatus {
	h.Helper()
	tt.Must(h.T, h.tell(wire.StartJob, job))
	return h.await(job.ID)
}

func (h *helper) await(id string) wire.JobStatus {
	h.Helper()
	for jobs := (wire.Jobs{}); ; {
		since := jobs.Revision
		jobs = wire.Jobs{}
		tt.Must(h.T, h.Call(string(wire.WatchJobs), since, &jobs))
		if i := slices.IndexFunc(jobs.Changed, func(job wire.JobStatus) bool { return job.ID == id && job.Ended }); i >= 0 {
			return jobs.Changed[i]
		}
	}
}

func TestJobEndsAtItsFirstFailureAndQuotesIt(t *testing.T) {
	h := serve(t)
	got := h.run(h.script("a", `printf done >"$`+wire.EnvMessageFile+`"`, `seq 5000; echo "$VOL_BASE" >&2; exit 3`, `mkdir "$VOL_BASE/third"`)).Exits
	if len(got) != 2 || got[0] != (wire.Exit{Message: "done"}) || got[1].Code != 3 {
		t.Fatalf("the exits are %+v", got)
	}
	if said := got[1].Message; len(said) != tailBytes || !strings.HasSuffix(said, "5000\n"+h.base+"\n") {
		t.Errorf("the message is %q", said)
	}
}

func TestBuiltinStepGetsItsOwnRequest(t *testing.T) {
	h := serve(t)
	request := strings.Repeat("x", 2*tailBytes)
	for _, verb := range []wire.Verb{wire.Survey, wire.Verify} {
		id := string(verb)
		h.run(wire.Job{ID: id, Name: id, Request: request, Steps: []wire.JobStep{{Verb: verb}}})
		var output string
		if tt.Must(t, h.Call(string(wire.JobOutput), id, &output)); output != id+" "+request {
			t.Errorf("the report of %s has %d bytes", verb, len(output))
		}
	}
}

func TestNameIsFreeOnlyForWhoeverReplacesAnEndedJob(t *testing.T) {
	h := serve(t)
	tt.Must(t, h.tell(wire.StartJob, h.script("a", "sleep 600")))
	next := h.script("b", "true")
	next.Name, next.Replaces = "a", "a"
	tt.WantError(t, h.tell(wire.StartJob, next), "already")
	// A slow job holds up no other.
	h.run(h.script("beside", "true"))
	tt.Must(t, h.tell(wire.StopJob, "a"))
	if stopped := h.await("a"); !stopped.Stopped || stopped.Exits[0].Code == 0 {
		t.Errorf("the stopped job is %+v", stopped)
	}
	next.Replaces = ""
	tt.WantError(t, h.tell(wire.StartJob, next), "already")
	next.Replaces = "a"
	h.run(next)
}

func TestOnlyTheCurrentControllerGivesWorkAndFindsTheEarlierOnesJobs(t *testing.T) {
	h := serve(t)
	h.run(h.script("a", "true"))
	forbidden := h.script("b", `mkdir "$VOL_BASE/ran"`)
	if h.connect(false).Call(string(wire.StartJob), forbidden, &struct{}{}) == nil {
		t.Error("a stranger's job was taken")
	}
	next := h.connect(true)
	if h.tell(wire.StartJob, forbidden) == nil {
		t.Error("the earlier controller's job was taken")
	}
	var jobs wire.Jobs
	if tt.Must(t, next.Call(string(wire.WatchJobs), 0, &jobs)); !slices.Equal(jobs.IDs, []string{"a"}) || !jobs.Changed[0].Ended {
		t.Errorf("the next controller finds %+v", jobs)
	}
}

func TestMarkIsOnDiskBeforeTheFirstStepAndUntilItIsRemoved(t *testing.T) {
	h := serve(t)
	job := h.script("a", `test -s "$VOL_BASE/`+wire.MetadataDir+`/id.unfinished"`)
	job.Unfinished = &wire.Unfinished{Base: h.base, ID: "id", Directory: "db", Task: "{}"}
	if exit := h.run(job).Exits[0]; exit.Code != 0 {
		t.Errorf("the step did not find the mark: %+v", exit)
	}
	var seen wire.Bases
	tt.Must(t, h.Call(string(wire.LookAtBases), []string{h.base, h.base + "-missing"}, &seen))
	if !slices.Equal(seen.Unfinished, []wire.Unfinished{*job.Unfinished}) || !slices.Equal(seen.Missing, []string{h.base + "-missing"}) {
		t.Errorf("it sees %+v", seen)
	}
	tt.Must(t, h.tell(wire.UnmarkUnfinished, job.Unfinished))
	if left, _ := filepath.Glob(h.base + "/*"); len(left) > 0 {
		t.Errorf("%q is left", left)
	}
}

func TestHelperWritesNothingAndEndsOnceItsBaseIsAnotherDirectory(t *testing.T) {
	h := serve(t)
	elsewhere := h.script("elsewhere", "true")
	elsewhere.Base = t.TempDir()
	if exit := h.run(elsewhere).Exits[0]; !strings.Contains(exit.Message, "has not mounted") {
		t.Errorf("a job in another base ends with %+v", exit)
	}
	h.run(h.script("before", "true"))
	tt.Must(t, os.Rename(h.base, h.base+"-old"))
	tt.Must(t, os.Mkdir(h.base, 0o755))
	// It is refused if the helper has already noticed.
	_ = h.tell(wire.StartJob, h.script("after", `mkdir "$VOL_BASE/ran"`))
	tt.Must(t, <-h.ended)
	if ran, _ := filepath.Glob(h.base + "*/ran"); len(ran) > 0 {
		t.Errorf("the job made %q", ran)
	}
}

func TestOnlyABaseThatDoesNotExistIsRefusedAsMissing(t *testing.T) {
	root := tt.New(t, "present/")
	for base, want := range map[string]wire.RefusalKind{"/present": "", "/absent": wire.Missing} {
		err := newDisks(root, nil).check(base)
		if refusal, _ := errors.AsType[wire.RefusalError](err); err == nil || refusal.Kind != want {
			t.Errorf("%s gives %v, want the refusal %q", base, err, want)
		}
	}
}
