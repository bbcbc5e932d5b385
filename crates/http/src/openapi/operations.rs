//! What each route is for, and which fields it takes and gives.

use http::Method;

#[derive(Clone, Copy, Default)]
pub(super) struct Operation {
    pub(super) tag: &'static str,
    pub(super) status: u16,
    pub(super) summary: &'static str,
    pub(super) query: &'static str,
    pub(super) body: &'static str,
    /// Fields, or media types.
    pub(super) reply: &'static str,
}

/// The route, its status, a summary, and the fields of its query, its body and its reply, as `fields.rs` has them.
/// Methods and paths may each be several, with `|` between them.
type Row = (&'static str, u16, &'static str, &'static str, &'static str, &'static str);

const JSON: &str = "application/json";
const EVENTS: &str = "text/event-stream";

#[rustfmt::skip]
const TAGS: &[(&str, &[Row])] = &[
    ("MCP", &[
        ("POST /mcp|/{name}/mcp|/mcp/{name}|/toolset/{name}/mcp", 200, "Send a JSON-RPC message to every granted server, or to the named servers, labels or toolset", "", "@rpc", "application/json text/event-stream"),
        ("POST /servers/{name}/mcp", 200, "Send a JSON-RPC message to one server, under its own names", "", "@rpc", "application/json text/event-stream"),
        ("POST /mcp/proxy", 200, "Send a JSON-RPC message to the three tools that find, describe and run the others", "", "@rpc", "application/json text/event-stream"),
        ("GET /mcp|/mcp/proxy|/{name}/mcp|/mcp/{name}|/toolset/{name}/mcp|/servers/{name}/mcp", 200, "Listen to the session in the Mcp-Session-Id header", "", "", EVENTS),
        ("DELETE /mcp|/mcp/proxy|/{name}/mcp|/mcp/{name}|/toolset/{name}/mcp|/servers/{name}/mcp", 200, "End the session in the Mcp-Session-Id header", "", "", ""),
        ("GET /sse|/mcp/sse|/mcp/proxy/sse|/{name}/sse|/{name}/mcp/sse|/servers/{name}/sse|/servers/{name}/mcp/sse", 200, "Open a session on the older HTTP+SSE transport", "", "", EVENTS),
        ("POST /mcp/sse/messages", 202, "Send a message in an HTTP+SSE session", "session_id!", "@rpc", ""),
    ]),
    ("Tools", &[
        ("GET /mcp-rest/tools/list", 200, "List tools under their own names, each with its server", "server_id toolset_name include_disabled_tools", "", "tools:listed"),
        ("GET /v1/mcp/tools", 200, "List tools under the names that /mcp gives them", "", "", "tools:listed"),
        ("POST /mcp-rest/tools/call", 200, "Call a tool", "", "server_id name:tool! arguments metadata:call", "content structuredContent isError"),
        ("GET /v1/explain", 200, "Say whether a key can call a tool now, and why", "tool! key:named arguments:text end_user address", "", "allowed! certain! code! reason! remedy steps!"),
    ]),
    ("Servers", &[
        ("GET /v1/mcp/server", 200, "List the servers", "team_id", "", JSON),
        ("POST /v1/mcp/server", 201, "Register a server. Any key of a config file's entry is taken too", "", "server_id @server", "server_id! server_name alias url transport"),
        ("PUT /v1/mcp/server", 202, "Change the fields that are sent", "", "server_id! @server", "server_id! server_name alias url transport"),
        ("GET /v1/mcp/server/{id}", 200, "Show a server by its id or name, and probe it", "include_reachability", "", "server_id! server_name alias url transport"),
        ("DELETE /v1/mcp/server/{id}", 202, "Remove a server", "", "", ""),
        ("GET /v1/mcp/server/health", 200, "Probe servers", "server_ids include_reachability", "", JSON),
        ("POST /v1/mcp/server/import", 200, "Register the servers of a client's file", "", "mcpServers!", JSON),
        ("POST /v1/mcp/server/{id}/reconnect", 200, "Restart a server's connections", "", "", JSON),
        ("GET /v1/mcp/server/{id}/pin", 200, "Compare a server's tools with their pins", "", "", JSON),
        ("POST /v1/mcp/server/{id}/pin", 200, "Accept a server's tools as they are, and withhold later changes", "", "tools:pinned", JSON),
        ("DELETE /v1/mcp/server/{id}/pin", 200, "Forget a server's pins", "", "", "server_id!"),
        ("POST /mcp-rest/test/connection", 200, "Connect with settings that are not saved", "", "server_id @server", JSON),
        ("POST /mcp-rest/test/tools/list", 200, "List tools with settings that are not saved", "", "server_id @server", "tools:listed"),
        ("GET /v1/mcp/access_groups", 200, "List the labels of the visible servers", "", "", JSON),
        ("GET /v1/mcp/sessions", 200, "List client sessions", "", "", JSON),
        ("DELETE /v1/mcp/sessions", 200, "End a user's sessions, or those whose id begins so", "user_id session_id_prefix", "", JSON),
    ]),
    ("Accounts", &[
        ("GET /v1/accounts", 200, "List the caller's accounts, and the servers that need one", "all:accounts", "", "data!"),
        ("POST /v1/accounts", 200, "Finish a sign-in that the caller began", "", "callback!", JSON),
        ("GET /v1/accounts/{server}", 200, "Show the caller's account on a server", "", "", JSON),
        ("DELETE /v1/accounts/{server}", 200, "Disconnect an account", "owner", "", JSON),
        ("POST /v1/accounts/{server}/login", 200, "Begin a sign-in by OAuth", "", "for_tenant redirect_uri", "url:authorization!"),
        ("GET /v1/mcp/user-credentials", 200, "List the caller's stored credentials, as LiteLLM does", "", "", JSON),
        ("POST /v1/mcp/server/{id}/user-credential", 200, "Store the caller's own API key for a server", "", "credential! save", JSON),
        ("DELETE /v1/mcp/server/{id}/user-credential", 200, "Forget the caller's API key", "", "", JSON),
        ("POST /v1/mcp/server/{id}/oauth-user-credential", 200, "Store tokens that the caller has got elsewhere", "", "access_token! refresh_token expires_in scopes", JSON),
        ("GET /v1/mcp/server/{id}/oauth-user-credential/status", 200, "Say whether the caller has tokens, and until when", "", "", JSON),
        ("DELETE /v1/mcp/server/{id}/oauth-user-credential", 200, "Forget the caller's tokens", "", "", JSON),
        ("GET /v1/mcp/server/{id}/user-env-vars", 200, "Say which of a server's variables the caller has set", "", "", JSON),
        ("POST /v1/mcp/server/{id}/user-env-vars", 200, "Store the caller's values of a server's variables", "", "values!", JSON),
        ("DELETE /v1/mcp/server/{id}/user-env-vars", 200, "Forget the caller's variables", "", "", JSON),
        ("GET /oauth/client.json", 200, "Describe the gateway as an OAuth client; 404 without an HTTPS `public_url`", "", "", JSON),
    ]),
    ("Toolsets and access groups", &[
        ("GET /v1/mcp/toolset", 200, "List the toolsets", "", "", JSON),
        ("POST /v1/mcp/toolset", 201, "Make a toolset", "", "toolset_name! description tools", "toolset_id! toolset_name tools"),
        ("PUT /v1/mcp/toolset", 200, "Change a toolset", "", "toolset_id! toolset_name description tools", "toolset_id! toolset_name tools"),
        ("GET /v1/mcp/toolset/{id}", 200, "Show a toolset", "", "", "toolset_id! toolset_name tools"),
        ("DELETE /v1/mcp/toolset/{id}", 202, "Delete a toolset", "", "", ""),
        ("GET /v1/access_group", 200, "List the access groups", "", "", JSON),
        ("POST /v1/access_group", 201, "Make an access group", "", "access_group_name! @group", JSON),
        ("GET /v1/access_group/{id}", 200, "Show an access group", "", "", JSON),
        ("PUT /v1/access_group/{id}", 200, "Change an access group", "", "access_group_name @group", JSON),
        ("DELETE /v1/access_group/{id}", 204, "Delete an access group", "", "", ""),
    ]),
    ("Keys", &[
        ("POST /key/generate", 200, "Make a key, whose secret is shown once", "", "key:new @key", "key:new! token key_alias"),
        ("POST /key/update", 200, "Change the key that `key` or `key_alias` names", "", "key @key", JSON),
        ("POST /key/regenerate", 200, "Give a key a new secret", "", "key! new_key grace_period @key", "key:new! token"),
        ("POST /key/{key}/regenerate", 200, "Give a key a new secret", "", "new_key grace_period @key", "key:new! token"),
        ("POST /key/block", 200, "Refuse a key until it is unblocked", "", "key!", JSON),
        ("POST /key/unblock", 200, "Accept a blocked key again", "", "key!", JSON),
        ("POST /key/delete", 200, "Delete keys, all or none", "", "keys key_aliases", JSON),
        ("GET /key/info", 200, "Show a key, by default the caller's", "key", "", JSON),
        ("GET /key/list", 200, "List keys", "page size user_id team_id organization_id key_alias key_hash status:key sort_by sort_order return_full_object", "", JSON),
    ]),
    ("Teams", &[
        ("POST /team/new", 200, "Make a team", "", "team_id members_with_roles @team", "team_id! team_alias"),
        ("POST /team/update", 200, "Change a team", "", "team_id! @team", JSON),
        ("GET /team/info", 200, "Show a team with its keys", "team_id!", "", JSON),
        ("GET /team/list", 200, "List teams", "organization_id user_id", "", JSON),
        ("POST /team/delete", 200, "Delete teams with their keys", "", "team_ids!", JSON),
        ("POST /team/block", 200, "Refuse all of a team's keys", "", "team_id!", JSON),
        ("POST /team/unblock", 200, "Accept a team's keys again", "", "team_id!", JSON),
        ("POST /team/member_add", 200, "Add members to a team", "", "team_id! member!", JSON),
        ("POST /team/member_update", 200, "Change a member's role", "", "team_id! user_id user_email role:member!", JSON),
        ("POST /team/member_delete", 200, "Remove a member, with their keys in the team", "", "team_id! user_id user_email", JSON),
    ]),
    ("Users and organizations", &[
        ("POST /user/new", 200, "Make a user", "", "teams organizations auto_create_key @user", "user_id! key:new"),
        ("POST /user/update", 200, "Change the user that `user_id` or `user_email` names", "", "@user", JSON),
        ("GET /user/info", 200, "Show a user, by default the caller's", "user_id", "", JSON),
        ("GET /user/list", 200, "List users", "page page_size role user_ids:text user_email", "", JSON),
        ("POST /user/delete", 200, "Delete users with their keys", "", "user_ids!", JSON),
        ("POST /organization/new", 200, "Make an organization", "", "organization_id organization_alias @principal", "organization_id!"),
        ("PATCH|POST /organization/update", 200, "Change an organization", "", "organization_id! organization_alias @principal", JSON),
        ("GET /organization/info", 200, "Show an organization", "organization_id!", "", JSON),
        ("GET /organization/list", 200, "List organizations", "", "", JSON),
        ("DELETE /organization/delete", 200, "Delete organizations with their teams and keys", "", "organization_ids!", JSON),
        ("POST /organization/member_add", 200, "Add members to an organization", "", "organization_id! member!", JSON),
        ("PATCH /organization/member_update", 200, "Change a member's role", "", "organization_id! user_id user_email role:member!", JSON),
        ("DELETE /organization/member_delete", 200, "Remove a member", "", "organization_id! user_id user_email", JSON),
        ("POST /customer/new|/end_user/new", 200, "Make an end user", "", "user_id! alias @principal", JSON),
        ("POST /customer/update|/end_user/update", 200, "Change an end user", "", "user_id! alias @principal", JSON),
        ("GET /customer/info|/end_user/info", 200, "Show an end user", "end_user_id!", "", JSON),
        ("GET /customer/list|/end_user/list", 200, "List end users", "", "", JSON),
        ("POST /customer/delete|/end_user/delete", 200, "Delete end users", "", "user_ids!", JSON),
    ]),
    ("Tenants", &[
        ("GET /v1/tenants", 200, "List the tenants", "", "", "data!"),
        ("POST /v1/tenants", 201, "Make a tenant, and its admin's key", "", "name! quotas jwt", "name! admin_key!"),
        ("GET /v1/tenants/{name}", 200, "Show a tenant's state, quotas and use", "", "", JSON),
        ("PATCH|PUT /v1/tenants/{name}", 200, "Change a tenant", "", "suspended quotas jwt", JSON),
        ("POST /v1/tenants/{name}/suspend", 200, "Refuse a tenant's keys, and end its sessions and processes", "", "", JSON),
        ("POST /v1/tenants/{name}/resume", 200, "Serve a suspended tenant again", "", "", JSON),
        ("DELETE /v1/tenants/{name}", 204, "Remove a tenant with all that it has", "", "", ""),
    ]),
    ("Runs", &[
        ("POST /v1/runs", 202, "Start a run. One with an external driver gives 201 and a token", "", "driver input instructions agent model session_id conversation_history mcp_meta object_permission max_calls ttl_seconds", "run_id! token:run"),
        ("GET /v1/runs", 200, "List runs, the newest first", "limit after:run", "", "data! has_more!"),
        ("GET /v1/runs/{id}", 200, "Show a run", "", "", JSON),
        ("GET /v1/runs/{id}/events", 200, "Follow a run's events, from the start or after Last-Event-ID", "", "", EVENTS),
        ("POST /v1/runs/{id}/steer", 200, "Put text before the agent's next turn", "", "input!", JSON),
        ("POST /v1/runs/{id}/approval", 200, "Answer a run's question", "", "choice! request_id:question all content:form", JSON),
        ("POST /v1/runs/{id}/stop", 200, "End a run, with its children and calls", "", "", JSON),
        ("GET /v1/capabilities", 200, "Name the model and the features, as Hermes does", "", "", JSON),
    ]),
    ("Approvals", &[
        ("GET /v1/approvals", 200, "List the calls that wait", "", "", "data!"),
        ("POST /v1/approvals/{id}", 200, "Answer a waiting call", "", "choice!", "choice!"),
        ("GET /v1/approvals/always", 200, "List what the choice `always` has allowed", "", "", "data!"),
        ("DELETE /v1/approvals/always/{id}", 200, "Take back an `always`", "", "", JSON),
    ]),
    ("Audit", &[
        ("GET /v1/audit", 200, "Read the audit log", "key:named server tool:own status kind since until id user team organization end_user session run limit cursor after count ledger", "", "data! total has_more! next_cursor follow_cursor"),
        ("GET /spend/logs", 200, "Read records in LiteLLM's columns", "@spend summarize", "", JSON),
        ("GET /spend/logs/v2", 200, "Read a page of records in LiteLLM's columns", "@spend page page_size", "", "data! total page page_size"),
    ]),
    ("Operation", &[
        ("GET /v1/status", 200, "Show each server's state, without connecting", "", "", "servers! problems!"),
        ("POST /v1/reload", 200, "Read the config files again", "", "force", JSON),
        ("GET /metrics", 200, "Give metrics in Prometheus's text format", "", "", "text/plain"),
        ("GET /health/readiness", 200, "Say whether to send requests here; 503 if not", "", "", JSON),
        ("GET /health|/v1/health|/health/liveness|/health/liveliness", 200, "Say that the process answers", "", "", JSON),
        ("GET /mcp/enabled", 200, "Say that MCP is served, as LiteLLM does", "", "", JSON),
        ("GET /.well-known/oauth-protected-resource|/.well-known/oauth-protected-resource/{*path}", 200, "Name the issuer whose tokens an endpoint takes (RFC 9728); 404 without `jwt`", "", "", JSON),
        ("GET /.well-known/jwks.json", 200, "Give the public keys that verify assertions", "", "", JSON),
        ("POST /v1/assertions/rotate", 200, "Sign assertions with a new key", "", "", JSON),
        ("GET /openapi.json", 200, "Give this document", "", "", JSON),
        ("GET /config.schema.json", 200, "Give the config file's JSON Schema", "", "", JSON),
    ]),
];

pub(super) fn all() -> impl Iterator<Item = (&'static str, Operation)> {
    TAGS.iter().flat_map(|&(tag, rows)| {
        rows.iter().map(move |&(route, status, summary, query, body, reply)| {
            (route, Operation { tag, status, summary, query, body, reply })
        })
    })
}

pub(super) fn describe(method: &Method, path: &str) -> Option<Operation> {
    all().find(|(route, _)| names(route, method, path)).map(|(_, operation)| operation)
}

pub(super) fn names(route: &str, method: &Method, path: &str) -> bool {
    let (methods, paths) = route.split_once(' ').unwrap_or_default();
    methods.split('|').any(|named| named == method.as_str()) && paths.split('|').any(|named| named == path)
}
