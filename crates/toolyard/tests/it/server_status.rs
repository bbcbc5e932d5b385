//! `GET /v1/status`, and reconnecting one server.

use toolyard_testkit::{Door, HttpReply, Mock, Reply, Transport, Value, json};

use crate::support::*;
use crate::watch::*;

#[tokio::test]
async fn each_state_shows_with_its_cause_and_remedy() {
    let [good, silent, crashing, locked, page, gone] = std::array::from_fn(|_| Mock::legacy());
    good.echo("echo").echo("hidden");
    silent.on("initialize", |_| std::future::pending::<Reply>());
    crashing.on("initialize", |call| async move {
        call.session().stderr("no database at token=abcdefgh12345678\n");
        call.crash(3)
    });
    locked.intercept(|_| Some(HttpReply::status(401)));
    page.intercept(|_| Some(HttpReply::status(200).header("content-type", "text/html").chunk("<html>")));
    let servers = json!({
        "good": good.entry_with(Transport::Stdio, json!({"tools": {"exclude": ["hidden"]}})),
        "off": good.entry_with(Transport::Stdio, json!({"enabled": false})),
        "private": good.entry_with(Transport::Stdio, json!({"isolation": "per_client"})),
        "silent": silent.entry(Transport::Stdio),
        "crashing": crashing.entry_with(Transport::Stdio, json!({"retry": hasty()})),
        "missing": {"command": "no-such-mcp-server"},
        "locked": locked.entry(Transport::Http),
        "page": page.entry(Transport::Http),
        "ftp": {"url": page.url().replace("http:", "ftp:")},
        "gone": gone.echo("echo").entry_with(Transport::Sse, json!({"retry": {"backoff": "1h", "max_backoff": "1h"}})),
    });
    let yard = serve(json!({"mcp_servers": servers})).await;

    let status = up(&yard, "good").await;
    assert_eq!(
        [&status["transport"], &status["tools"], &status["pid"]],
        [&json!("stdio"), &json!(1), &json!(pids(&good)[0])]
    );
    assert_eq!([&status["error"], &status["next_retry"]], [&Value::Null; 2]);
    assert_eq!(in_state(&yard, "off", "disabled").await["disabled"], true);
    in_state(&yard, "private", "configured").await;
    in_state(&yard, "silent", "connecting").await;

    up(&yard, "gone").await;
    gone.stop().await;
    let status = status_where(&yard, "gone", "waiting", |status| status["next_retry"].is_string()).await;
    assert_eq!(status["status"], "reconnecting");
    assert!(status["since"].as_str().unwrap() < status["next_retry"].as_str().unwrap());

    for (server, cause, advice, is_probed) in [
        ("crashing", "exited with status 3", "see the server's log", true),
        ("missing", "no-such-mcp-server", "install", true),
        ("locked", "401", "credential", true),
        ("page", "text/html", "skip_preflight", false),
        ("ftp", "http", "toolyard check", false),
    ] {
        let status = in_state(&yard, server, "failed").await;
        assert_contains(&status["error"], cause);
        assert_contains(format!("{} {}", status["error"], status["remedy"]), advice);
        assert_eq!(status["next_retry"].is_string(), is_probed, "{status}");
    }
    let status = yard.status_of("crashing").await;
    assert_contains(&status["stderr"], "no database at");
    assert_lacks(status, "abcdefgh12345678");
    assert_eq!((crashing.peers().len(), locked.requests("initialize").len(), good.peers().len()), (4, 1, 1));

    let all = yard.get("/v1/status").await.json();
    let names: Vec<_> = all["servers"].as_array().unwrap().iter().map(|server| &server["name"]).collect();
    assert_eq!(names, servers.as_object().unwrap().keys().map(String::as_str).collect::<Vec<_>>());
}

#[tokio::test]
async fn reading_it_starts_nothing_and_a_plain_key_learns_little() {
    let (resting, failing) = (Mock::legacy(), Mock::legacy());
    failing.on("initialize", |call| async move {
        call.session().stderr("private words\n");
        call.crash(3)
    });
    let servers = json!({
        "resting": resting.echo("echo").entry_with(Transport::Stdio, json!({"idle_timeout": "300ms"})),
        "failing": failing.entry(Transport::Stdio),
    });
    let yard = serve(json!({"mcp_servers": servers, "retry": hasty(), "keys": two_keys(&["failing"])})).await;
    let settled = [in_state(&yard, "resting", "idle").await, in_state(&yard, "failing", "failed").await];
    let started = (resting.peers().len(), failing.peers().len());
    for _ in 0..20 {
        for earlier in &settled {
            assert_eq!(yard.status_of(earlier["name"].as_str().unwrap()).await["since"], earlier["since"]);
        }
    }
    assert_eq!((resting.peers().len(), failing.peers().len()), started);

    let outline = yard.http("GET", "/v1/status").key(ANN).send().await.expect(200).body;
    assert_contains(&outline, "failed");
    assert_lacks(&outline, "private words");
    assert_lacks(&outline, "resting");
}

#[tokio::test]
async fn a_reconnect_fails_the_call_in_flight_and_touches_no_other_server() {
    for transport in [Transport::Stdio, Transport::Http, Transport::Sse] {
        let (mock, other) = (Mock::legacy(), Mock::legacy());
        mock.echo("echo").gated("slow");
        let servers =
            json!({"up": mock.entry(transport), "other": other.echo("echo").entry(Transport::Stdio)});
        let yard = serve(json!({"mcp_servers": servers, "keys": two_keys(&["up"])})).await;
        let client = yard.client(Door::LEGACY).await;
        let call = client.begin_call("up-slow", json!({}));
        let first = mock.wait_for(1, "tools/call").await[0].peer;
        assert_eq!(yard.status_of("up").await["in_flight"], 1);

        yard.http("POST", "/v1/mcp/server/up/reconnect").key(ANN).send().await.expect(403);
        yard.post("/v1/mcp/server/nobody/reconnect", json!({})).await.expect(404);
        yard.post("/v1/mcp/server/up/reconnect", json!({})).await.expect(200);
        assert_contains(call.reply().await.failure(), "restarted");
        assert_eq!(client.call("up-echo", json!({})).await.text(), "{}");
        assert_ne!(mock.requests("tools/call")[1].peer, first);
        up(&yard, "other").await;
        assert_eq!(other.peers().len(), 1);
    }
}

#[tokio::test]
async fn a_reconnect_or_a_reload_tries_a_failed_server_at_once() {
    for path in ["/v1/mcp/server/up/reconnect", "/v1/reload"] {
        let mock = Mock::legacy();
        mock.echo("echo").intercept(|_| Some(HttpReply::status(401)));
        let yard = serve_one(mock.entry(Transport::Http)).await;
        in_state(&yard, "up", "failed").await;
        mock.intercept(|_| None);
        yard.post(path, json!({})).await.expect(200);
        up(&yard, "up").await;
    }
}

#[tokio::test]
async fn a_server_that_refuses_its_clients_connections_is_not_shown_as_connected() {
    let mock = Mock::legacy();
    mock.set(|options| options.get_stream = false).echo("echo");
    let yard = serve_one(mock.entry_with(Transport::Http, json!({"retry": hasty()}))).await;
    up(&yard, "up").await;
    let client = yard.client(Door::LEGACY).await;
    client.call("up-echo", json!({})).await.text();
    mock.stop().await;
    client.call("up-echo", json!({})).await.failure();
    assert_contains(&in_state(&yard, "up", "parked").await["error"], "cannot connect");
}
