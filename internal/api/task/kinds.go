package task

import (
	"cmp"
	"encoding/json"
	"path"
	"strings"
	"time"

	"local-path-provisioner/config"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
)

// On returns a task that runs built-in verbs on a volume.
func On(action Action, v volume.Volume, verbs ...wire.Verb) Task {
	t := Task{Action: action, Subject: v.PV, Volume: v, Request: wire.Request{
		Base: v.Root(), Path: v.Path, Bytes: v.Bytes, LimitID: v.LimitID, Limited: v.EnforceSize, Subvolume: v.Subvolume,
		Subpaths: v.Making.Subpaths, OwnCopy: v.Making.OwnCopy,
		Owner: v.Owner(), Epoch: v.Epoch, Spare: v.Of != "", InUse: v.Making.InUse, Shared: v.Shared, Use: v.Making.Use,
	}}
	for _, verb := range verbs {
		t.add(true, Step{Verb: verb})
	}
	return t
}

func (t *Task) add(when bool, step Step) {
	if when {
		t.Steps = append(t.Steps, step)
	}
}

// patterned reports whether something other than this volume may have had its path, or a part of it.
func patterned(v volume.Volume) bool {
	return strings.Contains(v.Dir(), "/") || !strings.Contains(v.Dir(), v.PV)
}

// ForCreate returns the task that makes a volume.
func ForCreate(v volume.Volume, owner volume.Owner) Task {
	t := On(Create, v)
	t.Owner = owner
	t.Request.RequireEmpty = v.IsClone() && !v.Making.OwnCopy
	source, remote := v.Making.Source.Volume(v.Node), v.Making.Source.Remote()
	snapshot := v.Making.Source.Snapshot
	var proof *wire.Proof
	if v.Making.Source.Proof.PV != "" {
		proof = new(v.Making.Source.Proof)
	}
	if remote {
		t.receiveFrom(source, wire.Transfer{Kind: wire.Clone})
		t.Sender.Request.Snapshot, t.Sender.Request.Proof = snapshot, proof
	} else if v.IsClone() {
		t.Request.Source, t.Request.Snapshot, t.Request.SourceProof = source.Dir(), snapshot, proof
	}
	t.add(t.Request.RequireEmpty, Step{Verb: wire.Prepare})
	t.add(!t.Request.RequireEmpty && patterned(v), Step{Verb: wire.Prepare, Need: SafetyCheck})
	t.addSetup()
	t.add(v.IsClone() && !remote, Step{Verb: wire.Copy})
	t.add(t.Request.Snapshot && v.EnforceSize, Step{Verb: wire.Relimit})
	t.add(remote, Step{Verb: wire.Receive})
	t.add(!v.IsClone() && len(v.Making.Subpaths) > 0, Step{Verb: wire.Subpaths, Need: ForOtherScripts})
	return t
}

func (t *Task) addSetup() {
	t.add(t.Volume.Subvolume, Step{Verb: wire.Subvolume})
	t.add(t.Volume.EnforceSize, Step{Verb: wire.Limit})
	t.add(true, Step{Script: Setup})
}

func (t *Task) receiveFrom(source volume.Volume, transfer wire.Transfer) {
	send := On(Send, source, wire.Send)
	send.Subject, send.Request.Transfer = t.Subject, &transfer
	t.Sender, t.Request.Transfer = &send, &transfer
}

// forUnfinished returns a task that makes a directory which must be new, for a copy to fill.
func forUnfinished(action Action, v volume.Volume, owner volume.Owner, metadata wire.Metadata) Task {
	t := On(action, v, wire.Prepare)
	metadata.UnfinishedCopy = true
	t.Owner, t.Request.RequireEmpty, t.Request.Metadata = owner, true, &metadata
	t.addSetup()
	return t
}

// ForImport returns the task that makes a directory, and fills it from a stream.
func ForImport(v volume.Volume, owner volume.Owner, metadata *wire.Metadata, stream wire.Stream) Task {
	t := forUnfinished(Import, v, owner, *metadata)
	t.Request.Stream = &stream
	t.add(true, Step{Verb: wire.Import})
	return t
}

// ForMetadata returns the task that brings a volume's metadata file up to date.
func ForMetadata(v volume.Volume, metadata *wire.Metadata) Task {
	v.RequireBase = true
	t := On(Record, v, wire.Record)
	t.Request.Metadata, t.Request.Proof = metadata, new(v.Proof())
	return t
}

// WithMetadata returns a create that writes the metadata file, if a step of ours will be there to remove it again.
// With a plain path and a teardown script that is not ours, none is.
func (t Task) WithMetadata(version *config.Version, metadata *wire.Metadata) Task {
	if patterned(t.Volume) || t.Volume.Archive || version.DefaultTeardown() {
		t.Request.Metadata = metadata
	}
	return t
}

// ForDelete returns the task that wipes a volume, and clears its limit if it has one.
func ForDelete(v volume.Volume) Task {
	t := On(Delete, v)
	// The limit is cleared by its ID, in a step of its own.
	t.Request.Limited, t.Request.MissingOK = false, true
	t.add(patterned(v) || v.HasMetadata || v.Of != "", Step{Verb: wire.Check, Need: SafetyCheck})
	t.add(true, Step{Verb: wire.Remove, Need: InsteadOfTeardown})
	t.add(true, Step{Script: Teardown, Need: UnlessReplaced})
	t.add(v.LimitID != "", Step{Verb: wire.Unlimit})
	return t
}

// ForArchive returns the task that moves a volume into its base's archive folder.
func ForArchive(v volume.Volume) Task {
	t := On(Archive, v, wire.Move)
	t.Request.Target, t.Request.MissingOK = volume.ArchivePath(v), true
	return t
}

// Observe returns a task that runs wire.Survey or wire.Scan on a node, or on any node if that is empty.
func Observe(action Action, verb wire.Verb, node string, bases []wire.Base, budget time.Duration) Task {
	t := Task{
		Action: action, Subject: node,
		Volume:  volume.Volume{Node: volume.Node{Name: node}, Shared: node == ""},
		Steps:   []Step{{Verb: verb}},
		Request: wire.Request{Bases: bases, Budget: budget},
	}
	if node == "" {
		t.Subject = "shared"
	}
	return t
}

// locateTimeout is ample for a pod that only looks at a few paths.
const locateTimeout = time.Minute

// Locate returns a task that looks whether a volume's directory is on its node. If not, its report's only base is Missing.
func Locate(v volume.Volume) Task {
	sign := v.Path
	if v.HasMetadata {
		// Any node may have a directory of this name, if only because the kubelet made it for a pod.
		sign = path.Join(v.Root(), wire.MetadataDir, v.Dir())
	}
	t := Observe(Find, wire.Survey, v.Node.Name, []wire.Base{{Path: sign}}, 0)
	t.Subject, t.Request.Path = cmp.Or(v.PV, t.Subject), v.Path
	return t.Within(locateTimeout)
}

// Within returns the task, to be given up if it has not ended after limit.
func (t Task) Within(limit time.Duration) Task {
	t.Limit = limit
	return t
}

// maxListing keeps a request inside the 256 KiB that a pod's annotations may hold.
const maxListing = 200 << 10

// Listings sorts volumes by base into as few lists as fit a request each. The first also has every base in extra.
func Listings(volumes []volume.Volume, extra ...string) [][]wire.Base {
	return listings(volumes, extra, func(v volume.Volume) wire.Volume { return wire.Volume{Dir: v.Dir(), LimitID: v.LimitID} })
}

func listings(volumes []volume.Volume, extra []string, describe func(volume.Volume) wire.Volume) [][]wire.Base {
	lists, index, size := [][]wire.Base{nil}, map[string]int{}, 0
	entry := func(base string) *wire.Base {
		list := &lists[len(lists)-1]
		if _, ok := index[base]; !ok {
			index[base], *list = len(*list), append(*list, wire.Base{Path: base})
			size += len(base) + len(`{"path":"","volumes":[]},`)
		}
		return &(*list)[index[base]]
	}
	for _, base := range extra {
		entry(base)
	}
	for _, v := range volumes {
		if size > maxListing {
			lists, index, size = append(lists, nil), map[string]int{}, 0
		}
		base, described := entry(v.Root()), describe(v)
		base.Volumes = append(base.Volumes, described)
		text, _ := json.Marshal(described)
		size += len(text) + len(",")
	}
	return lists
}
