{{- /* The user's fields of a probe, laid over ours. Takes (list fields path periodSeconds failureThreshold). */}}
{{- define "local-path.probe" -}}
{{- $own := omit (index . 0) "enabled" }}
{{- $probe := dict "periodSeconds" (index . 2) "failureThreshold" (index . 3) "timeoutSeconds" 5 }}
{{- if not (or $own.exec $own.tcpSocket $own.grpc) }}
{{- $_ := set $probe "httpGet" (dict "path" (index . 1) "port" "health") }}
{{- end }}
{{- mergeOverwrite $probe $own | toYaml }}
{{- end }}

{{- $health := .Values.health | default dict }}
{{- $port := $health.port | default 8080 | int }}
{{- $elect := ne (toString .Values.leaderElect) "false" }}
{{- if and (gt (int .Values.replicaCount) 1) (not $elect) }}
{{- fail "more than one replica needs leaderElect=true" }}
{{- end }}
{{- $replicas := int .Values.replicaCount }}
{{- $affinity := .Values.affinity | default dict }}
{{- if .Values.standby }}
{{- if not $elect }}
{{- fail "standby needs leaderElect=true, so that a second replica can take over when the controller's node dies" }}
{{- end }}
{{- if eq $replicas 1 }}
{{- $replicas = 2 }}
{{- end }}
{{- $apart := dict "topologyKey" "kubernetes.io/hostname" "labelSelector" (dict "matchLabels" (include "local-path.selector" . | fromYaml)) }}
{{- $affinity = deepCopy $affinity }}
{{- $anti := $affinity.podAntiAffinity | default dict }}
{{- $_ := set $anti "requiredDuringSchedulingIgnoredDuringExecution" (append ($anti.requiredDuringSchedulingIgnoredDuringExecution | default list) $apart) }}
{{- $_ = set $affinity "podAntiAffinity" $anti }}
{{- end }}
{{- /* Settings are variables where they can be: an older binary ignores those it does not know, but rejects such flags. */}}
{{- $env := dict
  "PROVISIONER_NAME" (include "local-path.provisioner" .)
  "SERVICE_ACCOUNT_NAME" (include "local-path.serviceAccount" .)
  "HEALTH_PORT" $port
  "LEADER_ELECT" $elect
  "NODE_GONE_GRACE" .Values.nodeGoneGrace
  "HELPERS_PER_NODE" .Values.helpersPerNode
  "HELPER_MODE" .Values.helperMode
  "HELPER_IDLE" .Values.helperIdle
  "SURVEY_INTERVAL" .Values.surveyInterval
  "VOLUME_STATS" (((.Values.metrics).volumeStats).enabled | default nil)
  "ALLOW_QUOTAS" (.Values.allowQuotas | default nil)
  "ALLOW_RECREATE" (.Values.allowRecreate | default nil)
  "ALLOW_MOVE" (.Values.allowMove | default nil)
  "ALLOW_PAUSE" (.Values.allowPause | default nil)
  "SNAPSHOTS" (.Values.snapshots | default nil)
  "SNAPSHOTS_PER_CLAIM" .Values.snapshotsPerClaim
  "SNAPSHOT_PAUSE_GAP" .Values.snapshotPauseGap
  "STANDBY" (.Values.standby | default nil)
  "WATCH_PODS" (.Values.watchPods | default nil)
  "CAPACITY_PROVISIONER_NAME" (ternary (include "local-path.driver" .) nil (not (not .Values.capacityScheduling)))
  "LOG_FORMAT" .Values.logFormat }}
{{- $backup := .Values.backup | default dict }}
{{- if $backup.enabled }}
{{- $_ := set $env "BACKUP" true }}
{{- $_ = set $env "BACKUP_NAMESPACES" (join "," ($backup.namespaces | default list)) }}
{{- $_ = set $env "BACKUP_SELECTOR" $backup.selector }}
{{- $_ = set $env "BACKUP_MAX_AGE" $backup.maxAge }}
{{- end }}
{{- /* A restore reads these two, and a rebuilt cluster need not have its backups switched on for that. */}}
{{- range $variable, $pair := dict "BACKUP_SECRET" (list $backup.secret "local-path-backup") "BACKUP_CLUSTER" (list $backup.cluster "local-path") }}
{{- if ne (toString (first $pair)) (last $pair) }}
{{- $_ := set $env $variable (first $pair) }}
{{- end }}
{{- end }}
{{- $flags := dict
  "worker-threads" (.Values.workerThreads | default nil)
  "provisioning-retry-count" .Values.provisioningRetryCount
  "deletion-retry-count" .Values.deletionRetryCount }}
{{- /* Helm merges the user's security contexts into our defaults, so those that would contradict them are taken out. */}}
{{- $podSecurity := .Values.podSecurityContext | default dict }}
{{- $security := .Values.securityContext | default dict }}
{{- if eq (include "local-path.text" $security.runAsUser | default (include "local-path.text" $podSecurity.runAsUser)) "0" }}
{{- $podSecurity = omit $podSecurity "runAsNonRoot" }}
{{- end }}
{{- $added := ($security.capabilities).add | default list }}
{{- if or $security.privileged (has "SYS_ADMIN" $added) (has "CAP_SYS_ADMIN" $added) }}
{{- $security = omit $security "allowPrivilegeEscalation" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "local-path.metadata" (list . (include "local-path.fullname" .)) | nindent 2 }}
spec:
  replicas: {{ $replicas }}
  {{- if .Values.standby }}
  # There may be no further node for an extra replica.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  {{- end }}
  selector:
    matchLabels:
      {{- include "local-path.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "local-path.labels" . | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "local-path.serviceAccount" . }}
      {{- with include "local-path.pullSecrets" . }}
      imagePullSecrets:
        {{- . | nindent 8 }}
      {{- end }}
      {{- if eq (toString .Values.hostUsers) "false" }}
      hostUsers: false
      {{- end }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ toYaml . }}
      {{- end }}
      {{- range $field, $value := dict "securityContext" $podSecurity "nodeSelector" .Values.nodeSelector "tolerations" .Values.tolerations "affinity" $affinity }}
      {{- with $value }}
      {{ $field }}:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      containers:
        - name: {{ .Chart.Name }}
          image: {{ include "local-path.image" . | toYaml }}
          imagePullPolicy: {{ .Values.image.pullPolicy | default "IfNotPresent" }}
          command:
            - local-path-provisioner
            {{- if .Values.debug }}
            - --debug
            {{- end }}
            - start
            - --configmap-name={{ include "local-path.configmap" . }}
            {{- range $flag, $value := $flags }}
            {{- with include "local-path.text" $value }}
            - --{{ $flag }}={{ . }}
            {{- end }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ include "local-path.text" . | quote }}
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            {{- range $name, $value := $env }}
            {{- with include "local-path.text" $value }}
            - name: {{ $name }}
              value: {{ toYaml . }}
            {{- end }}
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - name: health
              containerPort: {{ $port }}
          {{- if ne (toString $health.enabled) "false" }}
          {{- range $kind, $ours := dict "startupProbe" (list "/health" 1 120) "livenessProbe" (list "/health" 10 6) "readinessProbe" (list "/ready" 2 5) }}
          {{- $own := get $health $kind | default dict }}
          {{- if ne (toString $own.enabled) "false" }}
          {{ $kind }}:
            {{- include "local-path.probe" (prepend $ours $own) | nindent 12 }}
          {{- end }}
          {{- end }}
          {{- end }}
          {{- range $field, $value := dict "securityContext" $security "resources" .Values.resources }}
          {{- with $value }}
          {{ $field }}:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          {{- end }}
