-- The columns of LiteLLM's tables that concern its MCP gateway, with their types.
CREATE TABLE "LiteLLM_ObjectPermissionTable" (
    object_permission_id text PRIMARY KEY, mcp_servers text[] DEFAULT '{}', mcp_access_groups text[] DEFAULT '{}',
    mcp_toolsets text[] DEFAULT '{}', blocked_tools text[] DEFAULT '{}', vector_stores text[] DEFAULT '{}',
    mcp_tool_permissions jsonb, mcp_tool_search_enabled boolean, mcp_auth_profiles jsonb);
CREATE TABLE "LiteLLM_BudgetTable" (
    budget_id text PRIMARY KEY, max_budget float8, max_parallel_requests int, rpm_limit bigint,
    budget_duration text, budget_reset_at timestamp(3));
CREATE TABLE "LiteLLM_OrganizationTable" (
    organization_id text PRIMARY KEY, organization_alias text NOT NULL, budget_id text NOT NULL,
    metadata jsonb DEFAULT '{}', spend float8 DEFAULT 0, object_permission_id text);
CREATE TABLE "LiteLLM_OrganizationMembership" (user_id text, organization_id text, user_role text);
CREATE TABLE "LiteLLM_TeamTable" (
    team_id text PRIMARY KEY, team_alias text, organization_id text, object_permission_id text,
    members_with_roles jsonb DEFAULT '{}', metadata jsonb DEFAULT '{}', max_budget float8, spend float8 DEFAULT 0,
    rpm_limit bigint, budget_duration text, blocked boolean DEFAULT false, access_group_ids text[] DEFAULT '{}');
CREATE TABLE "LiteLLM_TeamMembership" (user_id text, team_id text, spend float8 DEFAULT 0, budget_id text);
CREATE TABLE "LiteLLM_UserTable" (
    user_id text PRIMARY KEY, user_alias text, user_email text, user_role text, password text,
    object_permission_id text, metadata jsonb DEFAULT '{}', max_budget float8, spend float8 DEFAULT 0);
CREATE TABLE "LiteLLM_EndUserTable" (
    user_id text PRIMARY KEY, alias text, spend float8 DEFAULT 0, budget_id text, object_permission_id text,
    blocked boolean DEFAULT false);
CREATE TABLE "LiteLLM_VerificationToken" (
    token text PRIMARY KEY, key_name text, key_alias text, spend float8 DEFAULT 0, expires timestamp(3),
    models text[], user_id text, team_id text, agent_id text, project_id text, organization_id text,
    max_parallel_requests int, metadata jsonb DEFAULT '{}', blocked boolean, rpm_limit bigint, max_budget float8,
    budget_duration text, budget_reset_at timestamp(3), budget_id text, allowed_routes text[] DEFAULT '{}',
    key_type text, access_group_ids text[] DEFAULT '{}', object_permission_id text,
    created_at timestamp(3) DEFAULT now(), created_by text);
CREATE TABLE "LiteLLM_DeprecatedVerificationToken" (token text, active_token_id text, revoke_at timestamp(3));
CREATE TABLE "LiteLLM_MCPServerTable" (
    server_id text PRIMARY KEY, server_name text, alias text, description text, url text, spec_path text,
    transport text NOT NULL DEFAULT 'sse', auth_type text, credentials jsonb DEFAULT '{}',
    mcp_info jsonb DEFAULT '{}', mcp_access_groups text[], allowed_tools text[] DEFAULT '{}',
    tool_name_to_display_name jsonb DEFAULT '{}', pinned_tools jsonb DEFAULT '{}', extra_headers text[] DEFAULT '{}',
    static_headers jsonb DEFAULT '{}', env_vars jsonb DEFAULT '[]', status text DEFAULT 'unknown', command text,
    args text[] DEFAULT '{}', env jsonb DEFAULT '{}', oauth2_flow text, allow_all_keys boolean DEFAULT false,
    available_on_public_internet boolean DEFAULT true, delegate_auth_to_upstream boolean DEFAULT false,
    oauth_passthrough boolean DEFAULT false, per_server_oauth_discovery boolean DEFAULT false,
    forward_client_meta boolean DEFAULT false, is_byok boolean DEFAULT false, byok_description text[] DEFAULT '{}',
    timeout float8, approval_status text DEFAULT 'active', additional_auth jsonb,
    created_at timestamp(3) DEFAULT now(), created_by text);
CREATE TABLE "LiteLLM_MCPToolsetTable" (toolset_id text PRIMARY KEY, toolset_name text, tools jsonb DEFAULT '[]');
CREATE TABLE "LiteLLM_AccessGroupTable" (
    access_group_id text PRIMARY KEY, access_group_name text, access_model_names text[] DEFAULT '{}',
    access_mcp_server_ids text[] DEFAULT '{}', mcp_tool_permissions jsonb);
CREATE TABLE "LiteLLM_Config" (param_name text PRIMARY KEY, param_value jsonb);
CREATE TABLE "LiteLLM_GuardrailsTable" (guardrail_id text PRIMARY KEY, guardrail_name text, litellm_params jsonb);
CREATE TABLE "LiteLLM_MCPUserCredentials" (
    id text PRIMARY KEY, user_id text, server_id text, credential_b64 text, updated_at timestamp(3) DEFAULT now());
CREATE TABLE "LiteLLM_MCPUserEnvVars" (
    id text PRIMARY KEY, user_id text, server_id text, values_b64 text, updated_at timestamp(3) DEFAULT now());
