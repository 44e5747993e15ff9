//go:build e2e

package e2e

import (
	"encoding/json"
	"strings"
	"testing"

	"local-path-provisioner/test/kit"
)

func TestMetricsAndLogsShowSuccessAndFailure(t *testing.T) {
	e := kit.Parallel(t).Install(kit.WithEnv("LOG_FORMAT", "json"), kit.WithEnv("RANCHER_DEBUG", "true"), kit.WithArgs("--provisioning-retry-count=1"),
		kit.WithConfig("setup", `case $VOL_DIR in *_bad) exit 1;; esac`+"\n"+createLine))
	class := "class=" + e.Class
	deleteVolume(e, kit.Node2, e.Provision("good", kit.Node2))
	for _, action := range []string{"action=create", "action=delete"} {
		awaitMetric(e, 1, "local_path_operations_total", action, class, "outcome=success")
		awaitMetric(e, 1, "local_path_operation_duration_seconds", action, class)
		awaitMetric(e, 0, "local_path_oldest_unfinished_seconds", action)
	}
	awaitMetric(e, 2, "local_path_janitor_removed_total", "reason=finished")

	e.CreateClaim("bad", kit.On(kit.Node2))
	e.AwaitEvent("bad", "the retries are used up")
	now := e.Metrics()
	if failures := now.Sum("local_path_operations_total", "action=create", class, "outcome=failure"); failures < 2 {
		t.Errorf("%v failures are counted", failures)
	}
	if now.Sum("local_path_oldest_unfinished_seconds", "action=create") == 0 {
		t.Error("the stuck claim does not show")
	}
	awaitMetric(e, 1, "local_path_build_info", "version="+kit.Version)
	awaitMetric(e, 1, "local_path_config_valid")
	awaitMetric(e, 1, "local_path_leader")

	for line := range strings.Lines(e.ControllerLogs()) {
		if !json.Valid([]byte(line)) && strings.TrimSpace(line) != "" {
			t.Fatalf("a log line is not JSON: %s", line)
		}
	}
}
