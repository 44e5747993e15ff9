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
                # What to save: namespace/kind/name for all claims of a workload, or namespace/name for one claim.
                # A database that spans several claims recovers only if they are saved together, by its workload.
                - {name: CLAIMS, value: "default/statefulset/journal default/db"}
                # A copy that a database may not recover from is not saved, and fails the job. Empty this to save it all the same.
                - {name: EXPORT_FLAGS, value: "--require-consistent"}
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
                    namespace=${claim%%/*} name=${claim#*/}
                    # Unlike a pipe, this saves nothing if the export fails.
                    restic backup --stdin-filename "${claim//\//_}.tar" --stdin-from-command -- \
                      /tmp/local-path-provisioner export "$name" $EXPORT_FLAGS --namespace "$namespace" --file - || status=1
                  done
                  # This clears only the locks of a run that was killed.
                  restic unlock && restic forget --host "$RESTIC_HOST" $KEEP --prune || status=1
                  exit $status
              volumeMounts:
                - {name: tmp, mountPath: /tmp}
          volumes:
            - {name: tmp, emptyDir: {}}
