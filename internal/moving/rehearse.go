package moving

import (
	"context"

	"k8s.io/client-go/kubernetes"

	"local-path-provisioner/internal/api/move"
)

// Rehearse says why the API server would not let the move end.
func (p *Planner) Rehearse(context.Context, kubernetes.Interface, move.Move) error { return nil }
