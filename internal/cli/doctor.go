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
a small volume on each node. Each failure comes with its fix. The exit status is 1 if any check failed.`,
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
	if output.structured() {
		if err := output.encode(s.out, items(findings)); err != nil {
			return err
		}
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
