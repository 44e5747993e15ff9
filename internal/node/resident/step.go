//go:build linux

package resident

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path"
	"strings"
	"sync"
	"syscall"
	"time"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/usage"
)

const (
	// tailBytes is as much of a failed step's output as the kubelet would quote, and messageBytes as much as it reads of a message.
	tailBytes    = 2 << 10
	messageBytes = 4 << 10
	// strayOutputFor is how long the processes that a script leaves behind may keep its output open.
	strayOutputFor = 100 * time.Millisecond
)

// runner runs a step as a container would.
type runner struct {
	Settings
	disks *disks
}

// step returns the error that its exit stands for, if any.
func (r runner) step(ctx context.Context, job wire.Job, index int, output *tail) (wire.Exit, error) {
	step := job.Steps[index]
	// The report of these is their whole output.
	output.reset(step.Verb == wire.Survey || step.Verb == wire.Verify)
	var message string
	err := r.prepare(ctx, job, index == 0)
	if err == nil {
		message, err = r.run(ctx, job, step, output)
	}
	if err == nil {
		if message == "" && job.Unfinished != nil && step.Command != nil {
			message = freeSpaceMessage(job)
		}
		return wire.Exit{Message: message}, nil
	}
	code := 1
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		code = exitCode(exit)
	} else {
		_, _ = fmt.Fprintln(output, err)
	}
	if message == "" {
		message = output.String()
	}
	return wire.Exit{Code: int32(code), Message: message}, err
}

// exitCode tells of a signal as a shell does.
func exitCode(exit *exec.ExitError) int {
	if code := exit.ExitCode(); code >= 0 {
		return code
	}
	return 128 + int(exit.Sys().(syscall.WaitStatus).Signal())
}

// freeSpaceMessage answers for a user's setup script as `volume create` would.
func freeSpaceMessage(job wire.Job) string {
	var request wire.Request
	_ = json.Unmarshal([]byte(job.Request), &request) // Every controller reads the answer to an empty one.
	return wire.Result{FreeBytes: usage.FreeBytes(job.Base)}.MessageFor(request)
}

func (r runner) prepare(ctx context.Context, job wire.Job, first bool) error {
	var err error
	switch {
	case first && job.Unfinished != nil:
		err = r.disks.mark(*job.Unfinished)
	case job.Base != "":
		err = r.disks.check(job.Base)
	}
	if err != nil {
		return err
	}
	return ctx.Err()
}

// run returns what the step wrote to its message file.
func (r runner) run(ctx context.Context, job wire.Job, step wire.JobStep, output io.Writer) (string, error) {
	scratch, err := os.MkdirTemp(r.Scratch, "job-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(scratch)
	env := map[string]string{wire.EnvRequestFile: path.Join(scratch, "request"), wire.EnvMessageFile: path.Join(scratch, "message")}
	maps.Copy(env, step.Env)
	if err := os.WriteFile(env[wire.EnvRequestFile], []byte(job.Request), 0o644); err != nil {
		return "", err
	}
	getenv := func(name string) string { return cmp.Or(env[name], os.Getenv(name)) }
	if step.Command == nil {
		err = r.Builtin(ctx, step.Verb, getenv, output)
	} else {
		variables := os.Environ()
		for name := range env {
			variables = append(variables, name+"="+getenv(name))
		}
		err = runCommand(ctx, step.Command, variables, io.MultiWriter(output, r.Log))
	}
	message, _ := os.ReadFile(env[wire.EnvMessageFile])
	return string(message[:min(len(message), messageBytes)]), err
}

// runCommand ends the command's children with it, as the end of a container would.
func runCommand(ctx context.Context, words, variables []string, output io.Writer) error {
	command := exec.CommandContext(ctx, words[0], words[1:]...)
	command.Env, command.Stdout, command.Stderr = variables, output, output
	command.SysProcAttr, command.WaitDelay = &syscall.SysProcAttr{Setpgid: true}, strayOutputFor
	killGroup := func() error { return syscall.Kill(-command.Process.Pid, syscall.SIGKILL) }
	command.Cancel = killGroup
	if err := command.Start(); err != nil {
		return err
	}
	err := command.Wait()
	if err := killGroup(); err == nil {
		reapGroup(command.Process.Pid)
	}
	if errors.Is(err, exec.ErrWaitDelay) {
		return nil
	}
	return err
}

// reapGroup waits for the processes that a script has left. As its container's first process, the helper inherits them.
func reapGroup(group int) {
	for {
		_, err := syscall.Wait4(-group, nil, 0, nil)
		if err != nil && !errors.Is(err, syscall.EINTR) {
			return
		}
	}
}

// tail keeps the end of a step's output, or all of it.
type tail struct {
	mu    sync.Mutex
	text  []byte
	whole bool
}

func (t *tail) reset(whole bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.text, t.whole = nil, whole
}

func (t *tail) Write(data []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.text = append(t.text, data...)
	if !t.whole && len(t.text) > tailBytes {
		t.text = append(t.text[:0], t.text[len(t.text)-tailBytes:]...)
	}
	return len(data), nil
}

func (t *tail) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return strings.ToValidUTF8(string(t.text), "?")
}
