{{- if eq .Values.mode "hub" }}
{{- $hub := .Values.hub }}
{{- $registry := required "set hub.registry to where Kubernetes' own images are pulled from" $hub.registry }}
{{- $ipv6 := eq ($hub.ipFamily | default "IPv4") "IPv6" }}
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-hub
  labels: {{- include "escadre.labels" . | nindent 4 }}
spec:
  type: {{ $hub.serviceType }}
  selector:
    {{- include "escadre.labels" . | nindent 4 }}
    app.kubernetes.io/component: hub
  ports:
    - {name: https, port: 6443}
---
# One pod, so that etcd listens on loopback only. A hub that must outlive a node is better made with other tools.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name }}-hub
  labels: {{- include "escadre.labels" . | nindent 4 }}
spec:
  serviceName: {{ .Release.Name }}-hub
  selector:
    matchLabels: &labels
      {{- include "escadre.labels" . | nindent 6 }}
      app.kubernetes.io/component: hub
  template:
    metadata:
      labels: *labels
    spec:
      {{- include "escadre.pod" . | nindent 6 }}
      automountServiceAccountToken: false
      containers:
        - name: etcd
          image: {{ printf "%s/etcd:%s" $registry $hub.etcdVersion | quote }}
          command:
            - etcd
            - --data-dir=/var/lib/hub/etcd
            - --listen-client-urls=http://127.0.0.1:2379
            - --advertise-client-urls=http://127.0.0.1:2379
            - --listen-peer-urls=http://127.0.0.1:2380
            - --listen-metrics-urls=http://{{ ternary "[$(POD_IP)]" "$(POD_IP)" $ipv6 }}:2381
          env:
            - &address {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
          readinessProbe:
            httpGet: {path: /health, port: 2381}
          resources: {{ toJson $hub.resources.etcd }}
          {{- include "escadre.confined" . | nindent 10 }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/hub}
        - name: api-server
          image: {{ printf "%s/kube-apiserver:%s" $registry $hub.kubernetesVersion | quote }}
          command:
            - kube-apiserver
            - --etcd-servers=http://127.0.0.1:2379
            - --secure-port=6443
            - {{ print "--bind-address=" (ternary "::" "0.0.0.0" $ipv6) | quote }}
            - --advertise-address=$(POD_IP)
            - --endpoint-reconciler-type=none
            - --service-cluster-ip-range={{ $hub.serviceRange | default (ternary "fd00:10:96::/108" "10.96.0.0/12" $ipv6) }}
            - --tls-cert-file=/etc/hub/server.crt
            - --tls-private-key-file=/etc/hub/server.key
            - --client-ca-file=/etc/hub/ca.crt
            - --token-auth-file=/etc/hub/users.csv
            - --enable-bootstrap-token-auth
            - --authorization-mode=RBAC
            - --service-account-key-file=/etc/hub/tokens.key
            - --service-account-signing-key-file=/etc/hub/tokens.key
            - --service-account-issuer=https://{{ .Release.Name }}-hub.{{ .Release.Namespace }}.svc
            - --disable-admission-plugins=ServiceAccount,StorageObjectInUseProtection,PersistentVolumeClaimResize
            - --allow-privileged
            - --profiling=false
          env:
            - *address
            {{- with $hub.apiServerGOGC }}
            - {name: GOGC, value: {{ quote . }}}
            {{- end }}
          ports:
            - {name: https, containerPort: 6443}
          startupProbe:
            httpGet: {path: /livez, port: https, scheme: HTTPS}
            failureThreshold: 30
          livenessProbe:
            httpGet: {path: /livez, port: https, scheme: HTTPS}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            timeoutSeconds: 10
          resources: {{ toJson $hub.resources.apiServer }}
          # The program in this image has a file capability, and does not start without it.
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [NET_BIND_SERVICE]}
          volumeMounts: &keys
            - {name: keys, mountPath: /etc/hub, readOnly: true}
        - name: controllers
          image: {{ printf "%s/kube-controller-manager:%s" $registry $hub.kubernetesVersion | quote }}
          command:
            - kube-controller-manager
            - --kubeconfig=/etc/hub/controllers.kubeconfig
            - --controllers=namespace,garbagecollector,serviceaccount-token,clusterrole-aggregation,ttl-after-finished,csrsigning,csrcleaner,tokencleaner
            - --root-ca-file=/etc/hub/ca.crt
            - --service-account-private-key-file=/etc/hub/tokens.key
            - --cluster-signing-cert-file=/etc/hub/{{ if $hub.caIsBundle }}signer{{ else }}ca{{ end }}.crt
            - --cluster-signing-key-file=/etc/hub/ca.key
            - --leader-elect=false
            - --secure-port=0
          resources: {{ toJson $hub.resources.controllerManager }}
          {{- include "escadre.confined" . | nindent 10 }}
          volumeMounts: *keys
      volumes:
        - {name: keys, secret: {{ include "escadre.hub-secret" (list . "hub") }}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $hub.storageClassName }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ quote $hub.storage }}}
{{- end }}
