package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/kube"
)

const actionDoctor task.Action = "doctor"

const nodesAtOnce = 8

// offers says what a clone or an export of a busy volume gets on a disk.
var offers = map[wire.Detection]string{
	wire.ByExtents: "instant copies: they share blocks, and a pause reads no data",
	wire.ByTimes:   "copies with pauses that grow with the changed files; XFS with reflinks, or btrfs, would give instant copies",
	wire.ByContent: "copies with pauses that grow with the whole volume, since its filesystem does not show what has changed",
}

func (e Exam) tryNodes(ctx context.Context, classes []soundClass) {
	const check = "nodes"
	list, err := e.Client.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		e.cannotCheck(check, err)
		return
	}
	nodes := slices.DeleteFunc(list.Items, func(node corev1.Node) bool {
		return e.Node != "" && node.Name != e.Node || kube.Windows(&node) || len(allBases(classes, &node)) == 0
	})
	if len(nodes) == 0 {
		e.tell(Failed, check, strings.TrimSpace("no node "+e.Node)+" has a path for volumes", e.Install.HowToEditConfig())
	}
	toTry := slices.DeleteFunc(slices.Clone(classes), func(c soundClass) bool {
		reason := c.whyNoTrial(e.Install.Namespace)
		return reason != "" && e.tell(Skipped, "class "+c.Name, "no volume is tried, since "+reason, "")
	})
	var group errgroup.Group
	group.SetLimit(nodesAtOnce)
	for i := range nodes {
		group.Go(func() error {
			if ctx.Err() == nil && e.checkNode(ctx, &nodes[i], allBases(classes, &nodes[i])) {
				e.tryClasses(ctx, &nodes[i], toTry)
				e.tellMode(ctx, nodes[i].Name)
			}
			return nil
		})
	}
	_ = group.Wait() // Failures are findings.
}

func allBases(classes []soundClass, node *corev1.Node) []string {
	var bases []string
	for _, c := range classes {
		bases = append(bases, c.basesOn(node)...)
	}
	slices.Sort(bases)
	return slices.Compact(bases)
}

func (e Exam) tellNotReady(node string) {
	e.tell(Failed, "node "+node, "it is not Ready", "bring it back; `kubectl describe node "+node+"` says what is wrong")
}

// checkNode runs our own image on the node, and looks at its disks.
func (e Exam) checkNode(ctx context.Context, node *corev1.Node, bases []string) bool {
	check := "node " + node.Name
	if !kube.Ready(node) {
		e.tellNotReady(node.Name)
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, e.Timeout)
	defer cancel()
	result, err := e.Runner.Run(ctx, task.Observe(actionDoctor, wire.Survey, node.Name, task.Listings(nil, bases...)[0], 0), nil)
	if errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("a helper did not finish in %s", e.Timeout)
	}
	if err != nil {
		return e.tell(Failed, check, err.Error(), e.fixFor(err, fmt.Sprintf(
			"see that %s is this product's image, and look at `kubectl -n %s get events`", e.Install.OwnImage, e.Install.Namespace)))
	}
	for _, base := range result.Report.Bases {
		space := fmt.Sprintf("%s has %s free of %s", base.Path, humanize.IBytes(uint64(base.FreeBytes)), humanize.IBytes(uint64(base.TotalBytes)))
		switch {
		case base.Error != "":
			e.tell(Failed, check, base.Path+": "+base.Error, "make it a directory, or configure another path")
		case base.FreeBytes < base.TotalBytes/10:
			e.tell(Warning, check, space, "`disks` shows what takes the space")
		default:
			e.tell(OK, check, space, "")
		}
		if base.Error == "" && base.Changes != "" {
			e.tell(OK, check, base.Path+" offers "+offers[base.Changes], "")
		}
	}
	return true
}

// tryClasses tries one of each set of classes that would do the same on this node.
func (e Exam) tryClasses(ctx context.Context, node *corev1.Node, classes []soundClass) {
	tried := map[string]bool{}
	for _, c := range classes {
		bases := c.basesOn(node)
		kind := fmt.Sprint(bases, c.EnforceSize, c.RequireBase, c.NodeAffinityKey)
		if len(bases) == 0 || tried[kind] || ctx.Err() != nil {
			continue
		}
		tried[kind] = true
		check := "node " + node.Name
		if err := newTrial(e, node.Name, c.Name).run(ctx); err != nil {
			e.tell(Failed, check, fmt.Sprintf("class %s: %v", c.Name, err), e.fixFor(err, fmt.Sprintf(
				"remove that cause on the node, or in the paths and scripts (%s)", e.Install.HowToEditConfig())))
		} else {
			e.tell(OK, check, "made, mounted, wrote to and removed a volume of class "+c.Name, "")
		}
	}
}

func (e Exam) fixFor(err error, otherwise string) string {
	if strings.Contains(err.Error(), "cannot pull image") {
		return "put the helper image where the node can pull it, or name another in helperPod.yaml (" + e.Install.HowToEditConfig() + ")"
	}
	return otherwise
}
