// Package doctor checks an install from outside, and says how to fix what it finds.
package doctor

import (
	"context"
	"errors"
	"strings"
	"time"

	"k8s.io/client-go/kubernetes"

	"local-path-provisioner/config"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/cli/install"
	"local-path-provisioner/internal/kube"
)

// Status is a check's outcome.
type Status string

// Only Failed makes the exam fail.
const (
	OK      Status = "ok"
	Warning Status = "warning"
	Skipped Status = "skipped"
	Failed  Status = "FAILED"
)

// Finding is the outcome of one check.
type Finding struct {
	Check  string `json:"check"`
	Status Status `json:"status"`
	Detail string `json:"detail"`
	Fix    string `json:"mend,omitempty"`
}

// Exam is one run of all checks.
type Exam struct {
	Client kubernetes.Interface
	// Snapshots is nil if the install has them switched off.
	Snapshots kube.SnapshotClient
	Install   install.Install
	Version   func() (*config.Version, error)
	Runner    task.Runner
	// Report gets each finding as it is made, from several goroutines.
	Report func(Finding)

	// Node and Class, if set, leave out the others.
	Node, Class string
	// Timeout bounds each step on a node.
	Timeout time.Duration
}

// Run checks the install and, if that could work, tries it on the nodes.
func (e Exam) Run(ctx context.Context) {
	sound := e.checkController(ctx)
	sound = e.checkPermissions(ctx) && sound
	version := e.checkConfig()
	if version == nil {
		e.tell(Skipped, "volumes", "classes, helpers and nodes cannot be checked without a config", "")
		return
	}
	e.checkSnapshots(ctx)
	e.checkStrayClasses(ctx)
	classes := e.checkClasses(ctx, version.Config)
	e.checkPinnedPods(ctx, classes)
	admitted := e.checkAdmission(ctx, version)
	if admitted {
		// This needs no controller, and matters most when something is wrong.
		e.checkDisks(ctx, version.Config)
	}
	e.checkStandbys(ctx, version.Config, admitted)
	if !admitted || !sound || len(classes) == 0 {
		e.tell(Skipped, "volumes", "nodes are tried once the above is fixed", "")
		return
	}
	e.tryNodes(ctx, classes)
}

// tell reports a finding, and returns whether the check passed.
func (e Exam) tell(status Status, check, detail, fix string) bool {
	e.Report(Finding{Check: check, Status: status, Detail: detail, Fix: fix})
	return status != Failed
}

// cannotCheck is for a failure of the doctor's own request.
func (e Exam) cannotCheck(check string, err error) {
	e.tell(Failed, check, err.Error(), "run doctor as a cluster admin, with the API server in reach")
}

func (e Exam) checkConfig() *config.Version {
	const check = "config"
	version, err := e.Version()
	if problems, ok := errors.AsType[config.Problems](err); ok {
		e.tell(Failed, check, strings.Join(problems, "\n"), e.Install.HowToEditConfig())
		return nil
	} else if err != nil {
		e.tell(Failed, check, err.Error(), "apply the manifest or chart again, or point --configmap-name at the right ConfigMap")
		return nil
	}
	for _, warning := range version.Warnings {
		e.tell(Warning, check, warning, e.Install.HowToEditConfig())
	}
	e.tell(OK, check, "volumes go to "+strings.Join(version.Config.BasePaths(), ", "), "")
	return version
}
