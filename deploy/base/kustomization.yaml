apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: drainproof
resources:
  - namespace.yaml
  - matchmaker.yaml
  - session-tier.yaml
  - rbac.yaml
