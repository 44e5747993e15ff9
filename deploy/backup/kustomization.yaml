# Does for the manifest what `backup.enabled` does for the chart. Name this folder under `components` in your kustomization.
# The job needs the Secret local-path-backup. docs/reference/backups.md lists the variables that a patch can set.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [cronjob.yaml]
patches:
  - target: {kind: ClusterRole, name: local-path-provisioner-role}
    patch: |
      - {op: add, path: /rules/-, value: {apiGroups: [""], resources: [pods], verbs: [list]}}
  - target: {kind: Deployment, name: local-path-provisioner}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/env/-, value: {name: BACKUP, value: "true"}}
