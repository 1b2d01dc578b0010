//! Manifests that the tests of autoscaling, `forecast` and `lint` start from.

pub const DEPLOYMENT: &str = "
apiVersion: apps/v1
kind: Deployment
metadata: {name: game}
spec:
  replicas: 1
  selector: {matchLabels: {app: game}}
  template:
    spec:
      terminationGracePeriodSeconds: 20
      containers:
        - name: game
          image: drainproof
          readinessProbe: {httpGet: {path: /ready, port: 7777}, periodSeconds: 1}
          lifecycle: {preStop: {exec: {command: [/opt/image/drainproof, drain, --stop-accepting, --wait-for-empty]}}}
";

pub const CONNECTIONS: &str = "{type: prometheus, metadata: {serverAddress: 'http://prometheus', threshold: '15', \
    query: 'sum(game_session_connections unless on(pod) game_session_draining == 1)'}}";

pub fn scaled_object(trigger: &str) -> String {
    format!(
        "{DEPLOYMENT}---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {{name: game}}
spec:
  scaleTargetRef: {{name: game}}
  minReplicaCount: 1
  maxReplicaCount: 6
  advanced: {{horizontalPodAutoscalerConfig: {{behavior: {{scaleDown: {{stabilizationWindowSeconds: 45}}}}}}}}
  triggers: [{trigger}]"
    )
}
