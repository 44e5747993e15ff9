# The recommended Helm values for a new cluster. docs/install.md says what they grant.
# deploy/generate makes the manifest beside this file from them.
storageClass:
  provisionerName: rancher.io/local-path
  # A pod then does not start on an empty directory if the disk is missing.
  defaultVolumeType: local
  # A deleted claim's data stays on its disk for a week.
  onDelete: archive
  archiveFor: 168h
surveyInterval: 10m
allowMove: true
snapshots: true
standby: true
