{{- $name := printf "%s-%s" .Release.Name .Chart.Name }}
{{- $selector := dict "app.kubernetes.io/name" .Chart.Name "app.kubernetes.io/instance" .Release.Name | toJson }}
apiVersion: v1
kind: ServiceAccount
metadata: {name: {{ $name }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: {{ $name }}}
rules:
  - {apiGroups: [""], resources: [pods], verbs: ["*"]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: {{ $name }}}
rules:
  - {apiGroups: ["", storage.k8s.io], resources: [nodes, persistentvolumeclaims, configmaps, pods, pods/log, storageclasses], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [persistentvolumes], verbs: ["*"]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
{{- range list "Role" "ClusterRole" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ . }}Binding
metadata: {name: {{ $name }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ . }}, name: {{ $name }}}
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: {{ $.Release.Namespace }}}]
{{- end }}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: {{ .Values.storageClass.name }}}
provisioner: cluster.local/{{ $name }}
volumeBindingMode: WaitForFirstConsumer
reclaimPolicy: Delete
allowVolumeExpansion: true
---
apiVersion: v1
kind: ConfigMap
metadata: {name: local-path-config}
data:
  config.json: {{ dict "nodePathMap" .Values.nodePathMap | toJson | quote }}
  setup: {{ quote .Values.configmap.setup }}
  teardown: {{ quote .Values.configmap.teardown }}
  helperPod.yaml: "spec: {containers: [{name: helper-pod, image: busybox, imagePullPolicy: IfNotPresent}]}"
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: {{ $name }}}
spec:
  selector: {matchLabels: {{ $selector }}}
  template:
    metadata: {labels: {{ $selector }}}
    spec:
      serviceAccountName: {{ $name }}
      volumes: [{name: config-volume, configMap: {name: local-path-config}}]
      containers:
        - name: {{ .Chart.Name }}
          image: {{ .Values.image.repository }}:{{ .Values.image.tag }}
          command: [local-path-provisioner, start, --config, /etc/config/config.json, --service-account-name, {{ $name }}, --provisioner-name, cluster.local/{{ $name }}]
          volumeMounts: [{name: config-volume, mountPath: /etc/config/}]
          env: [{name: POD_NAMESPACE, value: {{ .Release.Namespace }}}]
