//! The sections and variables of LiteLLM that concern its MCP gateway. The rest is skipped.

use toolyard_wire::Secret;

use super::{NamingStyle, Settings, variable};
use crate::read::{Field, Unknown, truth};
use crate::{Diagnostic, Environment, parse_duration};

const STDIO_COMMANDS: &[&str] = &["npx", "uvx", "python", "python3", "node", "docker", "deno"];

/// These keep callers out, so starting without them would let those callers in.
const UNENFORCED: &[(&str, &str)] = &[
    ("allowed_ips", "a list of callers' addresses"),
    ("allowed_routes", "limiting routes for everybody (a key has `allowed_routes`)"),
    ("admin_only_routes", "reserving further routes for admins"),
    ("custom_auth", "authentication hooks"),
    ("mcp_allowed_clients", "a list of client programs"),
    ("mcp_disabled_capabilities", "withholding capabilities from all servers (a server has `tools.prompts`)"),
    ("mcp_require_explicit_server_scope", "requiring a scope on each request"),
];

const UNSUPPORTED: &[(&str, &str)] = &[
    ("enable_jwt_auth", "LiteLLM's JWT settings (its own are under `jwt`)"),
    ("litellm_jwtauth", "LiteLLM's JWT settings (its own are under `jwt`)"),
    ("enable_oauth2_auth", "signing in with OAuth"),
    ("litellm_key_header_name", "another header for its key"),
    ("disable_spend_logs", "leaving calls unrecorded"),
    ("enable_mcp_registry", "a public registry"),
    ("mcp_advertised_versions", "hiding protocol revisions"),
    ("mcp_client_id_header", "identifying client programs"),
    ("mcp_xff_num_trusted_hops", "counting proxies (it goes by `mcp_trusted_proxy_ranges`)"),
];

pub(super) fn read_general_settings(settings: &mut Settings, general: &Field<'_>) {
    general.within(Unknown::Foreign, |section| {
        section.set("master_key", &mut settings.master_key, optional_secret);
        section.set("database_url", &mut settings.database_url, optional_secret);
        let rules = &mut settings.rules;
        section.set("user_mcp_management_mode", &mut rules.view_all, |field| {
            field.choice(&[("restricted", false), ("view_all", true)])
        });
        for (key, rule) in [
            ("require_key_mcp_access_defined", &mut rules.require_key_mcp_access_defined),
            ("require_end_user_mcp_access_defined", &mut rules.require_end_user_mcp_access_defined),
            ("mcp_allow_all_keys_respects_mcp_scope", &mut rules.mcp_allow_all_keys_respects_mcp_scope),
        ] {
            section.set(key, rule, Field::flag);
        }
        section.set("mcp_internal_ip_ranges", &mut settings.internal_networks, |field| {
            Some(field.networks()).filter(|networks| !networks.is_empty())
        });
        section
            .set("mcp_trusted_proxy_ranges", &mut settings.trusted_proxies, |field| Some(field.networks()));
        section.set("mcp_client_side_auth_header_name", &mut settings.caller_auth_header, |field| {
            field
                .word()?
                .parse()
                .ok()
                .or_else(|| field.fail("is not a header's name", "use letters, digits and `-`"))
        });
        section.set("max_request_size_mb", &mut settings.limits.request_bytes, |field| {
            Some((field.amount()? * f64::from(1 << 20)) as usize).filter(|&bytes| bytes > 0)
        });
        section.set("global_max_parallel_requests", &mut settings.quotas.calls_in_flight, |field| {
            Some(field.positive())
        });
        section.set("maximum_spend_logs_retention_period", &mut settings.audit.retention, |field| {
            Some(super::audit::retention(field))
        });
        for &(key, feature) in UNENFORCED {
            section.get(key).inspect(|field| field.unenforced(feature));
        }
        for &(key, feature) in UNSUPPORTED {
            section.get(key).inspect(|field| field.unsupported(feature));
        }
    });
}

/// LiteLLM starts without a database, or a master key, whose variable is unset, and its files rely on that.
fn optional_secret(field: &Field<'_>) -> Option<Option<Secret>> {
    let from_variable = field.node.scalar().is_some_and(|text| text.starts_with("os.environ/"));
    let value = if from_variable { field.leniently(Field::word) } else { field.word() };
    value.map(|value| Some(value.into()))
}

/// Notes an error for each guardrail that LiteLLM would run around MCP calls.
pub(crate) fn refuse_guardrails(guardrails: &Field<'_>) {
    let entries: Vec<_> = match guardrails.is_map() {
        true => guardrails.members().map(|(_, entry)| entry).chain([guardrails.clone()]).collect(),
        false => guardrails.items(),
    };
    for entry in entries {
        let parameters = entry.get("litellm_params").unwrap_or_else(|| entry.clone());
        let mut deciding =
            ["mode", "event_hook", "guardrail"].into_iter().filter_map(|key| parameters.get(key));
        if deciding.any(|field| field.json(&Field::text).to_string().to_lowercase().contains("mcp")) {
            let name =
                entry.get("guardrail_name").map(|name| format!(" `{}`", name.shown())).unwrap_or_default();
            entry.error(
                format!("the guardrail{name} covers MCP calls, and toolyard does not run guardrails"),
                "remove its MCP modes if you can do without them",
            );
        }
    }
}

pub(super) fn read_environment(
    settings: &mut Settings,
    env: &Environment,
    litellm: bool,
) -> Result<(), Diagnostic> {
    if variable(env, "LITELLM_ENABLE_MCP_STDIO", truth, "true or false")? == Some(true) {
        let extra = env.get("LITELLM_MCP_STDIO_EXTRA_COMMANDS").unwrap_or_default().split(',').map(str::trim);
        let commands = STDIO_COMMANDS.iter().copied().chain(extra).filter(|command| !command.is_empty());
        settings.stdio_commands.extend(commands.map(str::to_owned));
        settings.stdio_in_any_folder = true;
    }
    for (name, timeout) in [
        ("LITELLM_MCP_CLIENT_TIMEOUT", &mut settings.litellm_timeout),
        ("LITELLM_MCP_TOOL_LISTING_TIMEOUT", &mut settings.litellm_listing_timeout),
    ] {
        let parse = |text: &str| parse_duration(text).ok().filter(|time| !time.is_zero());
        *timeout = variable(env, name, parse, "a number of seconds")?.unwrap_or(*timeout);
    }
    if litellm
        && settings.naming.style != NamingStyle::Hermes
        && let Some(style) =
            variable(env, "MCP_TOOL_PREFIX_SEPARATOR", NamingStyle::separated_by, "`-` or `_`")?
    {
        settings.naming.style = style;
    }
    Ok(())
}
