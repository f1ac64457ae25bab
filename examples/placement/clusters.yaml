# The fleet for the examples in this folder. Spare CPUs: paris 12, tokyo 8, ohio 4.
apiVersion: cluster.karmada.io/v1alpha1
kind: Cluster
metadata:
  name: paris
  labels: {area: eu}
spec:
  syncMode: Push
  provider: aws
  region: eu-west-3
  zones: [eu-west-3a, eu-west-3b]
status:
  conditions:
    - {type: Ready, status: "True", reason: ClusterReady, message: ok, lastTransitionTime: "2025-01-01T00:00:00Z"}
  apiEnablements:
    - groupVersion: apps/v1
      resources: [{name: deployments, kind: Deployment}]
  resourceSummary:
    allocatable: {cpu: "16", memory: 64Gi, pods: "110"}
    allocated: {cpu: "4", memory: 8Gi, pods: "20"}
---
apiVersion: cluster.karmada.io/v1alpha1
kind: Cluster
metadata:
  name: tokyo
  labels: {area: asia}
spec:
  syncMode: Push
  provider: aws
  region: ap-northeast-1
  zones: [ap-northeast-1a]
status:
  conditions:
    - {type: Ready, status: "True", reason: ClusterReady, message: ok, lastTransitionTime: "2025-01-01T00:00:00Z"}
  apiEnablements:
    - groupVersion: apps/v1
      resources: [{name: deployments, kind: Deployment}]
  resourceSummary:
    allocatable: {cpu: "16", memory: 64Gi, pods: "110"}
    allocated: {cpu: "8", memory: 8Gi, pods: "20"}
---
apiVersion: cluster.karmada.io/v1alpha1
kind: Cluster
metadata:
  name: ohio
  labels: {area: us}
spec:
  syncMode: Push
  provider: gcp
  region: us-east5
  zones: [us-east5-a]
status:
  conditions:
    - {type: Ready, status: "True", reason: ClusterReady, message: ok, lastTransitionTime: "2025-01-01T00:00:00Z"}
  apiEnablements:
    - groupVersion: apps/v1
      resources: [{name: deployments, kind: Deployment}]
  resourceSummary:
    allocatable: {cpu: "16", memory: 64Gi, pods: "110"}
    allocated: {cpu: "12", memory: 8Gi, pods: "20"}
