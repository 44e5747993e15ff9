package snapshots

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"local-path-provisioner/internal/admin"
	"local-path-provisioner/internal/api/snapshot"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/copies"
	"local-path-provisioner/internal/kube"
	"local-path-provisioner/internal/workload"
)

// Options are those of the command snapshot.
type Options struct {
	admin.Selection
	Name, Class, Keep string
}

// Check finds what is wrong with the options themselves.
func (o Options) Check() error {
	if problems := validation.IsDNS1123Label(o.Name); len(problems) > 0 {
		return fmt.Errorf("--name %.80q must be at most 63 lower-case letters, digits and hyphens, with no hyphen at either end", o.Name)
	}
	if _, err := snapshot.ParseTime(o.Keep); err != nil && o.Keep != "" {
		return fmt.Errorf("--keep: %w", err)
	}
	return o.Selection.Check()
}

// Plan is the VolumeSnapshots to be made, in groups that are each of one instant.
type Plan struct {
	Groups [][]*snapshotv1.VolumeSnapshot

	cache *kube.Cache
	begun time.Time
}

// NewPlan changes nothing. It warns of each claim that will not be of one instant with its companions.
func NewPlan(ctx context.Context, s *admin.Session, o Options) (Plan, error) {
	inv, err := s.ListSnapshots(ctx)
	if err != nil {
		return Plan{}, err
	}
	class, err := o.class(inv.Cache)
	if err != nil {
		return Plan{}, err
	}
	volumes, err := o.volumes(ctx, s, inv)
	if err != nil {
		return Plan{}, err
	}
	pods, err := workload.Pods(ctx, s.Client, inv.Cache, s.Namespace)
	if err != nil {
		return Plan{}, fmt.Errorf("finding out which claims are used together: %w", err)
	}
	plan := Plan{cache: inv.Cache}
	for _, together := range workload.Instants(volumes, func(v volume.Volume) volume.Volume { return v }, pods) {
		var claims []volume.Claim
		var names []string
		for _, v := range together {
			claims, names = append(claims, v.Claim), append(names, v.Claim.Name)
		}
		admin.WarnIfSplit(s, claims, pods)
		plan.Groups = append(plan.Groups, snapshot.NewGroup(s.Namespace, o.Name, class, names))
	}
	for _, object := range plan.Objects() {
		if _, taken := inv.Cache.Snapshots.Get(snapshot.Key(object)); taken {
			return Plan{}, fmt.Errorf("VolumeSnapshot %s exists already; give another --name, or delete it first", snapshot.Key(object))
		}
		if o.Keep != "" {
			object.Annotations[snapshot.AnnKeep] = o.Keep
		}
	}
	return plan, nil
}

func (o Options) class(cache *kube.Cache) (string, error) {
	if o.Class == "" {
		class, err := cache.DefaultSnapshotClass()
		if err != nil {
			return "", err
		}
		return class.Name, nil
	}
	if class, ok := cache.Snapshots.Classes.Get(o.Class); !ok || !cache.ServesDriver(class.Driver) {
		return "", fmt.Errorf("there is no VolumeSnapshotClass %.300q with the driver %s", o.Class, cache.Provisioner)
	}
	return o.Class, nil
}

func (o Options) volumes(ctx context.Context, s *admin.Session, inv *admin.Inventory) (volumes []volume.Volume, err error) {
	names, err := o.Resolve(ctx, s, inv)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		claim := volume.Claim{Namespace: s.Namespace, Name: name}
		bound, err := s.Bound(ctx, inv, claim)
		if err != nil {
			return nil, fmt.Errorf("claim %s: %w", claim, err)
		}
		volumes = append(volumes, bound.Volume)
	}
	return volumes, nil
}

// Objects returns those of all groups.
func (p Plan) Objects() []*snapshotv1.VolumeSnapshot { return slices.Concat(p.Groups...) }

// Run returns once every snapshot is ready. If one fails, it deletes them all: the controller would try again, and a snapshot
// that is meant to be from before some change must not come after it.
func (p Plan) Run(ctx context.Context, s *admin.Session) (taken []Snapshot, err error) {
	objects := p.Objects()
	p.begun = time.Now()
	if err := p.cache.Snapshots.CreateAll(ctx, objects); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, p.withdraw(context.WithoutCancel(ctx), objects))
		}
	}()
	done := s.Busy(func() string { return "waiting for the controller to take the snapshots" })
	defer done()
	err = kube.Poll(ctx, func() (bool, error) {
		var err error
		taken, err = p.look(ctx, objects)
		return len(taken) == len(objects), err
	})
	return taken, err
}

// look returns those that are ready. It goes by their contents, since Kubernetes' own controller puts a passing error on each VolumeSnapshot.
func (p Plan) look(ctx context.Context, objects []*snapshotv1.VolumeSnapshot) (ready []Snapshot, err error) {
	api := p.cache.Snapshots.Client.SnapshotV1()
	for _, object := range objects {
		content, err := api.VolumeSnapshotContents().Get(ctx, snapshot.ContentName(object), metav1.GetOptions{})
		if kube.IgnoreNotFound(err) != nil {
			return nil, err
		}
		switch {
		case err != nil:
			if err := p.checkWithoutContent(ctx, object); err != nil {
				return nil, err
			}
		case snapshot.Ready(content):
			stored, err := snapshot.StoredOf(content)
			if err != nil {
				return nil, err
			}
			ready = append(ready, Snapshot{Stored: stored, Object: object, Content: content})
		case snapshot.Failure(content) != "":
			return nil, fmt.Errorf("claim %s: %s", snapshot.SourceClaim(object), copies.Quote(snapshot.Failure(content)))
		}
	}
	return ready, nil
}

// contentWithin is ample for a controller that runs, also if it has just been restarted.
const contentWithin = time.Minute

func (p Plan) checkWithoutContent(ctx context.Context, object *snapshotv1.VolumeSnapshot) error {
	now, err := p.cache.Snapshots.Client.SnapshotV1().VolumeSnapshots(object.Namespace).Get(ctx, object.Name, metav1.GetOptions{})
	switch {
	case err != nil:
		return err
	case time.Since(p.begun) < contentWithin:
		return nil
	case now.Status != nil && now.Status.Error != nil:
		return fmt.Errorf("claim %s: %s", snapshot.SourceClaim(object), copies.Quote(strings.TrimSpace(snapshot.MessageOf(now.Status.Error))))
	}
	return fmt.Errorf("the controller has not taken up VolumeSnapshot %s; `doctor` says whether it runs", snapshot.Key(object))
}

// withdraw waits a little for the objects to go, so that the same name can be given again.
func (p Plan) withdraw(ctx context.Context, objects []*snapshotv1.VolumeSnapshot) error {
	if err := p.cache.Snapshots.DeleteAll(ctx, objects); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
	defer cancel()
	for _, object := range objects {
		_ = kube.Poll(ctx, func() (bool, error) {
			_, err := p.cache.Snapshots.Client.SnapshotV1().VolumeSnapshots(object.Namespace).Get(ctx, object.Name, metav1.GetOptions{})
			return false, err
		})
	}
	return nil
}
