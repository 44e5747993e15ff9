# Does for the manifest what allowPause does for the chart. Name this folder under `components` in your kustomization.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: ClusterRole, name: local-path-provisioner-role}
    patch: |
      - {op: add, path: /rules/-, value: {apiGroups: [""], resources: [pods], verbs: [list]}}
  - target: {kind: Deployment, name: local-path-provisioner}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/env/-, value: {name: ALLOW_PAUSE, value: "true"}}
