{{- /* Without the CRDs the class is left out, and the notes say so, since Helm would refuse the whole release. */}}
{{- if and .Values.snapshots (.Capabilities.APIVersions.Has "snapshot.storage.k8s.io/v1") }}
{{- $class := .Values.snapshotClass | default dict }}
{{- if ne (toString $class.create) "false" }}
{{- $storageClasses := include "local-path.classes" . | fromJson | keys | sortAlpha }}
apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshotClass
metadata:
  name: {{ $class.name | default (first $storageClasses) | default (include "local-path.fullname" .) | toYaml }}
  labels:
    {{- include "local-path.labels" . | nindent 4 }}
  annotations:
    snapshot.storage.kubernetes.io/is-default-class: "true"
driver: {{ include "local-path.provisioner" . | toYaml }}
deletionPolicy: {{ $class.deletionPolicy | default "Delete" }}
{{- end }}
{{- end }}
