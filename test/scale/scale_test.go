//go:build scale

// Package scale measures the controller on a real control plane with simulated nodes. Run it with `make scale`.
package scale

import (
	"flag"
	"fmt"
	"os"
	"testing"
	"text/tabwriter"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/test/kit"
	"local-path-provisioner/test/scrape"
)

var (
	nodes   = flag.Int("nodes", 1000, "simulated nodes")
	volumes = flag.Int("volumes", 10000, "volumes to make")

	residentMode = flag.Bool("resident", false, "use resident helpers")
	capacity     = flag.Bool("capacity", false, "publish each node's capacity")
)

const (
	// CPU per volume is compared between the first and the last of these steps.
	steps = 10
	// claimsInFlight is the same at every size, so that steps are comparable.
	claimsInFlight = 100
	calls          = "local_path_api_requests_total"
)

// The targets that docs/reference/performance.md states.
const (
	maxWorkingSet         = 150 // MiB
	maxResidentWorkingSet = 200
	maxCPUGrowth          = 1.5
	maxRestart            = 10 * time.Second
)

func TestMain(m *testing.M) { kit.Main(m) }

func TestScale(t *testing.T) {
	if *nodes < 1 || *volumes < steps {
		t.Fatalf("this needs at least one node and %d volumes", steps)
	}
	e := kit.Exclusive(t)
	e.Abandon()
	simulateNodes(e, *nodes)
	options, mostMemory := []kit.Option{kit.WithoutLeaderElection()}, float64(maxWorkingSet)
	if *residentMode {
		options, mostMemory = append(options, kit.WithResident()), maxResidentWorkingSet
	}
	if *capacity {
		options = append(options, withCapacity(e)...)
	}
	bound, published := watchClaims(e), watchCapacity(e)
	e.Install(options...)

	perStep := *volumes / steps
	var cpuPerVolume []float64
	for step := range steps {
		start, cpu := time.Now(), cpuSeconds(e)
		provision(e, bound, step*perStep, perStep)
		e.AwaitNoHelpers()
		cpuPerVolume = append(cpuPerVolume, 1000*(cpuSeconds(e)-cpu)/float64(perStep))
		t.Logf("%d volumes: %.0f a second, %.2f ms of CPU each, %s resident",
			(step+1)*perStep, float64(perStep)/time.Since(start).Seconds(), cpuPerVolume[step], resident(e))
	}
	memory, size := resident(e), workingSet(e)
	writes := e.Metrics().Sum(calls) - e.Metrics().Sum(calls, "method=GET") - e.Metrics().Sum(calls, "method=WATCH")
	restart := restartToFirstClaim(e, bound, steps*perStep)

	table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	fmt.Fprintf(table, "\nwith %d volumes on %d nodes\n", steps*perStep, *nodes)
	restarted := workingSet(e)
	fmt.Fprintf(table, "working set\t%.1f MiB (%s resident)\n", size, memory)
	fmt.Fprintf(table, "working set after a restart\t%.1f MiB (%s resident)\n", restarted, resident(e))
	fmt.Fprintf(table, "CPU per volume, first %d\t%.2f ms\n", perStep, cpuPerVolume[0])
	fmt.Fprintf(table, "CPU per volume, last %d\t%.2f ms (%.2f times)\n", perStep, cpuPerVolume[steps-1], cpuPerVolume[steps-1]/cpuPerVolume[0])
	fmt.Fprintf(table, "API writes per volume\t%.2f\n", writes/float64(steps*perStep))
	fmt.Fprintf(table, "capacity objects\t%d, with %.2f changes per volume\n", published.made.Load(), float64(published.changed.Load())/float64(steps*perStep))
	fmt.Fprintf(table, "resident helpers\t%d\n", len(e.Residents()))
	fmt.Fprintf(table, "restart to first new claim Bound, pod start included\t%.1f s\n\n", restart.Seconds())
	e.Must(table.Flush())

	if max(size, restarted) > mostMemory {
		t.Errorf("missed a target: the working set is above %g MiB", mostMemory)
	}
	if made := int(published.made.Load()); *capacity && made < *nodes {
		t.Errorf("only %d nodes have their capacity published", made)
	}
	if cpuPerVolume[steps-1] > maxCPUGrowth*cpuPerVolume[0] {
		t.Errorf("missed a target: the CPU per volume grew more than %g times", maxCPUGrowth)
	}
	if restart > maxRestart {
		t.Errorf("missed a target: the restart took more than %s", maxRestart)
	}
}

func workingSet(e *kit.Env) float64 {
	used, err := scrape.Container(e.Ctx, e.Client, &e.Controllers()[0])
	e.Must(err)
	return used.WorkingSet
}

func cpuSeconds(e *kit.Env) float64 { return e.Metrics().Sum("process_cpu_seconds_total") }

func resident(e *kit.Env) string {
	return fmt.Sprintf("%.1f MiB", e.Metrics().Sum("process_resident_memory_bytes")/(1<<20))
}

func claim(e *kit.Env, number int) *corev1.PersistentVolumeClaim {
	return e.NewClaim(fmt.Sprint("data-database-", number), kit.On(nodeName(number%*nodes)))
}

func provision(e *kit.Env, bound *boundClaims, first, count int) {
	group, ctx := errgroup.WithContext(e.Ctx)
	group.SetLimit(claimsInFlight)
	for number := first; number < first+count; number++ {
		group.Go(func() error {
			made, err := e.Client.CoreV1().PersistentVolumeClaims(e.Namespace).Create(ctx, claim(e, number), metav1.CreateOptions{})
			if err != nil {
				return err
			}
			_, err = bound.await(ctx, made.Name)
			return err
		})
	}
	e.Must(group.Wait())
}

func restartToFirstClaim(e *kit.Env, bound *boundClaims, number int) time.Duration {
	e.KillController()
	waiting, err := e.Client.CoreV1().PersistentVolumeClaims(e.Namespace).Create(e.Ctx, claim(e, number), metav1.CreateOptions{})
	e.Must(err)
	start := time.Now()
	e.StartController()
	at, err := bound.await(e.Ctx, waiting.Name)
	e.Must(err)
	return at.Sub(start)
}
