# Its pods use host ports, which only the privileged Pod Security level allows.
apiVersion: v1
kind: Namespace
metadata:
  name: drainproof-thundernetes
  labels:
    pod-security.kubernetes.io/enforce: privileged
