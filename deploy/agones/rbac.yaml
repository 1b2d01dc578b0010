# An identity for `drainproof run` with scenarios/agones.yaml.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: drainproof
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: drainproof
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: drainproof}
subjects:
  - {kind: ServiceAccount, name: drainproof}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: drainproof
rules:
  - apiGroups: [""]
    resources: [pods, events]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods/log, pods/proxy]
    verbs: [get]
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [list]
  - apiGroups: [agones.dev]
    resources: [fleets]
    resourceNames: [session-tier]
    verbs: [get, list, watch, patch]
  - apiGroups: [agones.dev]
    resources: [gameservers, gameserversets]
    verbs: [list, watch]
  - apiGroups: [allocation.agones.dev]
    resources: [gameserverallocations]
    verbs: [create]
  - apiGroups: [autoscaling.agones.dev]
    resources: [fleetautoscalers]
    verbs: [list, patch]
