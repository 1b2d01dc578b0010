# The reference tier: kubectl apply -k deploy
# It lives in base/ because an overlay cannot sit inside the folder that it builds on.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - base
