package pods

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"time"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/helperpod/podspec"
	"local-path-provisioner/internal/kube"
)

const (
	// announceWithin bounds the time for which the log of a running helper may be out of reach.
	announceWithin = 30 * time.Second
	announceEvery  = 500 * time.Millisecond
)

// StreamPort returns where an export or an import listens. Only a helper that shares its node's network can need a spare
// port, so only then is the log read.
func (h *Helper) StreamPort(ctx context.Context, verb wire.Verb) int {
	if !h.Spec.HostNetwork {
		return wire.TransferPort
	}
	progress, _ := h.TransferProgress(ctx, verb) // A helper that has the usual port prints nothing.
	return cmp.Or(progress.Port, wire.TransferPort)
}

// Announcement waits for the first progress that a helper prints, which has its key and its port.
func (h *Helper) Announcement(ctx context.Context, verb wire.Verb) (wire.Progress, error) {
	for since := time.Now(); ; {
		progress, err := h.TransferProgress(ctx, verb)
		if err == nil || time.Since(since) > announceWithin {
			return progress, err
		}
		if err := kube.Pause(ctx, announceEvery); err != nil {
			return progress, err
		}
	}
}

// TransferProgress returns the last progress that a step has printed.
func (h *Helper) TransferProgress(ctx context.Context, verb wire.Verb) (progress wire.Progress, err error) {
	output, err := h.Tail(ctx, podspec.Step{Container: podspec.ContainerOf(verb)})
	if err != nil {
		return progress, err
	}
	if err := json.Unmarshal([]byte(wire.LastWith(output, wire.TransferPrefix)), &progress); err != nil {
		return progress, fmt.Errorf("helper pod %s has printed no key: %w", h.Name, err)
	}
	return progress, nil
}
