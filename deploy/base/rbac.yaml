# An identity for `drainproof run`. Delete the rules of steps that you do not use.
# A `drain_node` step also needs ../drain-node-rbac.yaml.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: drainproof
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: drainproof
rules:
  # Every run
  - apiGroups: [apps]
    resources: [deployments]
    resourceNames: [session-tier]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [pods, events]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods/log, pods/proxy]
    verbs: [get]
  # rollout, scale and drain_node
  - apiGroups: [apps]
    resources: [deployments]
    resourceNames: [session-tier]
    verbs: [patch]
  # scale and await
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [list]
  # kill
  - apiGroups: [""]
    resources: [pods/ephemeralcontainers]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [delete]
  # evict and drain_node
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  # workers
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, delete]
  - apiGroups: [""]
    resources: [pods/portforward]
    verbs: [get, create]
  # To try the workers' pod against quotas before a run
  - apiGroups: [""]
    resources: [pods]
    verbs: [create]
  - apiGroups: [""]
    resources: [resourcequotas]
    verbs: [list]
  # Several workloads
  - apiGroups: [""]
    resources: [services]
    verbs: [list, watch]
  # CPU and memory in a ceiling
  - apiGroups: [metrics.k8s.io]
    resources: [pods]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: drainproof
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: drainproof}
subjects:
  - {kind: ServiceAccount, name: drainproof}
