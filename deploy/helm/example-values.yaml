# Values for a site behind ingress-nginx. The full test suite renders the chart with these.
image:
  repository: registry.example.com/toolyard
  tag: 0.1.0-runtimes
  pullSecrets: [{name: registry}]
existingSecret: toolyard

config:
  public_url: https://mcp.example.com
  # Where the ingress controller's pods are.
  trusted_proxies: [10.42.0.0/16]
  audit: {retention: 90d}
  limits: {database_outage: 30m}
  mcp_servers:
    crm:
      url: https://crm.example.com/mcp
      headers: {Authorization: "Bearer ${CRM_TOKEN}"}

ingress:
  enabled: true
  className: nginx
  host: mcp.example.com
  tlsSecret: mcp-example-com
  annotations:
    nginx.ingress.kubernetes.io/proxy-body-size: 16m
    nginx.ingress.kubernetes.io/proxy-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-read-timeout: "3600"

journal: {storageClass: ssd}
nodeSelector: {kubernetes.io/os: linux}
extraEnv: [{name: TOOLYARD_LOG, value: info}]
# For `sslrootcert=/etc/database/ca.pem` in the database's URL.
extraVolumes: [{name: database-ca, configMap: {name: database-ca}}]
extraVolumeMounts: [{name: database-ca, mountPath: /etc/database, readOnly: true}]
