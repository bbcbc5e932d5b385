//! Nobody raises their own rights.

use serde_json::{Value, json};
use toolyard_policy::*;

use crate::fixture::*;

fn issue(members: Value, new: Value) -> Result<(), Excess> {
    Yard::of(members).standing(&own()).may_issue(&key("sk-new", new))
}

fn beyond(field: &'static str) -> Result<(), Excess> {
    Err(Excess::Field(field))
}

#[test]
fn a_new_key_stays_within_its_makers_servers_and_tools() {
    assert_eq!(issue(json!({"key": has("a b")}), has("id-a")), Ok(()));
    assert_eq!(issue(json!({"key": has("a")}), lists("add")), Ok(()));
    assert_eq!(issue(json!({"key": has("a")}), has("a c")), Err(Excess::Server("c".into())));
    assert_eq!(issue(json!({"key": has("a")}), has("future")), Err(Excess::Server("future".into())));
    assert_eq!(issue(json!({"key": has("no-mcp-servers")}), json!({})), Err(Excess::Server("open".into())));
    let with_resources = json!({"grant": {"mcp_tool_permissions": {"a": ["add"]}, "mcp_resources": true}});
    for wider in [has("a"), lists("*"), lists("add fail"), with_resources] {
        assert_eq!(issue(json!({"key": lists("add")}), wider), Err(Excess::Tools("alpha".into())));
    }
    assert_eq!(issue(json!({"key": {"role": "proxy_admin"}}), has("future")), Ok(()));
}

#[test]
fn what_could_grow_later_must_be_the_makers_own() {
    let label = json!({"grant": {"mcp_access_groups": ["dev"]}});
    let maker = json!({"key": has("a b c")});
    assert_eq!(issue(json!({"key": label}), label.clone()), Ok(()));
    assert_eq!(issue(maker.clone(), label), beyond("mcp_access_groups"));
    assert_eq!(issue(maker.clone(), json!({"grant": {"mcp_toolsets": ["adders"]}})), beyond("mcp_toolsets"));
    assert_eq!(issue(maker, json!({"access_groups": ["has-c"]})), beyond("access_group_ids"));
    assert_eq!(
        issue(json!({"key": has("a"), "team": has("a")}), json!({"team": "team"})),
        beyond("object_permission")
    );
    assert_eq!(
        issue(json!({"key": {"grant": {"blocked_tools": ["x"]}}}), json!({})),
        beyond("blocked_tools")
    );
    let capped_for_now = json!({"key": lists("add"), "team": has("b")});
    let new = json!({"team": "team", "grant": {"mcp_servers": ["a"]}});
    assert_eq!(issue(capped_for_now, new), Err(Excess::Tools("alpha".into())));
}

#[test]
fn limits_expiry_routes_and_roles_can_only_tighten() {
    let limits = |limits| json!({"limits": limits});
    let budget = |seconds| limits(json!({"budget": 5.0, "budget_period_seconds": seconds}));
    let expires = |year| json!({"expires": format!("{year}-01-01T00:00:00Z")});
    let routes = |routes| json!({"allowed_routes": routes});
    let rows = [
        ("rpm_limit", limits(json!({"rpm": 5})), limits(json!({"rpm": 6}))),
        ("max_parallel_requests", limits(json!({"parallel": 1})), limits(json!({"parallel": 2}))),
        ("mcp_rpm_limit", limits(json!({"server_rpm": {"a": 1}})), limits(json!({"server_rpm": {"b": 1}}))),
        ("max_budget", limits(json!({"budget": 5.0})), budget(86_400)),
        ("max_budget", budget(86_400), budget(60)),
        ("duration", expires(2040), expires(2041)),
        ("allowed_routes", routes(json!(["/key"])), routes(json!(["/key", "/mcp"]))),
        ("key_type", json!({"key_type": "management"}), json!({"key_type": "llm_api"})),
        ("user_role", json!({"role": "internal_user_viewer"}), json!({"role": "proxy_admin_viewer"})),
    ];
    for (field, tight, loose) in rows {
        assert_eq!(issue(json!({"key": tight}), tight.clone()), Ok(()), "{field}");
        assert_eq!(issue(json!({}), tight.clone()), Ok(()), "{field}");
        assert_eq!(issue(json!({"key": tight}), loose), beyond(field));
        assert_eq!(issue(json!({"key": tight}), json!({})), beyond(field));
    }
    assert_eq!(issue(json!({"team": limits(json!({"rpm": 5}))}), json!({"team": "team"})), Ok(()));
}

#[test]
fn a_new_key_keeps_its_makers_owners() {
    assert_eq!(issue(json!({"team": {}}), json!({})), beyond("team_id"));
    assert_eq!(issue(json!({}), json!({"team": "gone"})), beyond("team_id"));
    assert_eq!(issue(json!({"organization": {}}), json!({})), beyond("organization_id"));
    assert_eq!(issue(json!({"user": {}}), json!({"user": "other"})), beyond("user_id"));

    let team =
        |role| json!({"user": {}, "team": {"members": {"user": role, "other": "user", "boss": "user"}}});
    let for_user = |user| json!({"team": "team", "user": user});
    assert_eq!(issue(team("admin"), for_user("other")), beyond("user_id"));
    assert_eq!(issue(team("admin"), json!({"team": "team"})), beyond("user_id"));
    assert_eq!(issue(team("admin"), for_user("user")), Ok(()));
    assert_eq!(issue(team("admin"), for_user("stranger")), beyond("user_id"));
    assert_eq!(issue(team("user"), for_user("other")), beyond("user_id"));

    let mut yard = Yard::of(team("admin"));
    yard.0.put_principal(principal(json!({"user": "boss"}), json!({"role": "proxy_admin"})));
    yard.0.put_principal(principal(json!({"organization": "rich"}), json!({})));
    let issue = |new: &Principal| yard.standing(&own()).may_issue(new);
    assert_eq!(issue(&key("sk-new", for_user("boss"))), beyond("user_id"));
    assert_eq!(
        issue(&key("sk-new", json!({"team": "team", "user": "user", "organization": "rich"}))),
        beyond("organization_id")
    );
    assert_eq!(issue(&principal(json!({"team": "new"}), json!({}))), beyond("kind of principal"));
}

#[test]
fn only_an_admin_widens_what_exists() {
    let (yard, caller, admin) = (Yard::of(json!({"key": has("a b c")})), own(), master());
    let change = |old: Principal, new: Principal| {
        assert_eq!(yard.standing(&admin).may_change(&old, &new), Ok(()));
        yard.standing(&caller).may_change(&old, &new)
    };
    let other = |fields| key("sk-other", fields);
    assert_eq!(change(other(has("a b")), other(has("a"))), Ok(()));
    assert_eq!(change(other(has("a")), other(has("a b"))), Err(Excess::Server("b".into())));
    assert_eq!(change(other(json!({})), other(json!({"blocked": true}))), Ok(()));
    assert_eq!(change(other(json!({"blocked": true})), other(json!({}))), beyond("blocked"));
    assert_eq!(change(other(json!({"user": "capped"})), other(json!({}))), beyond("user_id"));
    assert_eq!(change(other(json!({"role": "internal_user"})), other(json!({}))), beyond("role"));

    let team = |fields| principal(json!({"team": "team"}), fields);
    assert_eq!(change(team(has("a")), team(has(""))), beyond("object_permission"));
    assert_eq!(change(team(json!({"limits": {"rpm": 1}})), team(json!({}))), beyond("rpm_limit"));
    assert_eq!(change(team(json!({})), team(json!({"alias": "new", "limits": {"rpm": 1}}))), Ok(()));
    let user = |role| principal(json!({"user": "user"}), json!({"role": role}));
    assert_eq!(change(user("internal_user"), user("proxy_admin")), beyond("user_role"));
}

#[test]
fn a_team_gives_its_own_servers_and_the_open_ones() {
    let yard = Yard::of(json!({"team": has("a")}));
    let names = |team| yard.0.team_servers(team).iter().map(|server| server.name.clone()).collect::<Vec<_>>();
    assert_eq!(names("team"), ["a", "open"]);
    assert!(names("gone").is_empty());

    let within = |grant| yard.0.within_team(&key("sk-new", json!({"team": "team", "grant": grant})));
    assert_eq!(within(json!({"mcp_servers": ["id-a", "open", "gone"]})), Ok(()));
    assert_eq!(within(json!({"mcp_access_groups": ["dev"]})), Err(Excess::OutsideTeam("b".into())));
    assert_eq!(within(json!({"mcp_toolsets": ["adders"]})), Err(Excess::OutsideTeam("b".into())));
    assert_eq!(yard.0.within_team(&key("sk-new", has("a b c"))), Ok(()));
}

#[test]
fn pinning_turns_names_into_ids_and_keeps_unknown_ones() {
    let grant = json!({"mcp_servers": ["gone", "alpha"], "mcp_tool_permissions": {"a": ["x"], "alpha": ["y"], "b": null}});
    let pinned =
        json!({"mcp_servers": ["gone", "id-a"], "mcp_tool_permissions": {"id-a": ["x", "y"], "id-b": null}});
    assert_eq!(Yard::new().0.pinned(&parse(grant)), parse(pinned));
}
