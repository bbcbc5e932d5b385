# docs/configuration.md lists the keys. Put secrets in .env, and name them here as ${NAME}.
mcp_servers: {}

# The replicas publish no port, so a peer on a private address is nginx.
trusted_proxies: [10.0.0.0/8, 172.16.0.0/12, 192.168.0.0/16]

audit:
  retention: 90d
