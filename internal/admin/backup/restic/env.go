package restic

import (
	"maps"
	"slices"
	"strings"
)

// NamesRepository reports whether an environment gives the address of one.
func NamesRepository(env []string) bool {
	return slices.ContainsFunc(env, func(entry string) bool {
		name, value, _ := strings.Cut(entry, "=")
		return value != "" && (name == "RESTIC_REPOSITORY" || name == "RESTIC_REPOSITORY_FILE")
	})
}

// WithSecret returns the environment with a Secret's address, password and credentials.
// It takes no other key, since those name files in the job's pod, or could have this machine run a command.
func WithSecret(env []string, secret map[string][]byte) []string {
	// These would outrank, or be mixed with, what the Secret says.
	env = without(env, "RESTIC_PASSWORD_FILE", "RESTIC_PASSWORD_COMMAND")
	if _, ok := secret["AWS_ACCESS_KEY_ID"]; ok {
		env = without(env, "AWS_SESSION_TOKEN")
	}
	for _, name := range slices.Sorted(maps.Keys(secret)) {
		if isCredential(name) {
			env = append(env, name+"="+string(secret[name]))
		}
	}
	return env
}

func isCredential(name string) bool {
	switch name {
	case "RESTIC_REPOSITORY", "RESTIC_PASSWORD", "RESTIC_KEY_HINT", "GOOGLE_PROJECT_ID", "GOOGLE_ACCESS_TOKEN":
		return true
	}
	ofStore := slices.ContainsFunc([]string{"RESTIC_REST_", "RESTIC_AWS_", "AWS_", "AZURE_", "B2_", "OS_", "ST_"}, func(prefix string) bool {
		return strings.HasPrefix(name, prefix)
	})
	return ofStore && !strings.HasSuffix(name, "_FILE") && !strings.HasSuffix(name, "_PATH")
}

func without(env []string, names ...string) []string {
	return slices.DeleteFunc(slices.Clone(env), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return slices.Contains(names, name)
	})
}
