package storageclass

import (
	"fmt"
	"strings"
	"time"

	storagev1 "k8s.io/api/storage/v1"

	"local-path-provisioner/internal/api/wire"
)

const (
	// DefaultMaxPause is below the time after which a probe, a client or a database's peers usually give up.
	DefaultMaxPause = 2 * time.Second
	longestMaxPause = 5 * time.Minute
)

// MaxPause returns for how long the pods of a claim with these annotations may be frozen. 0 is never. The class may be nil.
func MaxPause(annotations map[string]string, class *storagev1.StorageClass) (time.Duration, error) {
	text, where := strings.TrimSpace(annotations[wire.AnnMaxPause]), "the claim"
	if text == "" && class != nil {
		text, where = strings.TrimSpace(class.Annotations[wire.AnnMaxPause]), "class "+class.Name
	}
	if text == "" {
		return DefaultMaxPause, nil
	}
	limit, err := time.ParseDuration(text)
	if err != nil || limit < 0 || limit > longestMaxPause {
		return 0, fmt.Errorf(`annotation %s of %s is %.40q; give a time with its unit, such as "500ms" or "10s", of at most %s, or "0" for never`,
			wire.AnnMaxPause, where, text, longestMaxPause)
	}
	return limit, nil
}
