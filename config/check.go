package config

import (
	"path"
	"strings"
	"unicode"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
)

const maxPathLength = 4095

// parseConfig returns config.json with its paths clean and its names in the case that Kubernetes uses.
func parseConfig(at place, f File) Config {
	var c Config
	before := len(at.findings.problems)
	if !(decoder{maxValues: maxValues}).file(at, f, &c) {
		return c
	}
	if c.CmdTimeoutSeconds < 0 {
		at.key("cmdTimeoutSeconds").warn("is negative; the default of %.0f applies", defaultTimeout.Seconds())
	}
	c.SetupCommand, c.TeardownCommand = strings.TrimSpace(c.SetupCommand), strings.TrimSpace(c.TeardownCommand)
	checkCommand(at.key("setupCommand"), c.SetupCommand)
	checkCommand(at.key("teardownCommand"), c.TeardownCommand)

	if len(c.StorageClassConfigs) > 0 {
		if !c.common().empty() {
			at.warn("the top-level nodePathMap and sharedFileSystemPath are ignored, because storageClassConfigs replaces them")
		}
		c.NodePathMap, c.SharedFileSystemPath = nil, ""
		c.StorageClassConfigs = checkClasses(at.key("storageClassConfigs"), c)
		return c
	}
	if c.NodePathMap == nil && c.SharedFileSystemPath == "" {
		if len(at.findings.problems) == before {
			at.problem("has none of nodePathMap, sharedFileSystemPath and storageClassConfigs")
		}
		return c
	}
	common := checkStorage(at, c.common())
	c.NodePathMap, c.SharedFileSystemPath = common.NodePathMap, common.SharedFileSystemPath
	return c
}

func checkCommand(at place, command string) {
	if strings.ContainsFunc(command, unicode.IsSpace) {
		at.warn("%.80q is run as one program's name; it cannot hold arguments", command)
	}
}

func checkClasses(at place, c Config) map[string]Storage {
	classes := map[string]Storage{}
	for _, key := range c.classes() {
		name := strings.ToLower(strings.TrimSpace(key))
		if _, taken := classes[name]; taken {
			at.key(key).problem("class %.80q is listed twice", name)
		}
		if len(validation.IsDNS1123Subdomain(name)) > 0 {
			at.key(key).warn("no StorageClass can have this name")
		}
		classes[name] = checkStorage(at.key(key), c.StorageClassConfigs[key])
	}
	return classes
}

func checkStorage(at place, s Storage) Storage {
	if s.empty() {
		at.warn("neither nodePathMap nor sharedFileSystemPath has a path, so claims will be refused")
	}
	if s.SharedFileSystemPath != "" {
		s.SharedFileSystemPath = checkPath(at.key("sharedFileSystemPath"), s.SharedFileSystemPath)
		if len(s.NodePathMap) > 0 {
			at.key("nodePathMap").problem("cannot be used with sharedFileSystemPath: remove one of them")
		}
	}
	covered := map[string]int{}
	for i := range s.NodePathMap {
		entry, entryAt := &s.NodePathMap[i], at.key("nodePathMap").index(i)
		checkNodes(entryAt, entry)
		checkPaths(entryAt.key("paths"), entry.Paths)
		if first, taken := covered[entry.nodes()]; taken {
			entryAt.problem("entry %d is for %.120s too: join them", first, entry.nodes())
		} else {
			covered[entry.nodes()] = i
		}
	}
	return s
}

func checkNodes(at place, entry *NodePaths) {
	entry.Node = strings.ToLower(strings.TrimSpace(entry.Node))
	switch {
	case at.key("node").hasProblem() || at.key("nodeSelector").hasProblem():
	case entry.Node == "" && len(entry.NodeSelector) == 0:
		at.problem("needs a node or a nodeSelector")
	case entry.Node != "" && len(entry.NodeSelector) > 0:
		at.problem("has both a node and a nodeSelector: keep one")
	case entry.Node == "":
		if _, err := labels.ValidatedSelectorFromSet(entry.NodeSelector); err != nil {
			at.key("nodeSelector").problem("%.400q", err)
		}
	case strings.EqualFold(entry.Node, DefaultNode):
		entry.Node = DefaultNode
	case len(validation.IsDNS1123Subdomain(entry.Node)) > 0:
		at.key("node").warn("no node can be named %.80q%s", entry.Node, suggestion{entry.Node, []string{DefaultNode}})
	}
}

func checkPaths(at place, paths []string) {
	seen := map[string]bool{}
	for i := range paths {
		paths[i] = checkPath(at.index(i), paths[i])
		if seen[paths[i]] {
			at.index(i).problem("%.80q is listed twice", paths[i])
		}
		seen[paths[i]] = true
	}
}

func checkPath(at place, p string) string {
	clean := path.Clean(p)
	switch {
	case p == "":
		at.problem("is empty: give an absolute path")
	case !path.IsAbs(p):
		at.problem("%.80q is not an absolute path", p)
	case clean == "/":
		at.problem("%.80q is the root directory: give a directory below it", p)
	case len(clean) > maxPathLength:
		at.problem("is longer than %d bytes", maxPathLength)
	case strings.ContainsFunc(p, unicode.IsControl):
		at.problem("%.80q holds a control character", p)
	case strings.TrimSpace(clean) != clean:
		at.warn("%.80q ends in a space, which becomes part of the directory's name", p)
	}
	return clean
}
