model:
  default: some-model
  provider: custom
toolsets: [hermes-cli]
terminal:
  backend: local
command_allowlist: []
timeouts:
  mcp:
    tool_call: 90
mcp_servers:
  my-api:
    url: https://api.example/sse
    transport: sse
    connect_timeout: 10
    keepalive_interval: 1
    protocol: handshake
    strict_redirect_headers: true
    identity_header:
      name: X-User
      value_from: profile
    tools:
      include: [list_*, get_issue]
      resources: false
  time:
    command: uvx
    args: [mcp-server-time]
    enabled: "yes"
    timeout: 20
    supports_parallel_tool_calls: false
    idle_timeout_seconds: 120
    lifecycle:
      idle_timeout_seconds: 5
      max_lifetime_seconds: 3600
    elicitation:
      enabled: false
