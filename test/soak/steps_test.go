//go:build soak

package soak

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	record "local-path-provisioner/internal/api/volume"
	"local-path-provisioner/test/kit"
)

// This file has the steps by which members make, write, clone and delete volumes.

func create(ctx context.Context, m *member) error {
	_, err := m.s.create(ctx, m.life, m.claim, m.class)
	return err
}

// fill writes to the volume once it is there, and has started empty.
func fill(ctx context.Context, m *member) (err error) {
	m.newest, err = m.s.fill(ctx, m.life)
	return err
}

// renew chooses other data for the next write.
func renew(_ context.Context, m *member) error {
	m.content.text = randomText(m.random)
	return nil
}

// rewrite makes every other copy of the volume an old one.
func rewrite(_ context.Context, m *member) error {
	m.content.text = randomText(m.random)
	m.newest.content = m.content
	return m.s.write(m.newest)
}

// keep wants the claim to serve its newest data now, and leaves it for the audit.
func keep(ctx context.Context, m *member) error {
	now, err := m.s.awaitServed(ctx, m.life, m.newest)
	if err != nil {
		return err
	}
	m.live = append(m.live, now)
	return kit.Expect(now.place == m.newest.place, "it is served from %s, and its data was at %s", now.place, m.newest.place)
}

// mount has a pod start on the volume. The kubelet makes the directory of a hostPath PV if that is missing.
func mount(ctx context.Context, m *member) error { return m.s.runPod(ctx, m.newest, "ls /data") }

func (m *member) cloneName() string { return m.claim + "-copy" }

// askForClone asks for a copy on the other node.
func askForClone(ctx context.Context, m *member) error {
	_, err := m.s.create(ctx, m.life, m.cloneName(), m.class, copyOf(m.claim), kit.On(otherNode(m.node)))
	return err
}

// cloneFails wants the clone of a source that cannot be read to be tried, and not to bind.
func cloneFails(ctx context.Context, m *member) error {
	if err := m.s.awaitWarning(ctx, m.cloneName(), "ProvisioningFailed"); err != nil {
		return err
	}
	var clone *corev1.PersistentVolumeClaim
	err := persist(ctx, "reading the clone's claim", func() (err error) {
		clone, err = m.s.claims().Get(ctx, m.cloneName(), metav1.GetOptions{})
		return err
	})
	if err != nil {
		return err
	}
	return kit.Expect(clone.Spec.VolumeName == "", "its clone has got the PV %s", clone.Spec.VolumeName)
}

func deleteClone(ctx context.Context, m *member) error { return m.s.remove(ctx, m.cloneName()) }

// followClone wants the clone whole from the moment it binds. The next steps act on the clone.
func followClone(ctx context.Context, m *member) (err error) {
	m.node = otherNode(m.node)
	m.newest, err = m.s.adopt(ctx, m.life, m.cloneName())
	return err
}

// discard deletes a claim whose data has lasted until then.
func discard(ctx context.Context, m *member) error {
	m.former = m.newest
	return m.s.discard(ctx, m.newest)
}

// giveUp deletes a claim whose data cannot be read.
func giveUp(ctx context.Context, m *member) error {
	m.former = m.newest
	return m.s.remove(ctx, m.claim)
}

func awaitDeleted(ctx context.Context, m *member) error { return m.s.awaitPVGone(ctx, m.former.pv) }

// awaitArchived follows a delete in a class that archives.
func awaitArchived(ctx context.Context, m *member) error {
	if err := awaitDeleted(ctx, m); err != nil {
		return err
	}
	m.former = m.s.archiveOf(m.newest)
	return m.s.verify(m.former)
}

func keepArchive(_ context.Context, m *member) error {
	m.archives = append(m.archives, m.former)
	return nil
}

func purge(ctx context.Context, m *member) error { return m.s.purge(ctx, m.former) }

// expectPurge leaves it to the audit to see that the archive has gone.
func expectPurge(_ context.Context, m *member) error {
	m.purged = append(m.purged, m.former)
	return nil
}

func awaitPurged(ctx context.Context, m *member) error {
	return m.s.awaitPVGone(ctx, record.ArchivePVName(m.former.pv))
}

// warned awaits a Warning on the claim that has one of the reasons.
func warned(reasons ...string) step {
	return func(ctx context.Context, m *member) error { return m.s.awaitWarning(ctx, m.claim, reasons...) }
}

func (s *soak) awaitWarning(ctx context.Context, claim string, reasons ...string) error {
	return persist(ctx, fmt.Sprintf("waiting for a Warning %v on %s", reasons, claim), func() error {
		events, err := s.Client.CoreV1().Events(s.Namespace).List(ctx, metav1.ListOptions{FieldSelector: "type=Warning,involvedObject.name=" + claim})
		if err != nil {
			return err
		}
		found := slices.ContainsFunc(events.Items, func(event corev1.Event) bool { return slices.Contains(reasons, event.Reason) })
		return kit.Expect(found, "it has %d others", len(events.Items))
	})
}

func (s *soak) awaitPVGone(ctx context.Context, name string) error {
	return persist(ctx, "waiting for PV "+name+" to go", func() error { return kit.Gone(s.pvs().Get(ctx, name, metav1.GetOptions{})) })
}
