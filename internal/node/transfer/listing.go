//go:build linux

package transfer

import "local-path-provisioner/internal/node/fstree"

// cursor follows the target's listing in step with a walk of the source, and has removed what the source lacks.
// The receiver lists ahead of what it writes, since nothing is emitted for a place before the listing has passed it.
type cursor struct {
	root  *fstree.Dir
	emit  func(*message) error
	count *Counters

	// next is the listing's first message that has not been dealt with.
	listing *decoder
	next    message
	// missing counts the levels that the walk is below the last directory that the target has.
	missing int

	linked hardLinks
}

// follow walks the source with a visitor that has this cursor.
func (c *cursor) follow(v visitor) error {
	c.count.Files.Store(0)
	c.count.Removed.Store(0)
	if c.missing == 0 {
		if err := c.advance(); err != nil {
			return err
		}
	}
	return walk(c.root, 0, v)
}

func (c *cursor) advance() error {
	if err := c.listing.decode(&c.next); err != nil {
		return err
	}
	if c.next.op < hasDir {
		return malformed("message %d in a listing", c.next.op)
	}
	return nil
}

// seek removes what the target's directory has before a name, or for "" all that is left of it.
// It reports whether next is then the entry of that name, and of the wanted kind. One of another kind is removed too.
func (c *cursor) seek(name string, wanted op) (found bool, err error) {
	for c.missing == 0 && c.next.op != hasEnd && (name == "" || c.next.name <= name) {
		if c.next.name == name && c.next.op == wanted {
			return true, nil
		}
		if c.next.name != name {
			c.count.Removed.Add(1)
		}
		if err := c.remove(); err != nil {
			return false, err
		}
	}
	return false, nil
}

// remove passes over the next entry, with all that is in it, and has it removed.
func (c *cursor) remove() error {
	name := c.next.name
	if name == "" {
		return malformed("message %d in place of an entry", c.next.op)
	}
	if c.root.Removed() {
		// What the target has may be all that is left.
		return errSourceRemoved
	}
	for depth, first := 0, true; first || depth > 0 || c.next.op == hasBlock; first = false {
		if depth > 0 && c.next.name != "" {
			c.count.Removed.Add(1)
		}
		switch c.next.op {
		case hasDir:
			depth++
		case hasEnd:
			depth--
		default:
		}
		if err := c.advance(); err != nil {
			return err
		}
	}
	return c.emit(&message{op: opRemove, name: name})
}

// descend follows the walk into a directory, and reports whether the target has it.
func (c *cursor) descend(dir *fstree.Dir) (found bool, err error) {
	c.count.Files.Add(1)
	if found, err = c.seek(dir.Name(), hasDir); found {
		return true, c.advance()
	}
	c.missing++
	return false, err
}

// ascend follows the walk out of a directory, of which the listing has nothing left.
func (c *cursor) ascend(dir *fstree.Dir) error {
	switch {
	case dir == c.root:
		return nil
	case c.missing > 0:
		c.missing--
		return nil
	}
	return c.advance()
}
