//! Which routes a caller may use.

use serde_json::{Value, json};
use toolyard_policy::*;

use crate::fixture::*;

const CALLS: &[&str] = &[
    "POST /mcp",
    "DELETE /mcp/",
    "POST /git/mcp",
    "POST /mcp/git",
    "POST /toolset/sums/mcp",
    "POST /servers/git/mcp",
    "GET /sse",
    "POST /mcp/sse/messages",
    "POST /mcp-rest/tools/call",
    "GET /v1/mcp/tools",
];
const DISCOVERY: &[&str] = &["GET /v1/mcp/server", "GET /v1/mcp/server/health", "GET /v1/mcp/server/mcp"];
const SERVER_READS: &[&str] = &["GET /v1/mcp/sessions", "GET /v1/mcp/server/id/pin"];
const SERVER_WRITES: &[&str] =
    &["POST /v1/mcp/server", "DELETE /v1/mcp/server/mcp", "POST /mcp-rest/test/connection"];
const READS: &[&str] = &["GET /key/info", "GET /spend/logs", "GET /v1/audit", "GET /v1/status"];
const WRITES: &[&str] = &["POST /key/generate", "POST /key/mcp/regenerate", "POST /v1/reload"];
const UNGROUPED: &[&str] = &["POST /v1/unheard-of"];
const EVERY: &[&[&str]] = &[CALLS, DISCOVERY, SERVER_READS, SERVER_WRITES, READS, WRITES, UNGROUPED];

#[track_caller]
fn check_caller(yard: &Yard, caller: &Caller, expected: &[&[&str]]) {
    for route in EVERY.concat() {
        let (method, path) = route.split_once(' ').unwrap();
        assert_eq!(
            yard.standing(caller).route(method, path).is_ok(),
            expected.concat().contains(&route),
            "{route}"
        );
    }
}

#[track_caller]
fn check(key: Value, expected: &[&[&str]]) {
    check_caller(&Yard::of(json!({"key": key})), &own(), expected);
}

#[test]
fn groups_cover_their_routes() {
    let group = |name| json!({"allowed_routes": [name]});
    check(json!({"allowed_routes": null}), EVERY);
    check(json!({"allowed_routes": []}), EVERY);
    check(group("mcp_inference_routes"), &[CALLS]);
    check(group("mcp_management_routes"), &[DISCOVERY, SERVER_READS, SERVER_WRITES]);
    check(group("mcp_routes"), &[CALLS, DISCOVERY, SERVER_READS, SERVER_WRITES]);
    check(group("llm_api_routes"), &[CALLS, DISCOVERY]);
    check(group("management_routes"), &[DISCOVERY, SERVER_READS, SERVER_WRITES, READS, WRITES]);
    check(group("info_routes"), &[DISCOVERY, SERVER_READS, READS]);
    check(group("openai_routes"), &[]);
    check(group(""), &[]);
}

#[test]
fn a_key_that_may_call_tools_may_connect_its_accounts() {
    for (group, may) in
        [("mcp_inference_routes", true), ("llm_api_routes", true), ("management_routes", false)]
    {
        let yard = Yard::of(json!({"key": {"allowed_routes": [group]}}));
        for path in ["/v1/accounts/git/login", "/v1/mcp/server/id/user-credential"] {
            assert_eq!(yard.standing(&own()).route("POST", path).is_ok(), may, "{group} {path}");
        }
    }
}

#[test]
fn a_key_type_limits_on_top_of_allowed_routes() {
    check(json!({"key_type": "llm_api"}), &[CALLS, DISCOVERY]);
    check(json!({"key_type": "management"}), &[DISCOVERY, SERVER_READS, SERVER_WRITES, READS, WRITES]);
    check(json!({"key_type": "read_only", "allowed_routes": ["mcp_routes"]}), &[DISCOVERY, SERVER_READS]);
}

#[test]
fn an_entry_matches_exactly_as_a_parent_or_by_wildcard() {
    let rows = [
        ("/key/info", "/key/info", true),
        ("/key", "/key/info", true),
        ("/key/", "/key/info", true),
        ("/key/info", "/key", false),
        ("/mcp", "/mcp-rest/tools/call", false),
        ("/mcp*", "/mcp-rest/tools/call", true),
        ("/mcp/*", "/mcp/", true),
        ("/*/mcp", "/git/mcp/", true),
        ("/*/mcp", "/git/mcp2", false),
    ];
    for (entry, path, expected) in rows {
        let yard = Yard::of(json!({"key": {"allowed_routes": [entry]}}));
        assert_eq!(yard.standing(&own()).route("GET", path).is_ok(), expected, "{entry} on {path}");
    }
}

#[test]
fn viewers_change_nothing_and_an_open_door_manages_nothing() {
    for role in ["proxy_admin_viewer", "internal_user_viewer"] {
        let yard = Yard::of(json!({"user": {"role": role}}));
        check_caller(&yard, &own(), &[CALLS, DISCOVERY, SERVER_READS, READS]);
        assert!(!yard.standing(&own()).is_admin());
    }
    let (yard, open) = (Yard::new(), Caller::new(TenantId::default(), Subject::Open));
    check_caller(&yard, &open, &[CALLS]);
    assert!(!yard.standing(&open).is_admin());
    assert_eq!(yard.servers(&open), "a b c open");
    check_caller(&yard, &master(), EVERY);
    assert!(yard.standing(&master()).is_admin());
}
