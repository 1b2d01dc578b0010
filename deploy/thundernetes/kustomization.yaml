# The reference server as a Thundernetes build: kubectl apply -k deploy/thundernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: drainproof-thundernetes
resources:
  - namespace.yaml
  - build.yaml
  - rbac.yaml
