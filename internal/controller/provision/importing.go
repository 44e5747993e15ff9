package provision

import (
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/api/task"
)

// betweenImports is ample for a command to start its next helper, or to bind the claims that it has filled.
const betweenImports = time.Minute

// Imports knows the claims that an import of several is working on, of which only one at a time has a helper.
type Imports struct {
	mu sync.Mutex
	// seen holds, by namespace/name, when a helper of that import last changed or went.
	seen map[string]time.Time
}

// WatchImports follows the helpers of a store that has not been started.
func WatchImports(operations task.Store) *Imports {
	i := &Imports{seen: map[string]time.Time{}}
	operations.Watch(func(op task.Operation, _ bool) {
		if op.Action != task.Import {
			return
		}
		i.mu.Lock()
		defer i.mu.Unlock()
		maps.DeleteFunc(i.seen, func(_ string, at time.Time) bool { return time.Since(at) > betweenImports })
		for _, name := range op.Volume.Making.ImportedWith {
			i.seen[op.Volume.Claim.Namespace+"/"+name] = time.Now()
		}
	})
	return i
}

func (i *Imports) recently(key string) bool {
	i.mu.Lock()
	defer i.mu.Unlock()
	at, ok := i.seen[key]
	return ok && time.Since(at) < betweenImports
}

// awaitImport keeps a claim that was made during an import under its name, as by a StatefulSet, from getting an empty volume.
// The command binds the claim when it has the data.
func (r Reserver) awaitImport(claim *corev1.PersistentVolumeClaim) error {
	key := claim.Namespace + "/" + claim.Name
	// Neither is blocked on the import's PV: the helper pod goes just before that is made, which would be the worst moment for a try.
	for _, op := range r.Operations.List(task.Filter{Action: task.Import}) {
		switch {
		case op.State == task.Failed || op.Volume.Claim.Namespace != claim.Namespace:
		case op.Volume.Claim.Name == claim.Name:
			return task.BlockedOn(key, "waiting for helper pod %s, which is importing this claim's data to %s", op.Name, op.Volume.Where())
		case slices.Contains(op.Volume.Making.ImportedWith, claim.Name):
			return task.BlockedOn(key, "waiting for the command of helper pod %s, which is importing this claim's data with that of others", op.Name)
		}
	}
	if r.Imports.recently(key) {
		return task.BlockedOn(key, "waiting for up to %s for a command which is importing this claim's data with that of others", betweenImports)
	}
	return nil
}
