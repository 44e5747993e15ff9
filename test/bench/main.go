// Command bench times a StorageClass from outside, against the floor that the same cluster sets for its kind of helper.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"
)

type options struct {
	class, image                         string
	controllerNamespace, controller      string
	clusterScript                        string
	parts                                []string
	samples, burst, rounds, queue, stuck int
	idle, patience                       time.Duration
}

type part struct {
	name string
	run  func(*bench, context.Context) error
}

func parts() []part {
	return []part{
		{"one", (*bench).one},
		{"burst", (*bench).burstOfClaims},
		{"pods", (*bench).burstOfPods},
		{"idle", (*bench).idleCost},
		{"queue", (*bench).queueOnOneNode},
		{"dead", (*bench).deadNode},
	}
}

func parseOptions() (options, error) {
	var o options
	var names []string
	for _, part := range parts() {
		names = append(names, part.name)
	}
	flag.StringVar(&o.class, "class", "local-path", "the StorageClass to measure")
	flag.StringVar(&o.image, "image", "busybox:stable", "an image with sh, mkdir and sleep")
	flag.StringVar(&o.controllerNamespace, "controller-namespace", "local-path-storage", "the provisioner's namespace")
	flag.StringVar(&o.controller, "controller", "app=local-path-provisioner", "label selector of the provisioner's pods, for API calls and memory")
	flag.StringVar(&o.clusterScript, "cluster", "", "path of test/cluster/cluster; without it no node is powered off")
	flag.IntVar(&o.samples, "samples", 20, "samples of one claim")
	flag.IntVar(&o.burst, "burst", 100, "claims at once")
	flag.IntVar(&o.rounds, "rounds", 3, "bursts of claims, each after one for the floor")
	flag.IntVar(&o.queue, "queue", 500, "claims queued on one node")
	flag.IntVar(&o.stuck, "stuck", 200, "operations on a node without power")
	flag.DurationVar(&o.idle, "idle", 30*time.Second, "how long to count an idle controller's API calls")
	flag.DurationVar(&o.patience, "patience", 10*time.Minute, "the longest wait for any one step")
	only := flag.String("only", strings.Join(names, ","), "the parts to run")
	flag.Parse()

	o.parts = strings.Split(*only, ",")
	for _, name := range o.parts {
		if !slices.Contains(names, name) {
			return o, fmt.Errorf("-only: %q is not one of %s", name, strings.Join(names, ", "))
		}
	}
	if min(o.samples, o.burst, o.rounds, o.queue, o.stuck) < 1 {
		return o, errors.New("-samples, -burst, -rounds, -queue and -stuck must be at least 1")
	}
	return o, nil
}

func run() (err error) {
	o, err := parseOptions()
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	b, err := connect(ctx, o)
	if err != nil {
		return err
	}
	defer func() {
		err = errors.Join(err, b.report.print(os.Stdout), b.cleanUp(), errors.Join(b.report.missed...))
	}()
	if err := b.warmUp(ctx); err != nil {
		return err
	}
	for _, part := range parts() {
		if slices.Contains(o.parts, part.name) {
			if err := part.run(b, ctx); err != nil {
				return fmt.Errorf("%s: %w", part.name, err)
			}
		}
	}
	return nil
}

func progress(format string, args ...any) {
	fmt.Fprintln(os.Stderr, time.Now().Format(time.TimeOnly), fmt.Sprintf(format, args...))
}

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}
