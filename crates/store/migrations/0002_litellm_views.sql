-- PostgreSQL only: the default tenant's rows under the names and columns of LiteLLM's tables.
-- Callers choose what is in the JSON, so no conversion here may fail: one row would break every query.

-- jsonb refuses NUL, lone surrogates, huge numbers and very deep nesting. The first two become U+FFFD;
-- a value that is still refused is given as a string.
CREATE FUNCTION as_json(source text) RETURNS jsonb LANGUAGE plpgsql IMMUTABLE STRICT AS $$
BEGIN
    RETURN source::jsonb;
EXCEPTION WHEN data_exception OR program_limit_exceeded OR feature_not_supported THEN
    BEGIN
        -- A backslash can also be written as \u005c. After that, each backslash starts an escape.
        RETURN regexp_replace(
            replace(source, '\\', '\u005c'),
            '\\u0000|\\ud[89ab]..(?!\\ud[c-f])|(?<!\\ud[89ab]..)\\ud[c-f]..', '\\ufffd', 'gi')::jsonb;
    EXCEPTION WHEN data_exception OR program_limit_exceeded OR feature_not_supported THEN
        RETURN to_jsonb(source);
    END;
END $$;

CREATE FUNCTION as_list(source jsonb) RETURNS text[] LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN jsonb_typeof(source) = 'array'
        THEN ARRAY(SELECT jsonb_array_elements_text(source)) ELSE '{}' END $$;

CREATE FUNCTION as_float(source jsonb) RETURNS float8 LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN jsonb_typeof(source) = 'number'
        THEN round(greatest(-1e300, least(source::numeric, 1e300)), 30)::float8 END $$;

CREATE FUNCTION as_integer(source jsonb) RETURNS bigint LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN jsonb_typeof(source) = 'number'
        THEN greatest(-9e18, least(source::numeric, 9e18))::bigint END $$;

CREATE FUNCTION as_flag(source jsonb, otherwise boolean) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN jsonb_typeof(source) = 'boolean' THEN source::boolean ELSE otherwise END $$;

CREATE FUNCTION as_time(source text) RETURNS timestamp LANGUAGE plpgsql STABLE STRICT SET timezone = 'UTC' AS $$
BEGIN
    RETURN source::timestamptz;
EXCEPTION WHEN data_exception THEN
    RETURN NULL;
END $$;

CREATE FUNCTION from_micros(micros bigint) RETURNS timestamp LANGUAGE sql IMMUTABLE AS $$
    SELECT timestamp 'epoch' + micros * interval '1 microsecond' $$;

CREATE VIEW "LiteLLM_MCPServerTable" AS SELECT
    id AS server_id,
    b->>'server_name' AS server_name,
    b->>'alias' AS alias,
    b->>'description' AS description,
    b->>'instructions' AS instructions,
    b->>'transport' AS transport,
    b->>'url' AS url,
    b->>'spec_path' AS spec_path,
    b->>'source_url' AS source_url,
    b->>'command' AS command,
    as_list(b->'args') AS args,
    b->>'auth_type' AS auth_type,
    b->'credentials' AS credentials,
    b->'env' AS env,
    b->'env_vars' AS env_vars,
    b->'static_headers' AS static_headers,
    as_list(b->'extra_headers') AS extra_headers,
    b->'mcp_info' AS mcp_info,
    as_list(b->'mcp_access_groups') AS mcp_access_groups,
    as_list(b->'allowed_tools') AS allowed_tools,
    b->'pinned_tools' AS pinned_tools,
    b->'tool_name_to_display_name' AS tool_name_to_display_name,
    b->'tool_name_to_description' AS tool_name_to_description,
    as_flag(b->'allow_all_keys', false) AS allow_all_keys,
    as_flag(b->'available_on_public_internet', true) AS available_on_public_internet,
    as_float(b->'timeout') AS timeout,
    as_integer(b->'max_concurrent_requests') AS max_concurrent_requests,
    as_integer(b->'rpm') AS rpm,
    b->>'issuer' AS issuer,
    b->>'authorization_url' AS authorization_url,
    b->>'token_url' AS token_url,
    b->>'registration_url' AS registration_url,
    b->>'oauth2_flow' AS oauth2_flow,
    b->>'token_exchange_endpoint' AS token_exchange_endpoint,
    b->>'token_exchange_profile' AS token_exchange_profile,
    b->>'audience' AS audience,
    b->>'subject_token_type' AS subject_token_type,
    as_flag(b->'delegate_auth_to_upstream', false) AS delegate_auth_to_upstream,
    as_flag(b->'oauth_passthrough', false) AS oauth_passthrough,
    as_flag(b->'dcr_bridge', false) AS dcr_bridge,
    as_flag(b->'per_server_oauth_discovery', false) AS per_server_oauth_discovery,
    as_flag(b->'is_byok', false) AS is_byok,
    as_list(b->'byok_description') AS byok_description,
    b->>'byok_api_key_help_url' AS byok_api_key_help_url,
    coalesce(b->>'status', 'unknown') AS status,
    as_time(b->>'last_health_check') AS last_health_check,
    b->>'health_check_error' AS health_check_error,
    coalesce(b->>'approval_status', 'active') AS approval_status,
    b->>'submitted_by' AS submitted_by,
    as_time(b->>'submitted_at') AS submitted_at,
    as_time(b->>'reviewed_at') AS reviewed_at,
    b->>'review_notes' AS review_notes,
    as_time(b->>'created_at') AS created_at,
    b->>'created_by' AS created_by,
    as_time(b->>'updated_at') AS updated_at,
    b->>'updated_by' AS updated_by
FROM documents, as_json(body) b WHERE tenant = 'default' AND kind = 'server';

-- What the five kinds of principal have in common. As in LiteLLM, `spend` is that of the current period.
CREATE VIEW principals AS SELECT
    kind, id, b,
    b->>'alias' AS alias,
    b->>'organization' AS organization_id,
    CASE WHEN b ? 'grant' THEN kind || ':' || id END AS object_permission_id,
    as_list(b->'access_groups') AS access_group_ids,
    as_flag(b->'blocked', false) AS blocked,
    coalesce((SELECT amount FROM spend s WHERE s.tenant = d.tenant AND payer = kind AND s.id = d.id
        AND period_seconds = p.seconds AND period_number = p.number), 0) AS spend,
    as_float(b#>'{limits,budget}') AS max_budget,
    CASE WHEN p.seconds > 0 THEN coalesce(b#>>'{details,budget_duration}', p.seconds || 's') END AS budget_duration,
    CASE WHEN p.seconds > 0 THEN from_micros((p.number + 1) * p.seconds * 1000000) END AS budget_reset_at,
    as_integer(b#>'{limits,rpm}') AS rpm_limit,
    as_integer(b#>'{limits,parallel}') AS max_parallel_requests,
    as_list(b#>'{details,models}') AS models,
    coalesce(b#>'{details,metadata}', '{}') AS metadata,
    as_time(b#>>'{details,created_at}') AS created_at,
    b#>>'{details,created_by}' AS created_by,
    as_time(b#>>'{details,updated_at}') AS updated_at,
    b#>>'{details,updated_by}' AS updated_by
FROM documents d, as_json(body) b, LATERAL (
    SELECT seconds, coalesce(floor(extract(epoch FROM now()))::bigint / nullif(seconds, 0), 0) AS number
    FROM least(greatest(as_integer(b#>'{limits,budget_period_seconds}'), 0), 4294967295) seconds
) p
WHERE tenant = 'default' AND kind IN ('key', 'team', 'user', 'organization', 'end_user');

CREATE VIEW "LiteLLM_VerificationToken" AS SELECT
    id AS token,
    b#>>'{details,key_name}' AS key_name,
    alias AS key_alias,
    b->>'user' AS user_id,
    b->>'team' AS team_id,
    coalesce(b->>'key_type', 'default') AS key_type,
    as_time(b->>'expires') AS expires,
    as_list(b->'allowed_routes') AS allowed_routes,
    organization_id, object_permission_id, access_group_ids, blocked, spend, max_budget, budget_duration,
    budget_reset_at, rpm_limit, max_parallel_requests, models, metadata, created_at, created_by, updated_at,
    updated_by
FROM principals WHERE kind = 'key';

CREATE VIEW "LiteLLM_TeamTable" AS SELECT
    id AS team_id,
    alias AS team_alias,
    (SELECT coalesce(jsonb_agg(jsonb_build_object('user_id', key, 'role', value)), '[]')
        FROM jsonb_each(b->'members')) AS members_with_roles,
    organization_id, object_permission_id, access_group_ids, blocked, spend, max_budget, budget_duration,
    budget_reset_at, rpm_limit, max_parallel_requests, models, metadata, created_at, updated_at
FROM principals WHERE kind = 'team';

CREATE VIEW "LiteLLM_UserTable" AS SELECT
    id AS user_id,
    alias AS user_alias,
    b#>>'{details,user_email}' AS user_email,
    b->>'role' AS user_role,
    organization_id, object_permission_id, spend, max_budget, budget_duration, budget_reset_at, rpm_limit,
    max_parallel_requests, models, metadata, created_at, updated_at
FROM principals WHERE kind = 'user';

CREATE VIEW "LiteLLM_OrganizationTable" AS SELECT
    id AS organization_id,
    alias AS organization_alias,
    object_permission_id, spend, models, metadata, created_at, created_by, updated_at, updated_by
FROM principals WHERE kind = 'organization';

CREATE VIEW "LiteLLM_EndUserTable" AS SELECT id AS user_id, alias, object_permission_id, blocked, spend
FROM principals WHERE kind = 'end_user';

CREATE VIEW "LiteLLM_ObjectPermissionTable" AS SELECT
    object_permission_id,
    as_list(b#>'{grant,mcp_servers}') AS mcp_servers,
    as_list(b#>'{grant,mcp_access_groups}') AS mcp_access_groups,
    as_list(b#>'{grant,mcp_toolsets}') AS mcp_toolsets,
    as_list(b#>'{grant,blocked_tools}') AS blocked_tools,
    b#>'{grant,mcp_tool_permissions}' AS mcp_tool_permissions,
    as_flag(b#>'{grant,mcp_tool_search_enabled}', false) AS mcp_tool_search_enabled
FROM principals WHERE object_permission_id IS NOT NULL;

CREATE VIEW "LiteLLM_SpendLogs" AS SELECT
    encode(id, 'hex')::uuid::text AS request_id,
    encode(id, 'hex')::uuid::text AS litellm_call_id,
    CASE kind
        WHEN 'tool_call' THEN 'call_mcp_tool' WHEN 'listing' THEN 'list_mcp_tools' ELSE 'mcp_' || kind
    END AS call_type,
    coalesce(key_hash, '') AS api_key,
    CASE WHEN status IN ('success', 'unknown') THEN status ELSE 'failure' END AS status,
    spend,
    from_micros(started) AS "startTime",
    from_micros(coalesce(ended, started)) AS "endTime",
    from_micros(coalesce(ended, started)) AS "completionStartTime",
    (ended - started) / 1000 AS request_duration_ms,
    coalesce('MCP: ' || name, '') AS model,
    CASE WHEN door = 'rest' THEN coalesce('MCP: ' || name, '') ELSE '' END AS model_group,
    server_name || '/' || tool AS mcp_namespaced_tool_name,
    coalesce(user_id, '') AS "user",
    coalesce(team_id, '') AS team_id,
    coalesce(organization_id, '') AS organization_id,
    coalesce(end_user, '') AS end_user,
    coalesce(as_json(tags), '[]') AS request_tags,
    address AS requester_ip_address,
    coalesce(session, encode(id, 'hex')::uuid::text) AS session_id,
    jsonb_build_object(
        'user_api_key', key_hash,
        'user_api_key_alias', key_alias,
        'user_api_key_user_id', user_id,
        'user_api_key_team_id', team_id,
        'user_api_key_org_id', organization_id,
        'spend_logs_metadata', as_json(metadata),
        'mcp_tool_call_metadata', CASE WHEN kind = 'tool_call' THEN jsonb_build_object(
            'name', coalesce(tool, name),
            'arguments', as_json(arguments),
            'mcp_server_name', server_name,
            'namespaced_tool_name', server_name || '/' || tool,
            'mcp_server_resource', origin,
            'mcp_server_cost_info', as_json(cost_info)) END,
        'error_information', CASE WHEN status NOT IN ('success', 'unknown') THEN jsonb_build_object(
            'error_class', status,
            'error_message', coalesce(error, status)) END
    ) AS metadata,
    0 AS total_tokens,
    0 AS prompt_tokens,
    0 AS completion_tokens,
    '{}'::jsonb AS messages,
    '{}'::jsonb AS response,
    '{}'::jsonb AS proxy_server_request,
    ''::text AS api_base,
    ''::text AS model_id,
    ''::text AS custom_llm_provider,
    'None'::text AS cache_hit,
    'Cache OFF'::text AS cache_key
FROM records
WHERE kind <> 'management'
    AND seq > (SELECT (number << 40) + erased FROM ledgers WHERE tenant = 'default')
    AND seq < (SELECT (number + 1) << 40 FROM ledgers WHERE tenant = 'default');
