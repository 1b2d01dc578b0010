# The reference server as an Agones Fleet: kubectl apply -k deploy/agones
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: drainproof-agones
resources:
  - namespace.yaml
  - fleet.yaml
  - rbac.yaml
