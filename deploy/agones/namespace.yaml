# Its pods use host ports, which only the privileged Pod Security level allows.
apiVersion: v1
kind: Namespace
metadata:
  name: drainproof-agones
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
# The SDK sidecar's identity, which Agones makes only in the namespaces named when it was installed.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: agones-sdk
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: agones-sdk-access
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: agones-sdk}
subjects:
  - {kind: ServiceAccount, name: agones-sdk}
