// Package options holds the flags and variables of the controller.
package options

import (
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"local-path-provisioner/config"
)

// Start holds the flags of the `start` command.
type Start struct {
	Config, ConfigMapName, HelperPodFile string
	AllowUnsafeTemplate                  bool

	ProvisionerName, Namespace, ServiceAccount, HelperImage string

	Kubeconfig string
	QPS        float32
	Burst      int

	Workers, HelpersPerNode         int
	ProvisionRetries, DeleteRetries int

	CapacityProvisioner string
	WatchPods           bool

	HelperMode HelperMode
	HelperIdle time.Duration

	Snapshots         bool
	SnapshotsPerClaim int
	SnapshotPauseGap  time.Duration

	Standby bool

	Backup Backup

	HealthPort int
	LogFormat  string

	// VolumeStats adds the kubelet's series for each claim to what surveys publish.
	VolumeStats bool

	LeaderElect, AllowQuotas, AllowRecreate, AllowMove, AllowPause bool
	NodeGoneGrace, SurveyInterval                                  time.Duration
}

// HelperMode says how work gets to a node.
type HelperMode string

const (
	// PodMode starts a helper pod for each operation.
	PodMode HelperMode = "pod"
	// ResidentMode keeps one helper on each node that has work.
	ResidentMode HelperMode = "resident"
)

// DefaultProvisionerName is the Rancher provisioner's, so that its classes and volumes keep working.
const DefaultProvisionerName = "rancher.io/local-path"

// DefaultHelpersPerNode keeps a small node busy, which more only slow down, and is few enough to fit under its limit on pods.
const DefaultHelpersPerNode = 6

const variableKey = "variable"

// Define adds the flags. FromEnvironment then fills in those that have a variable.
func (o *Start) Define(flags *pflag.FlagSet) {
	flags.StringVar(&o.Config, "config", "", "config file, or the config itself (default: key config.json of the ConfigMap)")
	flags.StringVar(&o.ConfigMapName, "configmap-name", "local-path-config", "ConfigMap with the config, the template and the scripts")
	flags.StringVar(&o.HelperPodFile, "helper-pod-file", "", "helper pod template file (default: key helperPod.yaml of the ConfigMap)")
	flags.BoolVar(&o.AllowUnsafeTemplate, "allow-unsafe-helper-pod-template", false, "accept a template with volumes, privileges or more containers")
	flags.StringVar(&o.ProvisionerName, "provisioner-name", DefaultProvisionerName, "name by which StorageClasses ask for this provisioner")
	flags.StringVar(&o.CapacityProvisioner, "capacity-provisioner-name", "", "second name, that of a CSIDriver, for classes whose free space the scheduler is told")
	flags.BoolVar(&o.WatchPods, "watch-pods", false, "make the volumes of pods that have a spec.nodeName, and find room for all of a pod's claims at once")
	flags.StringVar(&o.Namespace, "namespace", "local-path-storage", "namespace of the ConfigMap, the helper pods and the lease")
	flags.StringVar(&o.ServiceAccount, "service-account-name", "local-path-provisioner-service-account", "service account of the helper pods")
	flags.StringVar(&o.HelperImage, "helper-image", "", "image for scripts if the template names none (default: the controller's own)")
	flags.StringVar(&o.Kubeconfig, "kubeconfig", "", "kubeconfig file (default: $KUBECONFIG, then the pod's account, then ~/.kube/config)")
	flags.Float32Var(&o.QPS, "kube-client-qps", 200, "API requests per second")
	flags.IntVar(&o.Burst, "kube-client-burst", 400, "API requests in a burst")
	flags.IntVar(&o.Workers, "worker-threads", 128, "creates at once, and deletes at once")
	flags.IntVar(&o.HelpersPerNode, "helpers-per-node", DefaultHelpersPerNode, "helper pods at once on one node")
	flags.StringVar((*string)(&o.HelperMode), "helper-mode", string(PodMode), "pod for a helper pod for each operation, or resident for one that stays on each node")
	flags.DurationVar(&o.HelperIdle, "helper-idle", 0, "how long a resident helper stays without work; 0 means for ever")
	flags.IntVar(&o.ProvisionRetries, "provisioning-retry-count", 0, "quick retries of a failed create; 0 means for ever")
	flags.IntVar(&o.DeleteRetries, "deletion-retry-count", 0, "quick retries of a failed delete; 0 means for ever")
	flags.IntVar(&o.HealthPort, "health-port", 8080, "port of /health, /ready and /metrics; 0 serves none")
	flags.StringVar(&o.LogFormat, "log-format", "text", "text or json")
	flags.BoolVar(&o.LeaderElect, "leader-elect", false, "let one of several replicas do the work, chosen through a lease")
	flags.BoolVar(&o.AllowQuotas, "allow-quotas", false, "give SYS_ADMIN to the built-in step that sets size limits")
	flags.BoolVar(&o.AllowRecreate, "allow-recreate", false, "let classes with onNodeLoss: recreate delete the claims of lost nodes")
	flags.BoolVar(&o.AllowMove, "allow-move", false, "move volumes to other nodes and disks when an admin asks, and evict their pods for that")
	flags.BoolVar(&o.AllowPause, "allow-pause", false, "let a clone or an export freeze the pods of its source for a moment; helpers then mount the node's cgroups")
	flags.BoolVar(&o.Snapshots, "snapshots", false, "serve VolumeSnapshots and their schedules; implies --allow-pause")
	flags.IntVar(&o.SnapshotsPerClaim, "snapshots-per-claim", 64, "how many snapshots a claim's volume may have")
	flags.DurationVar(&o.SnapshotPauseGap, "snapshot-pause-gap", 30*time.Second, "how long a snapshot waits after another has paused the same claim's pods")
	flags.BoolVar(&o.Standby, "standby", false, "keep standby copies of the claims that ask for one, and fail over to them; implies --allow-move and --allow-pause")
	flags.DurationVar(&o.NodeGoneGrace, "node-gone-grace", 5*time.Minute, "how long a Node object must stay gone to count as lost")
	flags.DurationVar(&o.SurveyInterval, "survey-interval", 0, "how often to measure volumes; 0 means never")
	flags.BoolVar(&o.VolumeStats, "volume-stats", false, "publish each claim's usage as kubelet_volume_stats_*; needs --survey-interval")
	o.Backup.define(flags)

	for flag, variable := range map[string]string{
		"allow-unsafe-helper-pod-template": "ALLOW_UNSAFE_HELPER_POD_TEMPLATE",
		"provisioner-name":                 "PROVISIONER_NAME",
		"capacity-provisioner-name":        "CAPACITY_PROVISIONER_NAME",
		"watch-pods":                       "WATCH_PODS",
		"namespace":                        "POD_NAMESPACE",
		"service-account-name":             "SERVICE_ACCOUNT_NAME",
		"helper-image":                     "HELPER_IMAGE",
		"helpers-per-node":                 "HELPERS_PER_NODE",
		"helper-mode":                      "HELPER_MODE",
		"helper-idle":                      "HELPER_IDLE",
		"health-port":                      "HEALTH_PORT",
		"log-format":                       "LOG_FORMAT",
		"leader-elect":                     "LEADER_ELECT",
		"allow-quotas":                     "ALLOW_QUOTAS",
		"allow-recreate":                   "ALLOW_RECREATE",
		"allow-move":                       "ALLOW_MOVE",
		"allow-pause":                      "ALLOW_PAUSE",
		"snapshots":                        "SNAPSHOTS",
		"snapshots-per-claim":              "SNAPSHOTS_PER_CLAIM",
		"snapshot-pause-gap":               "SNAPSHOT_PAUSE_GAP",
		"standby":                          "STANDBY",
		"node-gone-grace":                  "NODE_GONE_GRACE",
		"survey-interval":                  "SURVEY_INTERVAL",
		"volume-stats":                     "VOLUME_STATS",
	} {
		Variable(flags.Lookup(flag), variable)
	}
}

// Variable gives a flag an environment variable.
func Variable(flag *pflag.Flag, name string) {
	flag.Annotations = map[string][]string{variableKey: {name}}
	flag.Usage += " [$" + name + "]"
}

// FromEnvironment sets each flag that was not given and whose variable is not empty.
func FromEnvironment(flags *pflag.FlagSet, getenv func(string) string) (err error) {
	flags.VisitAll(func(flag *pflag.Flag) {
		for _, name := range flag.Annotations[variableKey] {
			if value := getenv(name); value != "" && !flag.Changed && flag.Value.Set(value) != nil {
				err = errors.Join(err, fmt.Errorf("%s is %s, which is not a valid %s", name, strconv.Quote(value), flag.Value.Type()))
			}
		}
	})
	return err
}

// ConfigSource says where a controller with these flags finds its config. self is its pod, or nil. The caller adds a client.
func (o *Start) ConfigSource(self *corev1.Pod, getenv func(string) string) config.Source {
	return config.Source{
		Namespace: o.Namespace, ConfigMapName: o.ConfigMapName, ConfigFlag: o.Config, TemplateFile: o.HelperPodFile,
		MountPath: getenv("CONFIG_MOUNT_PATH"), AllowUnsafeTemplate: o.AllowUnsafeTemplate, Self: self,
	}
}

// PausesAllowed reports whether a copy may freeze the pods of its source.
func (o *Start) PausesAllowed() bool { return o.AllowPause || o.Snapshots || o.Standby || o.Backup.On }

// MovesAllowed reports whether volumes may be moved, and their pods evicted for that.
func (o *Start) MovesAllowed() bool { return o.AllowMove || o.Standby }

// Validate lists every flag whose value cannot work.
func (o *Start) Validate() (err error) {
	check := func(ok bool, problem string) {
		if !ok {
			err = errors.Join(err, errors.New(problem))
		}
	}
	check(o.ProvisionerName != "", "--provisioner-name is empty")
	check(o.CapacityProvisioner == "" || len(o.CapacityProvisioner) <= validation.LabelValueMaxLength && len(validation.IsDNS1123Subdomain(o.CapacityProvisioner)) == 0,
		"--capacity-provisioner-name must be a name such as local-path.example.com, of at most 63 characters and without a slash")
	check(o.Namespace != "", "--namespace is empty")
	check(o.ConfigMapName != "", "--configmap-name is empty")
	check(o.Workers > 0, "--worker-threads must be at least 1")
	check(o.HelpersPerNode > 0, "--helpers-per-node must be at least 1")
	check(o.HelperMode == PodMode || o.HelperMode == ResidentMode, "--helper-mode must be pod or resident")
	check(o.HelperIdle == 0 || o.HelperIdle >= time.Second, "--helper-idle must be 0 or at least 1s")
	check(o.ProvisionRetries >= 0, "--provisioning-retry-count is negative")
	check(o.DeleteRetries >= 0, "--deletion-retry-count is negative")
	check(o.Burst >= 0, "--kube-client-burst is negative")
	check(o.HealthPort >= 0 && o.HealthPort <= 65535, "--health-port must be from 0 to 65535")
	check(o.LogFormat == "text" || o.LogFormat == "json", "--log-format must be text or json")
	check(o.SnapshotsPerClaim > 0, "--snapshots-per-claim must be at least 1")
	check(o.SnapshotPauseGap >= 0, "--snapshot-pause-gap is negative")
	check(o.Backup.MaxAge > 0, "--backup-max-age must be more than 0")
	check(o.NodeGoneGrace > 0, "--node-gone-grace must be more than 0")
	check(o.SurveyInterval == 0 || o.SurveyInterval >= time.Second, "--survey-interval must be 0 or at least 1s")
	check(!o.VolumeStats || o.SurveyInterval != 0, "--volume-stats needs --survey-interval, such as 10m")
	return err
}
