package install

import (
	"io"
	"path"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"local-path-provisioner/internal/api/options"
	"local-path-provisioner/internal/api/task"
	"local-path-provisioner/internal/helperpod/podspec"
)

// read goes by the command, since names, labels and images differ from one way of installing to the next.
func read(deployment *appsv1.Deployment) (Install, bool) {
	spec := deployment.Spec.Template.Spec
	for _, c := range spec.Containers {
		words := slices.Concat(c.Command, c.Args)
		ours := len(c.Command) > 0 && path.Base(c.Command[0]) == task.Binary ||
			len(c.Command) == 0 && strings.Contains(c.Image, task.Binary)
		if !ours || !slices.Contains(words, "start") {
			continue
		}
		env := variables(c, deployment.Namespace)
		for i := range words {
			words[i] = expand(words[i], env)
		}
		return describe(deployment, parse(words, env), env), true
	}
	return Install{}, false
}

// parse passes over what is wrong: a controller with a bad command line does not start, which doctor reports.
func parse(words []string, env map[string]string) options.Start {
	var start options.Start
	flags := pflag.NewFlagSet("start", pflag.ContinueOnError)
	flags.ParseErrorsAllowlist.UnknownFlags = true
	flags.SetOutput(io.Discard)
	start.Define(flags)
	_ = flags.Parse(words)
	_ = options.FromEnvironment(flags, func(name string) string { return env[name] })
	return start
}

func describe(deployment *appsv1.Deployment, flags options.Start, env map[string]string) Install {
	self := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: deployment.Namespace}, Spec: deployment.Spec.Template.Spec}
	getenv := func(name string) string { return env[name] }
	return Install{Install: podspec.InstallOf(flags, self), Deployment: deployment, Source: flags.ConfigSource(self, getenv), Flags: flags}
}

// variables returns those that the Deployment itself tells: written out, or its namespace.
func variables(c corev1.Container, namespace string) map[string]string {
	env := map[string]string{}
	for _, variable := range c.Env {
		switch from := variable.ValueFrom; {
		case from == nil:
			env[variable.Name] = expand(variable.Value, env)
		case from.FieldRef != nil && from.FieldRef.FieldPath == "metadata.namespace":
			env[variable.Name] = namespace
		}
	}
	return env
}

// expand replaces $(NAME) as the kubelet does.
func expand(text string, env map[string]string) string {
	pairs := []string{"$$", "$"}
	for name, value := range env {
		pairs = append(pairs, "$("+name+")", value)
	}
	return strings.NewReplacer(pairs...).Replace(text)
}
