apiVersion: apps/v1
kind: StatefulSet
metadata: {name: database, labels: {app: shop}}
spec:
  replicas: 2
  selector: {matchLabels: {part: database}}
  template:
    metadata: {labels: {part: database}}
    spec:
      containers: [{name: database, image: {{ .Values.image | quote }}}]
---
apiVersion: batch/v1
kind: Job
metadata:
  name: migrate
  labels: {app: shop}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  template:
    spec:
      restartPolicy: Never
      containers: [{name: migrate, image: {{ .Values.image | quote }}}]
