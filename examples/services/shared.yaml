# Clients in tokyo reach the pods of paris and ohio under the Service's own name.
apiVersion: networking.karmada.io/v1alpha1
kind: MultiClusterService
metadata:
  name: api
spec:
  types: [CrossCluster]
  providerClusters: [{name: paris}, {name: ohio}]
  consumerClusters: [{name: tokyo}]
