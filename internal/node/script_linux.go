package node

import (
	"errors"
	"fmt"
	"strings"

	"local-path-provisioner/internal/api/wire"
	"local-path-provisioner/internal/node/usage"
	"local-path-provisioner/internal/node/volumedir"
)

func (s step) create() error { return s.answering(step.makeDirectory) }

func (s step) makeDirectory() error {
	place, placeErr := volumedir.At(s.Base, s.Path)
	access := volumedir.DefaultAccess()
	subpaths := strings.FieldsFunc(s.getenv(wire.EnvSubpaths), func(r rune) bool { return r == '\n' || r == '\r' })
	err := errors.Join(
		placeErr,
		parseVariable(s.getenv, wire.EnvUser, wire.ParseID, &access.User),
		parseVariable(s.getenv, wire.EnvGroup, wire.ParseID, &access.Group),
		parseVariable(s.getenv, wire.EnvPerm, wire.ParsePerm, &access.Perm),
		volumedir.CheckSubpaths(subpaths),
	)
	if err != nil {
		return err
	}
	err = s.record(place, false)
	if errors.As(err, new(wire.RefusalError)) {
		// It counts as the failure of a setup script, whose output is quoted.
		return errors.New(err.Error())
	}
	if err != nil {
		return withAdvice(err)
	}
	if err := volumedir.Create(place, access); err != nil {
		return withAdvice(err)
	}
	if err := volumedir.MakeSubpaths(place, subpaths); err != nil {
		return withAdvice(err)
	}
	if s.TellFree {
		s.result.FreeBytes = usage.FreeBytes(s.Base)
	}
	return nil
}

// parseVariable leaves value as it is if the variable is blank.
func parseVariable[T any](getenv func(string) string, name string, parse func(string) (T, error), value *T) error {
	text := strings.TrimSpace(getenv(name))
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

func (s step) delete() error { return s.run(wire.Remove) }
