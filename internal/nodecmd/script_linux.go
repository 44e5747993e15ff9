package nodecmd

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"local-path-provisioner/internal/nodework"
	"local-path-provisioner/internal/volume"
)

func (s step) create() error {
	place, placeErr := volume.At(s.Base, s.Path)
	access := volume.DefaultAccess()
	subpaths := strings.FieldsFunc(os.Getenv(nodework.EnvSubpaths), func(r rune) bool { return r == '\n' || r == '\r' })
	err := errors.Join(
		placeErr,
		parseVariable(nodework.EnvUser, nodework.ParseID, &access.User),
		parseVariable(nodework.EnvGroup, nodework.ParseID, &access.Group),
		parseVariable(nodework.EnvPerm, nodework.ParsePerm, &access.Perm),
		volume.CheckSubpaths(subpaths),
	)
	if err != nil {
		return err
	}
	if err := s.record(place, false); err != nil {
		return withMend(err)
	}
	if err := volume.Create(place, access); err != nil {
		return withMend(err)
	}
	return withMend(volume.MakeSubpaths(place, subpaths))
}

// parseVariable leaves value as it is if the variable is blank.
func parseVariable[T any](name string, parse func(string) (T, error), value *T) error {
	text := strings.TrimSpace(os.Getenv(name))
	if text == "" {
		return nil
	}
	parsed, err := parse(text)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	*value = parsed
	return nil
}

func (s step) delete() error { return s.at(volume.AtOrArchived, s.remove) }
