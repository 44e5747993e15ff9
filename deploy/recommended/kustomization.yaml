# The recommended install for a new cluster. It needs the VolumeSnapshot CRDs, which ./install adds.
# Name this folder under `resources` in your kustomization. It has what the components move, pause, snapshots and standby add.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - local-path-storage.yaml
