apiVersion: policy.karmada.io/v1alpha1
kind: OverridePolicy
metadata:
  name: mirror
spec:
  resourceSelectors:
    - {apiVersion: apps/v1, kind: Deployment}
  overrideRules:
    - targetCluster:
        labelSelector:
          matchLabels: {area: asia}
      overriders:
        imageOverrider:
          - {component: Registry, operator: replace, value: asia.registry.example}
---
apiVersion: policy.karmada.io/v1alpha1
kind: OverridePolicy
metadata:
  name: database
  annotations:
    escadre.io/variables: "true"
spec:
  resourceSelectors:
    - {apiVersion: v1, kind: ConfigMap, name: settings}
  overrideRules:
    - overriders:
        fieldOverrider:
          - fieldPath: /data/web.yaml
            yaml:
              - subPath: /database/host
                operator: replace
                value: db.${cluster.labels.area}.example
