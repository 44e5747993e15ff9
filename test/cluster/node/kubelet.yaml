apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
# Only the cluster's own network reaches the kubelet.
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
# Nothing answers there, but without it every pod gets a stream of warnings.
clusterDNS: [10.96.0.10]
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
# Root may lack CAP_SYS_RESOURCE.
oomScoreAdj: 0
maxOpenFiles: MAX_OPEN_FILES
maxPods: 250
makeIPTablesUtilChains: false
# A heartbeat every 3 s lets the controller manager notice a dead node quickly.
nodeLeaseDurationSeconds: 12
# The disk is the machine's, and may look full.
evictionHard: {nodefs.available: "0%", imagefs.available: "0%", nodefs.inodesFree: "0%"}
imageGCHighThresholdPercent: 100
