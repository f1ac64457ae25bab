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
# Variables for Escadre's own containers, as in a pod: HTTPS_PROXY and NO_PROXY, for example. See docs/networks.md.
env: []

# For every pod.
nodeSelector: {}
tolerations: []
affinity: {}
# Leaves out the user and group IDs, for a platform that assigns them, as OpenShift does.
platformAssignsUser: false
# Merged over the chart's own, which meets the `restricted` standard.
podSecurityContext: {}

existingHub:
  # Secrets of this namespace, each with the key `kubeconfig`.
  # The control plane's: a user in the group escadre:control-plane. Required.
  kubeconfigSecret: ""
  # An administrator's, for `escadre install`. If empty, run that yourself.
  adminKubeconfigSecret: ""

# One address for the whole fleet. See docs/gateway.md.
gateway:
  # In agent mode: connect to the hub's gateway, and let its users reach this cluster as themselves.
  tunnel: false
  # In the other modes: run the gateway.
  enabled: false
  # The address by which people and agents reach it, as https://HOST[:PORT]. Required.
  publicURL: ""
  serviceType: ClusterIP
  # Most clouds need these to keep a load balancer internal, or to raise its idle timeout.
  serviceAnnotations: {}
  replicas: 2
  # Secrets of this namespace. Required, unless the chart's Job makes the hub's Secrets.
  # The first has the key `kubeconfig`, for a user in the group escadre:gateway. The second has tls.crt and tls.key.
  kubeconfigSecret: ""
  tlsSecret: ""
  # Set this if tlsSecret has a ca.crt that clients need, as with a private issuer of cert-manager.
  privateCA: false
  extraArgs: []
  resources:
    requests: {cpu: 100m, memory: 128Mi}

hub:
  # Where Kubernetes' own images are pulled from: its project's registry, or your mirror. Required.
  registry: ""
  kubernetesVersion: v1.34.3
  etcdVersion: 3.6.5-0
  # The names and addresses by which people and agents reach the hub. They go into its certificate.
  dnsNames: []
  ips: []
  serviceType: ClusterIP
  # Of the host cluster's pod addresses; of the first, if it has both. IPv4 or IPv6.
  ipFamily: IPv4
  # The cluster IPs of Services on the hub, or two ranges for dual stack. Default: a private range of that family.
  serviceRange: ""
  # Your own Secrets, as {hub: NAME, admin: NAME, controlPlane: NAME}. If empty, a Job makes them. See docs/deploying.md.
  existingSecrets: {}
  # Set this while the hub's ca.crt holds several certificates, as during a rotation. signer.crt then signs for agents.
  caIsBundle: false
  storage: 8Gi
  storageClassName: ""
  # The API server's GOGC, such as 200: less CPU for more memory. See docs/performance.md. Empty is Go's default, 100.
  apiServerGOGC: ""
  resources:
    etcd:
      requests: {cpu: 200m, memory: 256Mi}
    apiServer:
      requests: {cpu: 500m, memory: 1Gi}
    controllerManager:
      requests: {cpu: 100m, memory: 128Mi}
