{{- $parameters := list "nodePath" "pathPattern" "allowUnsafePathPattern" "userPattern" "groupPattern" "permPattern" "nodeAffinityKey"
  "requireBasePath" "enforceSize" "subvolume" "requireRoom" "onDelete" "archiveFor" "onNodeLoss" "allowSingleNodeSharing" }}
{{- range $name, $class := include "local-path.classes" . | fromJson }}
{{- if and (eq (toString $class.enforceSize) "true") (not $.Values.allowQuotas) }}
{{- fail (printf "class %s has enforceSize, which needs allowQuotas=true" $name) }}
{{- end }}
{{- if and (eq (toString $class.onNodeLoss) "recreate") (not $.Values.allowRecreate) }}
{{- fail (printf "class %s has onNodeLoss: recreate, which needs allowRecreate=true" $name) }}
{{- end }}
{{- if kindIs "float64" $class.permPattern }}
{{- fail (printf "class %s: write permPattern in quotes with a leading zero, as in \"0770\"; YAML reads a bare 0770 as 504" $name) }}
{{- end }}
{{- $set := dict }}
{{- range $key := $parameters }}
{{- with include "local-path.text" (index $class $key) }}{{ $_ := set $set $key . }}{{ end }}
{{- end }}
{{- $annotations := dict }}
{{- if $class.defaultClass }}{{ $_ := set $annotations "storageclass.kubernetes.io/is-default-class" "true" }}{{ end }}
{{- with $class.defaultVolumeType }}{{ $_ := set $annotations "defaultVolumeType" . }}{{ end }}
{{- range $key, $value := $class.annotations }}{{ $_ := set $annotations $key (include "local-path.text" $value) }}{{ end }}
{{- /* The mode cannot change in place, so a class that names none keeps the one it has. Nor can the provisioner. */}}
{{- $mode := $class.volumeBindingMode }}
{{- if not $mode }}
{{- $mode = (lookup "storage.k8s.io/v1" "StorageClass" "" $name).volumeBindingMode | default "WaitForFirstConsumer" }}
{{- end }}
{{- $provisioner := include "local-path.provisioner" $ }}
{{- if and $.Values.capacityScheduling (ne (toString (lookup "storage.k8s.io/v1" "StorageClass" "" $name).provisioner) $provisioner) }}
{{- $provisioner = include "local-path.driver" $ }}
{{- end }}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: {{ toYaml $name }}
  labels:
    {{- include "local-path.labels" $ | nindent 4 }}
  {{- with $annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
provisioner: {{ toYaml $provisioner }}
volumeBindingMode: {{ $mode }}
reclaimPolicy: {{ $class.reclaimPolicy | default "Delete" }}
allowVolumeExpansion: {{ ne (toString $class.allowVolumeExpansion) "false" }}
{{- with $set }}
parameters:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- with $class.mountOptions }}
mountOptions:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- with $class.allowedTopologies }}
allowedTopologies:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
