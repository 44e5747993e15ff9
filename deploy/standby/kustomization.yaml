# Does for the manifest what `standby` does for the chart. Name this folder under `components` in your kustomization.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
components: [../move]
patches:
  - target: {kind: ClusterRole, name: local-path-provisioner-role}
    patch: |
      - {op: add, path: /rules/-, value: {apiGroups: [""], resources: [pods], verbs: [list, watch, delete]}}
      - {op: add, path: /rules/-, value: {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get]}}
  - target: {kind: Role, name: local-path-provisioner-role}
    patch: |
      - {op: add, path: /rules/-, value: {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [create, delete]}}
  - target: {kind: Deployment, name: local-path-provisioner}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/env/-, value: {name: STANDBY, value: "true"}}
      - {op: replace, path: /spec/replicas, value: 2}
      - {op: add, path: /spec/strategy, value: {rollingUpdate: {maxSurge: 0, maxUnavailable: 1}}}
      - op: add
        path: /spec/template/spec/affinity
        value:
          podAntiAffinity:
            requiredDuringSchedulingIgnoredDuringExecution:
              - {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: local-path-provisioner}}}
