package node

import (
	"context"
	"fmt"
	"io"
	"os"
	"path"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/resident"
	"local-path-provisioner/internal/node/standby"
	"local-path-provisioner/internal/node/transfer"
)

// serve returns once the mount of a base path has changed.
func serve(bases []string, standbys bool, out io.Writer) error {
	listener, err := transfer.Listen(fmt.Sprint(":", wire.ResidentPort))
	if err != nil {
		return err
	}
	settings := resident.Settings{
		Bases: bases, HostRoot: wire.HostRoot, ControllersFile: wire.ControllersFile, Log: out, Builtin: runInProcess,
		// Every pod has this in memory, so a full disk stops no job.
		Scratch: "/dev/shm",
	}
	watchdog := newStep()
	watchdog.out = os.Stderr
	if standbys {
		// This process pauses pods, so its watchdog has a container of its own.
		limitMemory()
		standby.ReleaseMemoryWhenIdle()
		settings.Standbys = &standby.Node{Network: transfer.TCP, Proc: path.Join(wire.HostRoot, "proc"), Freezer: watchdog.freezer(), Log: out}
	} else if _, err := os.Stat(wire.NodeRun); err == nil {
		go func() { watchdog.tellOfThaw(nil, watchdog.watchdog()) }()
	}
	return resident.Serve(listener, settings)
}

func runInProcess(ctx context.Context, verb wire.Verb, getenv func(string) string, out io.Writer) error {
	c := Container{Getenv: getenv, Out: out, HostRoot: wire.HostRoot, RequestFile: getenv(wire.EnvRequestFile), MessageFile: getenv(wire.EnvMessageFile)}
	return c.Run(ctx, verb)
}
