{{- if eq .Values.mode "hub" }}
{{- $name := print .Release.Name "-hub" }}
{{- $host := printf "%s.%s.svc" $name .Release.Namespace }}
{{- /* The authority, the signing key and the tokens are made once, and read back on every upgrade. */}}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace $name).data | default dict }}
{{- if not $kept }}
{{- $new := genCA "Escadre hub authority" 3650 }}
{{- $kept = dict "ca.crt" (b64enc $new.Cert) "ca.key" (b64enc $new.Key) "tokens.key" (genPrivateKey "rsa" | b64enc) }}
{{- range list "admin" "controllers" "control-plane" }}
{{- $_ := set $kept (print . ".token") (randAlphaNum 48 | b64enc) }}
{{- end }}
{{- end }}
{{- $ca := get $kept "ca.crt" }}
{{- $ips := append .Values.hub.ips "127.0.0.1" }}
{{- $serving := genSignedCert $name $ips (concat .Values.hub.dnsNames (list $host "localhost")) 3650 (buildCustomCert $ca (get $kept "ca.key")) }}
{{- $tokens := dict }}
{{- $users := "" }}
{{- range $user, $group := dict "admin" "system:masters" "controllers" "system:masters" "control-plane" "escadre:control-plane" }}
{{- $_ := set $tokens $user (get $kept (print $user ".token") | b64dec) }}
{{- $users = printf "%s%s,%s,%s,%s\n" $users (get $tokens $user) $user $user $group }}
{{- end }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "escadre.labels" . | nindent 4 }}
  # Like the volume, it outlives the release: the stored data is of little use without it.
  annotations: {helm.sh/resource-policy: keep}
data:
  {{- range list "ca.crt" "ca.key" "tokens.key" "admin.token" "controllers.token" "control-plane.token" }}
  {{ . }}: {{ get $kept . }}
  {{- end }}
  server.crt: {{ b64enc $serving.Cert }}
  server.key: {{ b64enc $serving.Key }}
  users.csv: {{ b64enc $users }}
  controllers.kubeconfig: {{ include "escadre.kubeconfig" (dict "server" "https://127.0.0.1:6443" "ca" $ca "token" $tokens.controllers) }}
{{- range list "admin" "control-plane" }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $.Release.Name }}-{{ . }}
  labels: {{- include "escadre.labels" $ | nindent 4 }}
data:
  kubeconfig: {{ include "escadre.kubeconfig" (dict "server" (printf "https://%s:6443" $host) "ca" $ca "token" (get $tokens .)) }}
{{- end }}
{{- end }}
