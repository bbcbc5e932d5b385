public_url: https://mcp.example.com
retry: {backoff: 200ms}
mcp_servers:
  files:
    command: npx
    args: [-y, "@modelcontextprotocol/server-filesystem", /srv]
    env:
      PORT: 9000
      DEBUG: true
      GREETING: café
    lazy: true
    timeout: 1.5
    tools:
      exclude:
        - write_*
        - move_file
  crm:
    url: https://crm.example/mcp
    headers:
      Authorization: Bearer ${CRM_TOKEN}
    trust: untrusted
    sampling: false
    rpm: 1200
keys:
  ci:
    key: ${CI_KEY}
    expires: 2030-01-31
    max_budget: 12.5
    object_permission:
      mcp_servers: [files]
