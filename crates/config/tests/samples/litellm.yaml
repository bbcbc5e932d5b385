model_list:
  - model_name: some-model
    litellm_params: {model: openai/some-model, api_key: os.environ/NOT_SET}
general_settings:
  master_key: os.environ/MASTER
  store_model_in_db: true
  user_mcp_management_mode: view_all
  require_key_mcp_access_defined: true
  mcp_trusted_proxy_ranges: [10.1.0.0/16]
litellm_settings:
  cache: true
  cache_params: {type: redis}
  mcp_aliases: {calc: math}
  mcp_tool_search: {top_k: 3, core_tools: [calc-add]}
router_settings: {num_retries: 2}
mcp_servers:
  lim:
    url: http://127.0.0.1:21002/lim
  math:
    url: http://127.0.0.1:9000/mcp
    transport: http
    auth_type: bearer_token
    auth_value: os.environ/CRM_TOKEN
    access_groups: [dev]
    allow_elicitation: true
    disallowed_tools: [fail]
    allowed_params: {add: [a, b]}
    mcp_info:
      mcp_server_cost_info:
        default_cost_per_query: 0.01
        tool_name_to_cost_per_query: {add: 0.5}
