package main

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
)

type samples []time.Duration

func (s samples) median() time.Duration {
	sorted := slices.Sorted(slices.Values(s))
	return (sorted[(len(s)-1)/2] + sorted[len(s)/2]) / 2
}

func (s samples) String() string {
	if len(s) == 1 {
		return seconds(s[0])
	}
	return fmt.Sprintf("%s (%.3g to %.3g)", seconds(s.median()), slices.Min(s).Seconds(), slices.Max(s).Seconds())
}

func seconds(d time.Duration) string { return fmt.Sprintf("%.3g s", d.Seconds()) }

// The targets that docs/reference/performance.md states.
const (
	maxRatio        = 1.25
	maxWorkingSet   = 40 // MiB
	maxDelaySeconds = 2

	// With resident helpers, one claim may take either so long, or so many times the floor.
	quickEnough           = 150 * time.Millisecond
	maxResidentRatio      = 2.5
	maxResidentBurstRatio = 1.5
	maxExtraPodSeconds    = 1.2
	maxHelperWorkingSet   = 15 // MiB
	maxHelperMillicores   = 1
)

// report holds the rows of two tables, and the targets that were missed.
type report struct {
	times, facts []string
	missed       []error
}

// time returns the ratio of the medians.
func (r *report) time(measure string, product, floor samples) float64 {
	ratio := float64(product.median()) / float64(floor.median())
	r.times = append(r.times, fmt.Sprintf("%s\t%s\t%s\t%.2f", measure, product, floor, ratio))
	return ratio
}

// timeWithTarget is time for a measure that must stay near its floor, unless it is quick enough anyway.
func (r *report) timeWithTarget(measure string, product, floor samples, most float64) {
	if ratio := r.time(measure, product, floor); product.median() > quickEnough {
		r.target(measure+", as a ratio to the floor", ratio, most)
	}
}

func (r *report) target(measure string, value, most float64) {
	if value > most {
		r.missed = append(r.missed, fmt.Errorf("missed a target: %s is %.3g, and should be at most %g", measure, value, most))
	}
}

func (r *report) fact(measure, value string) { r.facts = append(r.facts, measure+"\t"+value) }

func (r *report) print(out io.Writer) error {
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	if len(r.times) > 0 {
		fmt.Fprintf(table, "\nMEASURE\tMEDIAN (RANGE)\tFLOOR\tRATIO\n%s\n", strings.Join(r.times, "\n"))
	}
	if len(r.facts) > 0 {
		fmt.Fprintf(table, "\n%s\n", strings.Join(r.facts, "\n"))
	}
	return table.Flush()
}
