# Broken on purpose, for scenarios/faults/cluster-shell-as-pid-1.yaml.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: drainproof-shell-as-pid-1
resources:
  - ../../base
patches:
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: session-tier}
      spec:
        replicas: 2
        template:
          spec:
            terminationGracePeriodSeconds: 8
            containers:
              - name: server
                # The shell gets SIGTERM, ignores it and passes nothing on.
                command: [sh, -c, "drainproof serve; echo stopped"]
                args: null
                lifecycle: null
