//! `GET /v1/explain` against what calls then do.

use std::collections::BTreeSet;

use toolyard_testkit::{Http, Mock, Transport, Value, Yard, eventually, json};

use crate::support::{ANN, assert_contains, assert_lacks, serve, serve_one, two_keys};

async fn explain(yard: &Yard, key: &str, tool: &str, more: &[(&str, &str)]) -> Value {
    let mut query = url::form_urlencoded::Serializer::new(String::new());
    let query = query.extend_pairs([("key", key), ("tool", tool)]).extend_pairs(more).finish();
    yard.get(&format!("/v1/explain?{query}")).await.expect(200).json()
}

fn call(yard: &Yard, key: &str, tool: &str, arguments: &Value) -> Http {
    let params = json!({"name": tool, "arguments": arguments});
    let request = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params});
    yard.http("POST", "/mcp").key(key).json(request)
}

async fn await_state(yard: &Yard, server: &str, is_settled: impl Fn(&Value) -> bool) {
    eventually("the server to settle", async || is_settled(&yard.status_of(server).await).then_some(()))
        .await;
}

const SERVERS: [&str; 9] =
    ["plain", "piped", "filtered", "priced", "guarded", "pinned", "down", "off", "unset"];
const TOOLS: [&str; 4] = ["read", "write", "drop", "absent"];

/// Settings that each refuse some calls. No limit here passes with time, so none can do so between the
/// explanation and the call.
fn random_settings(random: &mut fastrand::Rng) -> Value {
    let granted: Vec<_> = SERVERS.into_iter().filter(|_| random.u8(..4) > 0).collect();
    let mut settings = json!({"object_permission": {"mcp_servers": granted}});
    let (server, tool) = (random.choice(SERVERS).unwrap(), random.choice(TOOLS).unwrap());
    match random.u8(..12) {
        0 | 1 => settings["object_permission"]["mcp_tool_permissions"] = json!({server: [tool]}),
        2 | 3 => settings["object_permission"]["blocked_tools"] = json!([tool]),
        4 => settings["max_budget"] = 0.5.into(),
        5 => settings["max_budget"] = 0.into(),
        6 => settings["rpm_limit"] = 0.into(),
        7 => settings["blocked"] = true.into(),
        8 => {
            let never_forced = json!({"*": {"force": false}});
            settings["object_permission"]["mcp_tool_constraints"] = json!({server: never_forced});
        }
        _ => {}
    }
    settings
}

#[tokio::test]
async fn it_agrees_with_what_a_call_then_does() {
    let (mock, stopped) = (Mock::legacy(), Mock::legacy());
    mock.echo("read").echo("write").echo("drop");
    stopped.stop().await;
    let http = |settings| mock.entry_with(Transport::Http, settings);
    let servers = json!({
        "plain": http(json!({})),
        "piped": mock.entry(Transport::Stdio),
        "filtered": http(json!({"disallowed_tools": ["drop"], "allowed_params": {"write": ["path"]}})),
        "priced": http(json!({"mcp_info": {"mcp_server_cost_info": {"default_cost_per_query": 0.5}}})),
        "guarded": http(json!({"require_approval": ["write"]})),
        "pinned": http(json!({"pinned_tools": {"read": {}, "write": {}}, "curate": {"write": {"hidden_arguments": ["force"]}}})),
        "down": stopped.entry(Transport::Http),
        "off": http(json!({"enabled": false})),
        "unset": http(json!({"headers": {"x-token": "${UNSET}"}})),
    });
    let yard = serve(json!({"mcp_servers": servers, "approvals": {"timeout": 0.05}})).await;
    for server in &SERVERS[..6] {
        await_state(&yard, server, |status| status["tools"].as_u64() > Some(0)).await;
    }
    await_state(&yard, "down", |status| status["error"].is_string()).await;

    let (mut random, mut codes) = (fastrand::Rng::with_seed(8), BTreeSet::new());
    for round in 0..60 {
        let mut settings = random_settings(&mut random);
        if random.u8(..3) == 0 {
            let team = yard.post("/team/new", random_settings(&mut random)).await.expect(200).json();
            settings["team_id"] = team["team_id"].clone();
        }
        if round % 13 == 5 {
            settings["key_type"] = "management".into();
        }
        let alias = format!("key{round}");
        settings["key_alias"] = alias.as_str().into();
        let made = yard.post("/key/generate", settings.clone()).await;
        // A key may not name servers beyond its team's.
        let Some(key) = made.json()["key"].as_str().map(str::to_owned) else { continue };
        for _ in 0..10 {
            let (server, own) = (random.choice(SERVERS).unwrap(), random.choice(TOOLS).unwrap());
            // A call to a server that is down may wait for its next attempt.
            let server = if server == "down" && round > 6 { "filtered" } else { server };
            let tool = if random.u8(..12) == 0 { own.to_owned() } else { format!("{server}-{own}") };
            let arguments = if random.bool() { json!({"path": "a"}) } else { json!({"force": true}) };
            let told = explain(&yard, &alias, &tool, &[("arguments", &arguments.to_string())]).await;

            let before = mock.requests("tools/call").len();
            let reply = call(&yard, &key, &tool, &arguments).send().await;
            let was_sent = mock.requests("tools/call").len() > before;
            let context = format!("{settings} calls {tool} with {arguments}: {told} against {}", reply.body);
            let code = told["code"].as_str().unwrap();
            assert_eq!(code == "allowed", was_sent, "{context}");
            assert_eq!(told["allowed"], was_sent || reply.body.contains("nobody answered"), "{context}");
            assert_eq!(told["remedy"].is_null(), was_sent, "{context}");
            if matches!(code, "key" | "route" | "arguments" | "budget") {
                assert!(reply.body.contains(told["reason"].as_str().unwrap()), "{context}");
            }
            codes.insert(code.to_owned());
        }
    }
    let wanted =
        "allowed approval_required arguments budget key limit not_granted route server unknown_tool withheld";
    assert!(wanted.split(' ').all(|code| codes.contains(code)), "only {codes:?} were tried");
}

#[tokio::test]
async fn it_uses_up_no_limit_and_starts_no_server() {
    let mock = Mock::legacy();
    let mut keys = two_keys(&["up"]);
    keys["ann"]["rpm_limit"] = 1.into();
    let entry = mock.echo("echo").entry_with(Transport::Stdio, json!({"isolation": "per_key"}));
    let yard = serve(json!({"mcp_servers": {"up": entry}, "keys": keys})).await;
    for _ in 0..3 {
        let told = explain(&yard, "ann", "up-echo", &[]).await;
        assert_eq!((&told["allowed"], &told["certain"]), (&json!(true), &json!(false)), "{told}");
    }
    assert_eq!(yard.status_of("up").await["status"], "configured");
    assert!(mock.peers().is_empty());

    call(&yard, ANN, "up-echo", &json!({})).send().await.reply().text();
    let heard = mock.received().len();
    let told = explain(&yard, "ann", "up-echo", &[]).await;
    assert_eq!((&told["code"], &told["certain"]), (&json!("limit"), &json!(true)), "{told}");
    assert_contains(&told["reason"], "rpm_limit");
    assert_eq!(mock.received().len(), heard);
}

#[tokio::test]
async fn a_plain_key_asks_only_about_itself_and_finds_nothing_hidden() {
    let mock = Mock::legacy();
    let yard = serve_one(
        mock.echo("echo").echo("secret").entry_with(Transport::Http, json!({"disallowed_tools": ["secret"]})),
    )
    .await;
    await_state(&yard, "up", |status| status["tools"] == 1).await;
    let ask = async |query: &str| yard.http("GET", &format!("/v1/explain?{query}")).key(ANN).send().await;
    assert_eq!(ask("tool=up-echo").await.expect(200).json()["allowed"], true);
    let hidden = ask("key=ann&tool=up-secret").await.expect(200).body;
    assert_eq!(hidden, ask("tool=up-absent").await.body);
    assert_lacks(hidden, "disallowed_tools");
    assert_eq!(ask("key=bob&tool=up-echo").await.expect(403).body, ask("key=nobody&tool=up-echo").await.body);
    ask("key=ann").await.expect(422);
    ask("tool=up-echo&arguments=[").await.expect(422);

    assert_contains(&explain(&yard, "ann", "up-secret", &[]).await["reason"], "disallowed_tools");
    assert_eq!(explain(&yard, "nobody", "up-echo", &[]).await["code"], "key");
}

#[tokio::test]
async fn only_an_admin_is_told_why_a_server_does_not_start() {
    for (entry, cause) in [
        (json!({"command": "/no/such/program"}), "/no/such/program"),
        (json!({"command": "true", "env": {"TOKEN": "${UNSET_TOKEN}"}}), "UNSET_TOKEN"),
    ] {
        let yard = serve_one(entry).await;
        await_state(&yard, "up", |status| status["error"].is_string()).await;
        assert_contains(explain(&yard, "ann", "up-echo", &[]).await, cause);
        let told = yard.http("GET", "/v1/explain?tool=up-echo").key(ANN).send().await.expect(200).json();
        assert_eq!(told["code"], "server");
        assert_lacks(told, cause);
    }
}
