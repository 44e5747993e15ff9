// Package config reads, checks and reloads what an admin configures: where volumes go, the helper pod's
// template, and the setup and teardown scripts.
package config

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/labels"
)

// DefaultNode is the node name of the entry that covers every node that no other entry does.
const DefaultNode = "DEFAULT_PATH_FOR_NON_LISTED_NODES"

const defaultTimeout = 120 * time.Second

// Config is the content of config.json.
type Config struct {
	NodePathMap          []NodePaths `json:"nodePathMap,omitempty"`
	SharedFileSystemPath string      `json:"sharedFileSystemPath,omitempty"`
	// StorageClassConfigs, unless empty, replaces the two fields above.
	StorageClassConfigs map[string]Storage `json:"storageClassConfigs,omitempty"`

	CmdTimeoutSeconds int32 `json:"cmdTimeoutSeconds,omitempty"`
	// SetupCommand and TeardownCommand name a program in the helper image that runs in place of the script.
	SetupCommand    string `json:"setupCommand,omitempty"`
	TeardownCommand string `json:"teardownCommand,omitempty"`
}

// Storage says where one class keeps its volumes. At most one field is set.
type Storage struct {
	NodePathMap          []NodePaths `json:"nodePathMap,omitempty"`
	SharedFileSystemPath string      `json:"sharedFileSystemPath,omitempty"`
}

// NodePaths gives base directories to one named node, or to the nodes that have all of NodeSelector's labels.
type NodePaths struct {
	Node         string            `json:"node,omitempty"`
	NodeSelector map[string]string `json:"nodeSelector,omitempty"`
	Paths        []string          `json:"paths"`
}

// Timeout is how long a script may run.
func (c Config) Timeout() time.Duration {
	if c.CmdTimeoutSeconds <= 0 {
		return defaultTimeout
	}
	return time.Duration(c.CmdTimeoutSeconds) * time.Second
}

// Storage returns where the class keeps its volumes.
func (c Config) Storage(class string) (Storage, error) {
	storage := c.common()
	if len(c.StorageClassConfigs) > 0 {
		var listed bool
		if storage, listed = c.StorageClassConfigs[class]; !listed {
			return Storage{}, fmt.Errorf("class %q is not in storageClassConfigs of %s, which lists %s: add an entry for it",
				class, KeyConfig, strings.Join(c.classes(), ", "))
		}
	}
	if storage.empty() {
		return Storage{}, fmt.Errorf("class %q has no storage in %s: give it a nodePathMap or a sharedFileSystemPath", class, KeyConfig)
	}
	return storage, nil
}

// BasePaths returns the base directories of all nodes and classes, sorted.
func (c Config) BasePaths() []string {
	paths := c.common().basePaths()
	for _, storage := range c.StorageClassConfigs {
		paths = append(paths, storage.basePaths()...)
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

// Storages returns the storage of each class that is listed, or else the one that all classes have.
func (c Config) Storages() []Storage {
	if len(c.StorageClassConfigs) == 0 {
		return []Storage{c.common()}
	}
	return slices.Collect(maps.Values(c.StorageClassConfigs))
}

func (c Config) common() Storage {
	return Storage{NodePathMap: c.NodePathMap, SharedFileSystemPath: c.SharedFileSystemPath}
}

func (c Config) classes() []string {
	return slices.Sorted(maps.Keys(c.StorageClassConfigs))
}

// PathsFor returns a node's base directories: those of the entry with its name, else of the first entry whose
// selector it matches, else of the default entry. None means that the node takes no volumes of its own.
func (s Storage) PathsFor(nodeName string, nodeLabels map[string]string) []string {
	for _, covers := range []func(NodePaths) bool{
		func(e NodePaths) bool { return e.Node != "" && e.Node == nodeName },
		func(e NodePaths) bool {
			return e.Node == "" && labels.ValidatedSetSelector(e.NodeSelector).Matches(labels.Set(nodeLabels))
		},
		func(e NodePaths) bool { return e.Node == DefaultNode },
	} {
		if i := slices.IndexFunc(s.NodePathMap, covers); i >= 0 {
			return slices.Clone(s.NodePathMap[i].Paths)
		}
	}
	return nil
}

func (s Storage) empty() bool {
	return len(s.NodePathMap) == 0 && s.SharedFileSystemPath == ""
}

func (s Storage) basePaths() []string {
	var paths []string
	if s.SharedFileSystemPath != "" {
		paths = append(paths, s.SharedFileSystemPath)
	}
	for _, entry := range s.NodePathMap {
		paths = append(paths, entry.Paths...)
	}
	return paths
}

// nodes says, for people, which nodes the entry covers. Entries for the same nodes give the same text.
func (e NodePaths) nodes() string {
	switch e.Node {
	case DefaultNode:
		return "nodes not listed"
	case "":
		return fmt.Sprintf("nodes with %q", labels.Set(e.NodeSelector))
	}
	return fmt.Sprintf("node %q", e.Node)
}
