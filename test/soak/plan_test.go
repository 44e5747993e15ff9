//go:build soak

package soak

import (
	"math/rand/v2"
	"time"
)

// fate is how a volume's life ends. Its class says what then becomes of the data.
type fate string

const (
	kept           fate = "kept"
	deleted        fate = "deleted"
	deletedPVFirst fate = "deleted after its PV"
	// abandoned claims are deleted without waiting for them to bind.
	abandoned fate = "abandoned"
)

// snapshotUse is how a life gets the data of its snapshot back.
type snapshotUse string

const (
	rolledBack   snapshotUse = "rolled back"
	restoredHere snapshotUse = "restored on its node"
	restoredAway snapshotUse = "restored on the other node"
)

// manyFiles are in a volume that is copied. Only such a source shows a copy that stopped halfway.
const manyFiles = 200

// kind is one sort of life.
type kind struct {
	name   string
	weight int
	class  class
	// fate is drawn at random if it is empty.
	fate   fate
	expand bool
	// clones counts the copies that are asked for at once. A node makes one at a time, so a second has to wait.
	clones int
	// restore binds the archive or orphan that the deleted claim leaves to a new claim.
	restore bool
	// move takes the volume to the other node before its fate, and cancelMove calls that off at some point.
	move, cancelMove bool
	// snapshot, if set, has one taken before the volume is changed or moved. keepSnapshot leaves it for the audit.
	snapshot     snapshotUse
	keepSnapshot bool
	// standby, if set, makes a move a switch-over.
	standby standbyUse
}

var volumeKinds = []kind{
	{name: "plain", weight: 72, class: class{storage: twoBases}},
	{name: "hostPath", weight: 24, class: class{storage: twoBases, hostPath: true}},
	{name: "by name", weight: 30, class: class{storage: twoBases, byName: true}},
	{name: "by name and reused", weight: 1, class: class{storage: twoBases, byName: true}, fate: deleted},
	{name: "abandoned", weight: 1, class: class{storage: twoBases}, fate: abandoned},
	{name: "PV deleted first", weight: 1, class: class{storage: twoBases}, fate: deletedPVFirst},
	{name: "expanded", weight: 6, class: class{storage: twoBases}, fate: kept, expand: true},
	{name: "shared", weight: 6, class: class{storage: shared}},
	{name: "shared by name", weight: 6, class: class{storage: shared, byName: true}},
	{name: "shared by name and reused", weight: 4, class: class{storage: shared, byName: true}, fate: deleted},
	{name: "limited", weight: 4, class: class{storage: btrfs}},
	{name: "limited and expanded", weight: 2, class: class{storage: btrfs}, fate: kept, expand: true},
	{name: "limited and deleted while expanding", weight: 1, class: class{storage: btrfs}, fate: deleted, expand: true},
	{name: "cloned", weight: 1, class: class{storage: twoBases}, fate: kept, clones: 1},
	{name: "cloned twice and deleted", weight: 1, class: class{storage: twoBases}, fate: deleted, clones: 2},
	{name: "cloned by name and deleted", weight: 2, class: class{storage: twoBases, byName: true}, fate: deleted, clones: 1},
	{name: "limited and cloned", weight: 1, class: class{storage: btrfs}, fate: deleted, clones: 1},
	{name: "shared and cloned", weight: 1, class: class{storage: shared, byName: true}, fate: deleted, clones: 1},
	{name: "moved", weight: 2, class: class{storage: twoBases}, fate: kept, move: true},
	{name: "moved by name and deleted", weight: 1, class: class{storage: twoBases, byName: true}, fate: deleted, move: true},
	{name: "limited and moved", weight: 1, class: class{storage: btrfs}, fate: kept, move: true},
	{name: "move cancelled", weight: 2, class: class{storage: twoBases, hostPath: true}, fate: kept, move: true, cancelMove: true},
	{name: "archived", weight: 2, class: class{storage: twoBases, ending: archiveForEver}, fate: deleted},
	{name: "archived for a day", weight: 2, class: class{storage: twoBases, ending: archiveForADay, byName: true}, fate: deleted},
	{name: "purged", weight: 2, class: class{storage: twoBases, ending: purgeSoon}, fate: deleted},
	{name: "limited and purged", weight: 1, class: class{storage: btrfs, ending: purgeSoon}, fate: deleted},
	{name: "shared and purged", weight: 1, class: class{storage: shared, ending: purgeSoon, byName: true}, fate: deleted},
	{name: "archive restored", weight: 1, class: class{storage: twoBases, ending: archiveForADay}, fate: deleted, restore: true},
	{name: "limited archive restored", weight: 1, class: class{storage: btrfs, ending: archiveForEver}, fate: deleted, restore: true},
	{name: "orphan restored", weight: 1, class: class{storage: twoBases, ending: retain}, fate: deleted, restore: true},
	{name: "shared orphan restored", weight: 1, class: class{storage: shared, ending: retain, byName: true}, fate: deleted, restore: true},
	{name: "rolled back", weight: 1, class: class{storage: twoBases}, fate: kept, snapshot: rolledBack, keepSnapshot: true},
	{name: "limited and rolled back", weight: 1, class: class{storage: btrfs}, fate: kept, snapshot: rolledBack},
	{name: "moved and rolled back", weight: 1, class: class{storage: twoBases, byName: true}, fate: deleted, move: true, snapshot: rolledBack},
	{name: "snapshot restored", weight: 1, class: class{storage: twoBases, hostPath: true}, fate: deleted, snapshot: restoredAway},
	{name: "limited snapshot restored", weight: 1, class: class{storage: btrfs}, fate: deleted, snapshot: restoredHere, keepSnapshot: true},
	{name: "shared snapshot restored", weight: 1, class: class{storage: shared, byName: true}, fate: deleted, snapshot: restoredHere},
	{name: "with a standby", weight: 4, class: class{storage: twoBases}, standby: always},
	{name: "deleted while its standby is made", weight: 2, class: class{storage: twoBases}, fate: deleted, standby: unawaited},
	{name: "by name with a standby, and reused", weight: 2, class: class{storage: twoBases, byName: true}, fate: deleted, standby: always},
	{name: "limited, given a standby and expanded", weight: 1, class: class{storage: btrfs}, fate: kept, expand: true, standby: gained},
	{name: "limited, with its standby dropped", weight: 1, class: class{storage: btrfs}, fate: kept, standby: dropped},
	{name: "archived with a standby", weight: 1, class: class{storage: twoBases, ending: archiveForADay}, fate: deleted, standby: always},
	{name: "moved to its standby", weight: 2, class: class{storage: twoBases, hostPath: true}, fate: kept, move: true, standby: always},
	{name: "limited, moved to its standby and deleted while expanding", weight: 1, class: class{storage: btrfs}, fate: deleted, move: true, expand: true, standby: gained},
	{name: "move to its standby cancelled", weight: 1, class: class{storage: twoBases}, fate: kept, move: true, cancelMove: true, standby: always},
	{name: "limited and rolled back with a standby", weight: 1, class: class{storage: btrfs}, fate: kept, snapshot: rolledBack, standby: always},
	{name: "moved to its standby and rolled back", weight: 1, class: class{storage: twoBases}, fate: deleted, move: true, snapshot: rolledBack, standby: always},
}

// volumes counts the claims that a life of this kind makes.
func (k kind) volumes() int {
	if k.restore || k.snapshot == restoredHere || k.snapshot == restoredAway {
		return 2
	}
	return 1 + k.clones
}

// isCopied reports whether the product copies the volume's data.
func (k kind) isCopied() bool { return k.clones > 0 || k.move || k.snapshot != "" || k.standby != "" }

func (k kind) cloneClass() class {
	c := k.restoreClass()
	if c.storage == twoBases {
		c.storage = cloneBase
	}
	return c
}

func (k kind) restoreClass() class { return class{storage: k.class.storage, byName: k.class.byName} }

// plan is all that the seed decides about a life.
type plan struct {
	kind
	number int
	node   string
	delay  time.Duration
	// byPod has a pod write the data. The others are written from the node, which costs no pod start.
	byPod   bool
	content content
	// keepOffspring keeps the clones, or the restored volume, until the audit.
	keepOffspring bool
}

// planLives keeps the first of each kind that may be kept, so that even a short run has one to audit.
func planLives(random *rand.Rand, kinds []kind, volumes int) []*life {
	var lives []*life
	seen := map[string]bool{}
	for number, k := range deal(random, kinds, volumes, func(k kind) int { return k.weight }, kind.volumes) {
		p := plan{
			kind: k, number: number, node: pick(random, nodes...), delay: randomDelay(random),
			byPod:         random.IntN(20) == 0 && !k.isCopied(),
			content:       content{text: randomText(random), files: 1},
			keepOffspring: random.IntN(3) > 0 || !seen[k.name],
		}
		if p.fate == "" && !seen[k.name] {
			p.fate = kept
		} else if p.fate == "" {
			p.fate = pick(random, kept, kept, kept, kept, deleted, deleted, deleted, deleted, deletedPVFirst, abandoned)
		}
		if p.isCopied() {
			p.content.files = manyFiles
		}
		seen[k.name] = true
		lives = append(lives, &life{plan: p, hadStandby: k.standby != ""})
	}
	return lives
}
