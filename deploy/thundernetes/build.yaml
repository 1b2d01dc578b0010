apiVersion: mps.playfab.com/v1alpha1
kind: GameServerBuild
metadata:
  name: session-tier
spec:
  titleID: drainproof
  buildID: e487c742-febf-47e3-a2ba-eaef881b374d
  # A server plays one match, so the pool must cover the matches that form while new servers start.
  standingBy: 5
  max: 20
  portsToExpose: [7777]
  template:
    spec:
      # For a pod that is deleted or evicted: the longest match, the time that a ticket stays valid, and a margin.
      terminationGracePeriodSeconds: 45
      automountServiceAccountToken: false
      enableServiceLinks: false
      containers:
        - name: server
          image: drainproof:dev
          args: [serve]
          ports:
            - {name: game, containerPort: 7777}
          resources:
            requests: {cpu: 20m, memory: 32Mi}
            limits: {memory: 256Mi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
