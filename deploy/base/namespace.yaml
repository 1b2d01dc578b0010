apiVersion: v1
kind: Namespace
metadata:
  name: drainproof
  labels:
    pod-security.kubernetes.io/enforce: restricted
