// Package admin is what the admin's commands have in common: a session with one install, and a view of its cluster.
// The packages below it hold each command's rules. Package cli has the flags and the printing.
package admin

import (
	"context"

	"github.com/sirupsen/logrus"
	storagev1 "k8s.io/api/storage/v1"
	utilrand "k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/kubernetes"

	"local-path-provisioner/config"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/copies"
	"local-path-provisioner/internal/kube"
)

// What the helpers of the admin's commands are labelled with.
const (
	ActionUsage   task.Action = "usage"
	ActionScan    task.Action = "scan"
	ActionRestore task.Action = "restore"
	ActionRemove  task.Action = "remove"
)

// Console tells the admin what is going on. It is safe for use by many goroutines.
type Console interface {
	// Note prints a line that is not part of the command's result.
	Note(format string, args ...any)
	// Busy shows a status until done is called.
	Busy(status func() string) (done func())
	// Logger is for code that the controller shares, whose warnings the admin should see too.
	Logger() logrus.FieldLogger
}

// Session is one command's view of one install.
type Session struct {
	Console
	Client kubernetes.Interface
	// Snapshots is nil if the install has them switched off.
	Snapshots kube.SnapshotClient
	// Namespace is that of -n, or else of the context.
	Namespace string

	// These are as the controller was started.
	Provisioner, CapacityProvisioner string
	AllowQuotas, AllowPause          bool

	// Version and Runner wait until they are needed, so that listing works under a broken config.
	Version func() (*config.Version, error)
	Runner  func() (task.Runner, error)
	// Classes lists the StorageClasses that name the install.
	Classes func(context.Context) ([]storagev1.StorageClass, error)
	// Operations lists what the helpers of every provisioner are doing.
	Operations func(context.Context) (task.Store, error)
}

// Run implements task.Runner. It gives the task a name of its own, so that two admins do not take over each other's helpers.
func (s *Session) Run(ctx context.Context, t task.Task, guard *task.Guard) (task.Result, error) {
	runner, err := s.Runner()
	if err != nil {
		return task.Result{}, err
	}
	t.Subject += "-" + utilrand.String(5)
	t.About = t.Volume.Ref()
	return runner.Run(ctx, t, guard)
}

// In returns a session like this one for another namespace.
func (s *Session) In(namespace string) *Session {
	other := *s
	other.Namespace = namespace
	return &other
}

// Finder returns what asks the nodes for a volume's copies.
func (s *Session) Finder(inv *Inventory) (copies.Finder, error) {
	version, err := s.Version()
	if err != nil {
		return copies.Finder{}, err
	}
	return copies.Finder{Cache: inv.Cache, Config: version.Config, Runner: s, For: "admin"}, nil
}

// Bound returns the volume of a claim that is bound.
func (s *Session) Bound(ctx context.Context, inv *Inventory, claim volume.Claim) (kube.Bound, error) {
	version, err := s.Version()
	if err != nil {
		return kube.Bound{}, err
	}
	return inv.Cache.Bound(ctx, s.Client, version.Config, claim)
}
