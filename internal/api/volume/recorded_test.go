package volume

import (
	"fmt"
	"strings"
	"testing"

	"local-path-provisioner/internal/api/wire"
)

func TestRecordedValuesAreReadAsPeopleTypeThem(t *testing.T) {
	r, err := ParseRecorded(wire.Metadata{Size: " 1.5Gi ", AccessModes: []string{"readwriteonce", " ReadWriteOnce", ""}, VolumeType: "hostpath", OnDelete: "Archive", ArchiveFor: "90m"})
	if got := fmt.Sprintln(&r.Capacity, r.AccessModes, r.Type, r.Archive, r.ArchiveFor); err != nil || got != "1536Mi [ReadWriteOnce] hostPath true 1h30m0s\n" {
		t.Errorf("got %s and %v", got, err)
	}
}

func TestAWrongRecordedValueIsNamedAndSafeToPrint(t *testing.T) {
	for want, m := range map[string]wire.Metadata{
		"not a size":               {Size: "1e-1000000000"},
		`"-1Gi" is not`:            {Size: "-1Gi"},
		`"10GB" is not`:            {Size: "10GB"},
		"more than a volume":       {Size: "9e30"},
		"access mode":              {AccessModes: []string{"RWO"}},
		"volume type":              {VolumeType: "nfs"},
		"reclaim policy":           {ReclaimPolicy: "Recycle"},
		"archiveFor":               {ArchiveFor: "7d"},
		"not the name of a class":  {StorageClass: "\x1b[2J"},
		"is not a label's key or ": {Claim: wire.ClaimMetadata{Labels: map[string]string{"a": "\x1b[2J"}}},
	} {
		if _, err := ParseRecorded(m); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\x1b") {
			t.Errorf("want %q, got %q", want, err)
		}
	}
}
