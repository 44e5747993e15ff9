// Package capacity tells the scheduler, through CSIStorageCapacity objects, how large a volume each node can take.
package capacity

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"

	"local-path-provisioner/config"
	"local-path-provisioner/internal/api/storageclass"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/controller/loop"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/ownership/placement"
)

const (
	workers = 8
	// sharedFilesystems stands in for a node's name.
	sharedFilesystems = ""
)

// Publisher keeps one object for each node and each class of the cache's CapacityProvisioner.
type Publisher struct {
	loop.Env
	Namespace string
	Placer    *placement.Placer

	objects kube.Watched[*storagev1.CSIStorageCapacity]
	// Both queues hold nodes' names. A probe may take long, and must not delay the figures that need none.
	toPublish, toMeasure loop.Queue

	mu sync.Mutex
	// published has the room that each object was last compared with.
	published map[string]placement.Room
	// refused are the nodes where a claim did not fit, whose objects are then written however little they are off.
	refused sets.Set[string]
}

// New returns the publisher of a namespace's objects, ready to Run.
func New(env loop.Env, namespace string, placer *placement.Placer) *Publisher {
	p := &Publisher{Env: env, Namespace: namespace, Placer: placer, published: map[string]placement.Room{}, refused: sets.New[string]()}
	p.objects, p.toPublish, p.toMeasure = p.newCache(), loop.NewQueue(p.Log), loop.NewQueue(p.Log)
	return p
}

// Run works until ctx ends. The objects stay, so a node keeps its last figure until the next controller has a newer one.
func (p *Publisher) Run(ctx context.Context) {
	if kube.Start(ctx, p.objects.Informer) == nil {
		p.watch()
	}
	var loops sync.WaitGroup
	loops.Go(func() { p.toPublish.Run(ctx, workers, p.publish) })
	loops.Go(func() { p.toMeasure.Run(ctx, workers, p.measure) })
	loops.Go(func() { wait.UntilWithContext(ctx, p.recheck, recheckEvery) })
	var seen *config.Version
	wait.UntilWithContext(ctx, func(context.Context) {
		if now := p.Config(); now != seen {
			seen = now
			p.publishAll()
		}
	}, time.Second)
	loops.Wait()
}

func (p *Publisher) publishAll() {
	p.toPublish.Add(sharedFilesystems)
	p.toPublish.Add(templateNodes)
	for _, node := range p.Cache.Nodes.List() {
		p.toPublish.Add(node.Name)
	}
}

func (p *Publisher) watch() {
	p.Placer.Listen(func(node string, refused bool) {
		if refused {
			p.wantExact(node)
		}
		p.toPublish.Add(node)
	})
	p.objects.OnChange(func(change kube.Change[*storagev1.CSIStorageCapacity]) {
		p.toPublish.Add(change.Object.Annotations[annNode])
	})
	p.Cache.Classes.OnChange(func(change kube.Change[*storagev1.StorageClass]) {
		if p.Cache.Serves(change.Object) {
			p.publishAll()
		}
	})
	p.Cache.Nodes.OnChange(func(change kube.Change[*corev1.Node]) {
		if old, node := change.Old, change.Object; old == nil || !maps.Equal(old.Labels, node.Labels) || kube.Ready(old) != kube.Ready(node) {
			p.toPublish.Add(node.Name)
			if old != nil && !kube.Ready(old) {
				// It may have come back with other disks.
				p.toMeasure.Add(node.Name)
			}
		}
	})
	p.Operations.Watch(func(op task.Operation, _ bool) {
		if node, ok := p.siteOf(op.Volume); ok && op.Action == task.Create {
			p.toPublish.Add(node)
		}
	})
	p.Cache.Volumes.OnChange(p.volumeChanged)
}

func (p *Publisher) wantExact(node string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.refused.Insert(node)
}

func (p *Publisher) volumeChanged(change kube.Change[*corev1.PersistentVolume]) {
	v := volume.FromPV(change.Object)
	node, ok := p.siteOf(v)
	if !ok || !volume.MadeBy(change.Object, p.Cache.Provisioner) {
		return
	}
	p.toPublish.Add(node)
	// What such a volume leaves on the disk, or frees, was never part of the allocations.
	if change.Gone && (v.Archive || v.IsArchive() || !volume.Reclaimable(change.Object)) {
		p.toMeasure.Add(node)
	}
}

func (p *Publisher) siteOf(v volume.Volume) (string, bool) {
	if v.Shared {
		return sharedFilesystems, true
	}
	node, err := p.Cache.Nodes.Locate(v.Node)
	if err != nil {
		return "", false
	}
	return node.Name, true
}

// offer is what one class may use of one node, or of the shared filesystems.
type offer struct {
	class storageclass.Class
	site  placement.Site
	// newNodes says that the class would also have paths on a node that is yet to come.
	newNodes bool
}

// publishedClass is a class, and where it keeps volumes.
type publishedClass struct {
	class   storageclass.Class
	storage config.Storage
}

// classes leaves out those that bind at once, since the scheduler has no say in them.
func (p *Publisher) classes() (classes []publishedClass) {
	for _, sc := range p.Cache.Classes.List() {
		if sc.Provisioner != p.Cache.CapacityProvisioner {
			continue
		}
		// A class that is wrong is published all the same, so that its claims get as far as the event that says so.
		class, _ := storageclass.Parse(sc)
		if storage, err := p.Config().Config.Storage(sc.Name); err == nil && class.WaitsForPod() {
			classes = append(classes, publishedClass{class, storage})
		}
	}
	return classes
}

func (p *Publisher) offers(name string) (offers []offer) {
	node, exists := p.Cache.Nodes.Get(name)
	for _, c := range p.classes() {
		switch shared := c.storage.SharedFileSystemPath; {
		case shared != "" && name == sharedFilesystems:
			offers = append(offers, offer{class: c.class, site: placement.Site{Bases: []string{shared}}})
		case shared == "" && exists && !kube.Windows(node):
			if site, err := placement.SiteOn(node, c.class, c.storage); err == nil {
				offers = append(offers, offer{class: c.class, site: site, newNodes: c.coversNewNodes()})
			}
		}
	}
	return offers
}

// Bases returns the base paths of a node that are published, so that a survey can look at them although they are empty.
func (p *Publisher) Bases(node string) (bases []string) {
	for _, o := range p.offers(node) {
		bases = append(bases, o.site.Bases...)
	}
	return bases
}

func (p *Publisher) measure(ctx context.Context, name string) error {
	node, _ := p.Cache.Nodes.Get(name)
	if bases := p.Bases(name); len(bases) > 0 && (name == sharedFilesystems || kube.Ready(node)) {
		return p.Placer.Measure(ctx, placement.Site{Node: node, Bases: bases})
	}
	return nil
}

func (p *Publisher) publish(ctx context.Context, node string) (err error) {
	var wanted []string
	if node == templateNodes {
		wanted, err = p.publishTemplates(ctx)
	} else {
		wanted, err = p.publishOffers(ctx, node)
	}
	for _, object := range p.objects.ByIndex(indexNode, node) {
		if !slices.Contains(wanted, object.Name) {
			err = errors.Join(err, p.remove(ctx, object))
		}
	}
	return err
}

// publishOffers returns the names of the objects that the node is to have.
func (p *Publisher) publishOffers(ctx context.Context, node string) (wanted []string, err error) {
	p.mu.Lock()
	exact := p.refused.Has(node)
	p.refused.Delete(node)
	p.mu.Unlock()
	for _, o := range p.offers(node) {
		object := p.objectFor(node, o)
		wanted = append(wanted, object.Name)
		room, known := p.Placer.Room(o.site, o.class.Choices)
		// A probe that has failed keeps to its backoff.
		if (!known || room.Outdated) && p.toMeasure.NumRequeues(node) == 0 {
			p.toMeasure.Add(node)
		}
		if known {
			err = errors.Join(err, p.write(ctx, object, room, exact))
		}
		if o.newNodes && p.Placer.LargestDisk(o.site) > p.templateSize(o.class.Name) {
			p.toPublish.Add(templateNodes)
		}
	}
	return wanted, err
}
