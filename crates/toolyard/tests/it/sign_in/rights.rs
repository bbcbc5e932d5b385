//! What a person gets, and what no claim can give them.

use super::*;

const UP: [&str; 2] = ["up-echo", "up-push"];
const OTHER: [&str; 2] = ["other-echo", "other-push"];

async fn team(site: &Site, id: &str, grant: Value, more: Value) {
    site.yard
        .post("/team/new", merged(json!({"team_id": id, "object_permission": grant}), more))
        .await
        .expect(200);
}

#[tokio::test]
async fn without_a_grant_nobody_gets_even_the_open_servers() {
    let site = Site::start_with(json!({"object_permission": null}), json!({"allow_all_keys": true})).await;
    assert!(site.tools(json!({})).await.is_empty());
    assert_eq!(call(&site.yard, &site.provider.token(json!({})), "up-echo").await.reply().code(), -32602);
    assert!(site.mock.requests("tools/call").is_empty());
}

#[tokio::test]
async fn teams_add_up_and_the_one_that_allows_a_call_answers_for_it() {
    let site = Site::start(json!({"teams_claim": "groups"})).await;
    team(&site, "readers", json!({"mcp_tool_permissions": {"other": ["echo"]}}), json!({})).await;
    team(&site, "writers", json!({"mcp_tool_permissions": {"other": ["push"]}}), json!({"rpm_limit": 1}))
        .await;
    assert_eq!(site.tools(json!({"groups": "readers"})).await, ["other-echo"]);
    assert_eq!(site.tools(json!({"groups": ["unknown"]})).await, UP);
    let both = json!({"groups": ["writers", "readers", "unknown"]});
    assert_eq!(site.tools(both.clone()).await, OTHER);

    let token = site.provider.token(both.clone());
    call(&site.yard, &token, "other-push").await.reply().text();
    assert_contains(site.yard.get("/v1/audit?limit=1").await.body, "\"writers\"");
    assert_contains(reason(&call(&site.yard, &token, "other-push").await.reply()), "team `writers`");
    call(&site.yard, &token, "other-echo").await.reply().text();

    site.yard.post("/team/block", json!({"team_id": "readers"})).await.expect(200);
    assert_eq!(site.tools(both).await, ["other-push"]);
    assert_eq!(site.status(&site.provider.token(json!({"groups": ["readers"]}))).await, 401);
}

#[tokio::test]
async fn constraints_come_with_the_grant_that_allows_the_call() {
    let never_forced = |server: &str| json!({server: {"push": {"force": {"const": false}}}});
    let grant = json!({"mcp_servers": ["up"], "mcp_tool_constraints": never_forced("up")});
    let site = Site::start(json!({"teams_claim": "groups", "object_permission": grant})).await;
    team(&site, "readers", json!({"mcp_tool_permissions": {"other": ["echo"]}}), json!({})).await;
    let grant = json!({"mcp_servers": ["other"], "mcp_tool_constraints": never_forced("other")});
    team(&site, "writers", grant, json!({})).await;
    for (groups, tool) in [(json!([]), "up-push"), (json!(["readers", "writers"]), "other-push")] {
        let token = site.provider.token(json!({"groups": groups}));
        let push = |force| {
            rpc(
                &site.yard,
                "/mcp",
                &token,
                "tools/call",
                json!({"name": tool, "arguments": {"force": force}}),
            )
        };
        assert_contains(reason(&push(true).send().await.reply()), "force");
        push(false).send().await.reply().text();
    }
    assert_eq!(site.mock.requests("tools/call").len(), 2);
}

#[tokio::test]
async fn only_the_claim_and_values_that_the_operator_names_give_teams() {
    let site = Site::start(json!({})).await;
    team(&site, "ops", json!({"mcp_servers": ["other"]}), json!({"team_alias": "Operations"})).await;
    assert_eq!(site.tools(json!({"groups": ["ops"], "teams": ["ops"], "team_id": "ops"})).await, UP);
    site.reload(json!({"teams_claim": "groups"})).await;
    assert_eq!(site.tools(json!({"groups": ["Operations", "OPS", "x,ops", ["ops"]]})).await, UP);
    site.reload(json!({"teams_claim": "groups", "teams": {"/staff/ops": "ops"}})).await;
    assert_eq!(site.tools(json!({"groups": ["ops"]})).await, UP);
    assert_eq!(site.tools(json!({"groups": ["/staff/ops"]})).await, OTHER);
}

#[tokio::test]
async fn a_registered_user_has_their_own_grant_teams_and_block() {
    let site = Site::start(json!({})).await;
    let ann =
        json!({"user_id": "ann", "auto_create_key": false, "object_permission": {"mcp_servers": ["other"]}});
    site.yard.post("/user/new", ann).await.expect(200);
    assert_eq!(site.tools(json!({})).await, OTHER);

    team(&site, "all", json!({"mcp_servers": ["up", "other"]}), json!({})).await;
    for user in ["ann", "bob"] {
        site.yard
            .post("/team/member_add", json!({"team_id": "all", "member": {"user_id": user}}))
            .await
            .expect(200);
    }
    assert_eq!(site.tools(json!({"sub": "bob"})).await.len(), 4);
    assert_eq!(site.tools(json!({})).await, OTHER, "a user's grant caps their teams");

    site.yard.post("/user/update", json!({"user_id": "bob", "blocked": true})).await.expect(200);
    assert_eq!(site.status(&site.provider.token(json!({"sub": "bob"}))).await, 401);
}

#[tokio::test]
async fn a_token_manages_nothing_whoever_it_names() {
    let console = json!({"client_id": "console", "admin_claim": "groups", "admins": ["admins"]});
    let site = Site::start(json!({"console": console})).await;
    let admins_key =
        site.yard.post("/user/new", json!({"user_id": "ann", "user_role": "proxy_admin"})).await.json();
    let claims = json!({"groups": ["admins"], "role": "proxy_admin"});
    assert_eq!(site.tools(claims.clone()).await, UP);
    let token = site.provider.token(claims);
    for (path, body) in [
        ("/key/generate", json!({})),
        ("/key/regenerate", json!({"key": admins_key["key"]})),
        ("/key/delete", json!({"keys": [admins_key["key"]]})),
        ("/team/new", json!({})),
        ("/v1/reload", json!({})),
        ("/v1/mcp/server", json!({"alias": "mine", "url": site.mock.url()})),
    ] {
        let answer = site.yard.http("POST", path).key(&token).json(body).send().await;
        assert!(matches!(answer.status, 403 | 404), "{path}: {answer:?}");
    }
}

#[tokio::test]
async fn limits_and_records_are_each_persons_own_across_tokens() {
    let site = Site::start(json!({"rpm_limit": 1})).await;
    let token = |user: &str| site.provider.token(json!({"sub": user}));
    call(&site.yard, &token("ann"), "up-echo").await.reply().text();
    assert_contains(reason(&call(&site.yard, &token("ann"), "up-echo").await.reply()), "rpm_limit");
    call(&site.yard, &token("bob"), "up-push").await.reply().text();
    let own = site.yard.http("GET", "/v1/audit").key(&token("bob")).send().await.expect(200).body;
    assert_contains(&own, "up-push");
    assert_lacks(&own, "up-echo");
}
