//go:build soak

package soak

import (
	"context"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/api/standby"
	record "local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/test/kit"
)

// These are values of a claim's interval.
const (
	often = "2s"
	// seldom leaves a standby behind its volume, unless a helper is replaced: each connection begins with a sync.
	seldom = "1h"
	never  = "off"
)

// standbyUse says when in its life a volume has a standby.
type standbyUse string

const (
	// always awaits the standby's first whole sync before the life goes on.
	always standbyUse = "from the start"
	// unawaited does not, so that the life's end meets the making of the standby.
	unawaited standbyUse = "from the start, and not awaited"
	gained    standbyUse = "once it has data"
	dropped   standbyUse = "until it has been synced"
)

func (u standbyUse) claimOptions() []kit.ClaimOption {
	if u == "" || u == gained {
		return nil
	}
	return []kit.ClaimOption{kit.WithStandby(often)}
}

// followStandby comes after a volume's first write.
func (s *soak) followStandby(ctx context.Context, l *life, v volume) error {
	if l.standby == "" || l.standby == unawaited {
		return nil
	}
	if err := s.setInterval(ctx, v, often); err != nil {
		return err
	}
	if _, err := s.awaitSynced(ctx, v); err != nil || l.standby != dropped {
		return err
	}
	return s.setInterval(ctx, v, never)
}

func (s *soak) setInterval(ctx context.Context, v volume, interval string) error {
	return s.annotateClaim(ctx, v.claim, standby.AnnInterval, interval)
}

// switchOver is move for a volume that has a standby. It first writes what, as a rule, only the last sync can bring there.
func (s *soak) switchOver(ctx context.Context, l *life, v volume) (volume, error) {
	if err := s.setInterval(ctx, v, seldom); err != nil {
		return v, err
	}
	l.content.text = "last " + l.content.text
	v.content = l.content
	if err := s.write(v); err != nil {
		return v, err
	}
	now, err := s.move(ctx, l, v)
	if err != nil {
		return now, err
	}
	return now, s.setInterval(ctx, now, often)
}

// keptAsStandby reports whether a move's result is that of a switch-over.
func keptAsStandby(message string) bool { return strings.HasSuffix(message, "the standby now") }

// awaitSynced returns a volume's standby once that equals the volume.
func (s *soak) awaitSynced(ctx context.Context, v volume) (found volume, err error) {
	err = persist(ctx, "waiting for the standby of claim "+v.claim, func() error {
		pv, err := s.pvs().Get(ctx, v.pv, metav1.GetOptions{})
		if err != nil {
			return err
		}
		found, err = s.checkStandby(v, pv)
		return err
	})
	return found, err
}

// recordedStandby wants the PV to record a standby that has been made on the other node, and has the volume's size.
// It returns that with what it should hold.
func recordedStandby(v volume, pv *corev1.PersistentVolume) (volume, error) {
	at, _ := record.StandbyOf(pv)
	size := resource.MustParse(v.size)
	if !at.Prepared || at.Copy.Node.Name != otherNode(v.node) || at.Copy.Bytes != size.Value() {
		return v, fmt.Errorf("PV %s has %s on %s, and records the standby %q", v.pv, v.size, v.node, pv.Annotations[record.AnnStandbyCopy])
	}
	v.place = place{at.Copy.Node.Name, at.Copy.Path}
	return v, nil
}

// checkStandby wants a standby that is whole by its own disk, has no sync in its journal, and holds just what its volume does.
func (s *soak) checkStandby(v volume, pv *corev1.PersistentVolume) (volume, error) {
	found, err := recordedStandby(v, pv)
	if err != nil {
		return found, err
	}
	m, err := s.metadataOf(found)
	if err != nil {
		return found, err
	}
	if epoch := record.FromPV(pv).Epoch; m.Role != wire.Standby || m.Partial() || m.Epoch != epoch || m.Size != v.size {
		return found, fmt.Errorf("PV %s has %s at epoch %d, and the metadata file of its standby at %s says %+v", v.pv, v.size, epoch, found.place, m)
	}
	files, err := s.readDir(s.metadataFolderOf(found))
	for _, file := range files {
		if strings.HasPrefix(file.Name(), v.pv+journalInfix) {
			err = errors.Join(err, fmt.Errorf("the standby at %s has %s in its journal", found.place, file.Name()))
		}
	}
	return found, errors.Join(err, s.verify(found))
}
