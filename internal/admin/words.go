package admin

import (
	"strings"

	"github.com/dustin/go-humanize"
)

// SharedSite stands where a node's name would, for the shared filesystem. A site is that, or a node.
const SharedSite = ""

// SiteName names a site for people.
func SiteName(site string) string {
	if site == SharedSite {
		return "(shared)"
	}
	return site
}

// Size words bytes in the units of a claim's request, without a space, so that a column stays one word.
func Size(bytes int64) string {
	return strings.NewReplacer(" ", "", "iB", "i").Replace(humanize.IBytes(uint64(max(bytes, 0))))
}
