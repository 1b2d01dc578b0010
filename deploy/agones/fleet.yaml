apiVersion: agones.dev/v1
kind: Fleet
metadata:
  name: session-tier
spec:
  replicas: 6
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 50%, maxUnavailable: 50%}
  # Agones never removes an Allocated server, and one that keeps getting matches never empties. This label takes
  # the surplus ones out of allocation, and tells them to leave once their matches are over.
  allocationOverflow:
    labels: {agones.dev/sdk-accepting: "false"}
  template:
    metadata:
      labels: {agones.dev/sdk-accepting: "true"}
    spec:
      ports:
        - {name: game, containerPort: 7777, protocol: TCP}
      # An Unhealthy server is deleted with its matches, so this is slow to give up.
      health: {initialDelaySeconds: 10, periodSeconds: 5, failureThreshold: 6}
      counters:
        rooms: {count: 0, capacity: 4}
      lists:
        # Each has room to spare, because the server's removals reach Agones a moment after a room is free.
        players: {capacity: 24}
        sessions: {capacity: 8}
      template:
        spec:
          # For a pod that is deleted or evicted: the longest match, the time that a ticket stays valid, and a margin.
          terminationGracePeriodSeconds: 40
          enableServiceLinks: false
          containers:
            - name: server
              image: drainproof:dev
              args: [serve]
              resources:
                requests: {cpu: 20m, memory: 32Mi}
                limits: {memory: 256Mi}
              securityContext:
                runAsNonRoot: true
                runAsUser: 65532
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
