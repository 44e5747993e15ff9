# Does for the manifest what `snapshots` does for the chart. Name this folder under `components` in your kustomization.
# Apply the VolumeSnapshot CRDs first.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [class.yaml]
patches:
  - target: {kind: ClusterRole, name: local-path-provisioner-role}
    patch: |
      - {op: add, path: /rules/-, value: {apiGroups: [""], resources: [pods], verbs: [list]}}
      - {op: add, path: /rules/-, value: {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotclasses], verbs: [list, watch]}}
      - {op: add, path: /rules/-, value: {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshots, volumesnapshotcontents], verbs: [get, list, watch, create, patch, delete]}}
      - {op: add, path: /rules/-, value: {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshots/status, volumesnapshotcontents/status], verbs: [patch]}}
      - {op: add, path: /rules/-, value: {apiGroups: [apps], resources: [deployments, replicasets, statefulsets, daemonsets], verbs: [list]}}
      - {op: add, path: /rules/-, value: {apiGroups: [batch], resources: [jobs, cronjobs], verbs: [list]}}
  - target: {kind: Deployment, name: local-path-provisioner}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/env/-, value: {name: SNAPSHOTS, value: "true"}}
