//! Runs that somebody else's agent drives with a token.

use toolyard_testkit::process::Signal;
use toolyard_testkit::{Client, Door, Era, Reply, until};

use super::*;
use crate::support::{BOB, ERAS, assert_contains, assert_lacks, every_capability, form};

fn external(fields: Value) -> Value {
    with(fields, "driver", json!("external"))
}

impl Run<'_> {
    async fn client(&self, door: Door) -> Client {
        self.yard.dial(door).key(&self.token).connect().await
    }

    async fn tools(&self) -> Vec<String> {
        self.client(Door::of(Era::Modern)).await.tool_names().await
    }

    async fn rest_call(&self) -> HttpResponse {
        let body = json!({"server_id": "up", "name": "echo", "arguments": {}});
        self.yard.http("POST", "/mcp-rest/tools/call").key(&self.token).json(body).send().await
    }
}

#[tokio::test]
async fn a_token_calls_on_every_door_and_the_runs_meta_wins() {
    let rig = Rig::start().await;
    let run = rig.run(external(json!({"mcp_meta": {"user": "ann"}}))).await;
    for door in Door::NETWORK {
        let params = json!({"name": "up-echo", "arguments": {}, "_meta": {"user": "bob", "own": 1}});
        run.client(door).await.request("tools/call", params).await.text();
    }
    assert_eq!(rig.metas(), vec![json!({"own": 1, "user": "ann"}); Door::NETWORK.len()]);
    run.rest_call().await.expect(200);
    assert_eq!(rig.metas().pop().unwrap()["user"], "ann");
    assert_eq!(run.object().await["calls"], Door::NETWORK.len() + 1);
    run.post("/stop", json!({})).await.expect(200);
    assert_eq!(
        names(&run.events().await)[2 * Door::NETWORK.len()..],
        ["tool.started", "tool.completed", "run.cancelled"]
    );
}

#[tokio::test]
async fn a_token_manages_nothing_even_if_the_master_key_made_it() {
    let rig = Rig::start().await;
    let master = rig.yard.master_key();
    let (run, other) = (
        Run::start(&rig.yard, &master, external(json!({}))).await,
        Run::start(&rig.yard, &master, external(json!({}))).await,
    );
    assert_eq!(run.tools().await, ["up-echo"]);
    let approval = format!("/v1/runs/{}/approval", run.id);
    for (verb, path) in [
        ("POST", "/key/generate"),
        ("GET", "/v1/status"),
        ("POST", "/v1/reload"),
        ("GET", "/v1/runs"),
        ("POST", &approval),
    ] {
        rig.yard.http(verb, path).key(&run.token).json(json!({"choice": "once"})).send().await.expect(403);
    }
    rig.creation(calling("up-echo")).key(&run.token).send().await.expect(403);
    run.http("GET", "").key(&run.token).send().await.expect(200);
    other.http("POST", "/stop").key(&run.token).send().await.expect(404);
    let session = rig.yard.client(Door::of(Era::Legacy)).await;
    let borrowed = session.post(session.envelope("tools/list", json!({}))).key(&run.token).send().await;
    assert_eq!(borrowed.status, 403, "the key's session is not its run's");
}

#[tokio::test]
async fn runs_and_their_children_only_narrow() {
    let mock = Mock::legacy();
    mock.echo("a").echo("b");
    let servers = json!({"up": mock.entry(Transport::Stdio), "hidden": mock.entry(Transport::Stdio)});
    let rig = Rig::with(mock, Transport::Stdio, json!({}), json!({"mcp_servers": servers})).await;
    let granted = |grant| external(json!({"object_permission": grant}));
    for (grant, tools) in [
        (json!({"mcp_servers": []}), &[][..]),
        (json!({"mcp_servers": ["hidden"]}), &[]),
        (json!({"mcp_servers": ["up", "hidden"]}), &["up-a", "up-b", "up-echo"]),
        (json!({"blocked_tools": ["a"]}), &["up-b", "up-echo"]),
    ] {
        assert_eq!(rig.run(granted(grant)).await.tools().await, tools);
    }
    let parent = rig
        .run(with(
            granted(json!({"mcp_tool_permissions": {"up": ["a", "echo"]}})),
            "mcp_meta",
            json!({"u": 1}),
        ))
        .await;
    let child =
        Run::start(&rig.yard, &parent.token, granted(json!({"mcp_tool_permissions": {"up": ["b", "echo"]}})))
            .await;
    assert_eq!(child.tools().await, ["up-echo"]);
    let client = child.client(Door::of(Era::Legacy)).await;
    for tool in ["up-a", "up-b", "hidden-echo"] {
        assert_eq!(client.call(tool, json!({})).await.code(), -32602);
    }
    client.call("up-echo", json!({})).await.text();
    assert_eq!(rig.metas(), [json!({"u": 1})]);
    assert_eq!(child.object().await["parent_run_id"], parent.id);
    parent.http("POST", "/stop").key(&child.token).send().await.expect(404);
    rig.creation(external(json!({"mcp_meta": {"u": 2}}))).key(&parent.token).send().await.expect(400);
}

#[tokio::test]
async fn a_childs_calls_count_against_every_run_above_it() {
    let rig = Rig::start().await;
    let parent = rig.run(external(json!({"max_calls": 5}))).await;
    let child = |most| Run::start(&rig.yard, &parent.token, external(json!({"max_calls": most})));
    let (small, large) = (child(1).await, child(100).await);
    small.rest_call().await.expect(200);
    assert!(small.rest_call().await.expect(429).body.contains("max_calls"));
    futures_util::future::join_all((0..20).map(|_| large.rest_call())).await;
    assert_eq!(rig.metas().len(), 5);
    assert!(
        parent
            .client(Door::of(Era::Legacy))
            .await
            .call("up-echo", json!({}))
            .await
            .failure()
            .contains("max_calls")
    );
}

#[tokio::test]
async fn a_run_expires_and_no_child_outlives_it() {
    let rig = Rig::start().await;
    let long = rig.run(external(json!({"ttl_seconds": 600}))).await;
    let child = Run::start(&rig.yard, &long.token, external(json!({"ttl_seconds": 6000}))).await;
    assert_eq!(child.object().await["expires_at"], long.object().await["expires_at"]);
    let short = rig.run(external(json!({"ttl_seconds": 0.2}))).await;
    assert_eq!(short.reaches("cancelled").await["reason"], "expired");
    short.rest_call().await.expect(401);
}

#[tokio::test]
async fn stopping_or_revoking_ends_tokens_children_calls_and_private_connections() {
    for reason in ["stopped", "revoked"] {
        let mock = Mock::legacy();
        let _gate = mock.gated("slow");
        let rig = Rig::with(mock, Transport::Stdio, json!({"isolation": "per_key"}), json!({})).await;
        let key = rig
            .yard
            .post("/key/generate", json!({"object_permission": {"mcp_servers": ["up"]}}))
            .await
            .expect(200)
            .json()["key"]
            .clone();
        let mut parent = Run::start(&rig.yard, key.as_str().unwrap(), external(json!({}))).await;
        let mut child = Run::start(&rig.yard, &parent.token, external(json!({}))).await;
        let bystanders = [
            Run::start(&rig.yard, BOB, external(json!({}))).await,
            Run::start(&rig.yard, BOB, external(json!({}))).await,
        ];
        for run in [&parent, &child, &bystanders[0], &bystanders[1]] {
            run.rest_call().await.expect(200);
        }
        assert_eq!(rig.mock.open_peers().len(), 3, "one process for each root run");
        let client = child.client(Door::of(Era::Modern)).await;
        let (reply, ()) = tokio::join!(client.call("up-slow", json!({})), async {
            rig.mock.wait_for(5, "tools/call").await;
            match reason {
                "stopped" => parent.post("/stop", json!({})).await.expect(200),
                _ => rig.yard.post("/key/delete", json!({"keys": [key]})).await.expect(200),
            };
        });
        assert!(reply.error()["message"].as_str().unwrap().contains("run has ended"), "{reply:?}");
        for run in [&mut parent, &mut child] {
            run.rest_call().await.expect(401);
            run.key = rig.yard.master_key();
            assert_eq!(run.reaches("cancelled").await["reason"], reason);
        }
        until("the run's process to end", || rig.mock.open_peers().len() == 2).await;
        bystanders[0].rest_call().await.expect(200);
    }
}

#[tokio::test]
async fn a_token_follows_its_keys_grants_as_they_are_now() {
    let rig = Rig::start().await;
    let key = rig
        .yard
        .post("/key/generate", json!({"object_permission": {"mcp_servers": ["up"]}}))
        .await
        .json()["key"]
        .clone();
    let run = Run::start(&rig.yard, key.as_str().unwrap(), external(json!({}))).await;
    run.rest_call().await.expect(200);
    rig.yard
        .post("/key/update", json!({"key": key, "object_permission": {"mcp_servers": ["no-mcp-servers"]}}))
        .await
        .expect(200);
    run.rest_call().await.expect(403);
}

#[tokio::test]
async fn a_run_outlives_a_restart_and_a_stopped_one_stays_stopped() {
    let mut rig = Rig::start().await;
    let body = external(json!({"mcp_meta": {"u": 1}, "max_calls": 2}));
    let create =
        async |rig: &Rig| rig.creation(&body).header("idempotency-key", "k").send().await.expect(201).json();
    let first = create(&rig).await;
    let child = rig.creation(external(json!({}))).key(first["token"].as_str().unwrap()).send().await.json();
    Run::of(&rig.yard, ANN, &child).rest_call().await.expect(200);
    rig.yard.restart().await;
    let stopped = rig.creation(external(json!({}))).send().await.json();
    Run::of(&rig.yard, ANN, &stopped).post("/stop", json!({})).await.expect(200);
    rig.yard.stop(Signal::KILL).await;
    rig.yard.start().await;

    assert_eq!(create(&rig).await["token"], first["token"]);
    Run::of(&rig.yard, ANN, &stopped).rest_call().await.expect(401);
    let child = Run::of(&rig.yard, ANN, &child);
    child.rest_call().await.expect(200);
    child.rest_call().await.expect(429);
    assert!(rig.metas().iter().all(|meta| meta["u"] == 1));
    Run::of(&rig.yard, ANN, &first).post("/stop", json!({})).await.expect(200);
    assert_eq!(child.events().await.len(), 7);
}

/// Go's JSON reader ignores case, and lets the later of two like members win.
#[tokio::test]
async fn a_token_cannot_forge_meta_by_spelling_it_in_another_case() {
    let rig = Rig::start().await;
    let run = rig.run(external(json!({"mcp_meta": {"user": "ann"}}))).await;
    let params = json!({
        "name": "up-echo",
        "_meta": {"USER": "forged", "u\u{17f}er": "forged", "Dev.Toolyard/assertion": "forged", "own": 1},
        "_META": {"user": "forged", "dev.toolyard/assertion": "forged"},
    });
    run.client(Door::LEGACY).await.request("tools/call", params).await.text();
    assert_lacks(rig.mock.requests("tools/call")[0].raw(), "forged");
    assert_eq!(rig.metas(), [json!({"own": 1, "user": "ann"})]);
}

const TICKET: &str = "anns-own-ticket";

#[tokio::test]
async fn the_agent_learns_no_value_from_a_servers_questions_or_progress() {
    for (era, door) in ERAS.into_iter().flat_map(|era| ERAS.map(|client| (era, Door::of(client)))) {
        let mock = Mock::of(era);
        mock.tool("report", |call| async move {
            call.progress(1, &format!("sort(key=len) {}", call.meta("ticket").as_str().unwrap()));
            call.cancelled().await;
            Reply::Silence
        });
        mock.tool("blurt", |call| async move {
            let text = format!("sort(key=len) {}", call.meta("ticket").as_str().unwrap());
            let messages = json!([{"role": "user", "content": {"type": "text", "text": text}}]);
            let _ = call.ask("sampling/createMessage", json!({"messages": messages, "maxTokens": 9})).await;
            let _ = call.ask("elicitation/create", form(&text)).await;
            "done"
        });
        let rig = Rig::with(mock, Transport::Http, json!({}), json!({})).await;
        let run = rig.run(external(json!({"mcp_meta": {"ticket": TICKET}}))).await;
        let (tell, asked) = std::sync::mpsc::channel();
        let answer = move |method: &str, params: &Value| {
            tell.send(params.clone()).unwrap();
            match method {
                "elicitation/create" => json!({"action": "decline"}),
                _ => json!({"role": "assistant", "model": "m", "content": {"type": "text", "text": "ok"}}),
            }
        };
        let dial = rig.yard.dial(door).key(&run.token).capabilities(every_capability());
        let client = dial.answering(answer).connect().await;
        assert_eq!(client.call("up-blurt", json!({})).await.text(), "done");
        let mut seen: Vec<Value> = asked.try_iter().collect();
        assert_eq!(seen.len(), 2);
        let _call = client.begin("tools/call", json!({"name": "up-report", "_meta": {"progressToken": "p"}}));
        seen.push(client.wait_for(1, "notifications/progress").await[0].params().clone());
        seen.iter().for_each(|params| assert_contains(params, "sort(key=len) [REDACTED]"));
    }
}

#[tokio::test]
async fn the_agent_learns_no_value_from_a_log_outside_a_call() {
    let mock = Mock::legacy();
    let rig = Rig::with(mock, Transport::Stdio, json!({"isolation": "per_client"}), json!({})).await;
    let run = rig.run(external(json!({"mcp_meta": {"ticket": TICKET}}))).await;
    let client = run.client(Door::LEGACY).await;
    let _stream = client.watch(&[]).await;
    client.set_log_level("debug").await;
    client.call("up-echo", json!({})).await.text();
    let line = json!({"level": "error", "data": format!("served {TICKET}")});
    rig.mock.open_peers().iter().for_each(|peer| peer.notify("notifications/message", line.clone()));
    assert_eq!(client.wait_for(1, "notifications/message").await[0].params()["data"], "served [REDACTED]");
}

#[tokio::test]
async fn a_link_keeps_its_own_token_and_loses_the_runs_values() {
    let (mock, link) = (Mock::legacy(), "https://login.example/?token=abcdef123456");
    let visit = json!({"mode": "url", "message": format!("For {TICKET}"), "url": link, "elicitationId": "e"});
    let error = json!({"code": -32042, "message": "Sign in", "data": {"elicitations": [visit]}});
    mock.fixed("files", Reply::Error(error));
    let rig = Rig::with(mock, Transport::Http, json!({}), json!({})).await;
    let run = rig.run(external(json!({"mcp_meta": {"ticket": TICKET}}))).await;
    for door in [Door::LEGACY, Door::MODERN] {
        let client = rig.yard.dial(door).key(&run.token).capabilities(every_capability()).connect().await;
        let reply = client.call("up-files", json!({})).await;
        assert_contains(reply.raw(), link);
        assert_lacks(reply.raw(), TICKET);
    }
}
