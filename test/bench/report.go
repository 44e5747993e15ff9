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
	return fmt.Sprintf("%s (%.2f to %.2f)", seconds(s.median()), slices.Min(s).Seconds(), slices.Max(s).Seconds())
}

func seconds(d time.Duration) string { return fmt.Sprintf("%.2f s", d.Seconds()) }

// report holds the rows of two tables.
type report struct{ times, facts []string }

func (r *report) time(measure string, product, floor samples) {
	r.times = append(r.times, fmt.Sprintf("%s\t%s\t%s\t%.2f", measure, product, floor, float64(product.median())/float64(floor.median())))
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
