package capacity

import (
	"context"
	"errors"
	"slices"

	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/labels"

	"local-path-provisioner/config"
	"local-path-provisioner/internal/ownership/placement"
)

// cluster-autoscaler adds a node only if a pod would fit on its model of that node. So each class has an object for those models,
// with the size of the largest disk that the class has had. A claim that no disk could hold then adds no node.

const (
	// templateNodes stands in for a node's name, and can be none.
	templateNodes     = "(template)"
	labelTemplateNode = "cluster-autoscaler.kubernetes.io/template-node"
	// unknownSize lets any claim add a class's first node.
	unknownSize = 1 << 60
)

func (p *Publisher) templateFor(class string) *storagev1.CSIStorageCapacity {
	return p.newObject(class, templateNodes, labels.Set{labelTemplateNode: "true"})
}

// templateSize returns the figure of a class's object, or 0 if that tells of no disk.
func (p *Publisher) templateSize(class string) int64 {
	object, exists := p.objects.Get(p.Namespace + "/" + p.templateFor(class).Name)
	if !exists || bytesOf(object) == unknownSize {
		return 0
	}
	return bytesOf(object)
}

// publishTemplates never lowers a figure, so that it outlasts a restart and the last node of a group.
func (p *Publisher) publishTemplates(ctx context.Context) (wanted []string, err error) {
	for _, c := range p.classes() {
		if !c.coversNewNodes() {
			continue
		}
		size := max(p.templateSize(c.class.Name), p.largestDisk(c))
		if size == 0 {
			size = unknownSize
		}
		object := p.templateFor(c.class.Name)
		wanted = append(wanted, object.Name)
		err = errors.Join(err, p.write(ctx, object, placement.Room{Bytes: size}, true))
	}
	return wanted, err
}

// coversNewNodes reports whether a node that the config does not name may have paths.
func (c publishedClass) coversNewNodes() bool {
	return c.storage.SharedFileSystemPath == "" && slices.ContainsFunc(c.storage.NodePathMap, func(entry config.NodePaths) bool {
		return len(entry.Paths) > 0 && (entry.Node == "" || entry.Node == config.DefaultNode)
	})
}

func (p *Publisher) largestDisk(c publishedClass) (bytes int64) {
	for _, node := range p.Cache.Nodes.List() {
		if site, err := placement.SiteOn(node, c.class, c.storage); err == nil {
			bytes = max(bytes, p.Placer.LargestDisk(site))
		}
	}
	return bytes
}
