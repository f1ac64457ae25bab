{{- $secret := get (dict "hub" (print .Release.Name "-admin") "controlPlane" .Values.existingHub.adminKubeconfigSecret) .Values.mode }}
{{- if $secret }}
# Not a hook: with --wait, Helm would wait for the control plane, which waits for this.
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ .Release.Name }}-install-{{ .Release.Revision }}
  labels: {{- include "escadre.labels" . | nindent 4 }}
spec:
  backoffLimit: 20
  template:
    spec:
      {{- include "escadre.pod" . | nindent 6 }}
      automountServiceAccountToken: false
      restartPolicy: OnFailure
      containers:
        - name: install
          image: {{ include "escadre.image" . }}
          args: [install, --kubeconfig=/etc/admin/kubeconfig]
          resources:
            requests: {cpu: 50m, memory: 64Mi}
          {{- include "escadre.confined" . | nindent 10 }}
          volumeMounts:
            - {name: scratch, mountPath: /tmp}
            - {name: kubeconfig, mountPath: /etc/admin, readOnly: true}
      volumes:
        - {name: scratch, emptyDir: {medium: Memory, sizeLimit: 8Mi}}
        - {name: kubeconfig, secret: {secretName: {{ quote $secret }}}}
{{- end }}
