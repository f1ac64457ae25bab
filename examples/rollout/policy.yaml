# Stages the changes of the quick start's Deployment.
apiVersion: escadre.io/v1alpha1
kind: RolloutPolicy
metadata:
  name: web
spec:
  resourceSelectors:
    - {apiVersion: apps/v1, kind: Deployment, name: web}
  stages:
    - name: canary
      clusters: {clusterNames: [tokyo]}
      soakSeconds: 5
    - name: rest
      maxConcurrent: 1
      approval: Manual
  progressDeadlineSeconds: 10
  onFailure: Rollback
