package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/admin"
	"local-path-provisioner/internal/admin/backup/catalog"
	"local-path-provisioner/internal/admin/backup/tarfile"
	"local-path-provisioner/internal/api/volume"
	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/kube"
)

// Source is where an import gets its data from.
type Source interface {
	// Stringer says what it is, as "the file".
	fmt.Stringer
	// Header is nil for a tar that is no export.
	Header() *wire.ExportHeader
	// Fill makes all of the directories or none.
	Fill(ctx context.Context, s *admin.Session, destinations []*Destination, meter Meter) error
}

// File is the Source that is one tar.
type File struct{ In *tarfile.Input }

func (File) String() string { return "the file" }

// Header implements Source.
func (f File) Header() *wire.ExportHeader { return f.In.Header }

// Fill implements Source.
func (f File) Fill(ctx context.Context, s *admin.Session, destinations []*Destination, meter Meter) error {
	return Fill(ctx, s, f.In, destinations, meter)
}

// Dumper is a restic repository, as far as it is read.
type Dumper interface {
	Dump(ctx context.Context, id, file string) (io.ReadCloser, error)
}

// Read gives a backup's export to a function.
func Read(ctx context.Context, repository Dumper, b catalog.Backup, use func(*tarfile.Input) error) error {
	dump, err := repository.Dump(ctx, b.ID, b.Path)
	if err != nil {
		return err
	}
	defer dump.Close()
	in, err := tarfile.OpenStream(ctx, "the repository", dump)
	if err == nil && !in.Several() {
		err = errors.New("it is no export of a group")
	}
	if err == nil {
		err = use(in)
	}
	if err != nil {
		return fmt.Errorf("backup %s: %w", b.ShortID(), err)
	}
	return nil
}

// Stored is the Source that is some backups. It reads as one export of several groups, so that replicas are spread over the nodes,
// and none of a workload's claims is made before all have their data.
type Stored struct {
	repository Dumper
	picks      []catalog.Pick
	header     wire.ExportHeader
}

// OpenStored reads what each backup says of its claims.
func OpenStored(ctx context.Context, repository Dumper, picks []catalog.Pick) (*Stored, error) {
	stored := &Stored{repository: repository, picks: picks}
	for _, pick := range picks {
		err := Read(ctx, repository, pick.Backup, func(in *tarfile.Input) error {
			group := slices.DeleteFunc(slices.Concat(in.Header.Groups...), func(m wire.Metadata) bool { return !slices.Contains(pick.Taken, m.Claim.Name) })
			if len(group) != len(pick.Taken) {
				return fmt.Errorf("its tags name the claims %s, which its export does not list", strings.Join(pick.Taken, ", "))
			}
			stored.header.Groups = append(stored.header.Groups, group)
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return stored, nil
}

func (*Stored) String() string { return "the backup" }

// Header implements Source.
func (st *Stored) Header() *wire.ExportHeader { return &st.header }

// Fill implements Source.
func (st *Stored) Fill(ctx context.Context, s *admin.Session, destinations []*Destination, meter Meter) error {
	var filled []*Destination
	for _, pick := range st.picks {
		own := slices.DeleteFunc(slices.Clone(destinations), func(d *Destination) bool { return !slices.Contains(pick.Taken, d.folder) })
		if err := Read(ctx, st.repository, pick.Backup, func(in *tarfile.Input) error { return Fill(ctx, s, in, own, meter) }); err != nil {
			Discard(ctx, s, filled)
			return err
		}
		filled = append(filled, own...)
	}
	return nil
}

// MarkRestored notes on each claim's PV that an admin has chosen its data, which settles what a later restore would have to ask.
func (st *Stored) MarkRestored(ctx context.Context, s *admin.Session) error {
	for _, pick := range st.picks {
		for _, name := range pick.Taken {
			claim, err := s.Client.CoreV1().PersistentVolumeClaims(s.Namespace).Get(ctx, name, metav1.GetOptions{})
			if err != nil {
				return err
			}
			restored := volume.Backup{Time: time.Now(), ID: pick.ID, Claim: s.Namespace + "/" + name}
			if err := kube.PatchVolume(ctx, s.Client, claim.Spec.VolumeName, kube.Fields{"annotations": kube.Fields{volume.AnnRestored: restored.Encode()}}); err != nil {
				return err
			}
		}
	}
	return nil
}

// errExtracted ends the reading of an export. restic has checked every byte that it gave until then.
var errExtracted = errors.New("the file has been extracted")

// Extract writes one file of a backup's claim. A slash at the start of its path stands for the volume's top.
func Extract(ctx context.Context, repository Dumper, b catalog.Backup, claim, file string, to io.Writer) error {
	err := extract(ctx, repository, b, claim, strings.TrimPrefix(path.Clean("/"+file), "/"), to)
	if link, ok := errors.AsType[tarfile.HardLinkError](err); ok {
		return extract(ctx, repository, b, claim, link.To, to)
	}
	return err
}

func extract(ctx context.Context, repository Dumper, b catalog.Backup, claim, file string, to io.Writer) error {
	err := Read(ctx, repository, b, func(in *tarfile.Input) error {
		return in.Each(func(part tarfile.Claim) error {
			if part.Header.Folder != claim {
				return nil
			}
			if err := part.Extract(file, to); err != nil {
				return err
			}
			return errExtracted
		})
	})
	switch {
	case errors.Is(err, errExtracted):
		return nil
	case err == nil:
		return fmt.Errorf("backup %s does not have the claim that its tags name", b.ShortID())
	}
	return err
}
