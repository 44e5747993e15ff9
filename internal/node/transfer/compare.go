//go:build linux

package transfer

import (
	"math"
	"os"

	"github.com/zeebo/xxh3"
	"golang.org/x/sys/unix"

	"local-path-provisioner/internal/node/changes"
)

// comparison sends the blocks of a file whose sums differ from those in the listing.
type comparison struct {
	*patch
	// data is the file or its new pin.
	data *content
	// suspect has, in order, the ranges that are still to come and must be read.
	suspect []changes.Range
	// done is the end of the last range of data.
	done int64
}

// compare records the file, with its pin and its blocks.
func (p *patch) compare(listed *message) error {
	c := comparison{patch: p, data: p.from, suspect: []changes.Range{{Length: p.stat.Size}}}
	old := p.pins.take(p.theirs.pin)
	if !p.witness.tree.AtRest {
		// What is sent is then read from the pin, so that the two are sure to be equal.
		if pinned, id := p.pins.add(p.from, p.allocated()); pinned != nil {
			defer pinned.Close()
			c.data, listed.pin = pinned, id
		}
	}
	if old != nil {
		defer old.Close()
		c.narrow(old)
	}
	if ranges, known := p.witness.tree.Written.in(&p.stat); known && p.knowsStamps && p.theirs.op == hasFile {
		c.suspect = ranges
		c.prefetch()
	}
	p.recording.add(listed)
	if err := c.data.extents(chunkBytes, c.extent); err != nil {
		return err
	}
	if err := p.reachEnd(); err != nil {
		return err
	}
	return c.freeHole(p.stat.Size)
}

// narrow suspects only what the file no longer shares with its pin. If that cannot be told, all of it stays suspect.
func (c *comparison) narrow(pin *os.File) {
	// Differing flushes too, but btrfs takes two flushes to give its new place to data that it compresses.
	if changes.Flush(c.data.File) != nil {
		return
	}
	if ranges, err := changes.Differing(c.data.File, pin, c.stat.Size); err == nil {
		c.suspect = ranges
		c.prefetch()
	}
}

// prefetch has the disk work on many scattered blocks at once, and on no others. It is only a hint.
func (c *comparison) prefetch() {
	const mostBytes = 256 << 20
	fd, asked := int(c.data.Fd()), int64(0)
	for _, r := range c.suspect {
		start, end := r.Offset-r.Offset%blockBytes, r.End()+-r.End()&(blockBytes-1)
		if asked += end - start; asked > mostBytes {
			return
		}
		_ = unix.Fadvise(fd, start, end-start, unix.FADV_WILLNEED)
	}
	_ = unix.Fadvise(fd, 0, 0, unix.FADV_RANDOM)
}

// freeHole frees what the target takes from the last data up to an offset, if it is known to take too much.
func (c *comparison) freeHole(end int64) error {
	if !c.hasSurplus() || end <= c.done {
		return nil
	}
	return c.change(&message{op: opPunch, offset: c.done, length: end - c.done})
}

// extent takes at most a chunk.
func (c *comparison) extent(offset, length int64) error {
	if err := c.freeHole(offset); err != nil {
		return err
	}
	c.done = offset + length
	// Blocks from start on are read together.
	start := offset
	for at := offset; at < c.done; {
		next := min(c.done, at+blockBytes-at%blockBytes)
		if !c.isSuspect(at, next) {
			if err := c.read(start, at); err != nil {
				return err
			}
			if err := c.keep(at, next); err != nil {
				return err
			}
			start = next
		}
		at = next
	}
	return c.read(start, c.done)
}

func (c *comparison) isSuspect(start, end int64) bool {
	for len(c.suspect) > 0 && c.suspect[0].End() <= start {
		c.suspect = c.suspect[1:]
	}
	return len(c.suspect) > 0 && c.suspect[0].Offset < end
}

// keep is for a block that has not changed. It is read all the same if the listing has it with other bounds.
func (c *comparison) keep(start, end int64) error {
	sum, found, err := c.reach(start, end-start)
	if err != nil {
		return err
	}
	if !found {
		return c.read(start, end)
	}
	c.count.Read.Add(end - start)
	c.recording.add(&message{op: hasBlock, offset: start, length: end - start, sum: sum})
	return nil
}

// read sends each run of blocks that differ.
func (c *comparison) read(offset, end int64) error {
	if end == offset {
		return nil
	}
	data, err := c.data.read(c.buffer[:end-offset], offset)
	if err != nil {
		return err
	}
	c.count.Read.Add(int64(len(data)))
	start := offset
	send := func(end int64) error {
		if end == start {
			return nil
		}
		c.count.Sent.Add(end - start)
		return c.change(&message{op: opWrite, offset: start, data: data[start-offset : end-offset]})
	}
	for at, block := range blocks(offset, data) {
		ours := message{op: hasBlock, offset: at, length: int64(len(block)), sum: xxh3.Hash128(block)}
		c.recording.add(&ours)
		theirs, found, err := c.reach(at, ours.length)
		if found && theirs == ours.sum && err == nil {
			err = send(at)
			start = at + ours.length
		}
		if err != nil {
			return err
		}
	}
	return send(offset + int64(len(data)))
}

// reach takes the listing past one of the source's blocks, and returns the sum of the target's block with the same bounds.
// What else the target has up to there lies at least partly in a hole of the source, and is zeroed.
func (p *patch) reach(offset, length int64) (sum xxh3.Uint128, found bool, err error) {
	for p.theirs.op == hasFile && p.next.op == hasBlock && p.next.offset < offset+length {
		at, bytes, sum := p.next.offset, p.next.length, p.next.sum
		if err := p.advance(); err != nil {
			return sum, false, err
		}
		if at == offset && bytes == length {
			return sum, true, nil
		}
		if at < p.stat.Size {
			if err := p.change(&message{op: opZero, offset: at, length: bytes}); err != nil {
				return sum, false, err
			}
		}
	}
	return xxh3.Uint128{}, false, nil
}

func (p *patch) reachEnd() error {
	_, _, err := p.reach(math.MaxInt64, 0)
	return err
}
