# Two Deployments and their settings, for the cluster paris.
apiVersion: work.open-cluster-management.io/v1
kind: ManifestWork
metadata:
  name: shop
  namespace: paris
spec:
  workload:
    manifests:
      - apiVersion: v1
        kind: Namespace
        metadata: {name: market}
      - apiVersion: v1
        kind: ConfigMap
        metadata: {name: settings, namespace: market}
        data: {currency: EUR}
      - apiVersion: apps/v1
        kind: Deployment
        metadata: {name: web-front, namespace: market}
        spec:
          replicas: 2
          selector:
            matchLabels: {app: front}
          template:
            metadata:
              labels: {app: front}
            spec:
              containers:
                - {name: web, image: "nginx:1.27"}
      - apiVersion: apps/v1
        kind: Deployment
        metadata: {name: web-admin, namespace: market}
        spec:
          replicas: 1
          selector:
            matchLabels: {app: admin}
          template:
            metadata:
              labels: {app: admin}
            spec:
              containers:
                - {name: web, image: "nginx:1.27"}
  manifestConfigs:
    # Once web-front exists, its replicas are the member's to choose.
    - resourceIdentifier: {group: apps, resource: deployments, namespace: market, name: web-front}
      updateStrategy:
        type: ServerSideApply
        serverSideApply:
          ignoreFields:
            - condition: OnSpokePresent
              jsonPaths: [.spec.replicas]
    # Both Deployments take their feedback and their condition from here.
    - resourceIdentifier: {group: apps, resource: deployments, namespace: "*", name: "web-*"}
      feedbackRules:
        - type: WellKnownStatus
      conditionRules:
        - condition: Ready
          type: CEL
          celExpressions:
            - object.status.?observedGeneration.orValue(0) == object.metadata.generation
            - object.status.?readyReplicas.orValue(0) == object.spec.replicas
