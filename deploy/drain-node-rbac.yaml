# Lets the drainproof service account cordon nodes, for a `drain_node` step. It reaches past
# the namespace, so the kustomization leaves it out: kubectl apply -f deploy/drain-node-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: drainproof-drain-node
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: drainproof-drain-node
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: drainproof-drain-node}
subjects:
  - {kind: ServiceAccount, name: drainproof, namespace: drainproof}
