package suggest

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/api/volume"
)

// Claims is a Source of the namespace's claims that have a volume.
func Claims(ctx context.Context, c Cluster) (found []string) {
	list, err := c.Client.CoreV1().PersistentVolumeClaims(c.Namespace).List(ctx, everything)
	if err != nil {
		return nil
	}
	for _, claim := range list.Items {
		if claim.Spec.VolumeName != "" {
			found = append(found, claim.Name)
		}
	}
	return found
}

// ClaimsWithStandby is a Source of those of the namespace.
func ClaimsWithStandby(ctx context.Context, c Cluster) (found []string) {
	for _, pv := range pvs(ctx, c) {
		if standby, ok := volume.StandbyOf(&pv); ok && standby.Copy.Claim.Namespace == c.Namespace {
			found = append(found, standby.Copy.Claim.Name)
		}
	}
	return found
}

// ArchivedClaims is a Source of the namespace's claims that Archives has a path for. They may have been deleted.
func ArchivedClaims(ctx context.Context, c Cluster) (found []string) {
	for _, v := range archives(ctx, c) {
		if v.Claim.Namespace == c.Namespace {
			found = append(found, v.Claim.Name)
		}
	}
	return found
}

// Archives is a Source of the paths of archives and retired copies. Only those that have a time for their purge are known to the cluster.
func Archives(ctx context.Context, c Cluster) (found []string) {
	for _, v := range archives(ctx, c) {
		found = append(found, v.Path)
	}
	return found
}

func archives(ctx context.Context, c Cluster) (found []volume.Volume) {
	for _, pv := range pvs(ctx, c) {
		if volume.TimesAnArchive(&pv) && (c.Provisioner == "" || volume.MadeBy(&pv, c.Provisioner)) {
			found = append(found, volume.FromPV(&pv))
		}
	}
	return found
}

func pvs(ctx context.Context, c Cluster) []corev1.PersistentVolume {
	list, err := c.Client.CoreV1().PersistentVolumes().List(ctx, everything)
	if err != nil {
		return nil
	}
	return list.Items
}
