package main

import (
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

func execute(t *testing.T, args ...string) (string, error) {
	t.Helper()
	var out strings.Builder
	root := rootCommand("local-path-provisioner")
	root.SetArgs(args)
	root.SetOut(&out)
	root.SetErr(&out)
	err := root.ExecuteContext(t.Context())
	return out.String(), err
}

func TestVersionIsPrinted(t *testing.T) {
	for _, flag := range []string{"--version", "-v", "version"} {
		if out, err := execute(t, flag); err != nil || out != "local-path-provisioner version "+version+"\n" {
			t.Errorf("%s: %q, %v", flag, out, err)
		}
	}
}

func TestEveryFlagOfTheRancherProvisionerIsTaken(t *testing.T) {
	missing := t.TempDir() + "/kubeconfig"
	_, err := execute(t, "-d", "start", "--config", "/etc/config/config.json", "--provisioner-name", "example.com/p", "--namespace", "ns",
		"--helper-image", "busybox", "--kubeconfig", missing, "--configmap-name", "cm", "--service-account-name", "sa",
		"--helper-pod-file", "/pod.yaml", "--worker-threads", "4", "--provisioning-retry-count", "15", "--deletion-retry-count=0",
		"--allow-unsafe-helper-pod-template", "--kube-client-qps", "5.5", "--kube-client-burst", "10", "--health-port", "0")
	if err == nil || !strings.Contains(err.Error(), missing) {
		t.Errorf("got %v, want it to get as far as the kubeconfig", err)
	}
}

func TestPluginShowsOnlyTheAdminsCommandsAndEachHasExamples(t *testing.T) {
	var shown []string
	var visit func(*cobra.Command)
	visit = func(parent *cobra.Command) {
		for _, command := range parent.Commands() {
			if command.Hidden {
				continue
			}
			shown = append(shown, command.Name())
			if !strings.Contains(command.Example, command.CommandPath()) {
				t.Errorf("%s has the examples %q", command.CommandPath(), command.Example)
			}
			visit(command)
		}
	}
	visit(rootCommand("/usr/local/bin/kubectl-local_path"))
	if want := []string{
		"backups", "get", "history", "restore", "copies", "disks", "doctor", "evacuate", "export", "failover", "import", "move", "orphans", "remove",
		"promote", "purge", "record", "restore", "rollback", "snapshot", "snapshots", "undelete", "validate", "version", "volumes",
	}; !slices.Equal(shown, want) {
		t.Errorf("it shows %q", shown)
	}
}
