{{- range $name, $class := include "local-path.classes" . | fromJson }}
---
apiVersion: v1
kind: Pod
metadata:
  name: {{ include "local-path.suffixed" (list $ (print "test-" (sha256sum $name | trunc 6))) }}
  namespace: {{ include "local-path.namespace" $ | toYaml }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  {{- with include "local-path.pullSecrets" $ }}
  imagePullSecrets:
    {{- . | nindent 4 }}
  {{- end }}
  {{- with $.Values.tolerations }}
  tolerations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
  containers:
    - name: test
      image: {{ include "local-path.image" $ | toYaml }}
      imagePullPolicy: {{ $.Values.image.pullPolicy | default "IfNotPresent" }}
      command: [sh, -ec, 'echo kept >/data/test; sync /data/test; grep kept /data/test']
      volumeMounts:
        - name: data
          mountPath: /data
  volumes:
    # The claim goes with the pod.
    - name: data
      ephemeral:
        volumeClaimTemplate:
          spec:
            storageClassName: {{ toYaml $name }}
            accessModes: [ReadWriteOnce]
            resources:
              requests:
                storage: 16Mi
{{- end }}
