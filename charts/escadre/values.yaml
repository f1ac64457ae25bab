# hub: a hub and the control plane. controlPlane: the control plane alone, for an existing hub. agent: in a pull member.
mode: hub

# Built from the project's Containerfile, and pushed to a registry of yours. Required.
image: ""
imagePullSecrets: []

replicas: 2
# More flags for `escadre run` or `escadre agent`.
extraArgs: []
resources:
  requests: {cpu: 100m, memory: 192Mi}

existingHub:
  # Secrets of this namespace, each with the key `kubeconfig`.
  # The control plane's: a user in the group escadre:control-plane. Required.
  kubeconfigSecret: ""
  # An administrator's, for `escadre install`. If empty, run that yourself.
  adminKubeconfigSecret: ""

hub:
  # Where Kubernetes' own images are pulled from: its project's registry, or your mirror. Required.
  registry: ""
  kubernetesVersion: v1.34.3
  etcdVersion: 3.6.5-0
  # The names and addresses by which people and agents reach the hub. They go into its certificate.
  dnsNames: []
  ips: []
  serviceType: ClusterIP
  storage: 8Gi
  storageClassName: ""
  resources:
    etcd:
      requests: {cpu: 200m, memory: 256Mi}
    apiServer:
      requests: {cpu: 500m, memory: 1Gi}
    controllerManager:
      requests: {cpu: 100m, memory: 128Mi}
