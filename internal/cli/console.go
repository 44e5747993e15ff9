package cli

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"
	"golang.org/x/term"
	"k8s.io/apimachinery/pkg/runtime"

	"local-path-provisioner/internal/copies"
)

// console keeps results on standard output, and all else on standard error.
type console struct {
	in        io.Reader
	out, errs io.Writer
	terminal  bool

	mu sync.Mutex
	// statusWidth is the length of the passing line that a terminal shows now.
	statusWidth int
}

func newConsole(cmd *cobra.Command) *console {
	c := &console{in: cmd.InOrStdin(), out: cmd.OutOrStdout(), errs: cmd.ErrOrStderr()}
	if file, ok := c.errs.(*os.File); ok {
		c.terminal = term.IsTerminal(int(file.Fd()))
	}
	return c
}

// say prints a line of the result.
func (c *console) say(format string, args ...any) { c.print(c.out, fmt.Sprintf(format, args...)+"\n") }

// Note prints a line that is not part of the result.
func (c *console) Note(format string, args ...any) {
	c.print(c.errs, fmt.Sprintf(format, args...)+"\n")
}

// Event implements events.Sink, so that the admin hears of a helper's delays.
func (c *console) Event(_ runtime.Object, _, _, message string) { c.Note("%s", message) }

// Logger implements admin.Console.
func (c *console) Logger() logrus.FieldLogger {
	log := logrus.New()
	log.SetOutput(c.errs)
	return log
}

func (c *console) print(to io.Writer, text string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.setStatus("")
	_, _ = io.WriteString(to, text)
}

func (c *console) setStatus(text string) {
	if c.statusWidth > 0 || text != "" {
		_, _ = fmt.Fprintf(c.errs, "\r%*s\r%s", c.statusWidth, "", text)
	}
	c.statusWidth = len(text)
}

// Busy shows what is going on until done is called: in a terminal on one passing line, elsewhere now and then.
func (c *console) Busy(status func() string) (done func()) {
	interval, start := 10*time.Second, time.Now()
	if c.terminal {
		interval = 500 * time.Millisecond
	}
	stop := make(chan struct{})
	var ticker sync.WaitGroup
	ticker.Go(func() {
		for {
			select {
			case <-stop:
				c.print(c.errs, "")
				return
			case <-time.After(interval):
				c.showStatus(fmt.Sprintf("%s (%s)", status(), time.Since(start).Round(time.Second)))
			}
		}
	})
	return func() {
		close(stop)
		ticker.Wait()
	}
}

func (c *console) showStatus(text string) {
	if !c.terminal {
		c.Note("%s", text)
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.setStatus(text)
}

// confirm is true only for the answer "yes". The end of the input is a no.
func (c *console) confirm(ctx context.Context, question string) bool {
	c.print(c.errs, question+` Type "yes" to go on: `)
	answer := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(c.in).ReadString('\n')
		answer <- line
	}()
	select {
	case line := <-answer:
		return strings.EqualFold(strings.TrimSpace(line), "yes")
	case <-ctx.Done():
		return false
	}
}

func printable(name string) string { return copies.Quote(name) }
