//! The kit's client against the kit's mock, with no gateway between them.

use std::process::Command;

use toolyard_testkit::{Client, Dial, Door, Era, Http, List, Mock, Revision, json, process, until};

const DOORS: [Door; 5] = [
    Door::LEGACY,
    Door::MODERN,
    Door::SSE,
    Door::Stdio(Revision::NEWEST_LEGACY),
    Door::Stdio(Revision::NEWEST),
];

fn dial(mock: &Mock, door: Door) -> Dial {
    match door {
        Door::Http(_) => Client::to(mock.url(), door),
        Door::Sse(_) => Client::to(mock.sse_url(), door),
        Door::Stdio(revision) => {
            let mut command = Command::new(mock.command());
            command.args(mock.args()).env("COLOUR", "green");
            Client::of_child(command, revision)
        }
    }
}

#[tokio::test]
async fn every_door_lists_calls_asks_announces_and_cancels() {
    for door in DOORS {
        let mock = Mock::both_eras();
        mock.set(|options| options.page_size = 2).echo("echo").resource("note://a", "text").gated("slow");
        mock.tool("ask", |call| async move {
            call.progress(1, "asking");
            let first = call.ask("roots/list", json!({})).await.unwrap();
            format!("{first} {}", call.ask("roots/list", json!({})).await.unwrap())
        });
        let dial = dial(&mock, door).capabilities(json!({"roots": {}}));
        let client = dial.answering(|_, _| json!({"roots": []})).connect().await;

        assert_eq!(client.tool_names().await, ["ask", "echo", "slow"]);
        assert_eq!(client.call_raw("echo", r#"{"n": 1e999}"#).await.text(), r#"{"n": 1e999}"#);
        let asked = client.request("tools/call", json!({"name": "ask", "_meta": {"progressToken": 1}})).await;
        assert_eq!(asked.text(), r#"{"roots":[]} {"roots":[]}"#);
        client.wait_for(1, "notifications/progress").await;

        client.watch(&["note://a"]).await;
        mock.announce(List::Tools).await;
        mock.announce_update("note://a").await;
        client.wait_for(1, &List::Tools.changed()).await;
        client.wait_for(1, "notifications/resources/updated").await;

        let calls = mock.requests("tools/call").len();
        let slow = client.begin_call("slow", json!({}));
        mock.wait_for(calls + 1, "tools/call").await;
        slow.cancel().await;
        mock.wait_for_cancelled(1, "tools/call").await;
    }
}

#[tokio::test]
async fn the_bridge_is_a_real_process_that_can_crash() {
    let mock = Mock::legacy();
    mock.tool("crash", |call| async move { call.crash(3) });
    let client = dial(&mock, Door::Stdio(Revision::NEWEST_LEGACY)).connect().await;
    let started = mock.peers()[0].process().clone();
    assert_eq!(started.env["COLOUR"], "green");
    assert!(process::descendants(std::process::id()).contains(&started.pid));
    client.begin_call("crash", json!({}));
    until("the exit", || !process::is_running(started.pid)).await;
    assert_eq!(client.close().await, Some(3));
}

#[tokio::test]
async fn a_stopped_mock_refuses_connections_and_resumes_without_its_sessions() {
    let mock = Mock::legacy();
    let client = dial(&mock, Door::LEGACY).connect().await;
    mock.stop().await;
    assert!(Http::get(mock.url()).try_open().await.is_err());
    mock.resume();
    client.post(client.envelope("ping", json!({}))).send().await.expect(404);
}

#[tokio::test]
async fn an_interrupted_reply_can_be_resumed() {
    let mock = Mock::legacy();
    mock.tool("later", |call| async move {
        call.interrupt();
        "done"
    });
    let client = dial(&mock, Door::LEGACY).connect().await;
    let mut stream = client.post(client.envelope("tools/call", json!({"name": "later"}))).open().await;
    let id = stream.event().await.unwrap().id.unwrap();
    assert!(stream.event().await.is_none());
    let resume = client.http("GET").header("accept", "text/event-stream").header("last-event-id", id);
    assert_eq!(resume.send().await.reply().text(), "done");
}

#[tokio::test]
async fn the_mock_refuses_what_strict_servers_refuse() {
    for era in [Era::Legacy, Era::Modern] {
        let mock = Mock::of(era);
        let client = dial(mock.echo("echo"), Door::of(era)).connect().await;
        let call = || client.envelope("tools/call", json!({"name": "echo"}));
        let mut extra_member = call();
        extra_member["trace"] = 1.into();
        for request in [
            client.post(extra_member),
            client.post(client.envelope("tools/call", json!({"name": "echo", "arguments": null}))),
            client.post(call()).without("mcp-protocol-version"),
            client.post(call()).header("accept", "application/json"),
        ] {
            assert!(request.send().await.status >= 400);
            assert_eq!(mock.take_violations().len(), 1);
        }
    }
}
