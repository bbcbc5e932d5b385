//! The stored format, which must go on reading what was once written, and the lookups over it.

use std::sync::Arc;

use serde_json::{Value, json};
use toolyard_policy::*;

use crate::fixture::*;

#[track_caller]
fn round_trip<T: serde::Serialize + serde::de::DeserializeOwned>(stored: Value) {
    let value: T = serde_json::from_str(&stored.to_string()).unwrap();
    assert_eq!(serde_json::to_value(value).unwrap(), stored);
}

#[test]
fn every_field_keeps_its_stored_name() {
    round_trip::<Principal>(json!({"id": {"end_user": "e"}}));
    round_trip::<Principal>(json!({
        "id": {"key": "ab".repeat(32)}, "alias": "ci", "access_groups": ["g"], "role": "org_admin",
        "team": "t", "user": "u", "organization": "o", "members": {"u": "admin"},
        "grant": {
            "mcp_servers": ["z", "a"], "mcp_access_groups": ["dev"], "mcp_toolsets": ["s"],
            "mcp_tool_permissions": {"a": ["add"], "z": null}, "blocked_tools": ["rm"],
            "mcp_resources": true, "mcp_tool_search_enabled": true,
        },
        "allowed_routes": ["mcp_routes"], "key_type": "llm_api", "blocked": true, "tags": ["x"],
        "limits": {"rpm": 1, "server_rpm": {"a": 2}, "parallel": 3, "budget": 4.5, "budget_period_seconds": 60},
        "expires": "2030-01-01T00:00:00Z",
        "previous_key": {"hash": "cd".repeat(32), "expires": "2029-01-01T00:00:00Z"},
        "details": {"metadata": {"ticket": 7}},
    }));
    round_trip::<Toolset>(
        json!({"id": "s", "name": "n", "tools": {"a": ["x"]}, "deleted": true, "details": {"k": 1}}),
    );
    round_trip::<AccessGroup>(
        json!({"id": "g", "name": "n", "servers": ["a"], "tools": {"a": ["x"]}, "deleted": true}),
    );
}

#[test]
fn a_malformed_grant_is_an_error_and_not_an_empty_one() {
    for grant in [json!({"mcp_servers": "a"}), json!({"mcp_tool_permissions": {"a": "add"}})] {
        assert!(serde_json::from_value::<Grant>(grant).is_err());
    }
    assert!(serde_json::from_value::<Principal>(json!({"alias": "no id"})).is_err());
}

#[test]
fn identifiers_are_checked() {
    let digest = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
    assert_eq!(KeyHash::of("abc").to_string(), digest);
    assert_eq!(digest.parse(), Ok(KeyHash::of("abc")));
    assert!(digest[2..].parse::<KeyHash>().is_err());

    assert!(TenantId::new("default").unwrap().is_default());
    assert!(TenantId::new("acme-2_eu").is_ok());
    for name in ["", "..", "a/b", "-a", "Acme", "é", &"a".repeat(65)] {
        assert!(serde_json::from_value::<TenantId>(json!(name)).is_err(), "{name}");
    }
}

#[test]
fn lookups_follow_edits() {
    fn aliases<'a>(found: impl Iterator<Item = &'a Arc<Principal>>) -> Vec<&'a str> {
        found.map(|principal| principal.alias.as_deref().unwrap()).collect()
    }
    let mut snapshot = Snapshot::new();
    let team = |id: &str| PrincipalId::Team(id.into());
    let fields = json!({"alias": "one", "organization": "o", "members": {"u": "user"}});
    snapshot.put_principal(principal(json!({"team": "t"}), fields));
    let grant = json!({"mcp_toolsets": ["s"]});
    snapshot.put_principal(key("sk-own", json!({"alias": "one", "team": "t", "grant": grant})));
    snapshot.put_principal(key("sk-other", json!({"alias": "two", "team": "t2", "access_groups": ["g"]})));
    assert_eq!(snapshot.key_by_alias("one").unwrap().id, own_id());
    assert_eq!(aliases(snapshot.owned_by(&team("t"))), ["one"]);
    assert_eq!(aliases(snapshot.owned_by(&PrincipalId::Organization("o".into()))), ["one"]);
    assert_eq!(aliases(snapshot.memberships("u")), ["one"]);
    assert_eq!(aliases(snapshot.with_toolset("s")), ["one"]);
    assert_eq!(aliases(snapshot.with_access_group("g")), ["two"]);
    assert_eq!(aliases(snapshot.principals_from(team(""))), ["one"]);

    snapshot.put_principal(key("sk-own", json!({"alias": "moved", "team": "t2"})));
    snapshot.remove_principal(&PrincipalId::Key(KeyHash::of("sk-other")));
    assert_eq!(snapshot.key_by_alias("one"), None);
    assert_eq!(snapshot.owned_by(&team("t")).count() + snapshot.with_toolset("s").count(), 0);
    assert_eq!(aliases(snapshot.owned_by(&team("t2"))), ["moved"]);
}
