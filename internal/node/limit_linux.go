package node

import (
	"errors"
	"fmt"
	"io/fs"

	"local-path-provisioner/internal/node/quota"
	"local-path-provisioner/internal/node/volumedir"
)

func (s step) limit(place volumedir.Place) error {
	if err := s.record(place, false); err != nil {
		return err
	}
	if s.snapshotsInPlace(place) {
		// The snapshot will be a new subvolume, so the limit waits for the step Relimit.
		return volumedir.Create(place, volumedir.DefaultAccess())
	}
	id, err := s.setOrRaise(place)
	if err != nil {
		return err
	}
	s.result.LimitID = id.String()
	return nil
}

func (s step) relimit(place volumedir.Place) error {
	id, err := quota.Find(place)
	if err == nil && id == (quota.ID{}) {
		err = fmt.Errorf("%q has lost its size limit", place)
	}
	if err != nil {
		return err
	}
	if err := quota.Raise(place, id, s.Bytes); err != nil {
		return err
	}
	s.result.LimitID = id.String()
	return finishCopy(place, "")
}

func (s step) subvolume(place volumedir.Place) error {
	if err := s.record(place, false); err != nil {
		return err
	}
	return quota.MakeSubvolume(place)
}

func (s step) setOrRaise(place volumedir.Place) (quota.ID, error) {
	if s.LimitID == "" {
		return quota.Set(place, s.Bytes)
	}
	id, err := quota.ParseID(s.LimitID)
	if err != nil {
		return id, err
	}
	return id, quota.Raise(place, id, s.Bytes)
}

func (s step) unlimit(place volumedir.Place) error {
	id, err := quota.ParseID(s.LimitID)
	if err != nil {
		return err
	}
	return s.clearLimit(place, id)
}

func (s step) clearLimit(place volumedir.Place, id quota.ID) error {
	err := quota.Clear(place, id)
	if errors.Is(err, quota.ErrInUse) {
		return s.kept("the size limit %s: it %v", id, quota.ErrInUse)
	}
	return err
}

// removeWithLimit runs remove and, if the request says that there may be one, clears the directory's limit.
func (s step) removeWithLimit(place volumedir.Place, remove func(volumedir.Place) error) error {
	if !s.Limited {
		return remove(place)
	}
	id, err := quota.Find(place)
	if errors.Is(err, fs.ErrNotExist) {
		// An earlier try removed the directory. The request may still know the limit.
		id, _ = quota.ParseID(s.LimitID)
	} else if err != nil {
		return err
	}
	if err := remove(place); err != nil || id == (quota.ID{}) {
		return err
	}
	return s.clearLimit(place, id)
}
