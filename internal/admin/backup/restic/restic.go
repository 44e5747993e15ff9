// Package restic runs the program of that name. It knows nothing of claims.
package restic

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"

	"local-path-provisioner/internal/api/wire"
)

// What restic's exit codes say, from its release 0.17 on.
var (
	ErrNoRepository = errors.New("there is no restic repository at that address")
	ErrLocked       = errors.New("the repository is locked")
)

const (
	exitNoRepository = 10
	exitLocked       = 11

	// stopWithin is how long an interrupted restic gets to remove its lock.
	stopWithin = 10 * time.Second
)

// Repository is the one that an environment names.
type Repository struct {
	program string
	env     []string
}

// Open finds restic. It does not yet reach for the repository.
func Open(env []string) (*Repository, error) {
	program, err := exec.LookPath("restic")
	if err != nil {
		return nil, errors.New("restic is not on PATH; install its release 0.17 or a later one, from https://restic.net")
	}
	// RESTIC_HOST would hide the snapshots of other hosts.
	return &Repository{program: program, env: without(env, "RESTIC_HOST")}, nil
}

// Snapshot is one entry of the repository.
type Snapshot struct {
	ID      string    `json:"id"`
	Time    time.Time `json:"time"`
	Host    string    `json:"hostname"`
	Paths   []string  `json:"paths"`
	Tags    []string  `json:"tags"`
	Summary Summary   `json:"summary"`
}

// Summary is what restic says at the end of a backup.
type Summary struct {
	// ID is empty in the summary that a Snapshot has.
	ID    string `json:"snapshot_id"`
	Bytes int64  `json:"total_bytes_processed"`
	// Added is by how much the repository has grown.
	Added int64 `json:"data_added_packed"`
}

// Init makes the repository.
func (r *Repository) Init(ctx context.Context) error {
	_, err := r.output(ctx, "init")
	return err
}

// Unlock removes the locks of processes that have died: at once for this host's, and after 30 minutes for any other's.
func (r *Repository) Unlock(ctx context.Context) error {
	_, err := r.output(ctx, "unlock")
	return err
}

// CheckWritable returns ErrLocked while another process has the repository to itself, as for a prune.
func (r *Repository) CheckWritable(ctx context.Context) error {
	_, err := r.output(ctx, "cat", "config")
	return err
}

// Snapshots lists those that have a tag. It takes no lock, so that it works with credentials that may only read, and after a killed prune.
func (r *Repository) Snapshots(ctx context.Context, tag string) (snapshots []Snapshot, err error) {
	out, err := r.output(ctx, "snapshots", "--json", "--no-lock", "--no-cache", "--tag="+tag)
	if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(out, &snapshots); err != nil {
		return nil, fmt.Errorf("reading restic's list of snapshots: %w", err)
	}
	return snapshots, nil
}

// Forget removes snapshots, and then the data that no other has.
func (r *Repository) Forget(ctx context.Context, ids []string) error {
	_, err := r.output(ctx, append([]string{"forget", "--quiet", "--prune", "--"}, ids...)...)
	return err
}

func (r *Repository) output(ctx context.Context, args ...string) ([]byte, error) {
	var out bytes.Buffer
	p := r.prepare(ctx, args...)
	p.Stdout = &out
	if err := p.explain(ctx, p.Run()); err != nil {
		return nil, err
	}
	return out.Bytes(), nil
}

// process is one run of restic.
type process struct {
	*exec.Cmd
	stderr bytes.Buffer
}

func (r *Repository) prepare(ctx context.Context, args ...string) *process {
	p := &process{Cmd: exec.CommandContext(ctx, r.program, args...)}
	p.Env, p.Stderr, p.WaitDelay = r.env, &p.stderr, stopWithin
	p.Cancel = func() error {
		if err := p.Process.Signal(os.Interrupt); err != nil {
			return p.Process.Kill()
		}
		return nil
	}
	return p
}

// explain takes the error with which the process has ended.
func (p *process) explain(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	said := wire.LastLines(plainText(p.stderr.String()))
	switch p.ProcessState.ExitCode() {
	case exitNoRepository:
		return fmt.Errorf("%w: %s", ErrNoRepository, said)
	case exitLocked:
		return fmt.Errorf("%w: %s", ErrLocked, said)
	}
	return fmt.Errorf("restic %s failed (%w): %s", p.Args[1], err, said)
}

// plainText takes the messages out of the lines that --json has wrapped.
func plainText(stderr string) string {
	var lines []string
	for line := range strings.Lines(stderr) {
		var wrapped struct{ Message string }
		if json.Unmarshal([]byte(line), &wrapped) == nil && wrapped.Message != "" {
			line = wrapped.Message
		}
		lines = append(lines, line)
	}
	return strings.Join(lines, "\n")
}
