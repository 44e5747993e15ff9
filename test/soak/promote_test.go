//go:build soak

package soak

import (
	"context"
	"encoding/json"
	"fmt"

	"local-path-provisioner/test/kit"
)

// promoteBest does as an admin would: it lists the claim's copies, and promotes the one with the highest epoch. That must be the one wanted.
func (m *member) promoteBest(ctx context.Context, wanted place) error {
	best, err := m.bestCopy(ctx)
	if err != nil {
		return err
	}
	if best != wanted {
		return fmt.Errorf("`copies` ranks %s first, and the newest data is at %s", best, wanted)
	}
	_, err = m.s.admin(ctx, m.life, "promote", m.claim, "--namespace", m.s.Namespace, "--node", best.node, "--path", best.dir, "--yes")
	return err
}

func (m *member) bestCopy(ctx context.Context) (best place, err error) {
	text, err := m.s.admin(ctx, m.life, "copies", m.claim, "--namespace", m.s.Namespace, "--output", "json")
	if err != nil {
		return best, err
	}
	var list struct {
		Items []struct {
			Node, Path string
			Epoch      int64
		}
	}
	if err := json.Unmarshal(text, &list); err != nil {
		return best, fmt.Errorf("`copies` printed %q: %w", text, err)
	}
	highest := int64(-1)
	for _, found := range list.Items {
		if found.Epoch > highest {
			best, highest = place{found.Node, found.Path}, found.Epoch
		}
	}
	return best, kit.Expect(len(list.Items) > 0, "`copies` lists none")
}
