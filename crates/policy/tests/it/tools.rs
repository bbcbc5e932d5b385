//! Which tools, arguments, prompts and resources a caller has on a server that it reaches.

use serde_json::{Value, json};
use toolyard_policy::*;

use crate::fixture::*;

const ALL: &str = "add multiply fail";

#[track_caller]
fn check(members: Value, expected: &str) {
    assert_eq!(Yard::of(members).tools(&for_end_user(), "a"), expected);
}

#[track_caller]
fn check_server(edit: impl FnOnce(&mut ServerRules), expected: &str) {
    let mut yard = Yard::new();
    yard.edit_server("a", edit);
    assert_eq!(yard.tools(&master(), "a"), expected);
    assert_eq!(yard.permit(&master(), "a").unwrap().all_tools(), expected == ALL);
}

#[test]
fn absent_null_and_empty_tool_permissions_differ() {
    let with = |lists| json!({"key": {"grant": {"mcp_servers": ["a"], "mcp_tool_permissions": lists}}});
    check(with(json!(null)), ALL);
    check(with(json!({})), ALL);
    check(with(json!({"b": ["add"]})), ALL);
    check(with(json!({"a": null})), ALL);
    check(with(json!({"a": []})), "");
    check(with(json!({"a": ["*"]})), ALL);
    check(with(json!({"id-a": ["fail"], "alpha": ["add"]})), "add fail");
}

#[test]
fn lists_add_up_within_a_principal_and_intersect_between_them() {
    let both = json!({"grant": {"mcp_tool_permissions": {"a": ["fail"]}, "mcp_toolsets": ["adders"]}});
    check(json!({"key": both}), "add fail");
    for kind in ["team", "user", "organization", "end_user"] {
        check(json!({"key": both, kind: lists("add multiply")}), "add");
        check(json!({"key": both, kind: has("a")}), "add fail");
    }
    assert_eq!(Yard::of(json!({"key": {"access_groups": ["c-add"]}})).tools(&own(), "c"), "add");
}

#[test]
fn blocked_tools_win_over_any_list() {
    let blocking = |entry| json!({"grant": {"mcp_tool_permissions": {"a": ["*"]}, "blocked_tools": [entry]}});
    for entry in ["fail", "a-fail", "alpha/fail", "id-a-fail"] {
        check(json!({"key": blocking(entry)}), "add multiply");
        check(json!({"key": lists("add fail"), "team": blocking(entry)}), "add");
    }
    check(json!({"key": blocking("b-fail")}), ALL);
}

#[test]
fn deleting_a_toolset_never_widens() {
    let mut yard =
        Yard::of(json!({"key": {"grant": {"mcp_servers": ["a", "c"], "mcp_toolsets": ["adders"]}}}));
    assert_eq!(yard.tools(&own(), "a"), "add");

    let mut toolset = Toolset::clone(yard.0.toolset("adders").unwrap());
    toolset.deleted = true;
    yard.0.put_toolset(toolset);
    assert_eq!(yard.servers(&own()), "a c open");
    assert_eq!([yard.tools(&own(), "a"), yard.tools(&own(), "c")], ["", ALL]);
    assert_eq!(yard.0.named("sums"), None);

    yard.0.remove_toolset("adders");
    assert_eq!(yard.permit(&own(), "a").unwrap().tool("add"), Err(Denial::BrokenGrant(own_id())));
}

#[test]
fn a_servers_filters_bind_the_master_key_too() {
    check_server(|_| {}, ALL);
    check_server(|server| server.allowed_tools = ["multiply", "alpha-add"].into(), "add multiply");
    check_server(|server| server.tool_allowlist_enforced = true, "");
    check_server(|server| server.disallowed_tools = ["a-fail"].into(), "add multiply");
    check_server(
        |server| (server.allowed_tools, server.disallowed_tools) = (["add", "fail"].into(), ["fail"].into()),
        "add",
    );
    check_server(|server| server.exclude = ["*l*"].into(), "add");
    check_server(|server| server.include = Some(Names::default()), "");
    check_server(|server| (server.include, server.exclude) = (Some(["a*"].into()), ["add"].into()), "add");
}

#[test]
fn filters_are_shell_globs() {
    let rows = [
        ("get_*", "get_", true),
        ("get_*", "Get_x", false),
        ("*_x*y", "a_x_xzy", true),
        ("*_x*y", "a_x_xzyz", false),
        ("**", "", true),
        ("?", "é", true),
        ("?", "", false),
        ("v[0-9a]", "v7", true),
        ("v[0-9a]", "v-", false),
        ("v[!0-9]", "v7", false),
        ("v[!0-9]", "vx", true),
        ("[]a]", "]", true),
        ("[a-]", "-", true),
        ("a[*", "a[b", true),
        ("list[0]", "list[0]", true),
        (&"*a".repeat(40), &format!("{}b", "a".repeat(200)), false),
    ];
    for (pattern, tool, expected) in rows {
        let mut server = ServerRules::new("id", "name");
        server.include = Some([pattern].into());
        assert_eq!(server.offers(tool).is_ok(), expected, "{pattern} on {tool}");
    }
}

#[test]
fn allowed_params_limit_top_level_arguments() {
    let (mut yard, caller) = (Yard::new(), master());
    yard.edit_server("a", |server| {
        server.allowed_params = parse(json!({"add": ["y", "x"], "alpha-fail": []}))
    });
    let permit = yard.permit(&caller, "a").unwrap();
    let call = |tool, names: &str| permit.arguments(tool, names.split_whitespace());
    assert_eq!(call("add", "x y"), Ok(()));
    assert_eq!(call("add", "x z"), Err(Denial::Argument { name: "z".into() }));
    assert_eq!(call("fail", ""), Ok(()));
    assert!(call("fail", "x").unwrap_err().to_string().contains("not allowed"));
    assert_eq!(call("multiply", "anything"), Ok(()));
    assert_eq!(TOOLS.map(|tool| permit.restricts_arguments(tool)), [true, false, true]);
}

#[test]
fn listing_tools_withholds_prompts_and_resources() {
    let extras = |yard: &Yard, caller| {
        let permit = yard.permit(&caller, "a").unwrap();
        [permit.prompts().is_ok(), permit.resources().is_ok()]
    };
    let keeps = json!({"grant": {"mcp_tool_permissions": {"a": ["add"]}, "mcp_resources": true}});
    assert_eq!(extras(&Yard::of(json!({"key": has("a")})), own()), [true; 2]);
    assert_eq!(extras(&Yard::of(json!({"key": lists("add")})), own()), [false; 2]);
    assert_eq!(extras(&Yard::of(json!({"key": keeps})), own()), [true; 2]);
    assert_eq!(extras(&Yard::of(json!({"key": keeps, "team": lists("add")})), own()), [false; 2]);

    let mut yard = Yard::new();
    assert_eq!(extras(&yard, scoped(master(), Scope::Toolset("sums".into()))), [false; 2]);
    yard.edit_server("a", |server| server.prompts = false);
    assert_eq!(extras(&yard, master()), [false, true]);
}

#[test]
fn a_toolset_in_the_scope_selects_its_tools() {
    let yard = Yard::new();
    assert_eq!(yard.tools(&scoped(master(), Scope::Toolset("adders".into())), "a"), "add");
    let caller = scoped(master(), Scope::of_list("sums,b"));
    assert_eq!([yard.tools(&caller, "a"), yard.tools(&caller, "b")], ["add", ALL]);
}
