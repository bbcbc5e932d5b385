//! Every route, under every kind of caller. A route that the router has and [`ROUTES`] lacks fails the test.

use std::collections::BTreeSet;

use toolyard_testkit::Door;

use super::*;

/// The least that a caller must be.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum Needs {
    Nothing,
    AnyKey,
    Admin,
    Master,
}
use Needs::{Admin, AnyKey, Master, Nothing};

/// Who may use a route, the route, and a request that an admin can make of it, in this order. `$name` stands
/// for one of the tenant's things, and what follows `=` fills the path's placeholder.
#[rustfmt::skip]
const ROUTES: &[(Needs, &str, &str)] = &[
    (Nothing, "GET /health/readiness", ""),
    (Nothing, "GET /health/liveness", ""),
    (Nothing, "GET /health/liveliness", ""),
    (Nothing, "GET /mcp/enabled", ""),
    (AnyKey, "GET /mcp-rest/tools/list ?server_id=$server", ""),
    (AnyKey, "POST /mcp-rest/tools/call", r#"{"server_id": "$server", "name": "add", "arguments": {"a": 1, "b": 2}}"#),
    (AnyKey, "GET /v1/mcp/tools", ""),
    (AnyKey, "GET /v1/audit ?key=$key", ""),
    (AnyKey, "GET /spend/logs ?api_key=$key", ""),
    (AnyKey, "GET /spend/logs/v2 ?team_id=$team", ""),
    (AnyKey, "GET /v1/status", ""),
    (Admin, "GET /metrics", ""),
    (Nothing, "GET /openapi.json", ""),
    (Nothing, "GET /config.schema.json", ""),
    (Admin, "GET /v1/explain ?key=$key&tool=acmes_math-add", ""),
    (Admin, "POST /v1/reload", ""),
    (Nothing, "GET /health", ""),
    (Nothing, "GET /v1/health", ""),
    (AnyKey, "GET /v1/capabilities", ""),
    (AnyKey, "POST /v1/runs", r#"{"driver": "external"}"#),
    (AnyKey, "GET /v1/runs", ""),
    (AnyKey, "GET /v1/runs/{id} =$run", ""),
    (AnyKey, "GET /v1/runs/{id}/events =$run", ""),
    (AnyKey, "POST /v1/runs/{id}/steer =$run", r#"{"input": "be brief"}"#),
    (AnyKey, "POST /v1/runs/{id}/approval =$run", r#"{"choice": "deny"}"#),
    (AnyKey, "POST /v1/runs/{id}/stop =$run", ""),

    (AnyKey, "GET /v1/accounts", ""),
    (AnyKey, "POST /v1/accounts", r#"{"callback": "state=gone"}"#),
    (AnyKey, "GET /v1/accounts/{server} =$server", ""),
    (AnyKey, "DELETE /v1/accounts/{server} =$server", ""),
    (AnyKey, "POST /v1/accounts/{server}/login =$server", ""),
    (AnyKey, "GET /v1/mcp/user-credentials", ""),
    (AnyKey, "POST /v1/mcp/server/{id}/user-credential =$server", r#"{"credential": "key"}"#),
    (AnyKey, "DELETE /v1/mcp/server/{id}/user-credential =$server", ""),
    (AnyKey, "POST /v1/mcp/server/{id}/oauth-user-credential =$server", r#"{"access_token": "token"}"#),
    (AnyKey, "GET /v1/mcp/server/{id}/oauth-user-credential/status =$server", ""),
    (AnyKey, "DELETE /v1/mcp/server/{id}/oauth-user-credential =$server", ""),
    (AnyKey, "POST /v1/mcp/server/{id}/user-env-vars =$server", r#"{"values": {"NAME": "value"}}"#),
    (AnyKey, "GET /v1/mcp/server/{id}/user-env-vars =$server", ""),
    (AnyKey, "DELETE /v1/mcp/server/{id}/user-env-vars =$server", ""),
    (Nothing, "GET /oauth/client.json =gone", ""),

    (Admin, "POST /v1/mcp/server", r#"{"server_id": "spare", "alias": "spare", "url": "$url", "transport": "http"}"#),
    (Admin, "PUT /v1/mcp/server", r#"{"server_id": "$server", "description": "edited"}"#),
    (AnyKey, "GET /v1/mcp/server", ""),
    (AnyKey, "GET /v1/mcp/server/health ?server_ids=$server", ""),
    (Admin, "POST /v1/mcp/server/import", r#"{"mcpServers": {}}"#),
    (AnyKey, "GET /v1/mcp/server/{id} =$server", ""),
    (Admin, "POST /v1/mcp/server/{id}/reconnect =$server", ""),
    (Admin, "GET /v1/mcp/server/{id}/pin =$server", ""),
    (Admin, "POST /v1/mcp/server/{id}/pin =$server", ""),
    (Admin, "DELETE /v1/mcp/server/{id}/pin =$server", ""),
    (AnyKey, "GET /v1/mcp/access_groups", ""),
    (Admin, "POST /mcp-rest/test/connection", r#"{"server_id": "$server"}"#),
    (Admin, "POST /mcp-rest/test/tools/list", r#"{"server_id": "$server"}"#),
    (Admin, "GET /v1/mcp/sessions", ""),
    (Admin, "DELETE /v1/mcp/sessions ?user_id=$user", ""),
    (Admin, "POST /v1/mcp/toolset", r#"{"toolset_name": "spare"}"#),
    (Admin, "PUT /v1/mcp/toolset", r#"{"toolset_id": "$toolset", "description": "edited"}"#),
    (AnyKey, "GET /v1/mcp/toolset", ""),
    (Admin, "GET /v1/mcp/toolset/{id} =$toolset", ""),
    (Admin, "POST /v1/access_group", r#"{"access_group_name": "spare", "assigned_key_ids": ["$key"]}"#),
    (Admin, "GET /v1/access_group", ""),
    (Admin, "GET /v1/access_group/{id} =$group", ""),
    (Admin, "PUT /v1/access_group/{id} =$group", r#"{"description": "edited"}"#),

    (Admin, "POST /key/generate", r#"{"team_id": "$team"}"#),
    (Admin, "POST /key/update", r#"{"key": "$key", "rpm_limit": 1}"#),
    (Admin, "GET /key/info ?key=$key", ""),
    (AnyKey, "GET /key/list ?key_hash=$key", ""),
    (Admin, "POST /key/block", r#"{"key": "$key"}"#),
    (Admin, "POST /key/unblock", r#"{"key": "$key"}"#),
    (Admin, "POST /key/regenerate", r#"{"key": "$second"}"#),
    (Admin, "POST /key/{key}/regenerate =$third", ""),
    (Admin, "POST /team/new", r#"{"organization_id": "$organization"}"#),
    (Admin, "POST /team/update", r#"{"team_id": "$team", "rpm_limit": 1}"#),
    (Admin, "GET /team/info ?team_id=$team", ""),
    (AnyKey, "GET /team/list ?organization_id=$organization", ""),
    (Admin, "POST /team/block", r#"{"team_id": "$team"}"#),
    (Admin, "POST /team/unblock", r#"{"team_id": "$team"}"#),
    (Admin, "POST /team/member_add", r#"{"team_id": "$team", "member": {"user_id": "new"}}"#),
    (Admin, "POST /team/member_update", r#"{"team_id": "$team", "user_id": "new", "role": "admin"}"#),
    (Admin, "POST /team/member_delete", r#"{"team_id": "$team", "user_id": "new"}"#),
    (Admin, "POST /user/new", r#"{"teams": ["$team"]}"#),
    (Admin, "POST /user/update", r#"{"user_id": "$user", "rpm_limit": 1}"#),
    (Admin, "GET /user/info ?user_id=$user", ""),
    (AnyKey, "GET /user/list", ""),
    (Admin, "POST /organization/new", r#"{"organization_alias": "spare"}"#),
    (Admin, "PATCH /organization/update", r#"{"organization_id": "$organization", "rpm_limit": 1}"#),
    (Admin, "POST /organization/update", r#"{"organization_id": "$organization", "rpm_limit": 2}"#),
    (Admin, "GET /organization/info ?organization_id=$organization", ""),
    (AnyKey, "GET /organization/list", ""),
    (Admin, "POST /organization/member_add", r#"{"organization_id": "$organization", "member": {"user_id": "new"}}"#),
    (Admin, "PATCH /organization/member_update", r#"{"organization_id": "$organization", "user_id": "new", "role": "admin"}"#),
    (Admin, "DELETE /organization/member_delete", r#"{"organization_id": "$organization", "user_id": "new"}"#),
    (Admin, "POST /customer/new", r#"{"user_id": "first"}"#),
    (Admin, "POST /end_user/new", r#"{"user_id": "second"}"#),
    (Admin, "POST /customer/update", r#"{"user_id": "$customer", "alias": "one"}"#),
    (Admin, "POST /end_user/update", r#"{"user_id": "$customer", "alias": "two"}"#),
    (Admin, "GET /customer/info ?end_user_id=$customer", ""),
    (Admin, "GET /end_user/info ?end_user_id=$customer", ""),
    (Admin, "GET /customer/list", ""),
    (Admin, "GET /end_user/list", ""),

    (Admin, "POST /end_user/delete", r#"{"user_ids": ["second"]}"#),
    (Admin, "POST /customer/delete", r#"{"user_ids": ["$customer"]}"#),
    (Admin, "POST /key/delete", r#"{"keys": ["$key"]}"#),
    (Admin, "POST /user/delete", r#"{"user_ids": ["$user"]}"#),
    (Admin, "POST /team/delete", r#"{"team_ids": ["$team"]}"#),
    (Admin, "DELETE /organization/delete", r#"{"organization_ids": ["$organization"]}"#),
    (Admin, "DELETE /v1/access_group/{id} =$group", ""),
    (Admin, "DELETE /v1/mcp/toolset/{id} =$toolset", ""),
    (Admin, "DELETE /v1/mcp/server/{id} =$server", ""),

    (Admin, "GET /v1/approvals", ""),
    (Admin, "POST /v1/approvals/{id} =gone", r#"{"choice": "always"}"#),
    (Admin, "GET /v1/approvals/always", ""),
    (Admin, "DELETE /v1/approvals/always/{id} =gone", ""),
    (Nothing, "GET /.well-known/jwks.json", ""),
    (Nothing, "GET /.well-known/oauth-protected-resource", ""),
    (Nothing, "GET /.well-known/oauth-protected-resource/{*path} =mcp", ""),
    (Master, "POST /v1/assertions/rotate", ""),

    (Master, "POST /v1/tenants", r#"{"name": "$tenant-too"}"#),
    (Master, "GET /v1/tenants", ""),
    (Master, "GET /v1/tenants/{name} =$tenant", ""),
    (Master, "PATCH /v1/tenants/{name} =$tenant", r#"{"quotas": {"sessions": 5}}"#),
    (Master, "PUT /v1/tenants/{name} =$tenant", r#"{"quotas": {"sessions": 6}}"#),
    (Master, "POST /v1/tenants/{name}/suspend =$tenant", ""),
    (Master, "POST /v1/tenants/{name}/resume =$tenant", ""),
    (Master, "DELETE /v1/tenants/{name} =$tenant", ""),
];

/// The MCP endpoints. Each takes any key, with every method that the router gives it.
const ENDPOINTS: &[&str] = &[
    "/mcp",
    "/mcp/proxy",
    "/{name}/mcp",
    "/mcp/{name}",
    "/toolset/{name}/mcp",
    "/servers/{name}/mcp",
    "/mcp/proxy/sse",
    "/sse",
    "/mcp/sse",
    "/{name}/sse",
    "/{name}/mcp/sse",
    "/servers/{name}/sse",
    "/servers/{name}/mcp/sse",
    "/mcp/sse/messages",
];

/// Is in every value that belongs to the tenant under test, and in nothing that a stranger sends.
const MARKER: &str = "acmes_own";

type Names = Vec<(&'static str, String)>;

struct Case {
    needs: Needs,
    verb: String,
    pattern: &'static str,
    /// What follows the pattern in [`ROUTES`].
    rest: &'static str,
    body: &'static str,
}

fn cases() -> Vec<Case> {
    const LIST: &str = r#"{"jsonrpc": "2.0", "id": 1, "method": "tools/list"}"#;
    let endpoints = toolyard_http::routes().into_iter().filter(|(_, path, _)| ENDPOINTS.contains(path));
    let endpoints = endpoints.map(|(method, pattern, _)| {
        let rest = if pattern.starts_with("/toolset") { "=$bundle" } else { "=$alias" };
        Case {
            needs: AnyKey,
            verb: method.to_string(),
            pattern,
            rest,
            body: if method == "POST" { LIST } else { "" },
        }
    });
    let others = ROUTES.iter().map(|&(needs, route, body)| {
        let mut words = route.split(' ');
        let (verb, pattern) = (words.next().unwrap().to_owned(), words.next().unwrap());
        Case { needs, verb, pattern, rest: words.next().unwrap_or_default(), body }
    });
    endpoints.chain(others).collect()
}

impl Case {
    /// The status, and the body unless that is a stream which stays open.
    async fn send(&self, api: &Api, names: &Names) -> (u16, String) {
        self.send_with(api, names, "", &[]).await
    }

    async fn send_with(
        &self,
        api: &Api,
        names: &Names,
        query: &str,
        headers: &[(&str, &str)],
    ) -> (u16, String) {
        let mut path = match (self.pattern.split_once('{'), self.rest.strip_prefix('=')) {
            (Some((start, end)), Some(value)) => format!("{start}{value}{}", end.split_once('}').unwrap().1),
            (_, Some(_)) => self.pattern.to_owned(),
            _ => format!("{}{}", self.pattern, self.rest),
        };
        if !query.is_empty() {
            path = format!("{path}{}{query}", if path.contains('?') { '&' } else { '?' });
        }
        let fill =
            |text: &str| names.iter().fold(text.to_owned(), |text, (name, value)| text.replace(name, value));
        let mut request = api.request(&self.verb, &fill(&path)).json(fill(self.body));
        for (name, value) in headers {
            request = request.header(name, *value);
        }
        if api.key.is_empty() {
            request = request.without("authorization");
        }
        let response = request.header("accept", "application/json, text/event-stream").open().await;
        if response.head.is_event_stream() && self.verb == "GET" {
            return (response.head.status, String::new());
        }
        let response = response.finish().await;
        (response.status, response.body)
    }

    /// A viewer reads every run and changes none. Other keys do not see a run that is not theirs.
    fn refusal_about_runs(&self, is_viewer: bool) -> Option<u16> {
        match self.pattern.strip_prefix("/v1/runs")? {
            _ if is_viewer => (self.verb != "GET").then_some(403),
            rest => (!rest.is_empty()).then_some(404),
        }
    }

    /// An MCP endpoint may still want a session, or another method. The run has no agent, and asks nothing.
    /// Nothing has the id `gone`, no tenant has `jwt`, and the server takes no account.
    fn admits(&self, status: u16) -> bool {
        let needs_an_agent = matches!(self.pattern, "/v1/runs/{id}/steer" | "/v1/runs/{id}/approval");
        status < 300
            || (needs_an_agent && status == 409)
            || (self.verb == "POST"
                && ["accounts", "user-"].iter().any(|it| self.pattern.contains(it))
                && status == 400)
            || (ENDPOINTS.contains(&self.pattern) && matches!(status, 400 | 404 | 405))
            || (self.pattern.contains("oauth-protected-resource") && status == 404)
            || (self.rest == "=gone" && status == 404)
    }
}

/// Fills the tenant, and returns what `$name` stands for.
async fn furnish(admin: &Api, mock: &Mock) -> Names {
    let marked = json!({"metadata": {"of": MARKER}, "description": MARKER});
    let make = async |path, body| admin.post(path, with(body, marked.clone())).await.json();
    let server = admin
        .register("acmes_math", mock, with(marked.clone(), json!({"mcp_access_groups": [MARKER]})))
        .await;
    let tools = json!([{"server_id": server, "tool_name": "add"}]);
    let toolset = make("/v1/mcp/toolset", json!({"toolset_name": "acmes_sums", "tools": tools})).await;
    let group = make("/v1/access_group", json!({"access_group_name": MARKER})).await;
    let organization = make("/organization/new", json!({})).await;
    let team = make("/team/new", json!({"organization_id": organization["organization_id"]})).await;
    let user = make("/user/new", json!({"auto_create_key": false})).await;
    let customer = make("/customer/new", json!({"user_id": "acmes_customer"})).await;
    let run = make("/v1/runs", json!({"driver": "external", "session_id": MARKER})).await;
    let mut names = vec![
        ("$run", text(&run["run_id"])),
        ("$tenant", "acme".to_owned()),
        ("$alias", "acmes_math".to_owned()),
        ("$bundle", "acmes_sums".to_owned()),
        ("$toolset", text(&toolset["toolset_id"])),
        ("$group", text(&group["access_group_id"])),
        ("$organization", text(&organization["organization_id"])),
        ("$team", text(&team["team_id"])),
        ("$user", text(&user["user_id"])),
        ("$customer", text(&customer["user_id"])),
    ];
    for name in ["$key", "$second", "$third"] {
        let owners = json!({"user_id": user["user_id"], "team_id": team["team_id"], "key_alias": format!("{MARKER}{name}")});
        let key = admin.with(&text(&make("/key/generate", with(owners, granting(&[&server]))).await["key"]));
        key.rest_call(&server, "add", three_and_five()).await.expect(200);
        names.push((name, key.hash()));
    }
    names.extend([("$server", server), ("$url", mock.url())]);
    names
}

async fn changes_made(admin: &Api) -> Value {
    admin.read("/v1/audit?kind=management").await["total"].clone()
}

#[test]
fn the_table_has_every_route() {
    let listed: BTreeSet<_> =
        cases().into_iter().map(|case| (case.verb, case.pattern, case.needs != Nothing)).collect();
    let routed: BTreeSet<_> = toolyard_http::routes()
        .into_iter()
        .map(|(method, path, keyed)| (method.to_string(), path, keyed))
        .collect();
    let odd: Vec<_> = listed.symmetric_difference(&routed).collect();
    assert!(odd.is_empty(), "add these to ROUTES, with who may use them, or remove them: {odd:?}");
}

#[tokio::test]
async fn each_route_lets_in_exactly_whom_it_should() {
    let (site, mock) = (Site::sqlite().await, math());
    let master = site.master();
    let admin = master.tenant("acme").await;
    let names = furnish(&admin, &mock).await;
    let plain = admin.key_for(&["acmes_math"]).await;
    let owner = admin.key(with(granting(&["acmes_math"]), json!({"user_id": "somebody_else"}))).await;
    let limited = admin.key(json!({"role": "proxy_admin", "allowed_routes": ["/v1/status"]})).await;
    let viewer = admin.key(with(granting(&["acmes_math"]), json!({"role": "proxy_admin_viewer"}))).await;
    let before = changes_made(&admin).await;
    for case in cases() {
        let (route, open) = (format!("{} {}", case.verb, case.pattern), case.needs == Nothing);
        for (who, api, refusal) in [
            ("no key", &master.with(""), (!open).then_some(401)),
            ("an unknown key", &master.with("sk-unknown-0123456789"), (!open).then_some(401)),
            ("a plain key", &plain, (case.needs > AnyKey).then_some(403)),
            ("another user's key", &owner, (case.needs > AnyKey).then_some(403)),
            ("a route-limited key", &limited, (!open && case.pattern != "/v1/status").then_some(403)),
            (
                "a viewer",
                &viewer,
                (case.needs == Master || (case.needs == Admin && case.verb != "GET")).then_some(403),
            ),
        ] {
            let (status, body) = case.send(api, &names).await;
            let refusal = refusal.or(case.refusal_about_runs(api.key == viewer.key));
            let expected = refusal.map_or(case.admits(status), |refusal| status == refusal);
            assert!(expected, "{route} gave {who} {status}: {body}");
        }
    }
    assert_eq!(changes_made(&admin).await, before);

    for case in cases() {
        let (mut status, mut body) = case.send(&admin, &names).await;
        if case.needs == Master {
            assert_eq!(status, 403, "{} {}", case.verb, case.pattern);
            (status, body) = case.send(&master, &names).await;
        }
        assert!(case.admits(status), "{} {} gave an admin {status}: {body}", case.verb, case.pattern);
    }
}

#[tokio::test]
async fn to_another_tenants_admin_a_tenants_things_are_like_none_at_all() {
    let (site, mock, theirs) = (Site::sqlite().await, math(), math());
    let master = site.master();
    let admin = master.tenant("acme").await;
    let mut real = furnish(&admin, &mock).await;
    real.last_mut().unwrap().1 = theirs.url();
    let invent = |(name, value): &(&'static str, String)| match *name {
        "$url" => (*name, value.clone()),
        _ => (*name, value.chars().rev().collect()),
    };
    let invented: Names = real.iter().map(invent).collect();
    let (before, calls) = (changes_made(&admin).await, mock.requests("tools/call").len());
    let session = site.yards[0].dial(Door::LEGACY).key(&admin.key).connect().await;

    // Two strangers take the same steps, one with the tenant's ids and one with ids that nobody has.
    let (prying, guessing) = (master.tenant("first").await, master.tenant("second").await);
    for case in cases() {
        let route = format!("{} {}", case.verb, case.pattern);
        let (found, body) = case.send(&prying, &real).await;
        let (missed, other_body) = case.send(&guessing, &invented).await;
        assert_eq!(found, missed, "{route}: {body} against {other_body}");
        assert!(!body.contains(MARKER), "{route} gave {body}");
        if found >= 400 {
            let swap = |body: String, (real, invented): (&(_, String), &(_, String))| {
                body.replace(&invented.1, &real.1)
            };
            assert_eq!(body, real.iter().zip(&invented).rev().fold(other_body, swap), "{route}");
        }
        if case.needs != Nothing {
            let under_real = case.send(&prying.under("acme"), &real).await;
            assert_eq!(under_real.0, 401, "{route}");
            assert_eq!(under_real, case.send(&prying.under("nobody"), &real).await, "{route}");
        }
    }
    session.post(session.envelope("ping", json!({}))).key(&prying.key).send().await.expect(404);
    assert_eq!((changes_made(&admin).await, mock.requests("tools/call").len()), (before, calls));
    assert_eq!(session.tool_names().await, math_tools(&["acmes_math"]));
}

#[tokio::test]
async fn a_tenants_session_ids_and_cursors_show_another_tenants_admin_nothing() {
    let (site, mock, theirs) = (Site::sqlite().await, math(), math());
    let master = site.master();
    let admin = master.tenant("acme").await;
    let mut names = furnish(&admin, &mock).await;
    names.last_mut().unwrap().1 = theirs.url();
    let session = site.yards[0].dial(Door::LEGACY).key(&admin.key).connect().await;
    let id = session.session_id().unwrap();
    let mut stream = admin.request("GET", "/mcp/sse").header("accept", "text/event-stream").open().await;
    let endpoint = String::from_utf8_lossy(&stream.event().await.unwrap().data).into_owned();
    let older = text(&admin.read("/v1/audit?limit=1").await["next_cursor"]);
    let newer = text(&admin.read(&format!("/v1/audit?cursor={older}")).await["follow_cursor"]);
    let cursors = [format!("cursor={older}"), format!("after={newer}")];
    for query in &cursors {
        assert!(admin.read(&format!("/v1/audit?{query}")).await.to_string().contains(MARKER), "{query}");
    }

    let (in_query, of_stream) = (format!("session_id={id}"), endpoint.split_once('?').unwrap().1);
    let ways: [(&str, &[(&str, &str)]); 5] = [
        ("", &[("mcp-session-id", &id)]),
        (&in_query, &[("mcp-session-id", &id), ("last-event-id", &older)]),
        (of_stream, &[]),
        (&cursors[0], &[]),
        (&cursors[1], &[]),
    ];
    let calls = mock.requests("tools/call").len();
    for (n, (query, headers)) in ways.into_iter().enumerate() {
        let stranger = master.tenant(&format!("stranger{n}")).await;
        for mut case in cases() {
            // Its filter alone would leave nothing to find.
            if case.pattern == "/v1/audit" {
                case.rest = "";
            }
            let (status, body) = case.send_with(&stranger, &names, query, headers).await;
            let is_clean = status < 500 && !body.contains(MARKER) && !body.contains("acmes_math-add");
            assert!(
                is_clean,
                "{} {} with {query} {headers:?} gave {status}: {body}",
                case.verb, case.pattern
            );
        }
    }
    assert_eq!(mock.requests("tools/call").len(), calls);
    assert_eq!(session.tool_names().await, math_tools(&["acmes_math"]));
    admin.post(&endpoint, json!({"jsonrpc": "2.0", "id": 7, "method": "ping"})).await.expect(202);
    assert_eq!(stream.message().await.unwrap().id(), 7);
}
