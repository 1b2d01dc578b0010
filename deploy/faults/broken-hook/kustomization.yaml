# Broken on purpose, for scenarios/faults/cluster-broken-hook.yaml.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: drainproof-broken-hook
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
            containers:
              - name: server
                # A server that relies on its hook, and leaves as soon as SIGTERM comes.
                args: [serve, --fault, exits-early]
                lifecycle:
                  preStop:
                    exec:
                      # The image has no such program.
                      command: [/opt/game/drain, --wait-for-empty]
