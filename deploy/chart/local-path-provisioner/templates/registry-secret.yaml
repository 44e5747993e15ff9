{{- $registry := .Values.privateRegistry | default dict }}
{{- if $registry.registryUser }}
{{- $url := required "privateRegistry.registryUser needs privateRegistry.registryUrl" $registry.registryUrl }}
{{- $auth := printf "%s:%s" (include "local-path.text" $registry.registryUser) (include "local-path.text" $registry.registryPasswd) | b64enc }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "local-path.metadata" (list . (include "local-path.registrySecret" .)) | nindent 2 }}
type: kubernetes.io/dockerconfigjson
data:
  .dockerconfigjson: {{ dict "auths" (dict $url (dict "auth" $auth)) | toJson | b64enc }}
{{- end }}
