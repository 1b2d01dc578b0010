# An identity for `drainproof run` with scenarios/thundernetes.yaml.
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
  - apiGroups: [mps.playfab.com]
    resources: [gameserverbuilds]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [mps.playfab.com]
    resources: [gameservers, gameserverdetails]
    verbs: [list, watch]
---
# The allocation API is a Service of another namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: drainproof-thundernetes-allocator
rules:
  - apiGroups: [""]
    resources: [services/proxy]
    resourceNames: ["thundernetes-controller-manager:5000"]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: drainproof-thundernetes-allocator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: drainproof-thundernetes-allocator}
subjects:
  - {kind: ServiceAccount, name: drainproof}
