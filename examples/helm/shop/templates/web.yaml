apiVersion: apps/v1
kind: Deployment
metadata: {name: web, labels: {app: shop}}
spec:
  replicas: {{ .Values.replicas }}
  selector: {matchLabels: {part: web}}
  template:
    metadata: {labels: {part: web}}
    spec:
      serviceAccountName: web
      containers:
        - name: web
          image: {{ .Values.image | quote }}
          envFrom: [{configMapRef: {name: settings}}, {secretRef: {name: password}}]
          volumeMounts: [{name: uploads, mountPath: /uploads}]
      volumes: [{name: uploads, persistentVolumeClaim: {claimName: uploads}}]
---
apiVersion: v1
kind: Service
metadata: {name: web, labels: {app: shop}}
spec:
  selector: {part: web}
  ports: [{port: 80}]
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: web, labels: {app: shop}}
spec:
  defaultBackend: {service: {name: web, port: {number: 80}}}
