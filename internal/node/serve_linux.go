package node

import (
	"context"
	"fmt"
	"io"
	"net"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/resident"
)

// serve returns once the mount of a base path has changed.
func serve(bases []string, out io.Writer) error {
	listener, err := (&net.ListenConfig{KeepAliveConfig: wire.KeepAlive}).Listen(context.Background(), "tcp", fmt.Sprint(":", wire.ResidentPort))
	if err != nil {
		return err
	}
	return resident.Serve(listener, resident.Settings{
		Bases: bases, HostRoot: wire.HostRoot, ControllersFile: wire.ControllersFile, Log: out, Builtin: runInProcess,
		// Every pod has this in memory, so a full disk stops no job.
		Scratch: "/dev/shm",
	})
}

func runInProcess(ctx context.Context, verb wire.Verb, getenv func(string) string, out io.Writer) error {
	s := step{ctx: ctx, getenv: getenv, out: out, hostRoot: wire.HostRoot, requestFile: getenv(wire.EnvRequestFile), messageFile: getenv(wire.EnvMessageFile)}
	script, isScript := map[wire.Verb]func(step) error{wire.Create: step.create, wire.Delete: step.delete}[verb]
	if !isScript {
		if err := s.readRequest(); err != nil {
			return err
		}
		return s.run(verb)
	}
	if err := s.aimAt(getenv(wire.EnvBase), getenv(wire.EnvDir)); err != nil {
		return err
	}
	return script(s)
}
