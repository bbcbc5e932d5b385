//! A change holds at once where it was made, soon everywhere else, and after a restart.

use futures_util::future::join_all;
use toolyard_testkit::Door;

use super::*;

on_both_databases!(
    open_sessions_hear_of_a_change_and_obey_it,
    one_of_many_rivals_gets_a_name,
    edits_made_at_once_all_count,
    no_key_outlives_a_user_deleted_at_the_same_time,
    everything_is_back_after_a_restart,
    spend_counts_everywhere_and_follows_a_regenerated_key,
    a_session_ended_by_an_admin_ends_everywhere,
    a_lasting_approval_and_a_new_signing_key_hold_everywhere,
);

const CHANGED: &str = "notifications/tools/list_changed";

async fn open_sessions_hear_of_a_change_and_obey_it(site: Site) {
    let (admin, mock) = (site.master(), math());
    admin.register("one", &mock, json!({})).await;
    let two = admin.register("two", &mock, json!({})).await;
    let key = admin.key_for(&["one"]).await;
    let mut clients = Vec::new();
    for (yard, key) in site.yards.iter().zip(site.everywhere(&key)) {
        key.wait_for_status(200).await;
        for door in Door::NETWORK {
            let client = yard.dial(door).key(&key.key).connect().await;
            let listening = client.watch(&[]).await;
            assert_eq!(client.tool_names().await, math_tools(&["one"]));
            clients.push((client, listening));
        }
    }
    let expect_change = async |change: &dyn Fn() -> Http, servers: &[&str]| {
        let heard: Vec<_> = clients.iter().map(|(client, _)| client.heard(CHANGED).len()).collect();
        assert!(change().send().await.status < 300);
        assert_eq!(clients[0].0.tool_names().await, math_tools(servers));
        for ((client, _), heard) in clients.iter().zip(heard) {
            client.wait_for(heard + 1, CHANGED).await;
            eventually("the new list", async || {
                (client.tool_names().await == math_tools(servers)).then_some(())
            })
            .await;
        }
    };
    let regrant = with(granting(&["one", "two"]), json!({"key": key.key}));
    expect_change(&|| admin.request("POST", "/key/update").json(&regrant), &["one", "two"]).await;
    expect_change(&|| admin.request("DELETE", &format!("/v1/mcp/server/{two}")), &["one"]).await;

    admin.ok("/key/block", json!({"key": key.key})).await;
    let call = clients[0].0.envelope("tools/call", json!({"name": "one-add", "arguments": three_and_five()}));
    clients[0].0.post(call).send().await.expect(401);
    for key in site.everywhere(&key) {
        key.wait_for_status(401).await;
    }
    assert_eq!(mock.requests("tools/call").len(), 0);
}

async fn one_of_many_rivals_gets_a_name(site: Site) {
    let (admins, mock) = (site.everywhere(&site.master()), math());
    let rivals = admins.iter().cycle().zip(["same", "Same", "SAME", "same", "sAme", "samE"]);
    let register = rivals
        .map(|(admin, name)| admin.post("/v1/mcp/server", json!({"alias": name, "url": mock.sse_url()})));
    let mut statuses: Vec<_> = join_all(register).await.iter().map(|response| response.status).collect();
    statuses.sort();
    assert_eq!(statuses, [201, 400, 400, 400, 400, 400]);
}

async fn edits_made_at_once_all_count(site: Site) {
    let admins = site.everywhere(&site.master());
    admins[0].ok("/team/new", json!({"team_id": "crew"})).await;
    let add = admins.iter().cycle().zip(0..30).map(|(admin, number)| {
        admin.ok(
            "/team/member_add",
            json!({"team_id": "crew", "member": {"user_id": format!("u{number}"), "role": "user"}}),
        )
    });
    join_all(add).await;
    for admin in &admins {
        let team = &admin.read("/team/info?team_id=crew").await["team_info"];
        assert_eq!(column(&team["members_with_roles"], "user_id").len(), 30);
    }
}

async fn no_key_outlives_a_user_deleted_at_the_same_time(site: Site) {
    let admin = site.master();
    for round in 0..5 {
        let user = format!("u{round}");
        let own = admin.with(&text(&admin.ok("/user/new", json!({"user_id": user})).await["key"]));
        let own = site.everywhere(&own).pop().unwrap();
        own.wait_for_status(200).await;
        let issue = join_all((0..6).map(|_| own.post("/key/generate", json!({}))));
        let (issued, _) = tokio::join!(issue, admin.ok("/user/delete", json!({"user_ids": [user]})));
        assert!(issued.iter().all(|response| matches!(response.status, 200 | 401)), "{issued:?}");
        assert_eq!(admin.read(&format!("/key/list?user_id={user}")).await["total_count"], 0);
        site.table("UserTable", &format!("user_id = '{user}'"))
            .await
            .inspect(|rows| assert_eq!(rows.len(), 0));
    }
}

async fn everything_is_back_after_a_restart(mut site: Site) {
    let (admin, mock) = (site.master(), math());
    let secret = json!({"auth_type": "api_key", "credentials": {"auth_value": "the-upstream-secret"}});
    let id = admin.register("math", &mock, secret).await;
    let tools = json!({"toolset_name": "sums", "tools": [{"server_id": id, "tool_name": "add"}]});
    let toolset = admin.post("/v1/mcp/toolset", tools).await.expect(201).json();
    admin.ok("/organization/new", json!({"organization_id": "corp", "organization_alias": "Corp"})).await;
    let grant = json!({"mcp_toolsets": [toolset["toolset_id"]]});
    admin
        .ok("/team/new", json!({"team_id": "crew", "organization_id": "corp", "object_permission": grant}))
        .await;
    let key = admin.key(json!({"team_id": "crew", "metadata": {"for": "tests"}})).await;
    let acme = admin.tenant("acme").await;
    acme.register("theirs", &mock, json!({})).await;
    let paths = [
        "/v1/mcp/server",
        "/v1/mcp/toolset",
        "/team/list",
        "/organization/list",
        "/key/list?return_full_object=1",
    ];
    let before = join_all(paths.map(|path| admin.read(path))).await;
    for (table, name, id) in
        [("TeamTable", "team_id", "crew"), ("OrganizationTable", "organization_id", "corp")]
    {
        site.table(table, "true").await.inspect(|rows| assert_eq!(column(&json!(rows), name), [id]));
    }
    site.table("MCPServerTable", "true")
        .await
        .inspect(|rows| assert_eq!(column(&json!(rows), "alias"), ["math"]));

    site.yards[0].stop(toolyard_testkit::process::Signal::KILL).await;
    site.yards[0].start().await;
    let admin = site.master();
    assert_eq!(join_all(paths.map(|path| admin.read(path))).await, before);
    assert_eq!(admin.with(&key.key).tools().await, ["math-add"]);
    assert_eq!(admin.with(&key.key).call("math-add", three_and_five()).await.as_deref(), Some("8"));
    assert_eq!(mock.requests("tools/call")[0].header("x-api-key"), Some("the-upstream-secret"));
    assert_eq!(admin.with(&acme.key).tools().await, math_tools(&["theirs"]));
}

async fn spend_counts_everywhere_and_follows_a_regenerated_key(site: Site) {
    let (admin, mock) = (site.master(), math());
    let price = json!({"mcp_info": {"mcp_server_cost_info": {"default_cost_per_query": 0.5}}});
    let id = admin.register("math", &mock, price).await;
    admin
        .ok(
            "/team/new",
            json!({"team_id": "crew", "members_with_roles": [{"user_id": "ann", "role": "user"}]}),
        )
        .await;
    let key = admin
        .key(with(granting(&[&id]), json!({"team_id": "crew", "user_id": "ann", "max_budget": 1})))
        .await;
    for _ in 0..2 {
        // Without Redis, a replica spends only its share of a budget before it reads the database again.
        let call =
            async || Some(key.rest_call(&id, "add", three_and_five()).await).filter(|it| it.status != 429);
        eventually("a share of the budget", call).await.expect(200);
    }
    let info = format!("/key/info?key={}", key.hash());
    for admin in site.everywhere(&admin) {
        for (path, row) in [
            (&*info, "info"),
            ("/team/info?team_id=crew", "team_info"),
            ("/user/info?user_id=ann", "user_info"),
        ] {
            eventually("the spend", async || (admin.read(path).await[row]["spend"] == 1.0).then_some(()))
                .await;
        }
    }
    let renewed = admin.ok("/key/regenerate", json!({"key": key.key})).await;
    assert_eq!(renewed["spend"], 1.0);
    key.with(&text(&renewed["key"])).rest_call(&id, "add", three_and_five()).await.expect(422);

    admin.ok("/team/delete", json!({"team_ids": ["crew"]})).await;
    assert_eq!(admin.ok("/team/new", json!({"team_id": "crew"})).await["spend"], 0.0);
}

async fn a_session_ended_by_an_admin_ends_everywhere(site: Site) {
    let (admin, mock) = (site.master(), math());
    let id = admin.register("math", &mock, json!({})).await;
    let key = admin.key(with(granting(&[&id]), json!({"user_id": "ann", "key_alias": "laptop"}))).await;
    let client = site.yards[0].dial(Door::LEGACY).key(&key.key).connect().await;
    let other = site.yards[0].client(Door::LEGACY).await;
    let ping = async |key: &Api| {
        let request =
            Http::post(format!("{}/mcp", key.url), client.envelope("ping", json!({}))).key(&key.key);
        request.header("mcp-session-id", client.session_id().unwrap()).send().await.status
    };
    for key in site.everywhere(&key) {
        key.wait_for_status(200).await;
        assert_eq!(ping(&key).await, 200);
    }
    let listed = admin.read("/v1/mcp/sessions").await;
    assert_has(&listed, json!({"worker_pid": site.yards[0].pid(), "total_sessions": 2}));
    assert_has(&listed["sessions"][0], json!({"user_id": "ann", "key_alias": "laptop"}));
    crate::support::assert_lacks(&listed, &client.session_id().unwrap());
    sentence(admin.delete("/v1/mcp/sessions").await, 400);
    assert_eq!(
        admin.delete("/v1/mcp/sessions?user_id=ann").await.expect(200).json()["terminated_sessions"],
        1
    );
    for key in site.everywhere(&key) {
        eventually("the session's end", async || (ping(&key).await == 404).then_some(())).await;
    }
    assert_eq!(admin.read("/v1/audit?tool=session.end").await["total"], 1);
    assert_eq!(other.tool_names().await, math_tools(&["math"]));
}

#[tokio::test]
#[ignore = "needs PostgreSQL: cargo xtask test-full"]
async fn without_the_database_calls_go_on_and_management_is_unavailable() {
    let (site, mock) = (Site::postgres().await, math());
    let (admin, database) = (site.master(), site.database.as_ref().unwrap());
    let key = admin.key_for(&[&admin.register("math", &mock, json!({})).await]).await;
    database.set_reachable(false);
    typed(admin.post("/key/generate", json!({})).await, 503);
    sentence(admin.get("/v1/mcp/server").await, 503);
    assert_eq!(key.call("math-add", three_and_five()).await.as_deref(), Some("8"));
    let is_told =
        async || admin.read("/v1/status").await["problems"].to_string().contains("last known").then_some(());
    eventually("status to say so", is_told).await;
    admin.ok("/v1/reload", json!({})).await;
    assert_eq!(key.tools().await, math_tools(&["math"]));

    database.set_reachable(true);
    let blocked =
        async || (admin.post("/key/block", json!({"key": key.key})).await.status == 200).then_some(());
    eventually("the database's return", blocked).await;
    site.everywhere(&key)[1].wait_for_status(401).await;
}

async fn a_lasting_approval_and_a_new_signing_key_hold_everywhere(site: Site) {
    let (admin, mock) = (site.master(), math());
    let settings = json!({"require_approval": ["add"], "assertion": {"audience": "sums"}});
    let server = admin.register("one", &mock, settings).await;
    // An update must keep the settings that it does not mention.
    assert!(admin.edit(&server, json!({"description": "edited"})).await.status < 300);
    let key = admin.key_for(&["one"]).await;
    let (first, ()) = tokio::join!(key.rest_call(&server, "add", three_and_five()), async {
        let waiting = async || admin.read("/v1/approvals").await["data"].get(0).cloned();
        let id = text(&eventually("a waiting call", waiting).await["id"]);
        admin.ok(&format!("/v1/approvals/{id}"), json!({"choice": "always"})).await;
    });
    first.expect(200);
    admin.ok("/v1/assertions/rotate", json!({})).await;
    let published = admin.read("/.well-known/jwks.json").await;
    for key in site.everywhere(&key) {
        let has_heard = async || (key.read("/.well-known/jwks.json").await == published).then_some(());
        eventually("the new keys", has_heard).await;
        key.rest_call(&server, "add", three_and_five()).await.expect(200);
    }
    assert!(mock.requests("tools/call").iter().all(|call| call.meta("dev.toolyard/assertion").is_string()));
}
