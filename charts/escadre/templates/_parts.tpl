{{- define "escadre.labels" -}}
app.kubernetes.io/name: escadre
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "escadre.pod" -}}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
enableServiceLinks: false
{{- end }}

{{- define "escadre.confined" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- define "escadre.image" -}}
{{ required "set `image` to an image built from the Containerfile" .Values.image | quote }}
{{- end }}

{{- define "escadre.kubeconfig" -}}
{{- $cluster := dict "server" .server "certificate-authority-data" .ca }}
{{- $context := dict "name" "hub" "context" (dict "cluster" "hub" "user" "user") }}
{{- $user := dict "name" "user" "user" (dict "token" .token) }}
{{- dict "apiVersion" "v1" "kind" "Config" "current-context" "hub" "contexts" (list $context) "users" (list $user) "clusters" (list (dict "name" "hub" "cluster" $cluster)) | toJson | b64enc }}
{{- end }}
