package node

import (
	"context"
	"fmt"
	"io"

	"local-path-provisioner/internal/api/wire"
)

// Container is what a helper pod gives a step, for a caller that runs the step in its own process.
type Container struct {
	// These stand for the places of the same names in wire.
	RequestFile, MessageFile, PeerFile string
	HostRoot, SourceRoot, NodeProc     string
	NodeCgroups, NodeRun               string

	Getenv func(string) string
	Out    io.Writer
	// Network is TCP if it is nil.
	Network wire.Network
}

// Run does what `volume VERB` does in a helper pod.
func (c Container) Run(ctx context.Context, verb wire.Verb) error {
	s := step{
		requestFile: c.RequestFile, messageFile: c.MessageFile, peerFile: c.PeerFile,
		hostRoot: c.HostRoot, sourceRoot: c.SourceRoot, nodeProc: c.NodeProc, cgroups: c.NodeCgroups, runDir: c.NodeRun,
		ctx: ctx, getenv: c.Getenv, out: c.Out, network: c.Network, listen: fmt.Sprint(":", wire.TransferPort),
	}
	script, isScript := map[wire.Verb]func(step) error{wire.Create: step.create, wire.Delete: step.delete}[verb]
	if !isScript {
		if err := s.readRequest(); err != nil {
			return err
		}
		return s.run(verb)
	}
	if err := s.aimAt(c.Getenv(wire.EnvBase), c.Getenv(wire.EnvDir)); err != nil {
		return err
	}
	return script(s)
}
