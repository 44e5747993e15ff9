package restic

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"runtime"
	"sync"
	"sync/atomic"
)

// File describes a snapshot that is to hold one file.
type File struct {
	Name, Host string
	// Tags must have no comma.
	Tags []string
}

// Save stores what write gives. Unless that returns nil, no snapshot is made.
//
// restic takes the end of its input for the end of the file. So it is killed before its input is closed, also if we are.
func (r *Repository) Save(ctx context.Context, file File, write func(io.Writer) error) (Summary, error) {
	args := []string{"backup", "--json", "--quiet", "--retry-lock=30m", "--stdin", "--stdin-filename=" + file.Name, "--host=" + file.Host}
	for _, tag := range file.Tags {
		args = append(args, "--tag="+tag)
	}
	var out bytes.Buffer
	p := r.prepare(ctx, args...)
	p.Stdout, p.Cancel = &out, func() error { return p.Process.Kill() }
	// The kernel takes the thread that starts a process for its parent.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	dieWithParent(p.Cmd)
	stdin, err := p.StdinPipe()
	if err != nil {
		return Summary{}, err
	}
	if err := p.Start(); err != nil {
		return Summary{}, err
	}
	in := &input{to: stdin}
	if err := write(in); err != nil && !in.refused.Load() {
		_ = p.Process.Kill() // It fails only for a process that has ended.
		_ = p.Wait()
		r.unlockAfterKill(ctx)
		return Summary{}, err
	}
	// If restic has refused its input, it is ending by itself, and knows the cause.
	_ = stdin.Close()
	if err := p.explain(ctx, p.Wait()); err != nil {
		return Summary{}, err
	}
	summary := summaryIn(out.Bytes())
	if written := in.bytes.Load(); summary.ID == "" || summary.Bytes != written || in.refused.Load() {
		return Summary{}, fmt.Errorf("restic has confirmed %d of %d bytes, as snapshot %q", summary.Bytes, written, summary.ID)
	}
	return summary, nil
}

// unlockAfterKill outlasts an interrupt. If it fails, the lock holds up a prune until it is stale.
func (r *Repository) unlockAfterKill(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), stopWithin)
	defer cancel()
	_ = r.Unlock(ctx)
}

// input is restic's. A write may still be going on when its caller has given up.
type input struct {
	to      io.Writer
	bytes   atomic.Int64
	refused atomic.Bool
}

func (in *input) Write(data []byte) (int, error) {
	n, err := in.to.Write(data)
	in.bytes.Add(int64(n))
	if err != nil {
		in.refused.Store(true)
	}
	return n, err
}

func summaryIn(output []byte) Summary {
	for line := range bytes.Lines(output) {
		var summary Summary
		if json.Unmarshal(line, &summary) == nil && summary.ID != "" {
			return summary
		}
	}
	return Summary{}
}

// Dump reads a snapshot's file, which restic checks against its hashes. The reader gives io.EOF only if all was right.
// It uses no cache, so that it shows what the repository itself has.
func (r *Repository) Dump(ctx context.Context, id, path string) (io.ReadCloser, error) {
	ctx, stop := context.WithCancel(ctx)
	p := r.prepare(ctx, "dump", "--no-lock", "--no-cache", "--", id, path)
	p.Cancel = func() error { return p.Process.Kill() }
	stdout, err := p.StdoutPipe()
	if err == nil {
		err = p.Start()
	}
	if err != nil {
		stop()
		return nil, err
	}
	return &dump{from: stdout, stop: stop, wait: sync.OnceValue(func() error { return p.explain(ctx, p.Wait()) })}, nil
}

type dump struct {
	from  io.Reader
	ended bool
	stop  func()
	wait  func() error
}

func (d *dump) Read(buffer []byte) (n int, err error) {
	if !d.ended {
		if n, err = d.from.Read(buffer); !errors.Is(err, io.EOF) {
			return n, err
		}
		d.ended = true
	}
	if err := d.wait(); err != nil {
		return n, err
	}
	return n, io.EOF
}

// Close ends restic, if that has more to give.
func (d *dump) Close() error {
	d.stop()
	_ = d.wait() // Read has told of any failure that matters.
	return nil
}
