# Runs the scenario in the ConfigMap `drainproof` from inside the cluster, as the service account of
# base/rbac.yaml. The Job fails unless the run passes, and its log ends with the report:
#
#   kubectl logs job/drainproof | sed -n 's/^report: //p' | base64 -d | tar xz
apiVersion: batch/v1
kind: Job
metadata:
  name: drainproof
  annotations:
    # In a chart, `helm test` runs it. Argo CD runs it after each sync.
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
    argocd.argoproj.io/hook: PostSync
    argocd.argoproj.io/hook-delete-policy: BeforeHookCreation
spec:
  # A run that is repeated until it passes proves nothing.
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      serviceAccountName: drainproof
      enableServiceLinks: false
      # Time to put the cluster back.
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: drainproof
          image: drainproof:dev
          workingDir: /tmp
          command: [sh, -c]
          args:
            - |
              drainproof run /scenario/scenario.yaml --out report \
                --set fleet.kubernetes.in_cluster=true --set "fleet.kubernetes.namespace=$NAMESPACE" &
              run=$!
              trap 'kill $run; wait $run' TERM
              wait $run
              code=$?
              # The history may be more than the 10 MB of log that a kubelet keeps.
              find report -name 'history.*' -size +4096k -exec rm {} +
              tar cz report | base64 | sed 's/^/report: /'
              exit $code
          env:
            - name: NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
          resources:
            requests: {cpu: 100m, memory: 512Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: scenario, mountPath: /scenario}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: scenario, configMap: {name: drainproof}}
        - {name: scratch, emptyDir: {}}
