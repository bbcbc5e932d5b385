//! Which callers are accepted, and which servers they reach.

use jiff::SignedDuration;
use serde_json::{Value, json};
use toolyard_policy::*;

use crate::fixture::*;

#[track_caller]
fn check(members: Value, expected: &str) {
    assert_eq!(Yard::of(members).servers(&for_end_user()), expected);
}

#[test]
fn a_key_alone_reaches_what_it_names_and_the_open_servers() {
    check(json!({}), "open");
    check(json!({"key": {"grant": {"mcp_servers": null}}}), "open");
    check(json!({"key": has("")}), "open");
    check(json!({"key": has("alpha id-b c")}), "a b c open");
    check(json!({"key": has("a")}), "a open");
    check(json!({"key": {"grant": {"mcp_access_groups": ["dev"]}}}), "a b open");
    check(json!({"key": {"grant": {"mcp_toolsets": ["adders"]}}}), "a b open");
    check(json!({"key": lists("")}), "a open");
    check(json!({"key": has("a no-mcp-servers")}), "");
    check(json!({"key": has("all-proxy-mcpservers all-team-mcpservers")}), "open");
}

#[test]
fn a_team_is_inherited_or_caps() {
    check(json!({"team": has("a b")}), "a b open");
    check(json!({"team": has("a b"), "key": has("")}), "a b open");
    check(json!({"team": has("a b"), "key": has("b c")}), "b open");
    check(json!({"team": has(""), "key": has("c")}), "c open");
    check(json!({"team": has("a b"), "key": has("all-team-mcpservers")}), "a b open");
    check(json!({"team": has("all-proxy-mcpservers")}), "a b c open");
    check(json!({"team": has("all-proxy-mcpservers"), "key": has("c")}), "c open");
    check(json!({"team": {"access_groups": ["has-c"]}}), "c open");
    check(json!({"team": has("a"), "key": {"access_groups": ["has-c"]}}), "a c open");
}

#[test]
fn users_and_end_users_only_cap() {
    for kind in ["user", "end_user"] {
        check(json!({kind: has("a")}), "open");
        check(json!({kind: has(""), "key": has("a b")}), "a b open");
        check(json!({kind: has("b c"), "key": has("a b")}), "b open");
        check(json!({kind: has("a"), "key": {"access_groups": ["has-c"]}}), "open");
    }
}

#[test]
fn an_organization_grants_only_where_nobody_else_has_a_set() {
    check(json!({"organization": has("a b")}), "a b open");
    check(json!({"organization": has("a b"), "key": has("b c")}), "b open");
    check(json!({"organization": has("a b"), "team": has("c")}), "open");
    check(json!({"organization": has("a b"), "user": has("a")}), "open");

    let mut yard = Yard::of(json!({"organization": has("a b"), "team": {"organization": "parent"}}));
    yard.0.put_principal(principal(json!({"organization": "parent"}), has("b c")));
    assert_eq!(yard.servers(&own()), "b open");
}

#[test]
fn an_admins_key_reaches_everything_until_a_grant_says_otherwise() {
    let admin = json!({"role": "proxy_admin"});
    check(json!({"user": admin, "team": has("a")}), "a b c open");
    check(json!({"key": admin}), "a b c open");
    check(json!({"user": admin, "key": has("")}), "open");
    check(json!({"user": {"role": "proxy_admin", "grant": {"mcp_servers": ["a"]}}}), "open");
    check(json!({"user": {"role": "proxy_admin_viewer"}}), "open");
    assert_eq!(Yard::new().servers(&master()), "a b c open");
}

#[test]
fn the_tenants_switches_narrow() {
    let rules = json!({"require_key_mcp_access_defined": true});
    check(json!({"rules": rules, "team": has("a b")}), "open");
    check(json!({"rules": rules, "team": has("a b"), "key": has("a")}), "a open");

    let rules = json!({"require_end_user_mcp_access_defined": true});
    check(json!({"rules": rules, "key": has("a")}), "open");
    check(json!({"rules": rules, "organization": has("a")}), "open");
    check(json!({"rules": rules, "key": has("a"), "end_user": has("a")}), "a open");
    assert_eq!(Yard::of(json!({"rules": rules, "key": has("a")})).servers(&own()), "a open");

    let rules = json!({"mcp_allow_all_keys_respects_mcp_scope": true});
    check(json!({"rules": rules}), "open");
    check(json!({"rules": rules, "key": has("a")}), "a");
}

#[test]
fn a_set_that_resolves_to_nothing_grants_nothing() {
    let sets = [
        has("gone"),
        json!({"grant": {"mcp_access_groups": ["gone"]}}),
        json!({"grant": {"mcp_toolsets": ["gone"]}}),
        json!({"grant": {"mcp_tool_permissions": {"gone": ["add"]}}}),
    ];
    for nothing in sets {
        check(json!({"key": nothing, "team": has("a")}), "open");
        check(json!({"key": nothing, "organization": has("a")}), "open");
        for kind in ["team", "user", "organization", "end_user"] {
            check(json!({kind: nothing, "key": has("a")}), "open");
        }
    }
    check(json!({"team": {"access_groups": ["gone"]}, "key": has("a")}), "open");
}

#[test]
fn deleting_a_teams_only_server_does_not_lift_its_cap_or_touch_older_snapshots() {
    let mut yard = Yard::of(json!({"team": has("a"), "key": has("a b")}));
    let before = Yard(yard.0.clone());
    yard.0.remove_server(&"id-a".into());
    assert_eq!(yard.servers(&own()), "open");
    assert_eq!(before.servers(&own()), "a open");
}

#[test]
fn a_name_that_is_another_servers_id_means_that_server() {
    let mut yard = Yard::of(json!({"key": has("id-a")}));
    yard.edit_server("c", |server| server.alias = Some("id-a".into()));
    assert_eq!(yard.servers(&own()), "a open");
    assert_eq!(yard.servers(&scoped(master(), Scope::of_list("id-a"))), "a");
}

#[test]
fn a_denial_names_whose_rule_decided() {
    let yard = Yard::of(json!({"key": has("a b"), "team": has("a c"), "user": has("b c")}));
    let denial = |name| yard.permit(&own(), name).unwrap_err();
    assert_eq!(denial("a"), Denial::ServerNotGranted(PrincipalId::User("user".into())));
    assert_eq!(denial("b").to_string(), "This server is not allowed: it is not granted to team `team`");
    assert_eq!(denial("c").principal(), Some(&own_id()));
    assert_eq!(denial("gone"), Denial::UnknownServer);
}

#[test]
fn a_missing_blocked_or_expired_principal_refuses_the_key() {
    let refusal = |members| Yard::of(members).0.standing(&for_end_user(), NOW).err();
    for kind in ["key", "team", "user", "organization", "end_user"] {
        let id = if kind == "key" { own_id() } else { parse(json!({kind: kind})) };
        assert_eq!(refusal(json!({kind: {"blocked": true}})), Some(Denial::Blocked(id.clone())));
        assert_eq!(refusal(json!({kind: {"expires": NOW}})), Some(Denial::Expired(id)));
        assert_eq!(refusal(json!({kind: {"expires": NOW + SignedDuration::from_secs(1)}})), None);
    }
    let missing = Some(Denial::Missing(PrincipalId::Organization("gone".into())));
    assert_eq!(refusal(json!({"team": {"organization": "gone"}})), missing);
    assert_eq!(refusal(json!({"key": {"organization": "gone"}})), missing);
    assert_eq!(
        refusal(json!({"key": {"team": "gone"}})),
        Some(Denial::Missing(PrincipalId::Team("gone".into())))
    );
    assert_eq!(refusal(json!({"key": {"user": "unregistered"}})), None);
    assert_eq!(Yard::new().0.standing(&own(), NOW).err(), Some(Denial::UnknownKey));
}

#[test]
fn a_regenerated_keys_old_secret_acts_as_the_new_key_for_its_grace_period() {
    let end = NOW + SignedDuration::from_secs(60);
    let mut yard =
        Yard::of(json!({"key": {"previous_key": {"hash": KeyHash::of("sk-old"), "expires": end}}}));
    let old = caller_with("sk-old");
    assert_eq!(yard.standing(&old).key().unwrap().id, own_id());
    assert!(matches!(yard.0.standing(&old, end), Err(Denial::Expired(_))));
    yard.0.remove_principal(&own_id());
    assert_eq!(yard.0.standing(&old, NOW).err(), Some(Denial::UnknownKey));
}

#[test]
fn a_private_server_is_for_internal_callers_only() {
    let mut yard = Yard::new();
    yard.edit_server("a", |server| server.available_on_public_internet = false);
    let mut caller = master();
    assert_eq!(yard.permit(&caller, "a").err(), Some(Denial::PrivateServer));
    assert_eq!(yard.servers(&caller), "b c open");
    caller.internal = true;
    assert_eq!(yard.servers(&caller), "a b c open");
}

#[test]
fn a_scope_narrows_in_any_case_and_never_adds() {
    let yard = Yard::of(json!({"key": has("a c")}));
    let rows = [
        ("ALPHA", "a"),
        ("id-c, Open", "c open"),
        ("DEV", "a"),
        ("sums", "a"),
        ("b", ""),
        ("x,c", "c"),
        ("", ""),
    ];
    for (list, expected) in rows {
        assert_eq!(yard.servers(&scoped(own(), Scope::of_list(list))), expected, "{list}");
    }
    assert_eq!(yard.servers(&scoped(own(), Scope::Server("id-c".into()))), "c");
    assert_eq!(yard.servers(&scoped(own(), Scope::Toolset("gone".into()))), "");
}

#[test]
fn a_server_wins_a_name_over_a_label_and_a_label_over_a_toolset() {
    let mut yard = Yard::new();
    assert!(matches!(yard.0.named("SUMS"), Some(Named::Toolset(_))));
    yard.edit_server("c", |server| server.labels = ["sums"].into());
    assert_eq!(yard.0.named("SUMS"), Some(Named::Label));
    yard.edit_server("open", |server| server.alias = Some("Sums".into()));
    assert!(matches!(yard.0.named("SUMS"), Some(Named::Server(_))));
    assert_eq!(yard.servers(&scoped(master(), Scope::of_list("SUMS"))), "open");
    assert_eq!(yard.0.named(&"é".repeat(200)), None);
}

#[test]
fn management_shows_grants_or_everything_by_mode() {
    let visible = |members| {
        let (yard, caller) = (Yard::of(members), own());
        let servers = yard.standing(&caller).visible_servers();
        servers.iter().map(|server| server.name.as_str()).collect::<Vec<_>>().join(" ")
    };
    let limited = json!({"grant": {"mcp_servers": ["b"]}, "allowed_routes": ["/v1/mcp/server"]});
    let view_all = json!({"view_all": true});
    assert_eq!(visible(json!({"key": has("b")})), "b open");
    assert_eq!(visible(json!({"key": has("b"), "rules": view_all})), "a b c open");
    assert_eq!(visible(json!({"key": limited})), "b open");
    assert_eq!(visible(json!({"key": limited, "rules": view_all})), "b open");
    assert_eq!(visible(json!({"user": {"role": "proxy_admin_viewer"}})), "a b c open");
    check(json!({"key": has("b"), "rules": view_all}), "b open");

    let sees_toolset = |members| Yard::of(members).standing(&own()).sees_toolset("adders");
    assert!(sees_toolset(json!({"team": {"grant": {"mcp_toolsets": ["adders"]}}})));
    assert!(!sees_toolset(json!({"key": has("a b")})));
}
