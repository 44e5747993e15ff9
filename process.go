package main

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
	"local-path-provisioner/internal/election"
	"local-path-provisioner/internal/events"
	"local-path-provisioner/internal/footprint"
	"local-path-provisioner/internal/health"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/metrics"
	"local-path-provisioner/internal/options"
	"local-path-provisioner/internal/podspec"
	"local-path-provisioner/internal/reconcile"
)

// process is what lasts as long as the controller runs, whether it leads or stands by.
type process struct {
	flags    options.Start
	log      logrus.FieldLogger
	identity string
	client   kubernetes.Interface
	events   events.Recorder
	metrics  *metrics.Metrics
	status   health.Status
	install  podspec.Install

	config atomic.Pointer[config.Version]
	// reloads tells, under the key "", that config has changed.
	reloads reconcile.Signals
}

// runController works until ctx ends. It fails only on what an admin must mend: an API server that is away is waited for.
func runController(ctx context.Context, flags options.Start, log logrus.FieldLogger) error {
	footprint.Configure()
	host, _ := os.Hostname()
	name := cmp.Or(os.Getenv("POD_NAME"), host)
	p := &process{flags: flags, log: log, identity: name + "_" + uuid.NewString(), metrics: metrics.New(version)}
	log.WithFields(logrus.Fields{"version": version, "provisioner": flags.ProvisionerName, "identity": p.identity}).Info("Starting")

	p.status.Await("the config")
	if flags.HealthPort != 0 {
		stop, err := health.Serve(ctx, flags.HealthPort, p.status.Handler(p.metrics.Handler()), log)
		if err != nil {
			return err
		}
		defer stop()
	}
	access, err := p.connect()
	if err != nil {
		return err
	}
	p.events = events.Start(ctx, p.client, flags.ProvisionerName, log)
	self, err := p.findSelf(ctx, name)
	if err != nil {
		return err
	}
	if err := p.followConfig(ctx, self); err != nil {
		return err
	}
	return p.campaign(ctx, access)
}

func (p *process) connect() (*rest.Config, error) {
	access, err := kube.Config(p.flags.Kubeconfig)
	if err != nil {
		return nil, err
	}
	access.QPS, access.Burst, access.UserAgent = p.flags.QPS, p.flags.Burst, podspec.Binary+"/"+version
	access.Wrap(p.metrics.CountRequests)
	p.client, err = kubernetes.NewForConfig(access)
	return access, err
}

func (p *process) findSelf(ctx context.Context, name string) (*corev1.Pod, error) {
	self, err := kube.Persist(ctx, p.log, "read the controller's own pod", func(ctx context.Context) (*corev1.Pod, error) {
		return kube.OwnPod(ctx, p.client, name, p.flags.Namespace)
	})
	if err != nil {
		return nil, err
	}
	p.install = podspec.Install{
		Provisioner: p.flags.ProvisionerName, Namespace: p.flags.Namespace, ServiceAccount: p.flags.ServiceAccount,
		HelperImage: p.flags.HelperImage, AllowQuotas: p.flags.AllowQuotas,
	}
	if self != nil {
		p.install = p.install.WithController(self.Spec)
	} else {
		p.log.WithField("pod", name).Info("The controller's own pod is not to be found, so helpers need an image from --helper-image or the template")
	}
	return self, nil
}

// followConfig loads the config, and from then on keeps the last good one in force.
func (p *process) followConfig(ctx context.Context, self *corev1.Pod) error {
	source := config.Source{
		Client: p.client, Namespace: p.flags.Namespace, ConfigMapName: p.flags.ConfigMapName, Self: self,
		ConfigFlag: p.flags.Config, TemplateFile: p.flags.HelperPodFile, MountPath: os.Getenv("CONFIG_MOUNT_PATH"),
		AllowUnsafeTemplate: p.flags.AllowUnsafeTemplate,
	}
	first, err := kube.Persist(ctx, p.log, "read the config", func(ctx context.Context) (*config.Version, error) {
		loaded, err := source.Load(ctx)
		if problems, bad := errors.AsType[config.Problems](err); bad {
			err = kube.FatalError{Err: errors.New(strings.Join(problems, "\n"))}
		} else if apierrors.IsNotFound(err) {
			p.status.Await("ConfigMap " + p.flags.ConfigMapName)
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

func (p *process) acceptConfig(version *config.Version, changes []string) {
	if p.config.Swap(version) != nil && len(changes) == 0 {
		changes = []string{"nothing in force has changed"}
	}
	p.metrics.ConfigValid.Set(1)
	for _, warning := range version.Warnings {
		p.log.Warn(warning)
	}
	for _, change := range changes {
		p.log.Info("Config reloaded: " + change)
	}
	p.reloads.Notify("")
}

func (p *process) rejectConfig(cm *corev1.ConfigMap, err error) {
	const maxMessage = 2000
	p.metrics.ConfigValid.Set(0)
	message := "the edit is rejected, and the last good config stays in force: " + err.Error()
	if cm == nil {
		p.log.Warn(message)
		return
	}
	p.events.Warn(cm, events.ConfigRejected, strings.ToValidUTF8(message[:min(len(message), maxMessage)], ""))
}

// campaign runs one term for good or, with leader election, one each time that this replica wins.
func (p *process) campaign(ctx context.Context, access *rest.Config) error {
	if !p.flags.LeaderElect {
		p.lead(ctx)
		return nil
	}
	own := rest.CopyConfig(access)
	own.QPS, own.Burst, own.Timeout = rest.DefaultQPS, rest.DefaultBurst, election.RequestTimeout
	client, err := kubernetes.NewForConfig(own)
	if err != nil {
		return err
	}
	vote := election.Election{Client: client, Namespace: p.flags.Namespace, Name: podspec.Slug(p.flags.ProvisionerName), Identity: p.identity, Log: p.log}
	permitted, err := kube.Persist(ctx, p.log, "check the right to the lease", vote.Permitted)
	if err != nil {
		return err
	}
	if !permitted {
		// Every step is safe when controllers overlap; they only repeat each other's work.
		p.log.Errorf("Missing permission: get, create and update on leases in %s; working without leader election", p.flags.Namespace)
		p.lead(ctx)
		return nil
	}
	p.status.Ready()
	return vote.Run(ctx, p.lead)
}
