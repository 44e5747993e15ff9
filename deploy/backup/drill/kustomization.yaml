# Does for the manifest what `backup.drill` does for the chart. Name this folder under `components`, after deploy/backup.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [rbac.yaml]
patches:
  - target: {kind: CronJob, name: local-path-provisioner-backup}
    patch: |
      - {op: add, path: /spec/jobTemplate/spec/template/spec/containers/0/env/-, value: {name: BACKUP_DRILL, value: "true"}}
