// Package loop holds what the control loops have in common: their view of the cluster, and their work queue.
package loop

import (
	"github.com/sirupsen/logrus"
	"k8s.io/client-go/kubernetes"

	"local-path-provisioner/config"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/controller/metrics"
	"local-path-provisioner/internal/copies"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/kube/events"
)

// Env is how a control loop reads the cluster, acts on it and its nodes, and tells what it has done.
type Env struct {
	Client     kubernetes.Interface
	Cache      *kube.Cache
	Config     func() *config.Version
	Runner     task.Runner
	Operations task.Store
	Events     events.Recorder
	Metrics    *metrics.Metrics
	Log        logrus.FieldLogger
}

// Finder returns a finder whose helpers are named after a subject.
func (e Env) Finder(subject string) copies.Finder {
	return copies.Finder{Cache: e.Cache, Config: e.Config().Config, Runner: e.Runner, For: subject}
}
