package wire

import "fmt"

// Places of the two helper pods that copy a volume over the network.
const (
	// TransferPort is where the steps Send, Export and Import listen, and where a resident helper does for standbys.
	TransferPort = 7443
	// They take a spare port if that one is in use, as on a node whose helpers have hostNetwork.
	FirstSparePort = 7445
	LastSparePort  = 7499
	// PeerFile is empty until the controller puts the JSON Peer there, which lets the copy begin.
	PeerFile = "/script/peer"
	// NodeProc is where Send finds its node's /proc, read-only.
	NodeProc = "/node-proc"
	// TransferPrefix starts each line in which Send or Receive prints its JSON Progress.
	TransferPrefix = "transfer: "
)

// Transfer is the part of a request that Send and Receive have in common.
type Transfer struct {
	Kind TransferKind `json:"kind"`
	// Round keeps the result of one stop of a workload from being taken for that of a later one.
	Round string `json:"round,omitempty"`
	// Bandwidth, if set, is the most bytes a second.
	Bandwidth int64 `json:"bandwidth,omitempty"`
	// Verify has a last pass read both copies in full, and trust no earlier one.
	Verify bool `json:"verify,omitempty"`
	// Pin lets a pre-copy leave reflinks of large files on the source's disk, by which the last pass finds their changed blocks.
	Pin bool `json:"pin,omitempty"`
}

// TransferKind says how many passes a transfer makes, and what its result is worth.
type TransferKind string

const (
	// Clone reads a source that may be in use, and says with what Consistency. It finishes the copy.
	Clone TransferKind = "clone"
	// PreCopy makes passes until little changes, and leaves the copy unfinished.
	PreCopy TransferKind = "pre-copy"
	// LastPass waits until nothing has the source mounted, makes one pass, and finishes the copy.
	LastPass TransferKind = "last-pass"
)

// Peer is all that one helper knows of the other. Each makes its own private key, which never leaves its memory.
type Peer struct {
	Address string `json:"address"`
	// Key is the SHA-256 of the public key.
	Key string `json:"key"`
}

// Progress is what a helper says of itself. The sender's has the figures.
type Progress struct {
	Key string `json:"key,omitempty"`
	// Port is where the helper listens. Without it, that is TransferPort.
	Port int `json:"port,omitempty"`
	Pass int `json:"pass,omitempty"`
	// Done counts the bytes that this pass has read, of about Total. Sent counts those that all passes found to differ.
	Done  int64 `json:"done,omitempty"`
	Total int64 `json:"total,omitempty"`
	Sent  int64 `json:"sent,omitempty"`
	// Files counts the names that this pass has come to, of about TotalFiles. That grows while the source is being counted.
	Files      int64 `json:"files,omitempty"`
	TotalFiles int64 `json:"totalFiles,omitempty"`
	// Waiting says what holds the transfer up.
	Waiting string `json:"waiting,omitempty"`

	// Moment and Skipped are part of a result. Skipped counts an export's sockets, or an import's files that lost an attribute.
	Moment
	Skipped int64 `json:"skipped,omitempty"`
	// Dropped is part of a result, and says in words what the copy has not kept of its source's files.
	Dropped string `json:"dropped,omitempty"`
}

// MostlyFiles reports whether the count of files says more of how far a pass has come than that of bytes.
func (p Progress) MostlyFiles() bool {
	// A file takes about as long to copy as this many bytes.
	const fileBytes, fewFiles = 16 << 10, 1000
	return p.TotalFiles > fewFiles && p.TotalFiles*fileBytes > p.Total
}

// Describe says how far a pass has come, such as "copied 1.2 GiB of 5 GiB". size spells a number of bytes.
func (p Progress) Describe(size func(uint64) string) string {
	if p.MostlyFiles() {
		return fmt.Sprintf("copied %d of %d files", p.Files, max(p.Files, p.TotalFiles))
	}
	return fmt.Sprintf("copied %s of %s", size(uint64(p.Done)), size(uint64(max(p.Done, p.Total))))
}
