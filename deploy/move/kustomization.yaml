# Does for the manifest what allowMove does for the chart. Name this folder under `components` in your kustomization.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: ClusterRole, name: local-path-provisioner-role}
    patch: |
      - {op: add, path: /rules/-, value: {apiGroups: [""], resources: [pods], verbs: [list]}}
      - {op: add, path: /rules/-, value: {apiGroups: [""], resources: [pods/eviction], verbs: [create]}}
      - {op: add, path: /rules/-, value: {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [patch]}}
      - {op: add, path: /rules/-, value: {apiGroups: [apps], resources: [deployments, replicasets, statefulsets, daemonsets], verbs: [list]}}
      - {op: add, path: /rules/-, value: {apiGroups: [batch], resources: [jobs, cronjobs], verbs: [list]}}
      - {op: add, path: /rules/-, value: {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}}
  - target: {kind: Deployment, name: local-path-provisioner}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/env/-, value: {name: ALLOW_MOVE, value: "true"}}
