package node

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/resident"
)

// serve returns once the mount of a base path has changed.
func serve(bases []string, out io.Writer) error {
	listener, err := (&net.ListenConfig{KeepAliveConfig: wire.KeepAlive}).Listen(context.Background(), "tcp", fmt.Sprint(":", wire.ResidentPort))
	if err != nil {
		return err
	}
	if _, err := os.Stat(wire.NodeRun); err == nil {
		watchdog := newStep()
		watchdog.out = os.Stderr
		go func() { watchdog.tellOfThaw(nil, watchdog.watchdog()) }()
	}
	return resident.Serve(listener, resident.Settings{
		Bases: bases, HostRoot: wire.HostRoot, ControllersFile: wire.ControllersFile, Log: out, Builtin: runInProcess,
		// Every pod has this in memory, so a full disk stops no job.
		Scratch: "/dev/shm",
	})
}

func runInProcess(ctx context.Context, verb wire.Verb, getenv func(string) string, out io.Writer) error {
	c := Container{Getenv: getenv, Out: out, HostRoot: wire.HostRoot, RequestFile: getenv(wire.EnvRequestFile), MessageFile: getenv(wire.EnvMessageFile)}
	return c.Run(ctx, verb)
}
