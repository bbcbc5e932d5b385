//! A flooding server or a stalled client costs bounded memory, and holds up nobody else.

use toolyard_testkit::process::{self, Signal};
use toolyard_testkit::{Call, Door, Mock, Reply, Transport, Yard, eventually, json};

use crate::support::*;
use crate::watch::*;

const FLOOD: usize = 40 << 20;
const PIECE: usize = 64 << 10;

/// Sends [`FLOOD`] bytes, as fast as they are taken.
async fn flood(call: &Call, send: impl Fn(usize, &str)) {
    let text = "x".repeat(PIECE);
    for n in 0..FLOOD / PIECE {
        send(n, &text);
        call.flushed().await;
    }
}

#[track_caller]
fn assert_bounded(yard: &Yard, before: usize) {
    let grown = process::resident_bytes(yard.pid()).saturating_sub(before);
    assert!(grown < FLOOD / 2, "the gateway grew by {grown} bytes");
}

#[tokio::test]
async fn a_client_that_reads_nothing_loses_progress_but_not_its_reply() {
    for door in [Door::LEGACY, Door::MODERN] {
        let mock = Mock::legacy();
        mock.echo("echo").tool("flood", |call| async move {
            let token = call.meta("progressToken").clone();
            let head = r#"{"jsonrpc":"2.0","method":"notifications/progress","params":{"progressToken""#;
            flood(&call, |n, text| {
                call.send(format!(r#"{head}:{token},"progress":{n},"message":"{text}"}}}}"#))
            })
            .await;
            "done"
        });
        let yard = serve_one(mock.entry_with(Transport::Stdio, json!({"max_concurrent_requests": 1}))).await;
        let (stalled, other) = (yard.client(door).await, yard.client(door).await);
        other.call("up-echo", json!({})).await.text();
        let before = process::resident_bytes(yard.pid());

        let call = stalled.envelope("tools/call", json!({"name": "up-flood", "_meta": {"progressToken": 1}}));
        let unread = stalled.post(call).open().await;
        // This gets the server's one slot only once the flood is over.
        assert_eq!(other.call("up-echo", json!({})).await.text(), "{}");
        assert_bounded(&yard, before);
        assert_eq!(unread.finish().await.reply().text(), "done");
    }
}

#[tokio::test]
async fn a_line_without_end_is_not_kept() {
    let (mock, other) = (Mock::legacy(), Mock::legacy());
    mock.tool("flood", |call| async move {
        if call.arguments()["pipe"] == "stdout" {
            flood(&call, |_, text| call.write(text.to_owned())).await;
            call.write("\n");
        } else {
            flood(&call, |_, text| call.session().stderr(text.to_owned())).await;
        }
        "done"
    });
    let servers =
        json!({"up": mock.entry(Transport::Stdio), "other": other.echo("echo").entry(Transport::Stdio)});
    let yard = serve(json!({"mcp_servers": servers, "limits": {"message_bytes": "1MiB"}})).await;
    let client = yard.client(Door::LEGACY).await;
    client.call("other-echo", json!({})).await.text();
    let before = process::resident_bytes(yard.pid());
    for (earlier, pipe) in ["stdout", "stderr"].into_iter().enumerate() {
        let call = client.begin_call("up-flood", json!({"pipe": pipe}));
        mock.wait_for(earlier + 1, "tools/call").await;
        eventually("the flood's end", async || {
            assert_eq!(client.call("other-echo", json!({})).await.text(), "{}");
            assert_bounded(&yard, before);
            (yard.status_of("up").await["in_flight"] == 0).then_some(())
        })
        .await;
        assert_eq!(call.reply().await.text(), "done");
    }
}

#[tokio::test]
async fn a_process_whose_line_never_ends_is_replaced() {
    let mock = Mock::legacy();
    mock.echo("echo").tool("babble", |call| async move {
        call.write(format!(r#"{{"jsonrpc":"2.0","id":{},"result":""#, call["id"]));
        while call.flushed().await {
            call.write("x".repeat(1 << 20));
        }
        Reply::Silence
    });
    let mut config = one_server(mock.entry(Transport::Stdio));
    config["limits"] = json!({"message_bytes": "1MiB"});
    let yard = serve(config).await;
    let client = yard.client(Door::LEGACY).await;
    assert_contains(client.call("up-babble", json!({})).await.failure(), "limits.message_bytes");
    yard.wait_for_log("a line without end").await;
    assert_eq!(client.call("up-echo", json!({})).await.text(), "{}");
}

#[tokio::test]
async fn calls_to_a_process_that_reads_nothing_time_out_and_others_go_on() {
    let (stuck, other) = (Mock::legacy(), Mock::legacy());
    let servers = json!({
        "stuck": stuck.echo("echo").entry_with(Transport::Stdio, json!({"timeout": "1s"})),
        "other": other.echo("echo").entry(Transport::Stdio),
    });
    let yard = serve(json!({"mcp_servers": servers})).await;
    let client = yard.client(Door::LEGACY).await;
    up(&yard, "stuck").await;
    process::signal(pids(&stuck)[0], Signal::STOP);
    let large = json!({"text": "x".repeat(2 * PIECE)});
    let calls: Vec<_> = (0..50).map(|_| client.begin_call("stuck-echo", large.clone())).collect();
    assert_eq!(client.call("other-echo", json!({})).await.text(), "{}");
    for call in calls {
        assert_contains(call.reply().await.failure(), "Server `stuck`");
    }
}

#[tokio::test]
async fn max_concurrent_requests_holds_over_all_of_a_servers_sessions() {
    let mock = Mock::legacy();
    mock.on("tools/call", |_| std::future::pending::<Reply>()).echo("slow");
    let yard = serve_one(mock.entry_with(Transport::Http, json!({"max_concurrent_requests": 2}))).await;
    let mut calls = Vec::new();
    for _ in 0..5 {
        let client = yard.client(Door::LEGACY).await;
        calls.push((client.begin_call("up-slow", json!({"n": calls.len()})), client));
    }
    status_where(&yard, "up", "busy", |status| status["in_flight"] == 5).await;
    let running = mock.wait_for(2, "tools/call").await;
    assert_eq!(running.len(), 2);
    calls[running[0].params()["arguments"]["n"].as_u64().unwrap() as usize].0.cancel().await;
    assert_eq!(mock.wait_for(3, "tools/call").await.len(), 3);
}
