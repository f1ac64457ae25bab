apiVersion: example.com/v1
kind: Cache
metadata:
  name: sessions
spec:
  shards: 6
  memory: 256Mi
  passwordSecret: sessions-password
---
apiVersion: v1
kind: Secret
metadata:
  name: sessions-password
stringData:
  password: only-an-example
---
apiVersion: policy.karmada.io/v1alpha1
kind: PropagationPolicy
metadata:
  name: sessions
spec:
  resourceSelectors:
    - {apiVersion: example.com/v1, kind: Cache, name: sessions}
  propagateDeps: true
  placement:
    replicaScheduling:
      replicaSchedulingType: Divided
      replicaDivisionPreference: Weighted
      weightPreference:
        staticWeightList:
          - {targetCluster: {clusterNames: [paris]}, weight: 2}
          - {targetCluster: {clusterNames: [tokyo]}, weight: 1}
