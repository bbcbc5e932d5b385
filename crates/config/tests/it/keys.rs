//! Keys that a file defines.

use serde_json::json;
use toolyard_policy::{KeyHash, PrincipalId};

use crate::support::*;

#[test]
fn a_key_has_the_fields_of_the_api_and_is_kept_as_a_hash() {
    let config = yaml(
        "mcp_servers: {files: {command: a}}
keys:
  ci:
    key: ${CI_KEY}
    user_id: u
    team_id: t
    organization_id: o
    role: proxy_admin_viewer
    key_type: read_only
    allowed_routes: [/mcp]
    access_group_ids: [g]
    tags: [nightly]
    blocked: true
    expires: 2030-01-31T12:00:00+01:00
    rpm_limit: 10
    mcp_rpm_limit: {files: 2}
    max_parallel_requests: 3
    max_budget: 1.5
    budget_duration: 1d
    models: [some-model]
    metadata: {owner: ann}
    object_permission: {mcp_servers: [files], mcp_tool_permissions: {files: []}, mcp_resources: true}",
    )
    .clean();
    let key = &config.tenants[0].keys[0];
    assert!(key.from_file && !format!("{config:?}").contains(KEY));
    assert_eq!(
        json!(key),
        json!({
            "id": {"key": KeyHash::of(KEY)}, "alias": "ci", "user": "u", "team": "t", "organization": "o",
            "role": "proxy_admin_viewer", "key_type": "read_only", "allowed_routes": ["/mcp"],
            "access_groups": ["g"], "tags": ["nightly"], "blocked": true, "expires": "2030-01-31T11:00:00Z",
            "limits": {"rpm": 10, "server_rpm": {"files": 2}, "parallel": 3, "budget": 1.5, "budget_period_seconds": 86400},
            "models": ["some-model"],
            "details": {"metadata": {"owner": "ann"}},
            "grant": {"mcp_servers": ["files"], "mcp_access_groups": [], "mcp_toolsets": [], "blocked_tools": [],
                "mcp_tool_permissions": {"files": []}, "mcp_resources": true, "mcp_tool_search_enabled": false},
        })
    );
}

#[test]
fn a_key_that_is_not_understood_is_refused_alone() {
    for fields in [
        "",
        "key: '${MISSING}'",
        "key: ''",
        "key: 'two words in the key'",
        "key: '${CI_KEY}', object_permision: {mcp_servers: [a]}",
        "key: '${CI_KEY}', object_permission: {mcp_tools: [a]}",
        "key: '${CI_KEY}', object_permission: [a]",
        "key: '${CI_KEY}', mcp_servers: [a]",
        "key: '${CI_KEY}', allowed_ips: [a]",
        "key: '${CI_KEY}', rpm: 5",
        "key: '${CI_KEY}', team: t",
        "key: '${CI_KEY}', team_idd: t",
        "key: '${CI_KEY}', max_budget: -1",
        "key: '${CI_KEY}', expires: 01/02/2030",
        "key: '${CI_KEY}', duration: 30d",
        "key: '${CI_KEY}', role: root",
    ] {
        let config = yaml(&format!("keys:\n  bad: {{{fields}}}\n  good: sk-another-long-key"));
        assert!(config.note().is_error() && config.note().line == Some(2), "{fields}");
        let ids: Vec<_> = config.tenants[0].keys.iter().map(|key| key.id.clone()).collect();
        assert_eq!(ids, [PrincipalId::Key(KeyHash::of("sk-another-long-key"))], "{fields}");
    }
}

#[test]
fn a_short_key_and_an_unknown_server_get_a_warning() {
    for (key, says) in [
        ("short", "short enough to guess"),
        ("{key: '${CI_KEY}', object_permission: {mcp_servers: [fiels]}}", "`fiels`"),
    ] {
        let config = yaml(&format!("keys: {{k: {key}}}"));
        assert_eq!(config.tenants[0].keys.len(), 1);
        mentions(config.note(), says);
    }
}

#[test]
fn a_value_that_is_used_twice_works_nowhere() {
    let site = Site::new()
        .env("TOOLYARD_MASTER_KEY", "sk-the-master-key")
        .file("p/b/.env", format!("API_SERVER_KEY={KEY}"));
    let site = site.file(
        "a.yaml",
        format!("profiles_dir: p\ntenants:\n  a: {{keys: {{shared: {KEY}, own: sk-only-in-tenant-a, master: sk-the-master-key}}}}"),
    );
    let config = site.load("a.yaml");
    let aliases: Vec<_> =
        config.tenants.iter().flat_map(|tenant| &tenant.keys).map(|key| key.alias.as_deref()).collect();
    assert_eq!(aliases, [Some("own")]);
    let fields: Vec<_> = config.diagnostics.iter().map(|note| &note.field).collect();
    assert_eq!(fields, ["tenants.a.keys.master", "tenants.a.keys.shared", "API_SERVER_KEY"]);
}

#[test]
fn a_later_file_replaces_a_key_even_with_a_faulty_one() {
    let site = Site::new()
        .file("a.yaml", "keys: {a: sk-aaaaaaaaaaaaaaaa, b: sk-bbbbbbbbbbbbbbbb, c: sk-cccccccccccccccc}")
        .file("b.yaml", "keys: {a: {key: sk-aaaaaaaaaaaaaaaa, blocked: perhaps}, c: sk-dddddddddddddddd}");
    let config = site.try_load(&["a.yaml", "b.yaml"]).unwrap();
    let hashes: Vec<_> = config.tenants[0].keys.iter().filter_map(|key| key.id.key()).collect();
    assert_eq!(hashes, ["sk-bbbbbbbbbbbbbbbb", "sk-dddddddddddddddd"].map(KeyHash::of));
}

#[test]
fn a_key_takes_litellms_spellings_of_its_limits() {
    let config =
        yaml("keys: {ci: {key: '${CI_KEY}', budget_duration: daily, metadata: {mcp_rpm_limit: {crm: 5}}}}")
            .clean();
    let limits = json!(config.tenants[0].keys[0].limits);
    assert_eq!(limits, json!({"server_rpm": {"crm": 5}, "budget_period_seconds": 86400}));
}
