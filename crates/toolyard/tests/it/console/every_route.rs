//! What must hold on every route of the console. The tests walk its table, so a new route is in them at once.

use super::*;

/// Is in every value that belongs to the tenant `acme`, and in nothing that a stranger sends.
const MARKER: &str = "acmes_own";

/// The routes that need no session.
const OPEN: &[&str] = &[
    "",
    "console.css",
    "console.js",
    "icon.svg",
    "sign-in",
    "sign-in-provider",
    "signed-in",
    "connect/callback",
];

/// Each route's name, and whether it takes a form.
fn routes() -> Vec<(&'static str, bool)> {
    let name = |path: &'static str| path.trim_start_matches("/ui").trim_start_matches('/');
    toolyard_console::routes().into_iter().map(|(method, path)| (name(path), method == "POST")).collect()
}

/// Without the one that would end the test's session.
fn closed_routes() -> Vec<(&'static str, bool)> {
    routes().into_iter().filter(|(name, _)| !OPEN.contains(name) && *name != "sign-out").collect()
}

/// A tenant with one of everything.
struct Acme {
    yard: Yard,
    mock: Mock,
    admin: String,
    /// Of its server, key, team, run, record, waiting call and allowance.
    ids: Vec<String>,
    _waiting: tokio_util::task::AbortOnDropHandle<std::io::Result<toolyard_testkit::HttpStream>>,
}

impl Acme {
    async fn new() -> Acme {
        let (yard, mock) = (serve(json!({"allow_networks": ["127.0.0.0/8"]})).await, Mock::legacy());
        mock.echo("echo").echo("risky").echo(MARKER);
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let admin = text(&made(&yard, MASTER_KEY, "/v1/tenants", json!({"name": "acme"})).await["admin_key"]);
        let make = async |path: &str, body: Value| made(&yard, &admin, path, body).await;
        let read = async |path: &str| {
            yard.http("GET", path).key(&admin).send().await.expect(200).json()["data"][0]["id"].clone()
        };
        let server = json!({"server_name": MARKER, "transport": "http", "url": mock.url(), "require_approval": ["risky", MARKER]});
        let server = make("/v1/mcp/server", server).await["server_id"].clone();
        let team = make("/team/new", json!({"team_alias": MARKER})).await["team_id"].clone();
        let key = make("/key/generate", json!({"key_alias": MARKER, "team_id": team})).await["token"].clone();
        let run =
            make("/v1/runs", json!({"driver": "external", "session_id": MARKER})).await["run_id"].clone();
        let call = |tool: &str| {
            let body = json!({"server_id": server, "name": tool, "arguments": {"text": MARKER}});
            yard.http("POST", "/mcp-rest/tools/call").key(&admin).json(body)
        };
        let next_waiting = async || {
            eventually("a waiting call", async || read("/v1/approvals").await.as_str().map(String::from))
                .await
        };
        let allow = async {
            make(&format!("/v1/approvals/{}", next_waiting().await), json!({"choice": "always"})).await
        };
        tokio::join!(call(MARKER).send(), allow).0.expect(200);
        let record = read("/v1/audit?kind=tool_call").await;
        // Without a deadline, since it must wait for as long as the test takes.
        let _waiting = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(call("risky").try_open()));
        let mut ids: Vec<_> =
            [&server, &key, &team, &run, &record, &read("/v1/approvals/always").await].map(text).into();
        ids.push(next_waiting().await);
        Acme { yard, mock, admin, ids, _waiting }
    }

    /// All that a form could change.
    async fn state(&self) -> Vec<Value> {
        let mut state = vec![json!(self.mock.requests("tools/call").len())];
        for path in [
            "/v1/mcp/server",
            "/key/list?return_full_object=true",
            "/team/list",
            "/v1/runs",
            "/v1/approvals",
            "/v1/approvals/always",
        ] {
            state.push(self.yard.http("GET", path).key(&self.admin).send().await.expect(200).json());
        }
        let tenants = self.yard.get("/v1/tenants").await.json();
        state.extend(
            tenants["data"]
                .as_array()
                .unwrap()
                .iter()
                .map(|it| json!([it["name"], it["status"], it["quotas"]])),
        );
        state
    }

    /// Tries every route with each of the tenant's ids wherever a page takes one.
    async fn try_all(&self, browser: &Browser, mut check: impl FnMut(&str, bool, HttpResponse)) {
        for (name, is_form) in closed_routes() {
            for id in self.ids.iter().map(String::as_str).chain([""]) {
                let tenant_or_tool = if name.starts_with("tenant") { "acme" } else { "echo" };
                let mut fields =
                    vec![("id", id), ("name", tenant_or_tool), ("repeated", "acme"), ("tenant", "acme")];
                fields.extend(["server", "key", "as", "team", "run"].map(|field| (field, id)));
                fields.extend([
                    ("choice", "once"),
                    ("blocked", "1"),
                    ("suspended", "true"),
                    ("alias", "renamed"),
                ]);
                let response = match is_form {
                    true => browser.post(name, &fields).await,
                    false => browser.get(&format!("{name}?{}", encoded(&fields))).await,
                };
                assert!(response.status < 500, "{name}: {response:?}");
                check(name, is_form, response);
            }
        }
    }

    async fn key(&self, fields: Value) -> Browser {
        let made = made(&self.yard, &self.admin, "/key/generate", fields).await;
        Browser::sign_in(&self.yard, made["key"].as_str().unwrap()).await
    }
}

#[tokio::test]
async fn every_route_has_the_policy_and_all_but_a_few_need_a_session() {
    let yard = serve(json!({})).await;
    let browser = Browser::sign_in(&yard, MASTER_KEY).await;
    let stranger = Browser { cookie: String::new(), ..browser.clone() };
    for (name, is_form) in routes().into_iter().filter(|(name, _)| *name != "sign-out") {
        for who in [&browser, &stranger] {
            let response = if is_form { who.post(name, &[]).await } else { who.get(name).await };
            let policy =
                response.header("content-security-policy").unwrap_or_else(|| panic!("{name} has no policy"));
            for part in [
                "default-src 'none'",
                "script-src 'self';",
                "style-src 'self';",
                "frame-ancestors 'none'",
                "base-uri 'none'",
            ] {
                assert_contains(policy, part);
            }
            assert_eq!(response.header("x-content-type-options"), Some("nosniff"));
            if !name.contains('.') {
                assert_eq!(response.header("cache-control"), Some("no-store"), "{name}");
                [" style=", "<style", "<script>", " onclick="]
                    .iter()
                    .for_each(|inline| assert_lacks(&response.body, inline));
            }
            if !OPEN.contains(&name) {
                assert_eq!(asks_to_sign_in(&response), who.cookie.is_empty(), "{name}: {response:?}");
            }
        }
    }
}

#[tokio::test]
async fn every_form_needs_its_own_sessions_token_and_origin() {
    let acme = Acme::new().await;
    let (admin, again) =
        (Browser::sign_in(&acme.yard, &acme.admin).await, Browser::sign_in(&acme.yard, &acme.admin).await);
    let master = Browser::sign_in(&acme.yard, MASTER_KEY).await;
    let turned = master.taking(master.post("tenant-open", &[("name", "acme")]).await).await;
    let before = acme.state().await;
    for browser in [
        Browser { csrf: String::new(), ..admin.clone() },
        Browser { csrf: again.csrf, ..admin.clone() },
        Browser { csrf: master.csrf, ..turned },
    ] {
        let refuse = |_: &str, is_form: bool, response: HttpResponse| {
            if is_form {
                assert_contains(response.expect(403).body, "from another sign-in or tenant");
            }
        };
        acme.try_all(&browser, refuse).await;
        browser.post("sign-out", &[]).await.expect(403);
    }
    // Another port of this machine is the same site to a browser, which sends it the cookie.
    for (name, _) in routes().into_iter().filter(|(_, is_form)| *is_form) {
        for (header, value) in [("origin", "http://127.0.0.1:1"), ("sec-fetch-site", "same-site")] {
            let response = admin.form(name, &[("key", MASTER_KEY)]).header(header, value).send().await;
            assert_contains(response.expect(403).body, "from another site");
        }
    }
    assert_eq!(acme.state().await, before);
}

#[tokio::test]
async fn another_tenants_admin_sees_and_changes_nothing() {
    let acme = Acme::new().await;
    let own = Browser::sign_in(&acme.yard, &acme.admin).await;
    let [server, key, team, run, record, ..] = &acme.ids[..] else { unreachable!() };
    let details = [("server", server), ("key", key), ("team", team), ("run", run), ("record", record)]
        .map(|(page, id)| format!("{page}?id={id}"));
    for link in ["overview", "servers", "tools", "keys", "teams", "activity", "approvals"]
        .into_iter()
        .chain(details.iter().map(String::as_str))
    {
        assert_contains(own.read(link).await, MARKER);
    }

    let zenith = made(&acme.yard, MASTER_KEY, "/v1/tenants", json!({"name": "zenith"})).await;
    let before = acme.state().await;
    for secret in
        [zenith["admin_key"].as_str().unwrap(), &super::key(&acme.yard, json!({"role": "proxy_admin"})).await]
    {
        let stranger = Browser::sign_in(&acme.yard, secret).await;
        let check = |name: &str, _, response: HttpResponse| {
            assert!(!response.body.contains(MARKER), "{name} shows the other tenant: {response:?}");
            assert!(!name.starts_with("tenant") || response.status == 403, "{name}: {response:?}");
        };
        acme.try_all(&stranger, check).await;
        assert_lacks(stranger.read("runs").await, run);
    }
    assert_eq!(acme.state().await, before);
}

#[tokio::test]
async fn the_console_gives_no_key_more_than_the_api_does() {
    let acme = Acme::new().await;
    let plain = acme.key(json!({})).await;
    let viewer = acme.key(json!({"role": "proxy_admin_viewer"})).await;
    let limited = acme.key(json!({"role": "proxy_admin", "allowed_routes": ["/v1/status", "/ui"]})).await;
    let before = acme.state().await;
    for browser in [&plain, &limited] {
        acme.try_all(browser, |name, _, response| {
            assert!(!response.body.contains(MARKER), "{name}: {response:?}")
        })
        .await;
    }
    acme.try_all(&viewer, |_, _, _| {}).await;
    assert_contains(viewer.read("approvals").await, MARKER);
    assert_eq!(acme.state().await, before);
    limited.post("sign-out", &[]).await.expect(303);
}
