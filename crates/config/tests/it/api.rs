//! Servers that are sent to the management API.

use serde_json::{Value, json};
use toolyard_config::Author::{Operator, TenantAdmin};
use toolyard_config::{Author, Diagnostic, Missing, Server, Settings, server_from_document};
use toolyard_upstream::Addresses;

use crate::callers::{lacks, upstream};
use crate::support::*;

fn submit(fields: Value, author: Author, settings: &Settings) -> Result<Server, Diagnostic> {
    let mut body = json!({"server_name": "s", "url": "http://h/mcp"});
    body.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    server_from_document(&body, author, settings)
}

#[track_caller]
fn accepted(fields: Value) -> Server {
    submit(fields, TenantAdmin, &Settings::default()).unwrap()
}

#[test]
fn defaults_are_litellms() {
    let server =
        accepted(json!({"colour": "red", "command": null, "args": [], "env": {}, "allowed_tools": null}));
    assert_eq!((server.transport, server.config().timeout), ("sse", seconds(60)));
    assert_eq!((server.rules.alias.as_deref(), server.rules.id.as_str().len()), (Some("s"), 36));
    assert!(!server.from_file && !server.rules.allow_all_keys && server.rules.available_on_public_internet);
    let nameless = accepted(json!({"server_name": null, "server_id": "id-1"}));
    assert_eq!(nameless.rules.handle(), "id-1");
}

#[test]
fn what_the_api_returns_can_be_sent_back() {
    let server = accepted(
        json!({"transport": "http", "description": "d", "static_headers": {"X-Region": "eu"},
        "mcp_access_groups": ["dev"], "allowed_tools": ["a"], "rpm": 5, "timeout": 2.5, "mcp_info": {"n": [1, "2", true]}}),
    );
    assert_eq!(server.document["mcp_info"], json!({"n": [1, "2", true]}));
    let mut body = server.document.clone();
    body["approval_status"] = "active".into();
    body["is_config"] = false.into();
    assert_eq!(server_from_document(&body, TenantAdmin, &Settings::default()), Ok(server));
}

#[test]
fn values_are_literal_but_for_the_servers_own_variables() {
    let server = accepted(json!({
        "static_headers": {"A": "${HOME}", "B": "os.environ/HOME", "C": "${userHome} ${OWN}"},
        "env_vars": [{"name": "OWN", "value": "own-value", "scope": "global"}],
    }));
    assert_eq!(upstream(&server, &[]), ["a: ${HOME}", "b: os.environ/HOME", "c: ${userHome} own-value"]);
    assert!(!server.document.to_string().contains("own-value"));
}

#[test]
fn credentials_are_used_and_never_returned() {
    let server = accepted(json!({"auth_type": "bearer_token", "credentials": {"auth_value": "hunter2"}}));
    assert_eq!(upstream(&server, &[]), ["authorization: Bearer hunter2"]);
    assert!(server.config().secrets.contains(&"hunter2".into()));
    assert!(!server.document.to_string().contains("hunter2"));
    assert_eq!(lacks(&accepted(json!({"auth_type": "bearer_token"})), &[]), Missing::Static);
    let exchange = json!({"auth_type": "oauth2_token_exchange", "credentials": {"client_id": "c"}});
    assert_eq!(lacks(&accepted(exchange), &[]), Missing::SubjectToken);
}

#[test]
fn the_identity_is_the_callers_tenant() {
    let server = accepted(json!({"identity_header": {"name": "X-Tenant", "value_from": "tenant"}}));
    assert_eq!(upstream(&server, &[("x-mcp-s-x-tenant", "forged")]), ["x-tenant: acme"]);
}

#[test]
fn only_the_operators_urls_may_point_anywhere() {
    let settings = yaml("allow_networks: [10.1.0.0/16]").settings;
    let addresses = |author| submit(json!({}), author, &settings).unwrap().http().addresses.clone();
    assert_eq!(addresses(Operator), Addresses::Any);
    assert_eq!(addresses(TenantAdmin), Addresses::PublicOr(vec!["10.1.0.0/16".parse().unwrap()]));
}

#[test]
fn a_command_needs_the_operator_and_the_list() {
    let run = |command: &str, author, settings: &Settings| {
        submit(json!({"url": null, "transport": "stdio", "command": command}), author, settings)
            .map_err(|fault| fault.field)
    };
    let refused = Err("command".to_owned());
    let listed = yaml("stdio_commands: [npx]").settings;
    assert!(run("npx", Operator, &listed).is_ok());
    assert_eq!(run("npx", TenantAdmin, &listed), refused);
    assert_eq!(run("npx", Operator, &Settings::default()), refused);
    assert_eq!(run("/tmp/npx", Operator, &listed), refused);
    assert_eq!(run("rm npx", Operator, &listed), refused);
    let site =
        Site::new().env("LITELLM_ENABLE_MCP_STDIO", "true").env("LITELLM_MCP_STDIO_EXTRA_COMMANDS", "a, bun");
    let litellm = site.try_load(&[]).unwrap().settings;
    assert!(run("/usr/bin/python3", Operator, &litellm).is_ok() && run("bun", Operator, &litellm).is_ok());
    assert_eq!(run("bash", Operator, &litellm), refused);
}

#[test]
fn refusals_name_the_field() {
    let settings = yaml("stdio_commands: [npx]").settings;
    let many: serde_json::Map<_, _> = (0..300).map(|n| (format!("h{n}"), json!("v"))).collect();
    let stdio = |key: &str, value| json!({"transport": "stdio", "command": "npx", key: value});
    for (fields, author, field) in [
        (json!({"server_name": "a-b"}), Operator, "server_name"),
        (json!({"alias": "a b"}), Operator, "alias"),
        (json!({"server_id": "all-proxy-mcpservers"}), Operator, "server_id"),
        (json!({"url": null}), Operator, ""),
        (json!({"url": "file:///a", "enabled": false}), Operator, "url"),
        (json!({"spec_path": "Cargo.toml"}), Operator, "spec_path"),
        (json!({"ssl_verify": "Cargo.toml"}), Operator, "ssl_verify"),
        (json!({"client_cert": "Cargo.toml"}), Operator, "client_cert"),
        (json!({"bearer_token_env_var": "HOME"}), Operator, "bearer_token_env_var"),
        (json!({"static_headers": many}), Operator, "static_headers"),
        (json!({"mcp_info": vec![0; 60_000]}), Operator, ""),
        (json!({"denied_tools": ["a"]}), Operator, "denied_tools"),
        (stdio("env_file", json!("Cargo.toml")), Operator, "env_file"),
        (stdio("sandbox", json!({"read": "/"})), Operator, "sandbox.read"),
        (json!({"sandbox": false}), TenantAdmin, "sandbox"),
        (json!({"retry": {"backoff": "1ms"}}), TenantAdmin, "retry"),
        (json!({"redirects": "any_origin"}), TenantAdmin, "redirects"),
    ] {
        let fault = submit(fields, author, &settings).unwrap_err();
        assert_eq!((&*fault.field, fault.line), (field, None), "{fault}");
    }
    mentions(server_from_document(&json!([1]), Operator, &settings).unwrap_err(), "must be a map");
}
