image:
  # Required. Build the Dockerfile and push it; stdio servers need its `runtimes` target.
  repository: ""
  # The chart's appVersion by default.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Required: a Secret whose keys become the gateway's environment. It must have TOOLYARD_MASTER_KEY,
# TOOLYARD_SECRET_KEY and TOOLYARD_DATABASE_URL, and may have TOOLYARD_REDIS_URL and what `config` names as ${NAME}.
existingSecret: ""

replicas: 3

# toolyard.yaml. A change rolls the pods. Behind an ingress, set `public_url`, and `trusted_proxies` to the
# ingress's addresses: otherwise every caller has the ingress's address, and counts as internal.
config:
  mcp_servers: {}

shutdown:
  # How long a pod goes on serving while Services and ingresses learn that it is leaving.
  noticeSeconds: 5
  # How long calls in flight may take after that. It sets `limits.drain`.
  drainSeconds: 30

# The data folder. It holds the records that have not reached the database, so it must outlive the pod.
journal:
  # Above `audit.max_backlog_bytes` (1 GiB), with room for servers' logs and tenants' homes.
  size: 4Gi
  storageClass: ""

service:
  type: ClusterIP
  port: 4000
  annotations: {}

ingress:
  enabled: false
  className: ""
  host: ""
  tlsSecret: ""
  # Turn buffering off, and allow bodies of 16 MiB and long replies.
  annotations: {}

# Whether pods' first address is an IPv6 one.
ipv6: false

resources:
  requests: {cpu: 250m, memory: 256Mi}

podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
serviceAccountName: ""
extraEnv: []
# For certificates and tenants' env files.
extraVolumes: []
extraVolumeMounts: []
