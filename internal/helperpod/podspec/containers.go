package podspec

import (
	"cmp"
	"errors"
	"path"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/api/wire"
)

func (b builder) container(step task.Step) (corev1.Container, error) {
	build := b.builtin
	if step.Script != "" {
		build = b.scripted
	}
	c, err := build(step)
	c.ImagePullPolicy = cmp.Or(c.ImagePullPolicy, corev1.PullIfNotPresent)
	// The last lines of a failure then arrive with the pod's status, and need no route to the kubelet.
	c.TerminationMessagePolicy = corev1.TerminationMessageFallbackToLogsOnError
	return c, err
}

func (b builder) scripted(step task.Step) (corev1.Container, error) {
	c := b.template
	c.Image = b.scriptImage()
	if c.Image == "" {
		return c, errors.New("no helper image is known: set --helper-image, or name one in the helper pod template")
	}

	v := b.task.Volume
	data := corev1.VolumeMount{Name: dataVolume, MountPath: v.Root()}
	if i := slices.IndexFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == dataVolume }); i >= 0 {
		data.MountPath = path.Clean(cmp.Or(c.VolumeMounts[i].MountPath, data.MountPath))
		data.MountPropagation = c.VolumeMounts[i].MountPropagation
	}
	c.VolumeMounts = append(slices.DeleteFunc(slices.Clone(c.VolumeMounts), func(m corev1.VolumeMount) bool {
		return m.Name == dataVolume || m.Name == scriptVolume
	}), data, scriptMount())

	call := b.scriptCall(step.Script, data.MountPath)
	for _, variable := range call.variables {
		c.Env = setVariable(c.Env, variable[0], variable[1])
	}
	c.Command, c.Args = literals(call.program), literals(call.arguments)
	return c, nil
}

// scriptCall is the contract with users' scripts.
type scriptCall struct {
	program, arguments []string
	variables          [][2]string
}

// scriptCall is for a script that finds the volume's base path at base.
func (b builder) scriptCall(script task.Script, base string) scriptCall {
	v := b.task.Volume
	dir, size, mode := path.Join(base, v.Dir()), strconv.FormatInt(v.Bytes, 10), string(corev1.PersistentVolumeFilesystem)
	program, action := b.version.Config.SetupCommand, task.Create
	if script == task.Teardown {
		program, action = b.version.Config.TeardownCommand, task.Delete
	}
	call := scriptCall{
		program:   []string{"/bin/sh", path.Join(scriptDir, string(script))},
		arguments: []string{"-p", dir, "-s", size, "-m", mode, "-a", string(action)},
		variables: [][2]string{
			{wire.EnvDir, dir}, {wire.EnvMode, mode}, {wire.EnvSizeBytes, size},
			{wire.EnvUser, b.task.Owner.User}, {wire.EnvGroup, b.task.Owner.Group}, {wire.EnvPerm, b.task.Owner.Perm},
			{wire.EnvBase, base}, {wire.EnvSubpaths, strings.Join(v.Making.Subpaths, "\n")},
		},
	}
	if program != "" {
		call.program = []string{program}
	}
	return call
}

// setVariable lets a template's value stand where we have none.
func setVariable(env []corev1.EnvVar, name, value string) []corev1.EnvVar {
	named := func(e corev1.EnvVar) bool { return e.Name == name }
	if value == "" && slices.ContainsFunc(env, named) {
		return env
	}
	return append(slices.DeleteFunc(slices.Clone(env), named), corev1.EnvVar{Name: name, Value: literal(value)})
}

// literal keeps the kubelet from rewriting $$ and $(NAME).
func literal(text string) string { return strings.ReplaceAll(text, "$", "$$") }

func literals(words []string) (escaped []string) {
	for _, word := range words {
		escaped = append(escaped, literal(word))
	}
	return escaped
}

// ContainerOf names the container of a built-in step.
func ContainerOf(verb wire.Verb) string { return "volume-" + string(verb) }

func (b builder) builtin(step task.Step) (corev1.Container, error) {
	c := corev1.Container{
		Name:            ContainerOf(step.Verb),
		Image:           cmp.Or(b.OwnImage, b.HelperImage, b.template.Image),
		Command:         []string{task.Binary, "volume", string(step.Verb)},
		Resources:       b.template.Resources,
		VolumeMounts:    b.builtinMounts(step.Verb),
		SecurityContext: b.builtinSecurity(step.Verb),
	}
	if c.Image == "" {
		return c, task.ErrNoBinary
	}
	if b.setsQuota(step.Verb) && !b.AllowQuotas {
		return c, task.ErrQuotasNotAllowed
	}
	return c, nil
}

func (b builder) setsQuota(verb wire.Verb) bool {
	return verb == wire.Limit || verb == wire.Relimit || verb == wire.Unlimit ||
		b.task.Request.Limited && (verb == wire.Rollback || verb == wire.Remove)
}

func (b builder) builtinSecurity(verb wire.Verb) *corev1.SecurityContext {
	theirs := cmp.Or(b.template.SecurityContext, &corev1.SecurityContext{})
	security := &corev1.SecurityContext{
		RunAsUser: theirs.RunAsUser, RunAsGroup: theirs.RunAsGroup, RunAsNonRoot: theirs.RunAsNonRoot,
		SELinuxOptions: theirs.SELinuxOptions, SeccompProfile: theirs.SeccompProfile, AppArmorProfile: theirs.AppArmorProfile,
		ReadOnlyRootFilesystem: new(true),
		Capabilities: &corev1.Capabilities{
			Drop: []corev1.Capability{"ALL"},
			Add:  []corev1.Capability{"CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "MKNOD", "SETFCAP"},
		},
		AllowPrivilegeEscalation: new(false),
	}
	// A copy that is put aside keeps the owners and modes of its files, so a step that reads a volume needs them all too.
	switch {
	case onlyThaws(verb):
		security.Capabilities.Add = nil
	case b.task.Observes():
		security.Capabilities.Add = []corev1.Capability{"DAC_OVERRIDE"}
	}
	if b.setsQuota(verb) {
		security.Capabilities.Add = append(security.Capabilities.Add, "SYS_ADMIN")
		// Kubernetes refuses SYS_ADMIN together with this.
		security.AllowPrivilegeEscalation = nil
	}
	// Other steps work as the scripts' user, whom a filesystem that squashes root may know better.
	opensVolume := slices.Contains([]wire.Verb{wire.Copy, wire.Receive, wire.Import, wire.Promote, wire.Tidy, wire.TakeSnapshots, wire.RemoveSnapshot}, verb) ||
		verb == wire.Record && (b.task.Action == task.Move || b.task.Action == task.Standby) || b.task.Request.Settle
	if b.setsQuota(verb) || opensVolume || onlyThaws(verb) || b.task.ReadsOnly() {
		security.RunAsUser, security.RunAsGroup, security.RunAsNonRoot = new(int64(0)), new(int64(0)), new(false)
	}
	return security
}
