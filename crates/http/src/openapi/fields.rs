//! The fields of queries, bodies and replies. A list names them with spaces between: `@group` stands for several,
//! `name!` is required, and `name:sense` picks one meaning of a name that has more.

use serde_json::{Map, Value, json};

#[rustfmt::skip]
const GROUPS: &[(&str, &str)] = &[
    ("@rpc", "jsonrpc! id:rpc method params"),
    ("@server", "server_name alias description transport url spec_path command args env static_headers extra_headers auth_type credentials mcp_access_groups allowed_tools allow_all_keys available_on_public_internet timeout mcp_info"),
    ("@principal", "object_permission rpm_limit mcp_rpm_limit max_parallel_requests max_budget budget_duration blocked metadata"),
    ("@key", "key_alias duration expires user_id team_id organization_id role can_approve tool_search access_group_ids allowed_routes key_type tags @principal"),
    ("@team", "team_alias organization_id access_group_ids @principal"),
    ("@user", "user_id user_email user_alias user_role @principal"),
    ("@group", "description access_mcp_server_ids mcp_tool_permissions assigned_team_ids assigned_key_ids"),
    ("@spend", "api_key user_id team_id end_user request_id status_filter start_date end_date"),
];

const ROLES: &str = "=proxy_admin proxy_admin_viewer org_admin internal_user internal_user_viewer";

/// Names, their type and their meaning. A type is JSON Schema's, `TYPE?` with null, `[TYPE` for a list, `{LIST` for
/// an object of fields, or `=` and the words that it may be.
#[rustfmt::skip]
const FIELDS: &[(&str, &str, &str)] = &[
    ("jsonrpc", "=2.0", "The version of JSON-RPC"),
    ("id:rpc", "any", "A string or a number; absent in a notification"),
    ("method", "string", "An MCP method, such as tools/call"),
    ("params", "object", "The method's parameters"),
    ("session_id", "string", "The session's id"),
    ("session_id_prefix", "string", "The beginning of a session's id"),

    ("tool", "string", "The tool's name, as /mcp gives it"),
    ("name:tool tool:own tool_name", "string", "The server's own name for the tool"),
    ("arguments", "object", "The tool's arguments"),
    ("arguments:text", "string", "The tool's arguments, as JSON"),
    ("metadata:call", "object", "`tags` and `spend_logs_metadata`, for the record"),
    ("content", "[object", "The result's blocks"),
    ("structuredContent", "any", "The result as data"),
    ("isError", "boolean", "Whether the tool failed"),
    ("tools:listed", "[object", "MCP's definitions of the tools"),
    ("include_disabled_tools", "boolean", "For an admin: also the tools that a server's filters hide"),
    ("address", "string", "The IP address that the call would come from"),
    ("allowed", "boolean", "Whether the call would be sent, if need be after an approval"),
    ("certain", "boolean", "False where only the server could settle it"),
    ("reason detail message", "string", "A sentence for people"),
    ("code type", "string?", "A word for programs"),
    ("remedy", "string?", "What would change it"),
    ("steps", "[{step! outcome! detail! remedy", "The checks in the order of a call, up to the first that fails"),
    ("step", "string", "What was checked"),
    ("outcome", "=pass fail wait unknown", "What the check found"),

    ("server_id", "string", "A server's id"),
    ("server_ids", "[string", "Servers' ids; all by default"),
    ("server", "string", "A server's name or id"),
    ("server_name", "string?", "The server's name"),
    ("alias key_alias team_alias user_alias organization_alias", "string?", "A name for people"),
    ("description", "string?", "What it is for"),
    ("transport", "=http sse stdio", "How it is reached; `sse` by default for a URL"),
    ("spec_path", "string?", "The URL of an OpenAPI document, which makes `url` the base of a REST API"),
    ("url", "string?", "Where an HTTP server is"),
    ("command", "string", "The program of a stdio server, which `stdio_commands` must list"),
    ("args", "[string", "The program's arguments"),
    ("env", "object", "The program's variables"),
    ("static_headers", "object", "Headers for every request"),
    ("extra_headers", "[string", "The callers' headers that are passed on"),
    ("auth_type", "string?", "How the credential is sent, such as bearer_token, api_key or basic"),
    ("credentials", "object", "Secrets such as `auth_value`, which are never shown again"),
    ("mcp_access_groups", "[string", "Labels of servers"),
    ("allowed_tools", "[string", "The only tools that it offers; all if empty"),
    ("allow_all_keys", "boolean", "Whether every key may use it"),
    ("available_on_public_internet", "boolean", "Whether callers outside the internal networks may use it"),
    ("timeout", "number", "Seconds that a call may take"),
    ("mcp_info", "object", "Free-form, with prices under `mcp_server_cost_info`"),
    ("mcpServers", "object", "Entries by name, as in a client's file"),
    ("tools:pinned", "object", "Only these tools, each with the digest that was reviewed; all by default"),
    ("include_reachability", "boolean", "Also try servers whose callers bring the credential"),
    ("servers", "[object", "Each server's `name`, `status`, `tools`, `error` and `remedy`"),
    ("problems", "[string", "What is wrong beyond any one server"),
    ("force", "boolean", "Restart every server, changed or not"),

    ("all:accounts", "boolean", "For an admin: everybody's accounts"),
    ("callback", "string", "The URL, or its query, that the browser was sent back to"),
    ("owner", "string", "For an admin: whose account it is"),
    ("for_tenant", "boolean", "For an admin: connect the tenant's shared account"),
    ("redirect_uri", "string", "Where the browser is to come back to, if not to the console"),
    ("url:authorization", "string", "Where to send the browser"),
    ("credential access_token refresh_token", "string", "A secret, which is never shown again"),
    ("save", "boolean", "False stores nothing"),
    ("expires_in", "integer", "Seconds that the access token lasts"),
    ("scopes", "[string", "What the tokens allow"),
    ("values", "object", "Values by their variables' names"),

    ("toolset_id", "string", "A toolset's id"),
    ("toolset_name access_group_name name", "string", "Its name"),
    ("tools", "[{server_id! tool_name!", "The tools in it"),
    ("access_mcp_server_ids mcp_servers", "[string", "The servers that it grants"),
    ("assigned_team_ids assigned_key_ids", "[string", "Who holds it"),
    ("object_permission", "{mcp_servers mcp_access_groups mcp_toolsets mcp_tool_permissions mcp_tool_constraints blocked_tools mcp_resources mcp_tool_search_enabled", "The grant"),
    ("mcp_toolsets", "[string", "Toolsets, by id or name"),
    ("mcp_tool_permissions", "object", "By server, the only tools allowed there"),
    ("mcp_tool_constraints", "object", "By server, tool and argument, a JSON Schema that its value must fit"),
    ("blocked_tools", "[string", "Refused, whatever else allows them"),
    ("mcp_resources", "boolean", "Keeps prompts and resources where tools are listed"),
    ("mcp_tool_search_enabled", "boolean", "Offers search tools in place of the catalogue"),
    ("rpm_limit", "integer?", "Calls a minute"),
    ("mcp_rpm_limit", "object", "Calls a minute, by server"),
    ("max_parallel_requests", "integer?", "Calls at once"),
    ("max_budget", "number?", "The most that its calls may cost"),
    ("budget_duration", "string?", "How often the budget starts afresh, such as 30d"),
    ("blocked", "boolean", "Refuses every request that it is behind"),
    ("metadata", "object", "Stored and shown"),

    ("key api_key", "string", "A key, or its hash"),
    ("key:named", "string", "A key's hash or alias"),
    ("key:new new_key", "string?", "The secret; made up unless it is given"),
    ("token key_hash", "string", "A key's hash"),
    ("keys", "[string", "Keys, or their hashes"),
    ("key_aliases", "[string", "Keys' aliases"),
    ("duration", "string?", "How long from now the key lasts, such as 30d"),
    ("expires", "string?", "When the key ends, in RFC 3339"),
    ("grace_period", "string", "How long the old secret still works"),
    ("role user_role", ROLES, "What it may manage"),
    ("role:member", "string", "`admin` or `user`"),
    ("tool_search", "boolean", "Offers search tools in place of the catalogue"),
    ("can_approve", "boolean", "Whether it may answer approvals"),
    ("access_group_ids team_ids user_ids organization_ids organizations", "[string", "Their ids"),
    ("user_ids:text", "string", "Users' ids, with commas between"),
    ("allowed_routes", "[string", "The paths, patterns and groups of routes that it may use; all if empty"),
    ("key_type", "=default llm_api management read_only", "A shorthand for one group of routes"),
    ("tags", "[string", "Free-form labels"),
    ("status:key", "string", "Only keys in this state, such as `deleted`"),
    ("sort_by", "string", "The field to sort by"),
    ("sort_order", "=asc desc", "The direction"),
    ("return_full_object", "boolean", "Whole rows in place of hashes"),
    ("user_id user", "string", "A user's id"),
    ("team_id team", "string", "A team's id"),
    ("organization_id organization", "string", "An organization's id"),
    ("end_user_id end_user", "string", "An end user's id"),
    ("user_email", "string", "A user's address"),
    ("member", "any", "`{user_id, role}`, or a list of those"),
    ("members_with_roles", "[{user_id user_email role:member", "Its first members"),
    ("teams", "[any", "Teams' ids, or `{team_id, user_role}`"),
    ("auto_create_key", "boolean", "Whether the user gets a key; true by default"),
    ("quotas", "object", "Caps by name, such as `processes`; null for the default"),
    ("jwt", "object?", "The issuer whose tokens count as keys, as in the config file"),
    ("suspended", "boolean", "Whether its keys are refused"),
    ("admin_key", "string", "The key of the tenant's admin, shown once"),

    ("driver", "=agent external", "Whose agent it is"),
    ("input", "any", "Text, or a list of `{role, content}`"),
    ("instructions", "string", "System text"),
    ("agent", "string", "One of the tenant's `agents`"),
    ("model", "string", "One of the tenant's model routes"),
    ("conversation_history", "[object", "Earlier messages"),
    ("mcp_meta", "object", "Goes on each tool call as `_meta`; up to 64 KiB"),
    ("max_calls", "integer", "Tool calls, those of children included"),
    ("ttl_seconds", "integer", "How long the run may last"),
    ("run_id run", "string", "A run's id"),
    ("token:run", "string", "The MCP key of an external run"),
    ("after:run", "string", "The id of the last run of the previous page"),
    ("choice", "=once session always deny", "The answer"),
    ("request_id:question", "string", "Which question is answered"),
    ("all", "boolean", "Answers every open question"),
    ("content:form", "object", "The values of a form"),

    ("status", "string", "Any of success, failure, denied, cancelled and unknown, with commas between"),
    ("status_filter", "string", "`success` or `failure`"),
    ("kind", "string", "Any of tool_call, prompt, resource_read, completion, management and listing"),
    ("since start_date", "string", "Started at or after this date or time"),
    ("until end_date", "string", "Started before this date or time"),
    ("id request_id", "string", "A record's id"),
    ("session", "string", "A session, as records name it"),
    ("cursor", "string", "An earlier page's `next_cursor`"),
    ("after", "string", "An earlier page's `follow_cursor`, or 0: what arrived since, oldest first"),
    ("next_cursor follow_cursor", "string?", "Leads to older, and to newer, records"),
    ("count", "boolean", "False leaves `total` null, which is quicker"),
    ("ledger", "=operator", "For the master key: the records of deleted tenants"),
    ("summarize", "boolean", "With both dates, totals for each day; true by default"),
    ("page", "integer", "The page, from 1"),
    ("size page_size limit", "integer", "Items in a page"),
    ("data", "[object", "The items"),
    ("total", "integer?", "How many there are in all"),
    ("has_more", "boolean", "Whether another page follows"),
];

/// Each field's name, whether it is required, and its schema.
pub(super) fn expand(list: &'static str) -> Vec<(&'static str, bool, Value)> {
    let field = |word: &'static str| {
        if let Some((_, members)) = GROUPS.iter().find(|(group, _)| *group == word) {
            return expand(members);
        }
        let sense = word.trim_end_matches('!');
        let known = FIELDS.iter().find(|(names, ..)| names.split(' ').any(|name| name == sense));
        let schema = known.map_or(json!({}), |(_, kind, meaning)| {
            let mut schema = schema_of(kind);
            schema["description"] = (*meaning).into();
            schema
        });
        vec![(sense.split_once(':').map_or(sense, |(name, _)| name), sense != word, schema)]
    };
    list.split_whitespace().flat_map(field).collect()
}

pub(super) fn object(list: &'static str) -> Value {
    let fields = expand(list);
    let required: Vec<_> =
        fields.iter().filter(|(_, required, _)| *required).map(|(name, ..)| *name).collect();
    let properties: Map<_, _> =
        fields.into_iter().map(|(name, _, schema)| (name.to_owned(), schema)).collect();
    let mut schema = json!({"type": "object", "properties": properties});
    if !required.is_empty() {
        schema["required"] = required.into();
    }
    schema
}

fn schema_of(kind: &'static str) -> Value {
    match kind.split_at(1) {
        ("[", item) => json!({"type": "array", "items": schema_of(item)}),
        ("{", list) => object(list),
        ("=", words) => json!({"type": "string", "enum": words.split(' ').collect::<Value>()}),
        _ if kind == "any" => json!({}),
        _ => kind.strip_suffix('?').map_or(json!({"type": kind}), |kind| json!({"type": [kind, "null"]})),
    }
}
