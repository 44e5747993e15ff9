apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - local-path-storage.yaml
# Helper pods run the controller's image, so one override serves both:
# images:
#   - name: local-path-provisioner
#     newName: registry.example.com/local-path-provisioner
#     newTag: v1
