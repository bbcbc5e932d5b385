//! Servers die, hang and come back, and callers barely notice.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures_util::future::join_all;
use toolyard_testkit::process::{self, Signal};
use toolyard_testkit::{Door, Ending, HttpReply, Mock, Reply, Transport, Value, eventually, json, until};

use crate::support::*;
use crate::watch::*;

const TOOLS_CHANGED: &str = "notifications/tools/list_changed";

#[tokio::test]
async fn a_server_that_fails_three_starts_is_reached_on_the_fourth() {
    let (mock, starts) = (Mock::legacy(), AtomicUsize::new(0));
    mock.echo("echo").on("initialize", move |call| {
        std::future::ready(if starts.fetch_add(1, Relaxed) < 3 { call.crash(1) } else { Reply::Usual })
    });
    let yard = serve_one(mock.entry_with(Transport::Stdio, json!({"retry": hasty()}))).await;
    assert_eq!(up(&yard, "up").await["error"], Value::Null);
    assert_eq!(mock.peers().len(), 4);
}

#[tokio::test]
async fn a_killed_process_is_replaced_and_the_call_under_it_is_not_repeated() {
    for route in Route::four(Transport::Stdio) {
        let mock = route.mock();
        mock.echo("echo").gated("slow");
        let yard = serve_one(mock.entry(Transport::Stdio)).await;
        let client = yard.client(route.door).await;
        client.call("up-echo", json!({})).await.text();

        let first = yard.status_of("up").await["pid"].clone();
        process::signal(first.as_u64().unwrap() as u32, Signal::KILL);
        status_where(&yard, "up", "past its first process", |status| status["pid"] != first).await;
        assert_eq!(client.call("up-echo", json!({})).await.text(), "{}");

        let call = client.begin_call("up-slow", json!({}));
        mock.wait_for(3, "tools/call").await;
        process::signal(*pids(&mock).last().unwrap(), Signal::KILL);
        assert_contains(call.reply().await.failure(), "uncertain");
        assert_eq!(client.call("up-echo", json!({})).await.text(), "{}");
        assert_eq!(mock.requests("tools/call").len(), 4);
        assert_contains(yard.logs(), "lost: the server's process");
    }
}

#[tokio::test]
async fn a_call_is_not_repeated_whatever_breaks_under_it_on_any_door() {
    for route in Route::all() {
        let mock = route.mock();
        mock.echo("echo").tool("fatal", |call| async move { call.crash(3) });
        let rig = route.start_with(&mock, json!({"retry": hasty()})).await;
        let client = rig.dial().connect().await;
        assert_contains(client.call("up-fatal", json!({})).await.failure(), "uncertain");
        assert_eq!(client.call("up-echo", json!({})).await.text(), "{}");
        assert_eq!(mock.requests("tools/call").len(), 2);
    }
}

#[tokio::test]
async fn the_tools_of_a_server_that_stays_away_are_withdrawn_and_come_back_with_it() {
    for route in Route::four(Transport::Http) {
        let mock = route.mock();
        let mut retry = hasty();
        (retry["park"], retry["max_park"]) = ("200ms".into(), "200ms".into());
        let yard = serve_one(mock.echo("echo").entry_with(Transport::Http, json!({"retry": retry}))).await;
        let client = yard.client(route.door).await;
        let _listen = client.watch(&[]).await;
        assert_eq!(client.tool_names().await, ["up-echo"]);
        client.call("up-echo", json!({})).await.text();

        mock.stop().await;
        assert_contains(client.call("up-echo", json!({})).await.failure(), "Server `up`");
        client.wait_for(1, TOOLS_CHANGED).await;
        lists(&client, &[]).await;
        let parked = in_state(&yard, "up", "parked").await;
        assert_contains(&parked["error"], "cannot connect");
        assert_eq!(parked["tools"], 0);
        yard.wait_for_log("parked: it offers no tools").await;

        let heard = client.heard(TOOLS_CHANGED).len();
        mock.resume();
        client.wait_for(heard + 1, TOOLS_CHANGED).await;
        lists(&client, &["up-echo"]).await;
        assert_eq!(client.call("up-echo", json!({})).await.text(), "{}");
    }
}

#[tokio::test]
async fn the_breaker_keeps_calls_from_a_failing_server_until_a_trial_succeeds() {
    let mock = Mock::modern();
    mock.echo("echo").intercept(|request| {
        (request.params()["arguments"]["break"] == true).then(|| HttpReply::status(200).ending(Ending::Break))
    });
    let yard = serve_one(mock.entry_with(Transport::Http, json!({"retry": {"breaker_open": "3s"}}))).await;
    let client = yard.client(Door::MODERN).await;
    for _ in 0..3 {
        assert_contains(client.call("up-echo", json!({"break": true})).await.failure(), "uncertain");
    }
    assert_contains(client.call("up-echo", json!({})).await.failure(), "breaker is open after 3 failures");
    assert_eq!(yard.status_of("up").await["breaker"], "open");
    assert_eq!(mock.requests("tools/call").len(), 3);
    assert_contains(yard.logs(), "breaker opened after 3 failures");

    status_where(&yard, "up", "ready for a trial", |status| status["breaker"] == "half_open").await;
    assert_eq!(client.call("up-echo", json!({})).await.text(), "{}");
    assert_eq!(yard.status_of("up").await["breaker"], "closed");
    assert_contains(yard.logs(), "breaker closed");
}

#[tokio::test]
async fn an_idle_process_is_stopped_and_an_old_one_finishes_its_call_first() {
    let (idle, old) = (Mock::legacy(), Mock::legacy());
    let gate = old.gated("slow");
    let servers = json!({
        "idle": idle.echo("echo").entry_with(Transport::Stdio, json!({"idle_timeout_seconds": 0.5})),
        "old": old.entry_with(Transport::Stdio, json!({"max_lifetime_seconds": 0.2})),
    });
    let yard = serve(json!({"mcp_servers": servers})).await;
    let client = yard.client(Door::LEGACY).await;
    let slow = client.begin_call("old-slow", json!({}));
    old.wait_for(1, "tools/call").await;

    client.call("idle-echo", json!({})).await.text();
    assert_eq!(in_state(&yard, "idle", "idle").await["tools"], 1);
    let stopped = pids(&idle);
    ended(&stopped).await;
    assert_eq!(client.tool_names().await, ["idle-echo", "old-slow"]);
    assert_eq!(pids(&idle), stopped);
    assert_eq!(client.call("idle-echo", json!({})).await.text(), "{}");

    gate.open();
    assert_eq!(slow.reply().await.text(), "{}");
    ended(&pids(&old)).await;
}

#[tokio::test]
async fn listing_a_server_that_never_shakes_hands_leaks_nothing() {
    let mock = Mock::legacy();
    mock.on("initialize", |_| std::future::pending::<Reply>());
    let entry = mock.entry_with(Transport::Stdio, json!({"connect_timeout": "200ms", "retry": hasty()}));
    let yard = serve_one(entry).await;
    let client = yard.client(Door::MODERN).await;
    let at_rest = async || {
        in_state(&yard, "up", "failed").await;
        until("no child", || process::descendants(yard.pid()).is_empty()).await;
    };
    at_rest().await;
    assert_eq!(mock.requests("initialize").len(), mock.peers().len());
    let (descriptors, before) = (process::descriptor_count(yard.pid()), mock.peers().len());
    for _ in 0..4 {
        assert!(join_all((0..5).map(|_| client.tool_names())).await.concat().is_empty());
        assert!(pids(&mock).into_iter().filter(|pid| process::is_running(*pid)).count() <= 1);
    }
    at_rest().await;
    assert!(mock.peers().len() < before + 20);
    until("the descriptors", || process::descriptor_count(yard.pid()) <= descriptors).await;
}

#[tokio::test]
async fn a_hung_server_delays_no_call_to_another_and_only_one_listing() {
    for transport in [Transport::Stdio, Transport::Http] {
        let (good, hung) = (Mock::legacy(), Mock::legacy());
        hung.on("tools/list", |_| std::future::pending::<Reply>());
        let servers = json!({"good": good.echo("echo").entry(transport), "hung": hung.entry(transport)});
        let mut config = json!({"mcp_servers": servers, "limits": {"listing_wait": "300ms"}});
        let yard = serve(config.clone()).await;
        let client = yard.client(Door::LEGACY).await;
        let _stuck = client.begin_call("hung-anything", json!({}));
        lists(&client, &["good-echo"]).await;

        // From here on, a listing that waited for it again would outlast the test.
        config["limits"]["listing_wait"] = "1h".into();
        yard.rewrite_config(config);
        yard.post("/v1/reload", json!({})).await.expect(200);
        for door in Door::NETWORK {
            let client = yard.client(door).await;
            assert_eq!(client.tool_names().await, ["good-echo"]);
            assert_eq!(client.call("good-echo", json!({})).await.text(), "{}");
        }
    }
}

#[tokio::test]
async fn a_server_that_always_lists_late_keeps_only_the_first_client_waiting() {
    let (mock, gate) = (Mock::legacy(), std::sync::Arc::new(tokio::sync::Semaphore::new(0)));
    let turns = gate.clone();
    mock.echo("echo").on("tools/list", move |_| {
        let turns = turns.clone();
        async move {
            drop(turns.acquire().await);
            Reply::Usual
        }
    });
    let mut config =
        json!({"mcp_servers": {"slow": mock.entry(Transport::Http)}, "limits": {"listing_wait": "300ms"}});
    let yard = serve(config.clone()).await;
    in_state(&yard, "slow", "connected").await;
    let first = yard.client(Door::LEGACY).await;
    assert!(first.tool_names().await.is_empty());
    gate.add_permits(1);
    lists(&first, &["slow-echo"]).await;
    let _shut = gate.acquire().await;

    // From here on, a listing that waited for it again would outlast the test.
    config["limits"]["listing_wait"] = "1h".into();
    yard.rewrite_config(config);
    yard.post("/v1/reload", json!({})).await.expect(200);
    assert_eq!(first.tool_names().await, ["slow-echo"]);
    assert!(yard.client(Door::LEGACY).await.tool_names().await.is_empty());
}

#[tokio::test]
async fn a_forgotten_session_is_renewed_in_each_spelling() {
    for (status, message) in [
        (404, "Session not found"),
        (404, "Not found"),
        (400, "No valid session ID provided"),
        (401, "Session not found"),
        (200, "Invalid session"),
    ] {
        println!("trying {status}");
        let mock = Mock::legacy();
        let yard = serve_one(mock.echo("echo").entry(Transport::Http)).await;
        let client = yard.client(Door::LEGACY).await;
        client.call("up-echo", json!({})).await.text();
        let forgotten = mock.requests("tools/call")[0].peer;
        let handshakes = mock.requests("initialize").len();
        mock.intercept(move |request| {
            let error =
                json!({"jsonrpc": "2.0", "id": request.id(), "error": {"code": -32600, "message": message}});
            (request.peer == forgotten && request.verb == "POST").then(|| HttpReply::json(status, error))
        });
        if status == 200 {
            // A status of 200 does not prove that the call never ran.
            assert_contains(reason(&client.call("up-echo", json!({})).await), message);
        }
        assert_eq!(client.call("up-echo", json!({})).await.text(), "{}");
        assert_eq!(mock.requests("tools/call").len(), 3);
        assert_eq!(mock.requests("initialize").len(), handshakes + 1);
    }
}

#[tokio::test]
async fn a_server_that_dies_or_falls_silent_on_discovery_is_never_asked() {
    let mocks = [Mock::legacy(), Mock::legacy()];
    mocks[0].echo("echo").on("server/discover", |call| async move { call.crash(1) });
    mocks[1].echo("echo").on("server/discover", |_| std::future::pending::<Reply>());
    for mock in &mocks {
        let yard = serve_one(mock.entry(Transport::Stdio)).await;
        let client = yard.client(Door::MODERN).await;
        assert_eq!(client.call("up-echo", json!({})).await.text(), "{}");
        assert_eq!((mock.peers().len(), mock.requests("server/discover").len()), (1, 0));
    }
}

#[tokio::test]
async fn the_log_names_the_tenant_and_server_at_each_turn() {
    let mock = Mock::legacy();
    let entry = mock.echo("echo").entry_with(Transport::Sse, json!({"retry": hasty()}));
    let yard = serve(json!({"tenants": {"acme": {"mcp_servers": {"crm": entry}}}})).await;
    let logged = async |level: &str, text: &str| {
        let fits =
            |line: &str| [level, text, "tenant=acme server=crm"].iter().all(|part| line.contains(part));
        eventually(text, async || yard.logs().lines().any(fits).then_some(())).await;
    };
    logged("INFO", "connected").await;
    mock.stop().await;
    logged("WARN", "lost: ").await;
    logged("WARN", "parked: ").await;
    assert!(
        yard.logs().lines().filter(|line| line.contains("cannot connect")).count() <= 1,
        "{}",
        yard.logs()
    );
}

#[tokio::test]
async fn a_tools_own_invalid_request_error_costs_nobody_their_session() {
    let mock = Mock::legacy();
    mock.echo("echo").fixed("fail", Reply::error(-32600, "No such file"));
    let yard = serve_one(mock.entry_with(Transport::Http, json!({"isolation": "shared"}))).await;
    let client = yard.client(Door::LEGACY).await;
    assert_eq!(client.call("up-fail", json!({})).await.code(), -32600);
    client.call("up-echo", json!({})).await.text();
    assert_eq!(mock.requests("initialize").len(), 1);
}
