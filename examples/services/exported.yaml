# Clients in tokyo and paris reach the pods of paris and ohio as derived-api.
apiVersion: multicluster.x-k8s.io/v1alpha1
kind: ServiceExport
metadata:
  name: api
---
apiVersion: multicluster.x-k8s.io/v1alpha1
kind: ServiceImport
metadata:
  name: api
spec:
  type: ClusterSetIP
  ports:
    - {name: http, port: 80}
---
apiVersion: policy.karmada.io/v1alpha1
kind: PropagationPolicy
metadata:
  name: api-import
spec:
  resourceSelectors:
    - {apiVersion: multicluster.x-k8s.io/v1alpha1, kind: ServiceImport, name: api}
  placement:
    clusterAffinity: {clusterNames: [tokyo, paris]}
