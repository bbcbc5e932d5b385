//! Other programs' files, unchanged.

use toolyard_config::NamingStyle;
use toolyard_upstream::{HttpStyle, Protocol};

use crate::support::*;

fn load_sample(site: Site, name: &str) -> toolyard_config::Config {
    site.file(name, sample(name)).load(name).clean()
}

#[test]
fn hermes() {
    let config = load_sample(Site::new(), "hermes.yaml");
    let api = config.server("my-api");
    assert_eq!((api.http().style, api.config().protocol), (HttpStyle::Sse, Protocol::Legacy));
    assert_eq!((api.config().timeout, api.config().keepalive_interval), (seconds(90), Some(seconds(5))));
    assert_eq!(pairs(&api.http().headers), [("X-User", "default")]);
    assert!(api.rules.offers("list_users").is_ok() && api.rules.offers("delete").is_err());
    assert!(api.rules.prompts && !api.rules.resources);
    let time = config.server("time");
    assert_eq!(time.config().timeout, seconds(20));
    assert_eq!(time.config().max_concurrent_requests.map(usize::from), Some(1));
    assert_eq!(
        (time.config().idle_timeout, time.config().max_lifetime),
        (Some(seconds(120)), Some(seconds(3600)))
    );
    assert!(time.enabled && time.sampling && !time.elicitation);
}

#[test]
fn hermes_safe_mode_disables_every_server() {
    let config =
        Site::new().env("HERMES_SAFE_MODE", "1").file("h.yaml", sample("hermes.yaml")).load("h.yaml");
    assert!(config.tenants[0].servers.iter().all(|server| !server.enabled));
    assert_eq!(config.note().field, "HERMES_SAFE_MODE");
}

#[test]
fn litellm() {
    let config = load_sample(Site::new().env("MASTER", "sk-master"), "litellm.yaml");
    assert_eq!(config.settings.master_key, Some("sk-master".into()));
    assert_eq!(config.settings.trusted_proxies, ["10.1.0.0/16".parse().unwrap()]);
    let tenant = &config.tenants[0];
    assert!(tenant.rules.view_all && tenant.rules.require_key_mcp_access_defined);
    assert_eq!((tenant.search.top_k, &tenant.search.core_tools[..]), (3, &["calc-add".to_owned()][..]));
    let math = config.server("math");
    assert_eq!(math.rules.handle(), "calc");
    assert_eq!(pairs(&math.http().headers), [("Authorization", "Bearer planted-token")]);
    assert_eq!((math.config().timeout, math.config().connect_timeout), (seconds(60), seconds(30)));
    assert!(!math.sampling && math.elicitation);
    assert!(math.rules.offers("fail").is_err() && math.rules.allowed_params["add"].contains("b"));
    assert_eq!((math.rules.price("add"), math.rules.price("other")), (0.5, 0.01));
    assert_eq!(math.document["mcp_access_groups"][0], "dev");
    assert_eq!(math.document["mcp_info"]["mcp_server_cost_info"]["default_cost_per_query"], 0.01);
}

#[test]
fn server_ids_are_the_ones_litellm_computes() {
    let config = load_sample(Site::new().env("MASTER", "m"), "litellm.yaml");
    assert_eq!(config.server("lim").rules.id.as_str(), "6fe9f23fc55e0f013e0a817315c9f78b");
    let spelled_out = toolyard_policy::KeyHash::of("math|http://127.0.0.1:9000/mcp|http|bearer_token|calc");
    assert_eq!(config.server("math").rules.id.as_str(), &spelled_out.to_string()[..32]);
    assert_eq!(one("url: 'http://h', server_id: mine").rules.id.as_str(), "mine");
}

#[test]
fn litellm_includes_files_and_sets_variables() {
    let site = Site::new()
        .file("main.yaml", "include: [parts/more.yaml]\nmcp_servers:\n  a: {url: os.environ/A_URL}")
        .file(
            "parts/more.yaml",
            "include: ../main.yaml
model_list: []
environment_variables: {A_URL: 'http://a', COPY: os.environ/CRM_TOKEN, LITELLM_MASTER_KEY: sk-1}
mcp_servers:
  b: {command: b, env: {T: os.environ/COPY, U: see os.environ/COPY}}",
        );
    let config = site.load("main.yaml").clean();
    assert_eq!(config.server("a").http().url.expose(), "http://a");
    assert_eq!(config.server("a").config().timeout, seconds(60));
    assert_eq!(pairs(&config.server("b").stdio().env), [("T", TOKEN), ("U", "see os.environ/COPY")]);
    assert_eq!(config.settings.master_key, Some("sk-1".into()));
    assert_eq!(config.private_paths, [site.path("main.yaml"), site.path("parts/more.yaml")]);
    mentions(refused("a.yaml", "\ninclude: [gone.yaml]"), "a.yaml:2: include[0]:");
}

#[test]
fn litellm_variables_without_its_name_need_its_file() {
    let site = Site::new()
        .env("DATABASE_URL", "postgres://db")
        .env("MCP_TOOL_PREFIX_SEPARATOR", "__")
        .env("LITELLM_MCP_CLIENT_TIMEOUT", "7")
        .env("LITELLM_SALT_KEY", "salt")
        .file("theirs.yaml", "model_list: []\nmcp_servers: {s: {url: 'http://h'}}")
        .file("ours.yaml", "mcp_servers: {s: {url: 'http://h'}}");
    let theirs = site.load("theirs.yaml");
    assert_eq!(theirs.settings.database_url, Some("postgres://db".into()));
    assert_eq!(theirs.settings.secret_key, Some("salt".into()));
    assert_eq!(theirs.tenants[0].naming.style, NamingStyle::Dash("__".into()));
    assert_eq!(theirs.server("s").config().timeout, seconds(7));
    let ours = site.load("ours.yaml");
    assert_eq!(
        (&ours.settings.database_url, &ours.tenants[0].naming.style),
        (&None, &NamingStyle::Dash("-".into()))
    );
    assert_eq!(ours.server("s").config().timeout, seconds(300));
    let beside_its_key = site.env("LITELLM_MASTER_KEY", "sk-1").load("ours.yaml");
    assert_eq!(beside_its_key.settings.database_url, Some("postgres://db".into()));
}

#[test]
fn litellm_starts_without_its_database_variable() {
    let config = yaml("general_settings: {database_url: os.environ/DATABASE_URL}");
    assert!(config.settings.database_url.is_none() && !config.note().is_error());
    mentions(config.note(), "DATABASE_URL is not set");
}

#[test]
fn a_guardrail_stops_the_load_only_if_it_covers_mcp() {
    let file = |mode| {
        format!("guardrails:\n  - guardrail_name: pii\n    litellm_params: {{guardrail: x, mode: {mode}}}")
    };
    for mode in
        ["pre_mcp_call", "[pre_call, during_mcp_call]", "{tags: {a: post_mcp_call}, default: pre_call}"]
    {
        mentions(
            refused("a.yaml", file(mode)),
            "a.yaml:2: guardrails[0]: the guardrail `pii` covers MCP calls",
        );
    }
    yaml(&file("pre_call")).clean();
}

#[test]
fn litellm_settings_that_are_not_enforced_are_never_silent() {
    for setting in
        ["mcp_allowed_clients: [a]", "allowed_ips: [192.0.2.1]", "mcp_require_explicit_server_scope: true"]
    {
        mentions(refused("a.yaml", format!("general_settings: {{{setting}}}")), "does not support");
    }
    yaml("general_settings: {mcp_allowed_clients: [], mcp_require_explicit_server_scope: false}").clean();
    mentions(yaml("general_settings: {enable_jwt_auth: true}").note(), "JWT");
    mentions(yaml("litellm_settings: {mcp_tool_search: {embedding_model: m}}").note(), "embeddings");
}

#[test]
fn claude() {
    let config = load_sample(Site::new(), "claude.json");
    let files = config.server("files");
    assert_eq!(files.args(), ["-y", "@modelcontextprotocol/server-filesystem", "/srv/café"]);
    assert_eq!(pairs(&files.stdio().env), [("PORT", "9000"), ("TOKEN", TOKEN)]);
    assert!(files.rules.offers("write_file").is_err() && files.rules.offers("read_file").is_ok());
    assert_eq!(config.server("remote").transport, "http");
    assert!(config.server("remote").enabled && !config.server("old").enabled);
}

#[test]
fn a_pasted_client_file_imports_every_live_entry() {
    let servers = r#"{
        // "off": {"command": "x"},
        "_comment": "for the team",
        "remote": {"url": "https://a.example/mcp"},
        "blank": {"command": "", "args": [], "url": "https://b.example/mcp"},
        "line": {"command": "npx -y pkg", "args": ["--fast"], "timeout": "1500s"},
        "spaced": {"command": "/opt/My Tools/run"},
        "broken": {"args": ["x"]},
    }"#;
    for text in [
        format!("{{\"mcpServers\": {servers},}}"),
        format!("{{\"servers\": {servers}}}"),
        format!("{{\"editor.fontSize\": 12, \"mcp\": {{\"servers\": {servers}}}}}"),
        format!("\"mcpServers\": {servers}"),
    ] {
        let config = Site::new().file("mcp.json", text).load("mcp.json");
        let names: Vec<_> = config.tenants[0].servers.iter().map(|server| &server.rules.name).collect();
        assert_eq!(names, ["remote", "blank", "line", "spaced", "broken"]);
        assert_eq!(config.server("blank").http().url.expose(), "https://b.example/mcp");
        assert_eq!(config.server("line").stdio().command, "npx");
        assert_eq!(config.server("line").args(), ["-y", "pkg", "--fast"]);
        assert_eq!(config.server("line").config().timeout, seconds(1500));
        assert_eq!(config.server("spaced").stdio().command, "/opt/My Tools/run");
        mentions(config.server("broken").error(), "neither `command` nor `url`");
        assert_eq!(config.diagnostics.iter().filter(|note| note.is_error()).count(), 1);
    }
}

#[test]
fn a_clients_large_timeout_is_in_milliseconds() {
    let config = Site::new()
        .file("a.json", r#"{"mcpServers": {"s": {"command": "a", "timeout": 30000}}}"#)
        .load("a.json");
    assert_eq!(config.server("s").config().timeout, seconds(30));
    mentions(config.note(), "milliseconds");
}

#[test]
fn vs_code() {
    let site = Site::new().env("TOOLYARD_INPUT_API_KEY", "typed").file("app/.env", "A=file\nB=file").file(
        "app/.vscode/mcp.json",
        r#"{
          "inputs": [{"id": "api-key", "password": true}, {"id": "region", "default": "eu"}, {"id": "other"}],
          "servers": {
            "local": {
              "type": "stdio", "command": "./run", "envFile": "${workspaceFolder}/.env",
              "args": ["${workspaceFolderBasename}${/}${input:region}", "${userHome}"],
              "env": {"B": "${env:CRM_TOKEN}", "C": "${input:api-key}"},
            },
            "asks": {"type": "http", "url": "https://a.example", "headers": {"K": "${input:other}"}},
          },
        }"#,
    );
    let config = site.load("app/.vscode/mcp.json");
    let local = config.server("local");
    assert_eq!(local.stdio().command, site.path("app/run").to_str().unwrap());
    assert_eq!(local.stdio().cwd, Some(site.path("app")));
    assert_eq!(local.args(), ["app/eu", site.path("home").to_str().unwrap()]);
    assert_eq!(pairs(&local.stdio().env), [("A", "file"), ("B", TOKEN), ("C", "typed")]);
    assert!(config.private_paths.contains(&site.path("app/.env")));
    mentions(config.server("asks").error(), "TOOLYARD_INPUT_OTHER is not set");
}

#[test]
fn codex() {
    let config = load_sample(Site::new(), "codex.toml");
    let docs = config.server("docs");
    assert_eq!(pairs(&docs.stdio().env), [("CI_KEY", KEY), ("REGION", "eu")]);
    assert_eq!((docs.config().timeout, docs.config().connect_timeout), (seconds(1200), seconds(20)));
    assert_eq!(
        ["search", "fetch", "other"].map(|tool| docs.rules.offers(tool).is_ok()),
        [true, false, false]
    );
    assert_eq!(
        pairs(&config.server("design").http().headers),
        [("X-Region", "eu"), ("X-Ci", KEY), ("Authorization", "Bearer planted-token")]
    );
    assert!(config.tenants[0].agents.is_empty());
    assert!(one("command: a, tools: {push: {approval_mode: prompt}}").untrusted);
    assert!(!one("command: a, tools: {push: {approval_mode: approve}}").untrusted);
}

#[test]
fn several_files_merge_and_the_later_wins() {
    let site = Site::new()
        .file("a.json", r#"{"mcpServers": {"a": {"command": "a"}, "b": {"command": "old", "lazy": true}}}"#)
        .file(
            "b.yaml",
            "retry: {start_retries: 0}\nlimits: {pages: 2, depth: 20}\nmcp_servers: {b: {command: new}}",
        )
        .file("c.yaml", "limits: {pages: 3}");
    let config = site.try_load(&["a.json", "b.yaml", "c.yaml"]).unwrap();
    let a = config.server("a").config();
    assert_eq!((a.retry.start_retries, a.max_pages, a.max_depth), (0, 3, 20));
    assert_eq!((&*config.server("b").stdio().command, config.server("b").config().lazy), ("new", false));
    mentions(config.note(), "replaces the entry at");
}
