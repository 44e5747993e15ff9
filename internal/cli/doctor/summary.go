package doctor

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"local-path-provisioner/internal/admin/snapshots"
	"local-path-provisioner/internal/api/options"
	"local-path-provisioner/internal/api/storageclass"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/kube"
)

// Summary says what the install could do and does not. It is no check, so nothing in it fails the exam.
type Summary struct {
	Off []Feature `json:"switchedOff"`
	// Claims counts the bound claims. The three lists name some of those, as namespace/name.
	Claims     int      `json:"claims"`
	NoSnapshot []string `json:"withoutSnapshot"`
	NoStandby  []string `json:"withoutStandby"`
	NoBackup   []string `json:"withoutBackup"`
}

// Feature is one that is switched off, with the two ways to switch it on.
type Feature struct {
	Name string `json:"feature"`
	// Classes lack it, if it is a matter of each class.
	Classes    []string `json:"classes,omitempty"`
	ChartValue string   `json:"chartValue"`
	Manifest   string   `json:"manifest"`
}

// Summarize reads only the API server. Like the checks, it leaves out other nodes and classes than the exam's.
func (e Exam) Summarize(ctx context.Context) (Summary, error) {
	cache := kube.NewCache(e.Client, logrus.StandardLogger(), e.Install.Provisioner)
	cache.CapacityProvisioner = e.Install.Flags.CapacityProvisioner
	if err := cache.ListClaims(ctx, e.Client); err != nil {
		return Summary{}, err
	}
	if err := cache.ListVolumes(ctx, e.Client); err != nil {
		return Summary{}, err
	}
	withSnapshot, err := e.volumesWithSnapshot(ctx, cache)
	if err != nil {
		return Summary{}, err
	}
	// JSON has a list also where that is empty.
	s := Summary{Off: []Feature{}, NoSnapshot: []string{}, NoStandby: []string{}, NoBackup: []string{}}
	s.Off = append(s.Off, featuresOff(e.Install.Flags)...)
	s.Off = append(s.Off, e.classFeaturesOff(cache)...)
	for _, pv := range e.lastingVolumes(cache) {
		claim := volume.FromPV(pv).Claim.String()
		s.Claims++
		if !withSnapshot.Has(pv.Name) {
			s.NoSnapshot = append(s.NoSnapshot, claim)
		}
		// Once standbys are switched off, nothing keeps one up to date.
		if at, has := volume.StandbyOf(pv); !has || !at.Prepared || !e.Install.Flags.Standby {
			s.NoStandby = append(s.NoStandby, claim)
		}
		if _, has := volume.LastBackup(pv); !has {
			s.NoBackup = append(s.NoBackup, claim)
		}
	}
	return s, nil
}

func featuresOff(flags options.Start) (off []Feature) {
	add := func(on bool, name, chartValue, manifest string) {
		if !on {
			off = append(off, Feature{Name: name, ChartValue: chartValue, Manifest: manifest})
		}
	}
	add(flags.Backup.On, "backups", "backup.enabled=true", "component deploy/backup")
	add(flags.Snapshots, "snapshots", "snapshots=true", "component deploy/snapshots")
	add(flags.Standby, "standbys", "standby=true", "component deploy/standby")
	add(flags.MovesAllowed(), "moves", "allowMove=true", "component deploy/move")
	add(flags.PausesAllowed(), "pauses", "allowPause=true", "component deploy/pause")
	add(flags.SurveyInterval > 0, "usage figures", "surveyInterval=10m", "variable SURVEY_INTERVAL=10m")
	add(flags.AllowQuotas, "size limits", "allowQuotas=true", "variable ALLOW_QUOTAS=true")
	return off
}

func (e Exam) classFeaturesOff(cache *kube.Cache) []Feature {
	local := Feature{
		Name: "local PVs", ChartValue: "storageClass.defaultVolumeType=local", Manifest: "class annotation defaultVolumeType=local",
	}
	archives := Feature{Name: "archives", ChartValue: "storageClass.onDelete=archive", Manifest: "class parameter onDelete=archive"}
	classes := cache.Classes.List()
	slices.SortFunc(classes, func(a, b *storagev1.StorageClass) int { return cmp.Compare(a.Name, b.Name) })
	for _, sc := range classes {
		if !cache.Serves(sc) || e.Class != "" && sc.Name != e.Class {
			continue
		}
		class, _ := storageclass.Parse(sc) // A mistake is a finding of its own.
		if kind, _ := class.VolumeType(""); kind == volume.HostPath {
			local.Classes = append(local.Classes, sc.Name)
		}
		retains := sc.ReclaimPolicy != nil && *sc.ReclaimPolicy == corev1.PersistentVolumeReclaimRetain
		if !class.Archive && !retains {
			archives.Classes = append(archives.Classes, sc.Name)
		}
	}
	return slices.DeleteFunc([]Feature{local, archives}, func(f Feature) bool { return len(f.Classes) == 0 })
}

// volumesWithSnapshot returns the names of the PVs that have a snapshot which is ready, and whose node is up.
func (e Exam) volumesWithSnapshot(ctx context.Context, cache *kube.Cache) (sets.Set[string], error) {
	pvs := sets.New[string]()
	if e.Snapshots == nil {
		return pvs, nil
	}
	if err := cache.ListSnapshots(ctx, e.Snapshots); errors.Is(err, kube.ErrNoSnapshotCRDs) {
		return pvs, nil
	} else if err != nil {
		return nil, err
	}
	for _, one := range snapshots.Known(cache) {
		state, _ := one.State()
		node, lost := cache.Nodes.Locate(one.Node)
		if state == snapshots.Ready && (one.Shared || lost == nil && kube.Ready(node)) {
			pvs.Insert(one.PV)
		}
	}
	return pvs, nil
}

// lastingVolumes returns the bound PVs by claim, without those that end with their pod, a trial or a drill.
func (e Exam) lastingVolumes(cache *kube.Cache) (pvs []*corev1.PersistentVolume) {
	claims := cache.Claims.List()
	slices.SortFunc(claims, func(a, b *corev1.PersistentVolumeClaim) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	for _, claim := range claims {
		pv, ours := cache.OurVolume(claim.Spec.VolumeName)
		_, trial := claim.Labels[trialLabel]
		if !ours || pv.Status.Phase != corev1.VolumeBound || trial || volume.IsScratch(pv) || kube.IsEphemeral(claim) {
			continue
		}
		v := volume.FromPV(pv)
		if (e.Class == "" || v.Class == e.Class) && (e.Node == "" || v.Node.Name == e.Node) {
			pvs = append(pvs, pv)
		}
	}
	return pvs
}
