package cli

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"local-path-provisioner/internal/cli/doctor"
)

func (c *connection) doctorCommand() *cobra.Command {
	var exam doctor.Exam
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check the install, and try a small volume on each node",
		Long: `Check the controller, its config, classes, permissions, Pod Security and helper image, and then make, mount and remove
a small volume on each node. Each failure comes with its fix. The exit status is 1 if any check failed.
It ends with what is switched off, and with the claims that have no snapshot, standby or backup. Those are no failures.`,
		Example: `  local-path-provisioner doctor
  local-path-provisioner doctor --node worker-1 -o json`,
		Args: cobra.NoArgs,
	}
	output := outputFlag(cmd, formatJSON, formatYAML)
	cmd.Flags().StringVar(&exam.Node, "node", "", "try only this node")
	cmd.Flags().StringVar(&exam.Class, "class", "", "check and try only this StorageClass")
	cmd.Flags().DurationVar(&exam.Timeout, "timeout", 2*time.Minute, "how long each step on a node may take")
	return c.attach(cmd, func(ctx context.Context, s *session, _ []string) error {
		exam.Client, exam.Install, exam.Version, exam.Runner = s.Client, s.install, s.Version, s
		exam.Snapshots = s.Snapshots
		return examine(ctx, s, exam, output)
	})
}

func examine(ctx context.Context, s *session, exam doctor.Exam, output *format) error {
	var mu sync.Mutex
	var findings []doctor.Finding
	failed := 0
	exam.Report = func(f doctor.Finding) {
		mu.Lock()
		defer mu.Unlock()
		findings = append(findings, f)
		if f.Status == doctor.Failed {
			failed++
		}
		if !output.structured() {
			s.say("%s", wordFinding(f))
		}
	}
	done := s.Busy(func() string { return "checking" })
	exam.Run(ctx)
	done()
	if err := s.endExam(ctx, exam, findings, output); err != nil {
		return err
	}
	if failed > 0 {
		return fmt.Errorf("%d of %d checks failed", failed, len(findings))
	}
	return ctx.Err()
}

func wordFinding(f doctor.Finding) string {
	lines := strings.Split(f.Check+": "+f.Detail, "\n")
	if f.Fix != "" {
		lines = append(lines, "Fix: "+f.Fix)
	}
	for i := range lines {
		lines[i] = printable(lines[i])
	}
	return fmt.Sprintf("%-9s%s", f.Status, strings.Join(lines, "\n         "))
}

// endExam prints the summary, and the findings too if they have waited for the end.
func (s *session) endExam(ctx context.Context, exam doctor.Exam, findings []doctor.Finding, output *format) error {
	summary, known := s.summarize(ctx, exam)
	if output.structured() {
		report := items(findings)
		if known {
			report["summary"] = summary
		}
		return output.encode(s.out, report)
	}
	if !known {
		return nil
	}
	return s.printSummary(summary)
}

// summarize only warns of a failure, since the summary is no check.
func (s *session) summarize(ctx context.Context, exam doctor.Exam) (summary doctor.Summary, known bool) {
	summary, err := exam.Summarize(ctx)
	if err != nil && ctx.Err() == nil {
		s.Note("Warning: what is switched off, and which claims lack a copy, cannot be told: %v", err)
	}
	return summary, err == nil
}

func (s *session) printSummary(summary doctor.Summary) error {
	s.say("")
	if len(summary.Off) == 0 {
		s.say("Nothing is switched off.")
	} else if err := list(s.console, &format{}, summary.Off, featureColumns(), ""); err != nil {
		return err
	}
	if summary.Claims == 0 {
		return nil
	}
	s.say("")
	tell := func(what string, claims []string) {
		if len(claims) == 0 {
			s.say("Every claim has a %s.", what)
		} else {
			s.say("Claims with no %s (%d of %d): %s", what, len(claims), summary.Claims, someOf(claims, 10))
		}
	}
	tell("snapshot", summary.NoSnapshot)
	tell("standby", summary.NoStandby)
	tell("backup", summary.NoBackup)
	return nil
}

func featureColumns() []column[doctor.Feature] {
	return []column[doctor.Feature]{
		{"SWITCHED-OFF", true, func(f doctor.Feature) string {
			if len(f.Classes) == 0 {
				return f.Name
			}
			return f.Name + " (" + someOf(f.Classes, 3) + ")"
		}},
		{"CHART-VALUE", true, func(f doctor.Feature) string { return f.ChartValue }},
		{"WITHOUT-HELM", true, func(f doctor.Feature) string { return f.Manifest }},
	}
}

// someOf keeps a line short in a cluster of any size.
func someOf(names []string, most int) string {
	if len(names) <= most {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more in -o json", strings.Join(names[:most], ", "), len(names)-most)
}
