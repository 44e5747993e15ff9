// Package controller starts the controller: it connects, follows the config, takes part in the election and runs the
// control loops, each of which is a package below this one.
package controller

import (
	"cmp"
	"context"
	"errors"
	"os"
	"strings"
	"sync/atomic"

	"github.com/google/uuid"
	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"local-path-provisioner/config"
	"local-path-provisioner/internal/api/options"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/controller/metrics"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/kube/events"
)

// Process is what lasts as long as the controller runs, whether it leads or stands by.
type Process struct {
	Flags  options.Start
	Log    logrus.FieldLogger
	Client kubernetes.Interface
	// Snapshots is nil where they are switched off.
	Snapshots kube.SnapshotClient
	Events    events.Recorder
	Metrics   *metrics.Metrics
	// Self is the pod that the controller runs in, or nil.
	Self *corev1.Pod
	// Config holds the last good config.
	Config atomic.Pointer[config.Version]

	identity string
	access   *rest.Config
	status   readiness
	gate     writeGate
	// worthRetrying holds a value if failed work is worth another try, and forbidden if the API server has refused a request.
	worthRetrying, forbidden chan struct{}
}

// Start returns once the config is loaded. It fails only on what an admin must fix: an API server that is away is waited for.
// What it starts runs until ctx ends.
func Start(ctx context.Context, flags options.Start, version string, log logrus.FieldLogger) (*Process, error) {
	tuneMemory()
	host, _ := os.Hostname()
	name := cmp.Or(os.Getenv("POD_NAME"), host)
	p := &Process{Flags: flags, Log: log, Metrics: metrics.New(version), identity: name + "_" + uuid.NewString()}
	p.worthRetrying, p.forbidden = make(chan struct{}, 1), make(chan struct{}, 1)
	log.WithFields(logrus.Fields{"version": version, "provisioner": flags.ProvisionerName, "identity": p.identity}).Info("Starting")

	p.status.await("the config")
	if flags.HealthPort != 0 {
		if err := serve(ctx, flags.HealthPort, p.status.handler(p.Metrics.Handler()), log); err != nil {
			return nil, err
		}
	}
	if err := p.connect(version); err != nil {
		return nil, err
	}
	go p.followPermissions(ctx)
	p.Events = events.Start(ctx, p.Client, flags.ProvisionerName, log)
	if err := p.findSelf(ctx, name); err != nil {
		return nil, err
	}
	return p, p.followConfig(ctx)
}

func (p *Process) connect(version string) (err error) {
	if p.access, err = kube.Config(p.Flags.Kubeconfig); err != nil {
		return err
	}
	p.access.QPS, p.access.Burst, p.access.UserAgent = p.Flags.QPS, p.Flags.Burst, task.Binary+"/"+version
	p.access.Wrap(p.Metrics.CountRequests)
	gated := rest.CopyConfig(p.access)
	gated.Wrap(p.gate.wrap)
	gated.Wrap(p.noticeRefusals)
	gated.Wrap(kube.RelistAfterOutage)
	if p.Client, err = kubernetes.NewForConfig(gated); err != nil || !p.Flags.Snapshots {
		return err
	}
	p.Snapshots, err = kube.NewSnapshotClient(gated)
	return err
}

func (p *Process) findSelf(ctx context.Context, name string) (err error) {
	p.Self, err = kube.Persist(ctx, p.Log, "read the controller's own pod", func(ctx context.Context) (*corev1.Pod, error) {
		return kube.OwnPod(ctx, p.Client, name, p.Flags.Namespace)
	})
	if err == nil && p.Self == nil {
		p.Log.WithField("pod", name).Info("The controller's own pod is not to be found, so helpers need an image from --helper-image or the template")
	}
	return err
}

// followConfig loads the config, and from then on keeps the last good one in force.
func (p *Process) followConfig(ctx context.Context) error {
	source := p.Flags.ConfigSource(p.Self, os.Getenv)
	source.Client = p.Client
	first, err := kube.Persist(ctx, p.Log, "read the config", func(ctx context.Context) (*config.Version, error) {
		loaded, err := source.Load(ctx)
		if problems, bad := errors.AsType[config.Problems](err); bad {
			err = kube.FatalError{Err: errors.New(strings.Join(problems, "\n"))}
		} else if apierrors.IsNotFound(err) {
			p.status.await("ConfigMap " + p.Flags.ConfigMapName)
		}
		return loaded, err
	})
	if err != nil {
		return err
	}
	p.acceptConfig(first, nil)
	go source.Watch(ctx, first, p.acceptConfig, p.rejectConfig)
	return nil
}

func (p *Process) acceptConfig(version *config.Version, changes []string) {
	if p.Config.Swap(version) != nil && len(changes) == 0 {
		changes = []string{"nothing in force has changed"}
	}
	p.Metrics.ConfigValid.Set(1)
	for _, warning := range version.Warnings {
		p.Log.Warn(warning)
	}
	for _, change := range changes {
		p.Log.Info("Config reloaded: " + change)
	}
	kube.Offer(p.worthRetrying, struct{}{})
}

func (p *Process) rejectConfig(cm *corev1.ConfigMap, err error) {
	const maxMessage = 2000
	p.Metrics.ConfigValid.Set(0)
	message := "the edit is rejected, and the last good config stays in force: " + err.Error()
	if cm == nil {
		p.Log.Warn(message)
		return
	}
	p.Events.Warn(cm, events.ConfigRejected, strings.ToValidUTF8(message[:min(len(message), maxMessage)], ""))
}

// Lead calls lead once or, with leader election, each time that this replica wins the lease of that name.
func (p *Process) Lead(ctx context.Context, lease string, lead func(context.Context)) error {
	if !p.Flags.LeaderElect {
		lead(ctx)
		return nil
	}
	own := rest.CopyConfig(p.access)
	own.QPS, own.Burst, own.Timeout = rest.DefaultQPS, rest.DefaultBurst, leaseRequestTimeout
	client, err := kubernetes.NewForConfig(own)
	if err != nil {
		return err
	}
	vote := election{Client: client, Namespace: p.Flags.Namespace, Name: lease, Identity: p.identity, Log: p.Log, Gate: &p.gate}
	permitted, err := kube.Persist(ctx, p.Log, "check the permissions on the lease", vote.Permitted)
	if err != nil {
		return err
	}
	if !permitted {
		// Every step is safe when controllers overlap; they only repeat each other's work.
		p.Log.Errorf("Missing permission: get, create and update on leases in %s; working without leader election", p.Flags.Namespace)
		lead(ctx)
		return nil
	}
	p.status.ready()
	return vote.Run(ctx, lead)
}

// Elected reports whether this replica leads by a lease, so that no other is at work.
func (p *Process) Elected() bool { return p.gate.held.Load() != nil }
