//! API keys and variables that each user stores.

use toolyard_testkit::until;

use super::*;

const VARIABLES: &str = "/v1/mcp/server/up/user-env-vars";

#[tokio::test]
async fn each_users_api_key_and_variables_go_into_their_own_headers() {
    let mock = telling(Mock::legacy());
    let yard = serve(config(json!({
        "url": mock.url(), "is_byok": true, "auth_type": "token", "auth_value": "the-operators",
        "env_vars": [{"name": "SITE", "scope": "user"}, {"name": "PLAN", "value": "gold"}],
        "headers": {"X-Site": "${PLAN}/${SITE}"},
    })))
    .await;
    assert_eq!(call(&yard, ANN, "who").send().await.expect(412).json()["detail"]["missing"], json!(["SITE"]));
    for values in [json!({"OTHER": "x"}), json!({"SITE": "a\r\nX-Evil: 1"}), json!({"SITE": ""})] {
        post(&yard, ANN, VARIABLES, json!({"values": values})).send().await.expect(400);
    }
    for (key, name) in [(ANN, "ann"), (BOB, "bob")] {
        let values = json!({"values": {"SITE": format!("{name}-hush-${{PLAN}}")}});
        assert_eq!(post(&yard, key, VARIABLES, values).send().await.expect(200).json()["missing_count"], 0);
        assert_contains(call(&yard, key, "who").send().await.expect(401).body, "your own API key");
        let credential = json!({"credential": format!("key-{name}-hush")});
        post(&yard, key, "/v1/mcp/server/up/user-credential", credential).send().await.expect(200);
        assert_eq!(who(&yard, key).await, format!("token key-{name}-hush"));
        let sent = mock.requests("tools/call").pop().unwrap();
        assert_eq!(sent.header("x-site").unwrap(), format!("gold/{name}-hush-${{PLAN}}"));
    }
    let listed = yard.http("GET", "/v1/mcp/user-credentials").key(ANN).send().await.json();
    assert_eq!(listed[0]["credential_type"], "byok");
    yard.http("GET", "/v1/accounts?all=true").key(ANN).send().await.expect(403);
    yard.http("DELETE", "/v1/mcp/server/up/user-credential").key(ANN).send().await.expect(200);
    call(&yard, ANN, "who").send().await.expect(401);
    assert_no_secret_shows(&yard).await;
}

#[tokio::test]
async fn variables_give_each_user_a_process_which_ends_with_them() {
    let mock = telling(Mock::legacy());
    let variables = ["TOKEN", "REGION"].map(|name| json!({"name": name, "scope": "user"}));
    let settings = json!({"env_vars": variables, "env": {"AUTH": "Bearer ${TOKEN}"}});
    let yard = serve(config(mock.entry_with(Transport::Stdio, settings))).await;
    call(&yard, ANN, "who").send().await.expect(412);
    assert!(mock.peers().is_empty());
    // Equal values do not make two people one.
    for key in [ANN, BOB] {
        post(&yard, key, VARIABLES, json!({"values": {"TOKEN": "same-hush"}})).send().await.expect(200);
        post(&yard, key, VARIABLES, json!({"values": {"REGION": "é u"}})).send().await.expect(200);
        who(&yard, key).await;
    }
    let peers = mock.peers();
    let env = &peers[1].process().env;
    assert_eq!((peers.len(), &*env["AUTH"], &*env["REGION"]), (2, "Bearer same-hush", "é u"));
    yard.http("DELETE", VARIABLES).key(ANN).send().await.expect(200);
    until("her process to end", || !peers[0].is_open()).await;
    assert!(peers[1].is_open());
}

#[tokio::test]
async fn a_key_for_tools_alone_stores_its_own_tokens_and_a_run_only_uses_them() {
    let mock = telling(Mock::legacy());
    let yard = serve(config(per_user(&mock))).await;
    let new_key = async |servers: Value| {
        let key = json!({"key_type": "llm_api", "object_permission": {"mcp_servers": servers}});
        yard.post("/key/generate", key).await.expect(200).json()["key"].as_str().unwrap().to_owned()
    };
    let (key, other, stranger) =
        (new_key(json!(["up"])).await, new_key(json!(["up"])).await, new_key(json!([])).await);
    let store = |key| {
        post(&yard, key, "/v1/mcp/server/up/oauth-user-credential", json!({"access_token": "own-hush"}))
    };
    store(&stranger).send().await.expect(404);
    let huge = json!({"access_token": "a", "refresh_token": "r".repeat(1 << 17)});
    post(&yard, &key, "/v1/mcp/server/up/oauth-user-credential", huge).send().await.expect(400);
    store(&key).send().await.expect(200);
    assert_eq!(who(&yard, &key).await, "Bearer own-hush");
    call(&yard, &other, "who").send().await.expect(401);

    let run = post(&yard, &key, "/v1/runs", json!({"driver": "external"})).send().await.json();
    let token = run
        .to_string()
        .split('"')
        .find(|part| part.starts_with(toolyard_gateway::RUN_TOKEN_PREFIX))
        .unwrap()
        .to_owned();
    assert_eq!(who(&yard, &token).await, "Bearer own-hush");
    store(&token).send().await.expect(403);
}

#[tokio::test]
async fn a_variable_that_no_header_uses_is_warned_of() {
    let mock = telling(Mock::legacy());
    let yard =
        serve(config(json!({"url": mock.url(), "env_vars": [{"name": "SEAT", "scope": "user"}]}))).await;
    until("the warning", || yard.logs().contains("no header uses `SEAT`")).await;
}
