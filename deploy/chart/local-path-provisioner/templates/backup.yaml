{{- $backup := .Values.backup | default dict }}
{{- if $backup.enabled }}
{{- $name := include "local-path.backupName" . }}
{{- $schedule := $backup.schedule | default "30 2 * * *" | trim }}
{{- if not (regexMatch "^(@[a-z]+|@every [0-9hms]+|[0-9*?/,-]+( +[0-9*?/,-]+){2}( +[0-9A-Za-z*?/,-]+){2})$" $schedule) }}
{{- fail (printf "backup.schedule is %q; give five fields of cron, such as \"30 2 * * *\", and any time zone as backup.timeZone" $schedule) }}
{{- end }}
{{- if and (include "local-path.text" $backup.maxAge) (not (regexMatch "[1-9]" (toString $backup.maxAge))) }}
{{- fail "backup.maxAge must be more than 0, such as 36h" }}
{{- end }}
{{- $volumes := list "plugin" "tmp" }}
{{- range $backup.extraVolumes }}
{{- if has .name $volumes }}
{{- fail (printf "backup.extraVolumes: the job has a volume named %q already; choose another name" .name) }}
{{- end }}
{{- $volumes = append $volumes .name }}
{{- end }}
{{- range $backup.extraVolumeMounts }}
{{- if not (has .name (slice $volumes 2)) }}
{{- fail (printf "backup.extraVolumeMounts: there is no volume named %q in backup.extraVolumes" .name) }}
{{- end }}
{{- end }}
{{- $retention := $backup.retention | default dict }}
{{- $keep := list }}
{{- range $period, $usual := dict "hourly" "0" "daily" "7" "weekly" "4" "monthly" "6" }}
{{- $count := include "local-path.text" (get $retention $period) | default $usual }}
{{- if ne $count "0" }}
{{- $keep = append $keep (printf "%s=%s" $period $count) }}
{{- end }}
{{- end }}
{{- $env := dict
  "BACKUP_KEEP" (join "," $keep | default "none")
  "BACKUP_KEEP_LAST" $retention.last
  "BACKUP_ALLOW_INCONSISTENT" ($backup.allowInconsistent | default nil)
  "BACKUP_DRILL" ($backup.drill | default nil)
  "BACKUP_DRILL_INTERVAL" $backup.drillInterval
  "PROVISIONER_NAME" (include "local-path.provisioner" .)
  "RESTIC_CACHE_DIR" "/tmp/cache" }}
{{- $podSecurity := mergeOverwrite (deepCopy (.Values.podSecurityContext | default dict)) ($backup.podSecurityContext | default dict) }}
{{- if eq (include "local-path.text" $podSecurity.runAsUser) "0" }}
{{- $podSecurity = omit $podSecurity "runAsNonRoot" }}
{{- end }}
{{- $security := dict "allowPrivilegeEscalation" false "readOnlyRootFilesystem" true "capabilities" (dict "drop" (list "ALL")) }}
{{- $image := $backup.image | default dict }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "local-path.metadata" (list . $name) | nindent 2 }}
{{- if .Values.rbac.create }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- include "local-path.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  # Patch records a backup.
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [get, list, patch]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get, list]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses]
    verbs: [list]
  # To find the controller's settings, the claims that belong together, and the pods to pause.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [apps]
    resources: [deployments, replicasets, statefulsets, daemonsets]
    verbs: [list]
  - apiGroups: [batch]
    resources: [jobs, cronjobs]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "local-path.metadata" (list . $name) | nindent 2 }}
rules:
  # For helper pods. Whoever may create pods here can read any node's disk, so guard this account as the controller's.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [pods/portforward]
    verbs: [get, create]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
{{- include "local-path.backupBindings" (list . $name) }}
{{- end }}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  {{- include "local-path.metadata" (list . $name) | nindent 2 }}
spec:
  schedule: {{ quote $schedule }}
  {{- with $backup.timeZone }}
  timeZone: {{ quote . }}
  {{- end }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 1
      activeDeadlineSeconds: {{ $backup.activeDeadlineSeconds | default 72000 | int64 }}
      template:
        metadata:
          # The controller's Service and disruption budget must not select these pods.
          labels:
            {{- $own := dict "app.kubernetes.io/name" $name "app.kubernetes.io/component" "backup" }}
            {{- merge $own (include "local-path.commonLabels" . | fromYaml) | toYaml | nindent 12 }}
          {{- with $backup.podAnnotations }}
          annotations:
            {{- toYaml . | nindent 12 }}
          {{- end }}
        spec:
          serviceAccountName: {{ $name }}
          restartPolicy: Never
          # A job that is stopped has its helper pod and its scratch claim to remove.
          terminationGracePeriodSeconds: 120
          {{- with include "local-path.pullSecrets" . }}
          imagePullSecrets:
            {{- . | nindent 12 }}
          {{- end }}
          {{- range $field, $value := dict "securityContext" $podSecurity "tolerations" .Values.tolerations
            "nodeSelector" ($backup.nodeSelector | default .Values.nodeSelector) }}
          {{- with $value }}
          {{ $field }}:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          {{- end }}
          {{- with ternary $backup.priorityClassName .Values.priorityClassName (kindIs "string" $backup.priorityClassName) }}
          priorityClassName: {{ toYaml . }}
          {{- end }}
          initContainers:
            - name: plugin
              image: {{ include "local-path.image" . | toYaml }}
              imagePullPolicy: {{ .Values.image.pullPolicy | default "IfNotPresent" }}
              command: [sh, -ec, 'cp "$(command -v local-path-provisioner)" /plugin/']
              securityContext:
                {{- toYaml $security | nindent 16 }}
              {{- with $backup.resources }}
              resources:
                {{- toYaml . | nindent 16 }}
              {{- end }}
              volumeMounts:
                - {name: plugin, mountPath: /plugin}
          containers:
            - name: backup
              image: {{ printf "%s%s:%s" (include "local-path.registry" .) ($image.repository | default "restic/restic") (include "local-path.text" $image.tag | default "0.18.1") | toYaml }}
              imagePullPolicy: {{ $image.pullPolicy | default "IfNotPresent" }}
              command: [/plugin/local-path-provisioner, backups, run, "--provisioner-name=$(PROVISIONER_NAME)"]
              terminationMessagePolicy: FallbackToLogsOnError
              envFrom:
                # Without the Secret, the job says so on each claim. A pod that needed it would wait in silence.
                - secretRef: {name: {{ $backup.secret | default "local-path-backup" | toYaml }}, optional: true}
              env:
                - name: POD_NAME
                  valueFrom:
                    fieldRef:
                      fieldPath: metadata.name
                - name: POD_UID
                  valueFrom:
                    fieldRef:
                      fieldPath: metadata.uid
                {{- range $variable, $value := $env }}
                {{- with include "local-path.text" $value }}
                - name: {{ $variable }}
                  value: {{ toYaml . }}
                {{- end }}
                {{- end }}
                {{- with $backup.extraEnv }}
                {{- toYaml . | nindent 16 }}
                {{- end }}
              securityContext:
                {{- toYaml $security | nindent 16 }}
              {{- with $backup.resources }}
              resources:
                {{- toYaml . | nindent 16 }}
              {{- end }}
              volumeMounts:
                - {name: plugin, mountPath: /plugin, readOnly: true}
                - {name: tmp, mountPath: /tmp}
                {{- with $backup.extraVolumeMounts }}
                {{- toYaml . | nindent 16 }}
                {{- end }}
          volumes:
            - {name: plugin, emptyDir: {}}
            - {name: tmp, emptyDir: {}}
            {{- with $backup.extraVolumes }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
{{- end }}
