apiVersion: policy.karmada.io/v1alpha1
kind: PropagationPolicy
metadata:
  name: shop
spec:
  resourceSelectors:
    - {apiVersion: apps/v1, kind: Deployment}
    - {apiVersion: apps/v1, kind: StatefulSet}
    - {apiVersion: batch/v1, kind: Job}
    - {apiVersion: v1, kind: Service}
    - {apiVersion: networking.k8s.io/v1, kind: Ingress}
    - {apiVersion: rbac.authorization.k8s.io/v1, kind: Role}
    - {apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding}
  # The ConfigMap, Secret, claim and account follow the Deployment. Helm's release Secrets stay on the hub.
  propagateDeps: true
  placement:
    clusterAffinity: {clusterNames: [paris, ohio]}
    replicaScheduling: {replicaSchedulingType: Divided}
