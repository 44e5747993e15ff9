package cli

import (
	"fmt"
	"io"
	"sync/atomic"
	"time"
)

// meter follows a stream. Its total is 0 where that is not known.
type meter struct {
	done, total atomic.Int64
	began       atomic.Pointer[time.Time]
}

type countingWriter struct {
	io.Writer
	done *atomic.Int64
}

func (c countingWriter) Write(data []byte) (int, error) {
	n, err := c.Writer.Write(data)
	c.done.Add(int64(n))
	return n, err
}

// Expect implements backup.Meter.
func (m *meter) Expect(total int64) { m.total.Store(total) }

// Counting starts the clock.
func (m *meter) Counting(to io.Writer) io.Writer {
	m.done.Store(0)
	m.began.Store(new(time.Now()))
	return countingWriter{to, &m.done}
}

func (m *meter) String() string {
	began := m.began.Load()
	if began == nil {
		return "once the helper pod has started"
	}
	done := m.done.Load()
	return describeProgress(done, m.total.Load(), float64(done)/time.Since(*began).Seconds())
}

// describeProgress leaves the total out if it is 0, or has proved too small.
func describeProgress(done, total int64, rate float64) string {
	text := size(done)
	if total >= done {
		text = fmt.Sprintf("%s %s/%s", bar(done, total), text, size(total))
	}
	if rate < 1 {
		return text
	}
	text += fmt.Sprintf(" %s/s", size(int64(rate)))
	if total >= done {
		text += fmt.Sprintf(", %s left", time.Duration(float64(total-done)/rate)*time.Second)
	}
	return text
}
