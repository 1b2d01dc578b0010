# The reference tier, scaled by KEDA on its connected players: kubectl apply -k deploy/keda
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: drainproof-keda
resources:
  - ../base
  - prometheus.yaml
  - scaledobject.yaml
patches:
  # Applying a replica count would overrule the autoscaler.
  - target: {kind: Deployment, name: session-tier}
    patch: |
      - {op: remove, path: /spec/replicas}
  - target: {kind: Role, name: drainproof}
    patch: |
      - op: add
        path: /rules/-
        value: {apiGroups: [keda.sh], resources: [scaledobjects], verbs: [list, patch]}
