package kit

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// reloaded matches the line that the controller logs when a new version of its ConfigMap is in force.
var reloaded = regexp.MustCompile(`(?i)config\w* reloaded`)

// PathsConfig returns a config.json that gives every node these base paths.
func PathsConfig(paths ...string) string {
	return JSON(map[string]any{"nodePathMap": []any{map[string]any{"node": "DEFAULT_PATH_FOR_NON_LISTED_NODES", "paths": paths}}})
}

// JSON returns the text of a value that is known to have one.
func JSON(value any) string {
	text, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return string(text)
}

// ConfigData returns the keys of the ConfigMap.
func (e *Env) ConfigData() map[string]string {
	e.T.Helper()
	return e.configMap().Data
}

func (e *Env) configMap() *corev1.ConfigMap {
	e.T.Helper()
	configMap, err := e.Client.CoreV1().ConfigMaps(e.System).Get(e.Ctx, e.ConfigMap, metav1.GetOptions{})
	e.Must(err)
	return configMap
}

// WriteConfig sets keys of the ConfigMap in one edit, and does not wait for the controller.
func (e *Env) WriteConfig(data map[string]string) {
	e.T.Helper()
	configMap := e.configMap()
	maps.Copy(configMap.Data, data)
	_, err := e.Client.CoreV1().ConfigMaps(e.System).Update(e.Ctx, configMap, metav1.UpdateOptions{})
	e.Must(err)
	e.refreshMounts()
}

// Reconfigure is WriteConfig for a good edit. It returns once every controller has it in force.
func (e *Env) Reconfigure(data map[string]string) {
	e.T.Helper()
	reloads := func(pod *corev1.Pod) int { return len(reloaded.FindAllString(e.logsOf(pod), -1)) }
	pods, before := e.Controllers(), map[string]int{}
	for _, pod := range pods {
		before[pod.Name] = reloads(&pod)
	}
	e.WriteConfig(data)
	for _, pod := range pods {
		e.Await(pod.Name+" to reload", func() error {
			e.refreshMounts()
			return Expect(reloads(&pod) > before[pod.Name], "no new log line matches %q", reloaded)
		})
	}
}

// refreshMounts touches the controller's pods, or the kubelet would take a minute to update their ConfigMap volume.
func (e *Env) refreshMounts() {
	e.T.Helper()
	patch := fmt.Appendf(nil, `{"metadata": {"annotations": {"example.test/touched": %q}}}`, e.Unique("touch"))
	for _, pod := range e.Controllers() {
		_, err := e.Client.CoreV1().Pods(e.System).Patch(e.Ctx, pod.Name, types.MergePatchType, patch, metav1.PatchOptions{})
		e.Must(ignoreNotFound(err))
	}
}
