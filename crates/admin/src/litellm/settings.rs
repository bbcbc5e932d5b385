//! What LiteLLM's database holds that applies to every caller, and is not imported.

use serde_json::Value;

use super::Translation;
use super::source::{self as table, Row};

/// Settings that keep callers out, and that toolyard lacks.
const UNENFORCED: &[&str] = &[
    "allowed_ips",
    "allowed_routes",
    "admin_only_routes",
    "custom_auth",
    "mcp_allowed_clients",
    "mcp_disabled_capabilities",
    "mcp_require_explicit_server_scope",
];
const ONLY_FROM_THE_FILE: &str = "it is set in LiteLLM's database, and toolyard reads it from the config file alone; \
    add it under `general_settings` there, and give that file with --config";

impl Translation<'_> {
    pub(super) fn check_settings(&mut self) {
        if let Some(row) = self.source.row(table::SETTINGS, &["general_settings"]) {
            self.check_general_settings(&Row::new(row.json("param_value")));
        }
        for (id, row) in self.source.rows(table::GUARDRAILS) {
            let parameters = Row::new(row.json("litellm_params"));
            let names_mcp = |member| parameters.json(member).to_string().to_lowercase().contains("mcp");
            if matches!(row.text("status"), None | Some("active"))
                && ["mode", "event_hook", "guardrail"].into_iter().any(names_mcp)
            {
                let name = row.text("guardrail_name").unwrap_or(id);
                self.report.obstruct(
                    "guardrail",
                    name,
                    "it covers MCP calls, and toolyard does not run guardrails",
                );
            }
        }
        for (name, _) in self.source.rows(table::TAGS).into_iter().filter(|(_, row)| row.has("budget_id")) {
            self.report.note("tag", name, "its budget is left out, since tags have none here");
        }
        if let rows @ 1.. = self.source.rows(table::JWT_MAPPINGS).len() {
            let why = format!("left out, with {rows} rows: toolyard maps no JWT to a key");
            self.report.note("table", &format!("LiteLLM_{}", table::JWT_MAPPINGS.0), why);
        }
    }

    fn check_general_settings(&mut self, stored: &Row) {
        for name in UNENFORCED.iter().filter(|name| stored.has(name)) {
            self.report.obstruct("setting", name, "it restricts access, and toolyard does not support it");
        }
        let rules = self.config.tenants.first().map(|tenant| tenant.rules.clone()).unwrap_or_default();
        let has_all = |name: &str, in_file: Vec<String>| {
            let listed = stored.json(name);
            let listed = listed.as_array().map_or(&[][..], Vec::as_slice);
            listed.len() == in_file.len()
                && in_file.into_iter().all(|network| listed.contains(&Value::String(network)))
        };
        let settings = &self.config.settings;
        let networks = [
            ("mcp_internal_ip_ranges", &settings.internal_networks),
            ("mcp_trusted_proxy_ranges", &settings.trusted_proxies),
        ];
        let networks = networks
            .map(|(name, list)| (name, has_all(name, list.iter().map(ToString::to_string).collect())));
        let switches = [
            ("require_key_mcp_access_defined", rules.require_key_mcp_access_defined),
            ("require_end_user_mcp_access_defined", rules.require_end_user_mcp_access_defined),
            ("mcp_allow_all_keys_respects_mcp_scope", rules.mcp_allow_all_keys_respects_mcp_scope),
        ];
        for (name, _) in
            switches.into_iter().chain(networks).filter(|(name, in_file)| stored.has(name) && !in_file)
        {
            self.report.obstruct("setting", name, ONLY_FROM_THE_FILE);
        }
    }
}
