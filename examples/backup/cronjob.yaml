apiVersion: batch/v1
kind: CronJob
metadata:
  name: local-path-backup
  namespace: local-path-storage
spec:
  schedule: "30 2 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 1
      activeDeadlineSeconds: 72000
      template:
        spec:
          serviceAccountName: local-path-backup
          restartPolicy: Never
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
          initContainers:
            - name: plugin
              # Use the controller's image.
              image: local-path-provisioner:dev
              imagePullPolicy: IfNotPresent
              command: [sh, -ec, 'cp "$(command -v local-path-provisioner)" /tmp/']
              volumeMounts:
                - {name: tmp, mountPath: /tmp}
          containers:
            - name: restic
              image: restic/restic:0.18.1
              imagePullPolicy: IfNotPresent
              env:
                # The claims to save, as namespace/name.
                - {name: CLAIMS, value: "default/db"}
                - {name: KEEP, value: "--keep-daily 7 --keep-weekly 4 --keep-monthly 6"}
                # restic counts the copies to keep by host, so this must not be the pod's name.
                - {name: RESTIC_HOST, value: cluster}
                - {name: RESTIC_CACHE_DIR, value: /tmp/cache}
              envFrom:
                # RESTIC_REPOSITORY, RESTIC_PASSWORD, and the credentials of the repository's store.
                - secretRef: {name: local-path-backup}
              command:
                - sh
                - -uc
                - |
                  status=0
                  for claim in $CLAIMS; do
                    namespace=${claim%/*} name=${claim#*/}
                    # Unlike a pipe, this saves nothing if the export fails.
                    restic backup --stdin-filename "${namespace}_$name.tar" --stdin-from-command -- \
                      /tmp/local-path-provisioner export "$name" --namespace "$namespace" --file - || status=1
                  done
                  # This clears only the locks of a run that was killed.
                  restic unlock && restic forget --host "$RESTIC_HOST" $KEEP --prune || status=1
                  exit $status
              volumeMounts:
                - {name: tmp, mountPath: /tmp}
          volumes:
            - {name: tmp, emptyDir: {}}
