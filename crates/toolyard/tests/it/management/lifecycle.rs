//! What LiteLLM's clients and scripts rely on, from registering a server to deleting it.

use toolyard_testkit::process::Signal;
use toolyard_testkit::{Door, Received};

use super::*;
use crate::support::assert_contains;

on_both_databases!(
    saved_headers_reach_the_server_and_survive_a_rename,
    a_tools_failure_harms_nothing_else,
    any_sequence_of_edits_keeps_headers_and_tools_right,
    route_limited_keys_see_only_their_grants_in_both_modes,
    removing_a_credential_fails_closed_even_when_warm,
    two_servers_on_one_url_are_granted_separately,
    two_servers_on_one_url_keep_their_own_tokens,
    creating_granting_and_deleting_stay_consistent,
    a_grant_added_to_a_key_shows_up,
    a_stateful_server_keeps_its_state_across_calls,
    tool_permissions_can_be_widened_narrowed_and_cleared,
    calls_go_upstream_unadorned_and_each_is_logged,
    the_rest_envelope_keeps_metadata_headers_and_structure,
);

const SAVED: &str = "X-Integration-Saved";
const MARK: &str = "X-Integration-Server";

impl Site {
    async fn clean_up(&self, keys: &[&Api], servers: &[&str]) {
        let admin = self.master();
        for key in keys {
            assert_eq!(
                admin.ok("/key/delete", json!({"keys": [key.key]})).await,
                json!({"deleted_keys": [key.key]})
            );
            let rows = self.table("VerificationToken", &format!("token = '{}'", key.hash())).await;
            rows.inspect(|rows| assert_eq!(rows.len(), 0));
            assert_eq!(
                admin.read(&format!("/key/info?key={}", key.hash())).await["info"]["status"],
                "deleted"
            );
        }
        for id in servers {
            assert_eq!(admin.delete(&format!("/v1/mcp/server/{id}")).await.expect(202).body, "");
            self.server_rows(id).await.inspect(|rows| assert_eq!(rows.len(), 0));
        }
    }

    async fn server_rows(&self, id: &str) -> Option<Vec<Value>> {
        self.table("MCPServerTable", &format!("server_id = '{id}'")).await
    }

    /// The key's calls, oldest first, once there are `count`: by SQL where there are views, else over HTTP.
    async fn logged_calls(&self, key: &Api, count: usize) -> Vec<Value> {
        let logged = async || {
            let mut rows = match self.table("SpendLogs", &format!("api_key = '{}'", key.hash())).await {
                Some(rows) => rows,
                None => self
                    .master()
                    .read(&format!("/spend/logs?api_key={}", key.hash()))
                    .await
                    .as_array()?
                    .clone(),
            };
            rows.retain(|row| row["call_type"] == "call_mcp_tool");
            rows.sort_by_key(|row| text(&row["startTime"]));
            (rows.len() >= count && rows.iter().all(|row| row["status"] != "unknown")).then_some(rows)
        };
        let rows = eventually("the calls to be logged", logged).await;
        assert_eq!(rows.len(), count);
        rows
    }
}

async fn rest_tools(key: &Api, server: &str) -> Vec<String> {
    let request = key.request("GET", &format!("/mcp-rest/tools/list?server_id={server}"));
    let listed = request.without("authorization").header("x-litellm-api-key", &key.key).send().await;
    let tools = &listed.expect(200).json()["tools"];
    assert!(tools.as_array().unwrap().iter().all(|tool| tool["mcp_info"]["server_id"] == server), "{tools}");
    column(tools, "name")
}

#[track_caller]
fn assert_answer(response: HttpResponse, answer: &str) {
    let content = json!([{"type": "text", "text": answer, "annotations": null, "_meta": null}]);
    assert_has(&response.expect(200).json(), json!({"isError": false, "content": content}));
}

/// Lists, calls `add`, and returns the one call that the server saw.
async fn add_once(mock: &Mock, key: &Api, server: &str) -> Received {
    let before = mock.requests("tools/call").len();
    assert_eq!(rest_tools(key, server).await, ["add", "fail", "multiply"]);
    assert_answer(key.rest_call(server, "add", three_and_five()).await, "8");
    let [call] = &mock.requests("tools/call")[before..] else { panic!("expected exactly one call") };
    assert_has(call.params(), json!({"name": "add", "arguments": three_and_five()}));
    call.clone()
}

fn posts(mock: &Mock) -> Vec<Received> {
    mock.received().into_iter().filter(|received| received.verb == "POST").collect()
}

async fn saved_headers_reach_the_server_and_survive_a_rename(site: Site) {
    let (admin, mock) = (site.master(), math());
    let id =
        admin.register("math", &mock, json!({"static_headers": {SAVED: "synthetic-header-value"}})).await;
    let key = admin.key_for(&[&id]).await;
    assert_eq!(add_once(&mock, &key, &id).await.header(SAVED), Some("synthetic-header-value"));
    let edited = admin.edit(&id, json!({"server_name": "mathrenamed"})).await.expect(202).json();
    assert_has(&edited, json!({"server_name": "mathrenamed", "alias": "math"}));
    assert_eq!(add_once(&mock, &key, &id).await.header(SAVED), Some("synthetic-header-value"));
    site.server_rows(&id)
        .await
        .inspect(|rows| assert_eq!(column(&json!(rows), "server_name"), ["mathrenamed"]));
    let rows = site.table("VerificationToken", &format!("token = '{}'", key.hash())).await;
    rows.inspect(|rows| {
        assert_has(&rows[0], json!({"key_name": format!("sk-...{}", &key.key[21..]), "blocked": false}))
    });
    site.clean_up(&[&key], &[&id]).await;
}

async fn a_tools_failure_harms_nothing_else(site: Site) {
    let (admin, mock) = (site.master(), math());
    let id = admin.register("math", &mock, json!({})).await;
    let key = admin.key_for(&[&id]).await;
    rest_tools(&key, &id).await;
    let failed = key.rest_call(&id, "fail", json!({})).await.expect(200).json();
    assert_eq!(
        (&failed["isError"], &failed["content"][0]["text"]),
        (&json!(true), &json!("Error executing tool fail"))
    );
    assert_answer(key.rest_call(&id, "multiply", three_and_five()).await, "15");
    site.clean_up(&[&key], &[&id]).await;
}

async fn any_sequence_of_edits_keeps_headers_and_tools_right(site: Site) {
    let (admin, mock, mut random) = (site.master(), math(), fastrand::Rng::with_seed(3));
    for round in 0..20 {
        let (alias, mut header) = (format!("math{round}"), "first");
        let id = admin.register(&alias, &mock, json!({"static_headers": {SAVED: header}})).await;
        let key = admin.key_for(&[&id]).await;
        for step in 0..=random.usize(..=8) {
            if step > 0 && random.bool() {
                header = random.choice(["first", "second", "third"]).unwrap();
                admin.edit(&id, json!({"static_headers": {SAVED: header}})).await.expect(202);
            } else if step > 0 {
                let name = format!("{alias}{}", random.choice(["original", "renamed"]).unwrap());
                admin.edit(&id, json!({"server_name": name})).await.expect(202);
            }
            assert_eq!(add_once(&mock, &key, &id).await.header(SAVED), Some(header));
            site.server_rows(&id).await.inspect(|rows| assert_eq!(rows.len(), 1));
        }
        site.clean_up(&[&key], &[&id]).await;
    }
}

async fn route_limited_keys_see_only_their_grants_in_both_modes(mut site: Site) {
    let mock = math();
    for mode in ["restricted", "view_all"] {
        site.yards[0].rewrite_config(json!({"general_settings": {"user_mcp_management_mode": mode}}));
        assert!(site.yards[0].stop(Signal::TERM).await.success());
        site.yards[0].start().await;
        let admin = site.master();
        let one = admin.register("one", &mock, json!({"server_id": "s1"})).await;
        let two = admin.register("two", &mock, json!({"server_id": "s2"})).await;
        let plain = admin.key_for(&[&one]).await;
        add_once(&mock, &plain, &one).await;
        let seen = column(&plain.read("/v1/mcp/server").await, "server_id");
        assert_eq!(seen, if mode == "view_all" { vec!["s1", "s2"] } else { vec!["s1"] });
        plain.rest_call(&two, "add", three_and_five()).await.expect(403);

        let routes = json!({"allowed_routes": ["/v1/mcp/server", "/v1/mcp/server/health"]});
        for granted in [&["s1"][..], &["s2"], &[]] {
            let key = admin.key(with(granting(granted), routes.clone())).await;
            assert_eq!(column(&key.read("/v1/mcp/server").await, "server_id"), granted);
            for (query, asked) in
                [("", "s1 s2"), ("?server_ids=s2", "s2"), ("?server_ids=s1&server_ids=s2", "s1 s2")]
            {
                let expected = granted.iter().filter(|id| asked.contains(**id));
                let expected: Value =
                    expected.map(|id| json!({"server_id": id, "status": "healthy"})).collect();
                assert_eq!(key.read(&format!("/v1/mcp/server/health{query}")).await, expected);
            }
            site.clean_up(&[&key], &[]).await;
        }
        site.clean_up(&[&plain], &[&two, &one]).await;
    }
}

async fn removing_a_credential_fails_closed_even_when_warm(site: Site) {
    let (admin, mock, token) = (site.master(), math(), "Bearer synthetic-upstream-credential");
    let settings = json!({"auth_type": "bearer_token", "static_headers": {"Authorization": token}});
    let id = admin.register("math", &mock, settings).await;
    let key = admin.key_for(&[&id]).await;
    assert_eq!(add_once(&mock, &key, &id).await.header("authorization"), Some(token));
    // Every process connects by itself, and must be done with that before the counting starts.
    for key in site.everywhere(&key) {
        key.wait_for_status(200).await;
        key.wait_for_tools(&math_tools(&["math"])).await;
    }

    admin.edit(&id, json!({"static_headers": {}})).await.expect(202);
    let shown = admin.read(&format!("/v1/mcp/server/{id}")).await;
    assert_has(&shown, json!({"auth_type": "bearer_token", "static_headers": {}, "status": "unknown"}));
    let before = posts(&mock).len();
    let listed = key.get(&format!("/mcp-rest/tools/list?server_id={id}")).await.expect(500).json();
    assert_eq!(listed["detail"]["error"], "internal");
    assert_contains(&listed["detail"]["message"], "Failed to list tools from server");
    let refused = key.rest_call(&id, "add", three_and_five()).await.expect(500);
    assert_contains(refused.body, "requires a usable upstream credential");

    let exchange = json!({
        "auth_type": "oauth2_token_exchange",
        "token_exchange_endpoint": format!("{}/token", mock.url()),
        "credentials": {"client_id": "synthetic-client"},
    });
    admin.edit(&id, exchange).await.expect(202);
    key.rest_call(&id, "add", three_and_five()).await.expect(401);
    assert_eq!(posts(&mock).len(), before);

    let open = admin.register("open", &mock, json!({"auth_type": "none"})).await;
    let other = admin.key_for(&[&open]).await;
    add_once(&mock, &other, &open).await;
    site.clean_up(&[&other, &key], &[&open, &id]).await;
}

async fn two_servers_on_one_url_are_granted_separately(site: Site) {
    two_servers_on_one_url(site, false).await;
}

async fn two_servers_on_one_url_keep_their_own_tokens(site: Site) {
    two_servers_on_one_url(site, true).await;
}

async fn two_servers_on_one_url(site: Site, with_tokens: bool) {
    let (admin, mock) = (site.master(), math());
    let aliases = [0, 1].map(|number| format!("scope{number:032}"));
    let token = |alias: &str| with_tokens.then(|| format!("Bearer synthetic-{alias}"));
    let mut ids = Vec::new();
    for alias in &aliases {
        let mut headers = json!({MARK: alias});
        token(alias).inspect(|token| headers["Authorization"] = token.as_str().into());
        let auth_type = if with_tokens { "bearer_token" } else { "none" };
        ids.push(
            admin.register(alias, &mock, json!({"auth_type": auth_type, "static_headers": headers})).await,
        );
    }
    for (searches, own) in [(false, 0), (false, 1), (true, 0), (true, 1)] {
        let grant = json!({"mcp_servers": [ids[own]], "mcp_tool_search_enabled": searches});
        let key = admin.key(json!({"object_permission": grant})).await;
        let tools = &key.read("/mcp-rest/tools/list").await["tools"];
        if searches {
            assert_eq!(
                column(tools, "name"),
                ["agent_search", "mcp_tool_call", "mcp_tool_search", "skill_search"]
            );
            let search = json!({"name": "mcp_tool_search", "arguments": {"query": "add", "top_k": 10}});
            let found = text(&key.ok("/mcp-rest/tools/call", search).await["content"][0]["text"]);
            assert_eq!(
                column(&serde_json::from_str(&found).unwrap(), "name"),
                [format!("{}-add", aliases[own])]
            );
        } else {
            assert_eq!(column(tools, "name"), ["add", "fail", "multiply"]);
            assert!(tools.as_array().unwrap().iter().all(|tool| tool["mcp_info"]["server_id"] == ids[own]));
        }
        let call = async |target: usize| match searches {
            true => {
                let inner =
                    json!({"tool_name": format!("{}-add", aliases[target]), "arguments": three_and_five()});
                key.post("/mcp-rest/tools/call", json!({"name": "mcp_tool_call", "arguments": inner})).await
            }
            false => key.rest_call(&ids[target], "add", three_and_five()).await,
        };
        let before = mock.requests("tools/call").len();
        assert_answer(call(own).await, "8");
        assert_contains(call(1 - own).await.expect(403).body, "not allowed");
        let marks: Vec<_> =
            mock.requests("tools/call")[before..].iter().map(|it| json!(it.header(MARK))).collect();
        assert_eq!(marks, [json!(aliases[own])]);
        site.clean_up(&[&key], &[]).await;
    }
    for post in posts(&mock) {
        assert_eq!(post.header("authorization"), token(post.header(MARK).unwrap()).as_deref());
    }
    site.clean_up(&[], &[&ids[1], &ids[0]]).await;
}

async fn creating_granting_and_deleting_stay_consistent(site: Site) {
    let (admin, mock, mut random) = (site.master(), math(), fastrand::Rng::with_seed(8));
    let mut made = 0;
    // Each server's id is its alias, with a prefix.
    let mut register = async || {
        made += 1;
        let alias = format!("math{made}");
        admin
            .register(&alias, &mock, json!({"server_id": id_of(&alias), "static_headers": {MARK: alias}}))
            .await;
        alias
    };
    let key_for = async |granted: Vec<String>| {
        let ids: Vec<_> = granted.iter().map(|alias| id_of(alias)).collect();
        (admin.key(json!({"object_permission": {"mcp_servers": ids}})).await, granted)
    };
    for _ in 0..5 {
        let mut live = vec![register().await];
        let mut keys = [key_for(Vec::new()).await, key_for(live.clone()).await];
        for step in 0..=6 {
            let alias = random.choice(&live).unwrap().clone();
            match random.u8(..4) {
                _ if step == 0 => {}
                0 if live.len() < 3 => live.push(register().await),
                1 => drop(
                    admin
                        .edit(&id_of(&alias), json!({"alias": alias, "description": step.to_string()}))
                        .await
                        .expect(202),
                ),
                2 if live.len() > 1 => {
                    site.clean_up(&[], &[&id_of(&alias)]).await;
                    live.retain(|other| *other != alias);
                }
                _ => {
                    let slot = &mut keys[random.usize(..2)];
                    let mut granted = slot.1.clone();
                    if granted.extract_if(.., |other| *other == alias).count() == 0 {
                        granted.push(alias);
                    }
                    site.clean_up(&[&slot.0], &[]).await;
                    *slot = key_for(granted).await;
                }
            }
            for (key, granted) in &keys {
                let reached: Vec<_> =
                    live.iter().filter(|alias| granted.contains(alias)).map(String::as_str).collect();
                assert_eq!(key.tools().await, math_tools(&reached));
                for key in site.everywhere(key) {
                    key.wait_for_status(200).await;
                    key.wait_for_tools(&math_tools(&reached)).await;
                }
                let before = mock.requests("tools/call").len();
                for alias in &live {
                    let answer = key.call(&format!("{alias}-add"), json!({"a": 2, "b": 3})).await;
                    assert_eq!(answer.as_deref(), granted.contains(alias).then_some("5"));
                }
                let calls = mock.requests("tools/call");
                assert_eq!(
                    calls[before..].iter().map(|call| call.header(MARK).unwrap()).collect::<Vec<_>>(),
                    reached
                );
            }
        }
        let ids: Vec<_> = live.iter().map(|alias| id_of(alias)).collect();
        site.clean_up(&[&keys[0].0, &keys[1].0], &ids.iter().map(String::as_str).collect::<Vec<_>>()).await;
    }
}

fn id_of(alias: &str) -> String {
    format!("id-{alias}")
}

async fn a_grant_added_to_a_key_shows_up(site: Site) {
    let (admin, mock) = (site.master(), math());
    let id = admin.register("math", &mock, json!({})).await;
    let key = admin.key_for(&[]).await;
    assert_eq!(key.tools().await, [""; 0]);
    admin.ok("/key/update", with(granting(&[&id]), json!({"key": key.key}))).await;
    assert_eq!(key.tools().await, math_tools(&["math"]));
    site.clean_up(&[&key], &[&id]).await;
}

async fn a_stateful_server_keeps_its_state_across_calls(site: Site) {
    let (admin, mock) = (site.master(), Mock::legacy());
    mock.tool("select_project", |call| async move {
        call.session().remember("project", call.arguments()["name"].clone());
        "selected"
    });
    mock.tool("create_feature", |call| async move {
        match call.session().recall("project").as_str() {
            Some(project) => format!("{project}/{}", text(&call.arguments()["title"])).into(),
            None => Reply::failure("no project is selected"),
        }
    });
    let id = admin.register("state", &mock, json!({})).await;
    let key = admin.key_for(&[&id]).await;
    let client = site.yards[0].dial_at("/state/mcp", Door::LEGACY).key(&key.key).connect().await;
    assert_eq!(client.tool_names().await, ["state-create_feature", "state-select_project"]);
    client.call("state-select_project", json!({"name": "alpha"})).await.text();
    assert_eq!(client.call("state-create_feature", json!({"title": "login"})).await.text(), "alpha/login");
    let [first, second] = &mock.requests("tools/call")[..] else { panic!("expected two calls") };
    assert_eq!(first.header("mcp-session-id").unwrap(), second.header("mcp-session-id").unwrap());
    site.clean_up(&[&key], &[&id]).await;
    toolyard_testkit::until("the server's sessions to end", || mock.open_peers().is_empty()).await;
}

async fn tool_permissions_can_be_widened_narrowed_and_cleared(site: Site) {
    let (admin, mock) = (site.master(), math());
    let id = admin.register("math", &mock, json!({})).await;
    let grant =
        |tools: &Value| json!({"object_permission": {"mcp_servers": [id], "mcp_tool_permissions": tools}});
    let (only_add, all) = (json!({&id: ["add"]}), "add fail multiply");
    let key = admin.key(grant(&only_add)).await;
    let steps = [
        (only_add.clone(), "add"),
        (json!({&id: ["add", "multiply"]}), "add multiply"),
        (only_add.clone(), "add"),
        (json!({}), all),
        (only_add, "add"),
        (Value::Null, all),
    ];
    for (step, (tools, listed)) in steps.iter().enumerate() {
        if step > 0 {
            admin.ok("/key/update", with(grant(tools), json!({"key": key.key}))).await;
        }
        for key in site.everywhere(&key) {
            key.wait_for_status(200).await;
            key.wait_for_tools(&listed.split(' ').map(|tool| format!("math-{tool}")).collect::<Vec<_>>())
                .await;
            let (before, allowed) = (mock.requests("tools/call").len(), listed.contains("multiply"));
            assert_eq!(
                key.call("math-multiply", json!({"a": 2, "b": 3})).await.as_deref(),
                allowed.then_some("6")
            );
            assert_eq!(mock.requests("tools/call").len(), before + usize::from(allowed));
        }
    }
    site.clean_up(&[&key], &[&id]).await;
}

async fn calls_go_upstream_unadorned_and_each_is_logged(site: Site) {
    let (admin, mock) = (site.master(), sessionless());
    mock.tool("echo", |call| async move { text(&call.arguments()["nonce"]) });
    let id = admin.register("script", &mock, json!({})).await;
    let key = admin.key_for(&[&id]).await;
    let keys = site.everywhere(&key);
    let nonces = ["n0", "n1", "n0"];
    for (key, nonce) in keys.iter().cycle().zip(nonces) {
        key.wait_for_status(200).await;
        key.wait_for_tools(&["script-echo".into()]).await;
        assert_eq!(key.call("script-echo", json!({"nonce": nonce})).await.as_deref(), Some(nonce));
    }
    let mut sent: Vec<_> = mock.requests("tools/call").iter().map(|call| call.params().clone()).collect();
    sent.iter_mut().for_each(|params| drop(params.as_object_mut().unwrap().remove("_meta")));
    assert_eq!(sent, nonces.map(|nonce| json!({"name": "echo", "arguments": {"nonce": nonce}})));
    for (row, nonce) in site.logged_calls(&key, 3).await.iter().zip(nonces) {
        assert_eq!(row["status"], "success");
        assert_eq!(row["metadata"]["mcp_tool_call_metadata"]["arguments"]["nonce"], nonce);
    }
    site.clean_up(&[&key], &[&id]).await;
}

async fn the_rest_envelope_keeps_metadata_headers_and_structure(site: Site) {
    let (admin, mock) = (site.master(), sessionless());
    let structure = |order: &str| json!({"order": order, "status": "shipped", "eta_days": 2});
    mock.tool("track", move |call| async move {
        let order = text(&call.arguments()["order"]);
        let content = json!([{"type": "text", "text": format!("order {order} shipped")}]);
        json!({"content": content, "structuredContent": structure(&order), "isError": false})
    });
    let id = admin.register("ship", &mock, json!({"auth_type": "bearer_token"})).await;
    let key = admin.key_for(&[&id]).await;
    let cases = [("A-0", "Bearer per-server-token", Some("tenant-a")), ("A-1", "Bearer legacy-token", None)];
    for (number, (order, authorization, tenant)) in cases.into_iter().enumerate() {
        let metadata = json!({"tags": ["a-tag"], "spend_logs_metadata": {"ticket": order}});
        let body =
            json!({"server_id": id, "name": "track", "arguments": {"order": order}, "metadata": metadata});
        let mut request = key
            .request("POST", "/mcp-rest/tools/call")
            .json(body)
            .header("x-mcp-auth", "Bearer legacy-token");
        if let Some(tenant) = tenant {
            request = request
                .header("x-mcp-ship-authorization", authorization)
                .header("x-mcp-ship-x-tenant", tenant);
        }
        let response = request.send().await;
        assert_has(
            &response.json(),
            json!({"_meta": null, "structuredContent": structure(order), "resultType": "complete"}),
        );
        assert_answer(response, &format!("order {order} shipped"));

        let [call] = &mock.requests("tools/call")[number..] else { panic!("expected exactly one call") };
        let n = call.id().as_u64().unwrap();
        let params = json!({"name": "track", "arguments": {"order": order}, "_meta": {"progressToken": n}});
        assert_eq!(
            *call.message,
            json!({"jsonrpc": "2.0", "id": n, "method": "tools/call", "params": params})
        );
        assert_eq!((call.header("authorization"), call.header("x-tenant")), (Some(authorization), tenant));
        assert_eq!(
            call.headers.values().filter(|value| value.to_str().unwrap().contains("token")).count(),
            1
        );
    }
    for (row, (order, ..)) in site.logged_calls(&key, 2).await.iter().zip(cases) {
        assert!(row["request_tags"].as_array().unwrap().contains(&json!("a-tag")), "{row}");
        assert_eq!(row["metadata"]["spend_logs_metadata"], json!({"ticket": order}));
        let expected = json!({"name": "track", "arguments": {"order": order}, "mcp_server_name": "ship"});
        assert_has(&row["metadata"]["mcp_tool_call_metadata"], expected);
    }
    site.clean_up(&[&key], &[&id]).await;
}
