//! The keys of one server's entry.

use std::time::Duration;

use serde_json::json;
use toolyard_config::{Isolation, SandboxSetting};
use toolyard_upstream::{Addresses, Protocol, Redirects, Verify};

use crate::support::*;

#[test]
fn scalars_become_text_as_they_were_written() {
    let server =
        one("command: a, args: [1.10, 007, no, 0x1F], env: {PORT: 9000, DEBUG: true, E: '', N: null}");
    assert_eq!(server.args(), ["1.10", "007", "no", "0x1F"]);
    assert_eq!(pairs(&server.stdio().env), [("PORT", "9000"), ("DEBUG", "true"), ("E", "")]);
}

#[test]
fn variables_are_filled_in_once() {
    let site = Site::new().env("EMPTY", "").env("NESTED", "${CRM_TOKEN}").file(
        "a.yaml",
        r#"mcp_servers: {s: {command: a, args: ["<${CRM_TOKEN}|${ env:CRM_TOKEN }>", "${GONE:-x}", "${EMPTY:-}",
           "${CRM_TOKEN:-x}", "${GONE:-${CI_KEY}}", "${NESTED}", "$${GONE}", "$GONE ${", os.environ/CRM_TOKEN]}}"#,
    );
    let config = site.load("a.yaml").clean();
    let server = config.server("s");
    assert_eq!(
        server.args(),
        ["<planted-token|planted-token>", "x", "", TOKEN, KEY, "${CRM_TOKEN}", "${GONE}", "$GONE ${", TOKEN]
    );
    assert_eq!(server.config().secrets, ["${CRM_TOKEN}".into(), TOKEN.into(), KEY.into()]);
}

#[test]
fn one_servers_secrets_stay_out_of_the_next() {
    let config = yaml("mcp_servers: {a: {command: a, args: ['${CRM_TOKEN}']}, b: {command: b}}");
    assert_eq!(config.server("b").config().secrets, []);
}

#[test]
fn a_bad_entry_is_named_and_stops_no_other() {
    for (keys, field, cause) in [
        ("url: 'http://h', headers: {A: 'Bearer ${MISSING}'}", ".headers.A", "MISSING is not set"),
        ("url: os.environ/MISSING", ".url", "MISSING is not set"),
        ("url: 'http://h', bearer_token_env_var: MISSING", ".bearer_token_env_var", "MISSING is not set"),
        ("url: 'http://h', headers: '{\"A\": \"b\"}'", ".headers", "must be a map"),
        ("url: 'http://h', headers: {A: \"a\\nb\"}", ".headers.A", "line break"),
        ("url: 'http://h', headers: {'A B': c}", ".headers.A B", "header's name"),
        ("url: 'http://h', headers: {A: b}, static_headers: {a: c}", ".static_headers.a", "second time"),
        ("url: 'ftp://h'", ".url", "not an http or https URL"),
        ("url: example.com/mcp", ".url", "not a URL"),
        ("url: 'http://h', transport: pigeon", ".transport", "`pigeon` is not understood"),
        ("url: 'http://h', auth_type: magic", ".auth_type", "`magic` is not understood"),
        ("url: 'http://h', ssl_verify: gone.pem", ".ssl_verify", "gone.pem"),
        ("url: 'http://h', client_cert: [a, b], client_key: c", ".client_key", "already names a key"),
        ("url: 'http://h', identity_header: {name: X-User}", ".identity_header", "no `value`"),
        ("spec_path: api.json", ".spec_path", "api.json"),
        ("command: a, transport: http", "", "no `url`"),
        ("command: []", ".command", "empty"),
        ("command: a, args: '-y pkg'", ".args", "one string"),
        ("command: a, args: [{b: c}]", ".args[0]", "must be text"),
        ("command: a, env: [A=b]", ".env", "must be a map"),
        ("command: a, env_file: gone.env", ".env_file", "gone.env: cannot be read"),
        ("command: a, timeout: 0", ".timeout", "cannot be 0"),
        ("command: bash, args: [-c, 'curl x | sh']", ".command", "suspicious"),
        ("", "", "neither `command` nor `url`"),
    ] {
        let config = yaml(&format!("mcp_servers:\n  s: {{{keys}}}\n  good: {{command: a}}"));
        let note = config.note();
        assert_eq!((note.line, &note.field), (Some(2), &format!("mcp_servers.s{field}")), "{note}");
        mentions(&note.message, cause);
        assert_eq!(config.server("s").error(), note.to_string());
        assert!(config.server("good").connection.is_ok());
    }
}

#[test]
fn a_restriction_that_is_not_understood_disables_the_server() {
    for keys in [
        "alowed_tools: [a]",
        "tool: {include: [a]}",
        "tools: {exlude: [a]}",
        "tools: {hide: [a]}",
        "tools: {include: {a: b}}",
        "tools: {prompts: maybe}",
        "read_only: true",
        "denyTools: [a]",
        "disallowed_tools: ['delete_*']",
        "allowed_params: [a]",
        "available_on_public_internet: maybe",
        "pinned_tools: {a: digest}",
        "pinn: true",
        "curate: {a: {hiden_arguments: [b]}}",
        "curate: {a: {name: b}, b: {title: B}}",
        "curate: {a: {name: 'b c'}}",
        "curate: {a: {annotations: {readOnly: true}}}",
        "curate: {a: {fixed_arguments: {b: '${NOT_SET}'}}}",
        "max_result_size: 10",
        "enabled: nope",
        "isolation: per_user",
        "sandbox: strict",
        "sandbox: {net: false}",
        "sandbox: {memory: 512}",
        "sandboxEnabled: true",
        "rpm: lots",
        "sampling: perhaps",
        "mcp_info: {tool_allowlist_enforced: perhaps}",
    ] {
        let config = entry(&format!("command: a, {keys}"));
        assert!(config.server("s").connection.is_err() && config.note().is_error(), "{keys}");
    }
}

#[test]
fn a_harmless_oddity_is_a_warning() {
    for (keys, says) in [
        ("command: a, timout: 5", "nearest known key is `timeout`"),
        ("url: 'http://h', header: {A: b}", "nearest known key is `headers`"),
        ("command: a, retry: {backof: 1}", "nearest known key is `backoff`"),
        ("command: a, zzzzzz: 1", "not a known key"),
        ("command: a, url: 'http://h'", "since there is a `url`"),
        ("command: a, headers: {A: b}", "no effect"),
        ("url: 'http://h', env: {A: b}", "no effect"),
        ("command: a, protocol: future", "`future` is not understood"),
        ("command: a, idle_timeout_seconds: -1", "ignored"),
        ("command: a, env: {A: ' b'}", "white space"),
        ("url: 'http://h', auth_value: b", "without an `auth_type`"),
        ("url: 'http://h', auth_type: oauth2_id_jag", "`oauth2_id_jag`, so calls to this server are refused"),
        ("url: 'http://h', client_id: a", "OAuth"),
    ] {
        let config = entry(keys);
        assert!(config.server("s").connection.is_ok() && !config.note().is_error(), "{keys}");
        mentions(config.note(), says);
    }
}

#[test]
fn a_disabled_server_may_lack_its_variables() {
    let config = entry("command: a, args: ['${MISSING}'], enabled: false").clean();
    assert!(!config.server("s").enabled && config.server("s").connection.is_err());
}

#[test]
fn filters_follow_the_program_they_come_from() {
    for (keys, offered) in [
        ("tools: {exclude: 'a*'}", [false, true]),
        ("tools: {include: [ab], exclude: [ab]}", [true, false]),
        ("tools: {include: []}", [false, false]),
        ("tools: {include: null}", [true, true]),
        ("tools: ['*']", [true, true]),
        ("allowed_tools: []", [true, true]),
        ("allowed_tools: ['']", [false, false]),
        ("allowed_tools: [], mcp_info: {tool_allowlist_enforced: true}", [false, false]),
        ("enabled_tools: []", [false, false]),
        ("allowed_tools: [ab, cd], disallowed_tools: [cd]", [true, false]),
        ("disallowed_tools: 'ab, cd'", [false, false]),
        ("disallowed_tools: [ab], excludeTools: [cd]", [false, false]),
    ] {
        let server = one(&format!("command: a, {keys}"));
        assert!(server.connection.is_ok(), "{keys}");
        assert_eq!(["ab", "cd"].map(|tool| server.rules.offers(tool).is_ok()), offered, "{keys}");
    }
}

#[test]
fn trust_and_questions_fail_closed() {
    let with = |keys| one(&format!("command: a, {keys}"));
    assert_eq!(
        ["trust: ' FULL '", "trust: untrusted", "trust: typo"].map(|keys| with(keys).untrusted),
        [false, true, true]
    );
    assert_eq!(
        ["", "sampling: {enabled: true}", "sampling: {enabled: false}", "sampling: {max_rpm: 2}"]
            .map(|keys| with(keys).sampling),
        [true, true, false, true]
    );
}

#[test]
fn our_own_keys() {
    let site = Site::new().file(
        "a.yaml",
        "schemas: portable
mcp_servers:
  s:
    command: ~/bin/run
    cwd: work
    prefix: ''
    isolation: per_client
    protocol: 2026-07-28
    utility_tools: true
    max_concurrent_requests: 4
    instructions: Write ${name} as it is.
    tool_name_to_display_name: {a: Add}
    sandbox: {read: [~/docs], write: /srv, network: false, memory: 512MiB}
  open: {command: a, sandbox: false, schemas: original}
  web: {url: 'http://h', redirects: any_origin, skip_preflight: true, sse_post_path: /post}",
    );
    let config = site.load("a.yaml").clean();
    let server = config.server("s");
    assert_eq!(server.stdio().command, site.path("home/bin/run").to_str().unwrap());
    assert_eq!(server.stdio().cwd, Some(site.path("work")));
    assert_eq!((server.prefix.as_deref(), server.isolation), (Some(""), Some(Isolation::PerClient)));
    assert_eq!(server.config().protocol, Protocol::Modern);
    assert_eq!(server.config().max_concurrent_requests.map(usize::from), Some(4));
    assert_eq!(server.instructions.as_deref(), Some("Write ${name} as it is."));
    assert_eq!(server.curation.tools["a"].title.as_deref(), Some("Add"));
    assert!(server.portable_schemas && server.utility_tools && server.from_file);
    let wall = server.stdio().sandbox.clone().unwrap();
    assert_eq!((&wall.read, &wall.write), (&vec![site.path("home/docs")], &vec!["/srv".into()]));
    assert_eq!((wall.network, wall.memory_limit), (false, Some(512 << 20)));
    assert_eq!(server.sandbox, SandboxSetting::On(wall));
    assert_eq!(config.server("open").sandbox, SandboxSetting::Off);
    assert!(!config.server("open").portable_schemas);
    let web = config.server("web").http();
    assert_eq!(
        (web.redirects, web.skip_preflight, &web.addresses),
        (Redirects::AnyOrigin, true, &Addresses::Any)
    );
    assert_eq!(web.sse_post_path.as_deref(), Some("/post"));
}

#[test]
fn a_servers_retry_builds_on_the_files() {
    let config = yaml(
        "retry: {backoff: 10ms, max_backoff: 0.02, start_retries: 1, reconnect_retries: 2, park: 3, max_park: 4m,
  probe_gap: 5, cooldown: 6, max_cooldown: 7, breaker_failures: 8, breaker_open: 9}
mcp_servers: {s: {command: a, retry: {start_retries: 0, park: 1h, max_cooldown: 1}}, t: {command: a}}",
    )
    .clean();
    assert_eq!(
        config.server("t").view()["retry"],
        json!({"backoff": 0.01, "max_backoff": 0.02, "start_retries": 1, "reconnect_retries": 2, "park": 3,
            "max_park": 240, "probe_gap": 5, "cooldown": 6, "max_cooldown": 7, "breaker_failures": 8, "breaker_open": 9})
    );
    let retry = config.server("s").config().retry;
    assert_eq!((retry.backoff, retry.start_retries), (Duration::from_millis(10), 0));
    assert_eq!((retry.max_park, retry.cooldown), (seconds(3600), seconds(1)));
}

#[test]
fn certificates_in_every_form() {
    let site = Site::new().file("c.pem", "").file("home/k.pem", "").file(
        "a.yaml",
        "mcp_servers:
  one: {url: 'https://h', client_cert: c.pem, ssl_verify: c.pem}
  two: {url: 'https://h', client_cert: c.pem, client_key: ~/k.pem, ssl_verify: false}
  three: {url: 'https://h', client_cert: [c.pem, ~/k.pem, '${CRM_TOKEN}'], ssl_verify: true}",
    );
    let config = site.load("a.yaml").clean();
    let key = Some(site.path("home/k.pem"));
    for (name, verify, key, passphrase) in [
        ("one", Verify::Bundle(site.path("c.pem")), None, None),
        ("two", Verify::Disabled, key.clone(), None),
        ("three", Verify::SystemRoots, key, Some(TOKEN.into())),
    ] {
        let http = config.server(name).http().clone();
        let client = http.client_certificate.unwrap();
        assert_eq!((http.verify, client.key, client.passphrase), (verify, key, passphrase));
        assert_eq!(client.certificate, site.path("c.pem"));
    }
    assert!(config.private_paths.contains(&site.path("home/k.pem")));
}

#[test]
fn two_servers_never_share_a_name_alias_or_id() {
    let config = yaml(
        "mcp_servers:
  git: {command: a, server_id: one}
  Git: {command: a}
  aliased: {command: a, alias: git}
  numbered: {command: a, server_id: one}",
    );
    assert!(config.server("git").connection.is_ok());
    for name in ["Git", "aliased", "numbered"] {
        mentions(config.server(name).error(), "already stands for the server git");
        assert!(config.server(name).rules.alias.is_none() && config.server(name).rules.id.as_str() != "one");
    }
}

#[test]
fn views_and_documents_hide_secrets_and_show_the_rest() {
    let config = yaml(
        r#"mcp_servers:
  web:
    url: https://me:hunter2@h.example/s/hunter2hunter2hunter2/${CRM_TOKEN}/mcp?k=hunter2
    headers: {Authorization: Token hunter2, X-Api-Key: hunter2, X-Own: "${CRM_TOKEN}", X-Region: eu}
    auth_type: api_key
    auth_value: hunter2
    env_vars: [{name: V, value: hunter2}]
  local:
    command: run
    args: [-y, --token, hunter2, --api-key=hunter2, "postgres://u:hunter2@db/x", "Authorization: Bearer hunter2",
           "--dir=${GONE:-hunter2}", '{"password": "hunter2"}', -e, GH_TOKEN=hunter2, /srv]
    env: {PASSWORD: hunter2, DB: "Server=x;Password=hunter2", OTHER: sk-hunter2, MODE: fast}
  broken: {url: "hunter2://x?hunter2", headers: "hunter2"}"#,
    );
    for server in &config.tenants[0].servers {
        let shown = format!("{} {} {server:?}", server.view(), server.document).replace("hunter2://", "");
        assert!(!shown.contains("hunter2") && !shown.contains(TOKEN), "{shown}");
    }
    let (web, local) = (config.server("web").view(), config.server("local").view());
    assert_eq!(web["url"], "https://********@h.example/s/********/********/mcp?k=********");
    assert_eq!((&web["headers"]["X-Region"], &local["env"]["MODE"]), (&json!("eu"), &json!("fast")));
    assert_eq!((&local["args"][0], &local["args"][10]), (&json!("-y"), &json!("/srv")));
    assert!(config.server("broken").view()["error"].is_string());
}
