//! Rates, calls in flight, budgets, expiry and blocking.

use futures_util::future::join_all;
use toolyard_testkit::process::Signal;
use toolyard_testkit::{Door, HttpResponse, Mock, Reply, Transport, Value, Yard, eventually, json};

use crate::audit::records;
use crate::rest::{self, column};
use crate::support::{ANN, BOB, assert_contains, serve, two_keys};

/// The servers `up` and `other`, with `limits` on [`ANN`] and `settings` on `up`.
fn config(mock: &Mock, limits: Value, settings: Value) -> Value {
    let mut keys = two_keys(&["up", "other"]);
    keys["ann"].as_object_mut().unwrap().extend(limits.as_object().unwrap().clone());
    let servers =
        json!({"up": mock.entry_with(Transport::Http, settings), "other": mock.entry(Transport::Http)});
    json!({"mcp_servers": servers, "keys": keys})
}

fn priced() -> Value {
    json!({"mcp_info": {"mcp_server_cost_info": {"default_cost_per_query": 0.25, "tool_name_to_cost_per_query": {"dear": 0.5}}}})
}

async fn call(yard: &Yard, key: &str, server: &str, tool: &str) -> HttpResponse {
    rest::call(yard, server, tool, json!({})).key(key).send().await
}

#[track_caller]
fn retry_after(response: &HttpResponse) -> u64 {
    let seconds = response.header("retry-after").expect("a Retry-After header").parse().unwrap();
    assert_contains(&response.body, &format!("Retry in {seconds} s"));
    seconds
}

#[tokio::test]
async fn a_rate_holds_across_doors_and_binds_only_those_it_is_set_for() {
    for (limits, settings, word, on_other_server, for_other_key) in [
        (json!({"rpm_limit": 2}), json!({}), "rpm_limit", 429, 200),
        (json!({"mcp_rpm_limit": {"up": 2}}), json!({}), "mcp_per_key", 200, 200),
        (json!({}), json!({"rpm": 2}), "mcp_server", 200, 429),
    ] {
        let mock = Mock::legacy();
        let yard = serve(config(mock.echo("echo"), limits, settings)).await;
        let client = yard.dial(Door::MODERN).key(ANN).connect().await;
        call(&yard, ANN, "up", "nothing").await.expect(404);
        call(&yard, ANN, "up", "echo").await.expect(200);
        client.call("up-echo", json!({})).await.text();

        let refusal = call(&yard, ANN, "up", "echo").await.expect(429);
        assert_contains(&refusal.body, word);
        assert!((1..=60).contains(&retry_after(&refusal)));
        assert_contains(client.call("up-echo", json!({})).await.failure(), "Retry in");
        assert_eq!(mock.requests("tools/call").len(), 2);
        assert_eq!(
            column(&records(&yard, "tool=echo").await, "status"),
            json!(["success", "success", "denied", "denied"])
        );

        call(&yard, ANN, "other", "echo").await.expect(on_other_server);
        call(&yard, BOB, "up", "echo").await.expect(for_other_key);
    }
}

#[tokio::test]
async fn a_place_among_the_calls_in_flight_is_freed_by_an_answer_or_a_disconnect() {
    let mock = Mock::legacy();
    let gate = mock.echo("echo").gated("wait");
    let yard = serve(config(&mock, json!({"max_parallel_requests": 2}), json!({}))).await;
    let [kept, dropped] = [(); 2].map(|()| tokio::spawn(rest::call(&yard, "up", "wait", json!({})).send()));
    mock.wait_for(2, "tools/call").await;

    let refusal = call(&yard, ANN, "other", "echo").await.expect(429);
    assert_contains(&refusal.body, "max_parallel_requests");
    assert_eq!((retry_after(&refusal), mock.requests("tools/call").len()), (1, 2));
    call(&yard, BOB, "up", "echo").await.expect(200);

    dropped.abort();
    mock.wait_for_cancelled(1, "tools/call").await;
    eventually("a free place", async || (call(&yard, ANN, "up", "echo").await.status == 200).then_some(()))
        .await;
    gate.open();
    kept.await.unwrap().expect(200);
    for response in join_all([(); 2].map(|()| call(&yard, ANN, "up", "wait"))).await {
        response.expect(200);
    }
    assert_eq!(column(&records(&yard, "status=cancelled").await, "tool"), json!(["wait"]));
}

#[tokio::test]
async fn a_budget_counts_successes_at_their_price_and_outlives_the_process() {
    let mock = Mock::legacy();
    mock.echo("cheap").echo("dear").fixed("fail", Reply::failure("no"));
    let mut yard = serve(config(&mock, json!({"max_budget": 1}), priced())).await;
    for tool in ["dear", "fail", "cheap"] {
        call(&yard, ANN, "up", tool).await.expect(200);
    }
    yard.restart().await;
    call(&yard, ANN, "up", "cheap").await.expect(200);
    assert_eq!(column(&records(&yard, "key=ann").await, "spend"), json!([0.5, 0.0, 0.25, 0.25]));

    for _ in 0..2 {
        let refusal = call(&yard, ANN, "up", "cheap").await.expect(422);
        assert_eq!(
            (&refusal.json()["error"]["type"], refusal.header("retry-after")),
            (&json!("budget_exceeded"), None)
        );
        let client = yard.dial(Door::LEGACY).key(ANN).connect().await;
        assert_contains(client.call("up-cheap", json!({})).await.failure(), "budget");
        yard.stop(Signal::KILL).await;
        yard.start().await;
    }
    assert_eq!(mock.requests("tools/call").len(), 4);
    call(&yard, BOB, "up", "dear").await.expect(200);
}

#[tokio::test]
async fn spend_that_a_killed_process_left_in_its_journal_counts() {
    let mock = Mock::legacy();
    let mut yard = serve(config(mock.echo("dear"), json!({"max_budget": 0.5}), priced())).await;
    let rival = rusqlite::Connection::open(yard.data_dir().join("toolyard.db")).unwrap();
    rival.execute_batch("BEGIN IMMEDIATE").unwrap();
    // The second call's record takes the outcome of the first into the file.
    for key in [ANN, BOB] {
        call(&yard, key, "up", "dear").await.expect(200);
    }
    yard.stop(Signal::KILL).await;
    drop(rival);
    yard.start().await;
    call(&yard, ANN, "up", "dear").await.expect(422);
}

#[tokio::test]
async fn parallel_calls_cannot_overspend() {
    let mock = Mock::legacy();
    let gate = mock.gated("dear");
    let yard = serve(config(&mock, json!({"max_budget": 1, "budget_duration": "3000d"}), priced())).await;
    let running = [(); 2].map(|()| tokio::spawn(rest::call(&yard, "up", "dear", json!({})).send()));
    mock.wait_for(2, "tools/call").await;
    assert!(retry_after(&call(&yard, ANN, "up", "dear").await.expect(422)) <= 3000 * 86_400);
    gate.open();
    for response in join_all(running).await {
        response.unwrap().expect(200);
    }
}

#[tokio::test]
async fn a_budget_with_a_period_starts_afresh() {
    let mock = Mock::legacy();
    let yard =
        serve(config(mock.echo("dear"), json!({"max_budget": 0.5, "budget_duration": "2s"}), priced())).await;
    for status in [422, 200] {
        eventually("a turn", async || (call(&yard, ANN, "up", "dear").await.status == status).then_some(()))
            .await;
    }
}

#[tokio::test]
async fn a_key_that_is_blocked_or_expires_loses_its_open_sessions_too() {
    let mock = Mock::legacy();
    mock.echo("echo");
    for (limits, kind) in
        [(json!({"blocked": true}), "auth_error"), (json!({"expires": "2001-01-01"}), "expired_key")]
    {
        let yard = serve(config(&mock, json!({"expires": "2999-01-01"}), json!({}))).await;
        let clients =
            join_all([Door::LEGACY, Door::MODERN].map(|door| yard.dial(door).key(ANN).connect())).await;
        call(&yard, ANN, "up", "echo").await.expect(200);
        let before = mock.requests("tools/call").len();

        yard.rewrite_config(config(&mock, limits, json!({})));
        yard.post("/v1/reload", json!({})).await.expect(200);
        assert_eq!(call(&yard, ANN, "up", "echo").await.expect(401).json()["error"]["type"], kind);
        for client in clients {
            client.post(client.envelope("tools/call", json!({"name": "up-echo"}))).send().await.expect(401);
        }
        assert_eq!(mock.requests("tools/call").len(), before);
    }
}

#[tokio::test]
async fn a_teams_keys_share_its_limits() {
    for (limits, status, word) in [
        (json!({"mcp_rpm_limit": {"up": 1}}), 429, "mcp_per_team"),
        (json!({"max_budget": 0.5}), 422, "budget"),
    ] {
        let mock = Mock::legacy();
        let yard = serve(config(mock.echo("dear"), json!({}), priced())).await;
        let mut team = limits;
        (team["team_id"], team["object_permission"]) = (json!("t"), json!({"mcp_servers": ["up"]}));
        yard.post("/team/new", team).await.expect(200);
        let mint = async || {
            let issued = yard.post("/key/generate", json!({"team_id": "t"})).await.expect(200).json();
            issued["key"].as_str().unwrap().to_owned()
        };
        call(&yard, &mint().await, "up", "dear").await.expect(200);
        assert_contains(call(&yard, &mint().await, "up", "dear").await.expect(status).body, word);
        assert_eq!(mock.requests("tools/call").len(), 1);
    }
}
