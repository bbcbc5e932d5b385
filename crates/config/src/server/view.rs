//! A server as it was understood, for people to check.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::{Value as Json, json};
use toolyard_upstream::{HttpConfig, Redirects, RetryPolicy, ServerConfig, Transport, Verify};

use super::{Document, ISOLATIONS, SandboxSetting, Server};

impl Server {
    /// A JSON object under the names of the file's keys, with secrets masked and durations in seconds. It
    /// always has `name`, `id`, `transport` and `enabled`, and `error` where the server cannot run. Empty
    /// lists and unset options are left out.
    pub fn view(&self) -> Json {
        let mut view = Document::default();
        let rules = &self.rules;
        view.put("name", &*rules.name);
        view.put("id", rules.id.as_str());
        view.put("alias", rules.alias.clone());
        view.put("transport", self.transport);
        view.put("enabled", self.enabled);
        view.put("error", self.connection.as_ref().err().cloned());
        for (key, in_document) in [
            ("command", "command"),
            ("args", "args"),
            ("env", "env"),
            ("url", "url"),
            ("spec_path", "spec_path"),
            ("headers", "static_headers"),
            ("auth_type", "auth_type"),
            ("extra_headers", "extra_headers"),
            ("access_groups", "mcp_access_groups"),
            ("description", "description"),
        ] {
            view.put_unless_empty(key, self.document.get(in_document).cloned().into());
        }
        if let Ok(config) = &self.connection {
            view.connection(config);
        }
        view.put("prefix", self.prefix.clone());
        view.put(
            "isolation",
            ISOLATIONS.iter().find(|(_, kind)| Some(*kind) == self.isolation).map(|(name, _)| *name),
        );
        view.put("trust", if self.untrusted { "untrusted" } else { "full" });
        view.put_unless_empty("require_approval", rules.require_approval.to_vec().into());
        let assertion = self.assertion.as_ref();
        view.put("assertion", assertion.map(|it| json!({"audience": it.audience, "ttl": seconds(it.ttl)})));
        view.put("sandbox", sandbox(&self.sandbox));
        view.put("sampling", self.sampling);
        view.put("elicitation", self.elicitation);
        view.put("forward_run_meta", Some(self.forward_run_meta).filter(|on| *on == self.untrusted));
        view.put("supports_parallel_tool_calls", self.parallel_tool_calls.then_some(true));
        view.put("schemas", self.portable_schemas.then_some("portable"));
        view.put("utility_tools", self.utility_tools.then_some(true));
        view.put("pin", self.pinning.on.then_some(true));
        view.put_unless_empty("pinned_tools", self.pinning.declared.keys().cloned().collect());
        self.curation.view(rules, &mut view);

        let mut tools = Document::default();
        tools.put("include", rules.include.as_ref().map(|list| list.to_vec()));
        tools.put_unless_empty("exclude", rules.exclude.to_vec().into());
        tools.put("prompts", (!rules.prompts).then_some(false));
        tools.put("resources", (!rules.resources).then_some(false));
        view.put_unless_empty("tools", tools.0.into());
        let has_allowlist = rules.tool_allowlist_enforced || !rules.allowed_tools.is_empty();
        view.put("allowed_tools", has_allowlist.then(|| rules.allowed_tools.to_vec()));
        view.put_unless_empty("disallowed_tools", rules.disallowed_tools.to_vec().into());
        view.put_unless_empty("allowed_params", json!(rules.allowed_params));
        view.put("allow_all_keys", rules.allow_all_keys.then_some(true));
        view.put("available_on_public_internet", (!rules.available_on_public_internet).then_some(false));
        view.put("rpm", rules.rpm);
        view.put("default_cost_per_query", Some(rules.default_price).filter(|&price| price > 0.0));
        view.put_unless_empty("tool_name_to_cost_per_query", json!(rules.tool_prices));
        view.0.into()
    }
}

impl Document {
    fn put_unless_empty(&mut self, key: &str, value: Json) {
        if value != json!([]) && value != json!({}) {
            self.put(key, value);
        }
    }

    fn connection(&mut self, config: &ServerConfig) {
        match &config.transport {
            Transport::Stdio(stdio) => self.put("cwd", stdio.cwd.as_deref().map(path)),
            Transport::Http(http) => self.http(http),
            _ => {}
        }
        self.put("protocol", config.protocol.name());
        self.put("timeout", seconds(config.timeout));
        self.put("connect_timeout", seconds(config.connect_timeout));
        self.put("keepalive_interval", config.keepalive_interval.map(seconds));
        self.put("idle_timeout", config.idle_timeout.map(seconds));
        self.put("max_lifetime", config.max_lifetime.map(seconds));
        self.put("max_concurrent_requests", config.max_concurrent_requests.map(usize::from));
        self.put("lazy", config.lazy);
        let usual = retry(&RetryPolicy::default());
        let changed = retry(&config.retry).into_iter().filter(|(key, value)| usual.get(key) != Some(value));
        self.put_unless_empty("retry", changed.collect());
    }

    fn http(&mut self, http: &HttpConfig) {
        match &http.verify {
            Verify::Bundle(file) => self.put("ssl_verify", path(file)),
            Verify::Disabled => self.put("ssl_verify", false),
            _ => {}
        }
        if let Some(client) = &http.client_certificate {
            self.put("client_cert", path(&client.certificate));
            self.put("client_key", client.key.as_deref().map(path));
        }
        self.put("redirects", (http.redirects == Redirects::AnyOrigin).then_some("any_origin"));
        self.put(
            "encoded_slashes",
            http.openapi.as_ref().and_then(|api| api.encoded_slashes.then_some(true)),
        );
        self.put("skip_preflight", http.skip_preflight.then_some(true));
    }
}

fn retry(retry: &RetryPolicy) -> BTreeMap<&'static str, Json> {
    BTreeMap::from([
        ("backoff", seconds(retry.backoff)),
        ("max_backoff", seconds(retry.max_backoff)),
        ("start_retries", retry.start_retries.into()),
        ("reconnect_retries", retry.reconnect_retries.into()),
        ("park", seconds(retry.park)),
        ("max_park", seconds(retry.max_park)),
        ("probe_gap", seconds(retry.probe_gap)),
        ("cooldown", seconds(retry.cooldown)),
        ("max_cooldown", seconds(retry.max_cooldown)),
        ("breaker_failures", retry.breaker_failures.into()),
        ("breaker_open", seconds(retry.breaker_open)),
    ])
}

fn sandbox(setting: &SandboxSetting) -> Json {
    let paths = |paths: &[PathBuf]| paths.iter().map(|each| path(each)).collect::<Json>();
    match setting {
        SandboxSetting::Unset => Json::Null,
        SandboxSetting::Off => false.into(),
        SandboxSetting::On(wall) => json!({
            "read": paths(&wall.read),
            "write": paths(&wall.write),
            "network": wall.network,
            "memory": wall.memory_limit,
        }),
    }
}

fn seconds(time: Duration) -> Json {
    if time.subsec_nanos() == 0 { time.as_secs().into() } else { time.as_secs_f64().into() }
}

fn path(path: &Path) -> Json {
    path.to_string_lossy().into()
}
