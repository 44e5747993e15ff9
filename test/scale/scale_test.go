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
)

var (
	nodes   = flag.Int("nodes", 1000, "simulated nodes")
	volumes = flag.Int("volumes", 10000, "volumes to make")
)

const (
	// CPU per volume is compared between the first and the last of these steps.
	steps = 10
	// claimsInFlight is the same at every size, so that steps are comparable.
	claimsInFlight = 100
)

func TestMain(m *testing.M) { kit.Main(m) }

func TestScale(t *testing.T) {
	if *nodes < 1 || *volumes < steps {
		t.Fatalf("this needs at least one node and %d volumes", steps)
	}
	e := kit.Exclusive(t)
	e.Abandon()
	simulateNodes(e, *nodes)
	e.Install(kit.WithoutLeaderElection())
	bound := watchClaims(e)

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
	memory := resident(e)
	restart := restartToFirstClaim(e, bound, steps*perStep)

	table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	fmt.Fprintf(table, "\nwith %d volumes on %d nodes\n", steps*perStep, *nodes)
	fmt.Fprintf(table, "resident memory\t%s\n", memory)
	fmt.Fprintf(table, "resident memory after a restart\t%s\n", resident(e))
	fmt.Fprintf(table, "CPU per volume, first %d\t%.2f ms\n", perStep, cpuPerVolume[0])
	fmt.Fprintf(table, "CPU per volume, last %d\t%.2f ms (%.2f times)\n", perStep, cpuPerVolume[steps-1], cpuPerVolume[steps-1]/cpuPerVolume[0])
	fmt.Fprintf(table, "restart to first new claim Bound, pod start included\t%.1f s\n\n", restart.Seconds())
	e.Must(table.Flush())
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
