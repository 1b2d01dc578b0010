apiVersion: agones.dev/v1
kind: Fleet
metadata: {name: game}
spec:
  replicas: 2
  strategy: {rollingUpdate: {maxSurge: 25%, maxUnavailable: 1}}
  template:
    spec:
      ports: [{name: game, containerPort: 7777, protocol: TCP}]
      counters: {rooms: {count: 0, capacity: 10}}
      lists: {players: {capacity: 30}}
      template: {spec: {containers: [{name: game, image: drainproof}]}}
---
apiVersion: autoscaling.agones.dev/v1
kind: FleetAutoscaler
metadata: {name: game}
spec:
  fleetName: game
  sync: {fixedInterval: {seconds: 5}}
  policy:
    type: Chain
    chain:
      - {id: hook, type: Webhook, webhook: {service: {name: hook, port: 8000}}}
      - id: event
        type: Schedule
        schedule:
          between: {start: "2027-01-01T00:00:00Z", end: "2099-01-01T00:00:00Z"}
          activePeriod: {timezone: Europe/Berlin, startCron: "1 18 * * 6", duration: 4h}
          policy: {type: Buffer, buffer: {bufferSize: 20%, minReplicas: 9, maxReplicas: 50}}
      - {id: rooms, type: Counter, counter: {key: rooms, bufferSize: 5, minCapacity: 10, maxCapacity: 500}}
      - {id: players, type: List, list: {key: players, bufferSize: 30%, minCapacity: 30, maxCapacity: 900}}
