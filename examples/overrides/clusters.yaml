# Stand-ins for `escadre plan --offline`. On a hub, `escadre join` makes the real ones.
apiVersion: cluster.karmada.io/v1alpha1
kind: Cluster
metadata:
  name: paris
  labels: {area: eu}
spec: {syncMode: Push, region: eu-west}
---
apiVersion: cluster.karmada.io/v1alpha1
kind: Cluster
metadata:
  name: tokyo
  labels: {area: asia}
spec: {syncMode: Push, region: ap-northeast}
---
apiVersion: cluster.karmada.io/v1alpha1
kind: Cluster
metadata:
  name: ohio
  labels: {area: us}
spec: {syncMode: Push, region: us-east}
