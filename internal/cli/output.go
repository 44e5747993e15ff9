package cli

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"
	"sigs.k8s.io/yaml"

	"local-path-provisioner/internal/admin"
)

const (
	formatWide = "wide"
	formatJSON = "json"
	formatYAML = "yaml"
)

// format is the flag -o.
type format struct {
	value   string
	allowed []string
}

func outputFlag(cmd *cobra.Command, allowed ...string) *format {
	f := &format{allowed: allowed}
	cmd.Flags().VarP(f, "output", "o", "output format: "+strings.Join(allowed, ", "))
	_ = cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions(allowed, cobra.ShellCompDirectiveNoFileComp))
	return f
}

func (f *format) String() string { return f.value }

func (*format) Type() string { return "format" }

func (f *format) Set(value string) error {
	if !slices.Contains(f.allowed, value) {
		return fmt.Errorf("must be one of %s", strings.Join(f.allowed, ", "))
	}
	f.value = value
	return nil
}

func (f *format) structured() bool { return f.value == formatJSON || f.value == formatYAML }

// encode writes JSON if that was asked for, and else YAML.
func (f *format) encode(out io.Writer, value any) error {
	if f.value == formatJSON {
		encoder := json.NewEncoder(out)
		encoder.SetIndent("", "    ")
		return encoder.Encode(value)
	}
	text, err := yaml.Marshal(value)
	if err == nil {
		_, err = out.Write(text)
	}
	return err
}

// items gives scripts the shape that they know from kubectl, also when there are none.
func items[T any](rows []T) map[string]any {
	return map[string]any{"items": append([]T{}, rows...)}
}

// objectList is what kubectl can apply.
func objectList(objects []any) map[string]any {
	return map[string]any{"apiVersion": "v1", "kind": "List", "items": objects}
}

type column[T any] struct {
	title string
	shown bool
	cell  func(T) string
}

// list prints rows as f asks. With none, a table gives way to a note.
func list[T any](c *console, f *format, rows []T, columns []column[T], none string) error {
	if f.structured() {
		return f.encode(c.out, items(rows))
	}
	if len(rows) == 0 {
		c.Note("%s", none)
		return nil
	}
	columns = slices.DeleteFunc(columns, func(col column[T]) bool { return !col.shown })
	table := tabwriter.NewWriter(c.out, 0, 0, 3, ' ', 0)
	line := func(text func(column[T]) string) {
		cells := make([]string, len(columns))
		for i, col := range columns {
			cells[i] = cmp.Or(printable(text(col)), "<none>")
		}
		_, _ = fmt.Fprintln(table, strings.Join(cells, "\t")) // Flush reports it.
	}
	line(func(col column[T]) string { return col.title })
	for _, row := range rows {
		line(func(col column[T]) string { return col.cell(row) })
	}
	return table.Flush()
}

func size(bytes int64) string { return admin.Size(bytes) }

func age(since time.Time) string { return duration.HumanDuration(time.Since(since)) }

// bar shows a share, which for a volume without a limit may be above 100%.
func bar(used, of int64) string {
	const width = 10
	share := float64(used) / float64(max(of, 1))
	filled := int(min(share, 1)*width + 0.5)
	return fmt.Sprintf("[%s%s] %.0f%%", strings.Repeat("#", filled), strings.Repeat(".", width-filled), share*100)
}
