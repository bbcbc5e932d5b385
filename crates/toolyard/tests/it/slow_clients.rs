//! Clients that stall, trickle or come in crowds hold only so much memory, and only for so long.

use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use toolyard_testkit::{Mock, Transport, Yard, eventually, json, within};

use crate::rest;
use crate::support::{ANN, assert_contains, one_server, serve};

const ACME: &str = "sk-acme-0123456789abcdef";

/// A connection on which the head of a POST has been sent.
async fn begin_post(yard: &Yard, path: &str, length: usize) -> TcpStream {
    begin_post_with(yard, path, length, "").await
}

async fn begin_post_with(yard: &Yard, path: &str, length: usize, lines: &str) -> TcpStream {
    let address = yard.url("").replace("http://", "");
    let mut stream = TcpStream::connect(&address).await.unwrap();
    let head = format!(
        "POST {path} HTTP/1.1\r\nhost: {address}\r\nauthorization: Bearer {ANN}\r\nconnection: close\r\n\
         content-type: application/json\r\ncontent-length: {length}\r\n{lines}\r\n"
    );
    stream.write_all(head.as_bytes()).await.unwrap();
    stream
}

async fn rest_of(mut stream: impl AsyncReadExt + Unpin) -> String {
    let mut text = Vec::new();
    let _ = within("the connection's end", stream.read_to_end(&mut text)).await;
    String::from_utf8(text).unwrap()
}

#[tokio::test]
async fn a_body_that_never_comes_or_only_trickles_is_refused() {
    let mut config = one_server(Mock::legacy().entry(Transport::Http));
    config["limits"] = json!({"client_wait": "500ms"});
    let yard = serve(config).await;
    let silent = rest_of(begin_post(&yard, "/mcp", 1 << 20).await);
    let (reading, mut writing) = begin_post(&yard, "/mcp", 1 << 20).await.into_split();
    tokio::spawn(async move {
        let mut beat = tokio::time::interval(Duration::from_millis(20));
        while writing.write_all(b" ").await.is_ok() {
            beat.tick().await;
        }
    });
    for refusal in [silent.await, rest_of(reading).await] {
        assert_contains(&refusal, "HTTP/1.1 408");
        assert_contains(&refusal, "limits.client_wait");
    }
}

#[tokio::test]
async fn a_head_may_have_64_kib() {
    let yard = serve(json!({})).await;
    let padded = |size| yard.http("GET", "/health/liveness").header("x-padding", "x".repeat(size)).send();
    padded(60 << 10).await.expect(200);
    padded(65 << 10).await.expect(431);
}

#[tokio::test]
async fn a_tenants_large_requests_share_a_bound_that_binds_no_other() {
    let mock = Mock::legacy();
    let gate = mock.fixed("quick", "done").gated("slow");
    let mut config = one_server(mock.entry(Transport::Http));
    config["tenants"]["acme"] = json!({
        "mcp_servers": config["mcp_servers"],
        "keys": {"acme": {"key": ACME, "object_permission": {"mcp_servers": ["up"]}}},
    });
    config["limits"] = json!({"request_bytes": "1MiB", "request_memory": "1MiB"});
    let yard = serve(config).await;
    let call = |tool, size| rest::call(&yard, "up", tool, json!({"padding": "x".repeat(size)}));
    let large = 900 << 10;

    let meanwhile = async {
        mock.wait_for(1, "tools/call").await;
        assert_contains(call("quick", large).send().await.expect(429).body, "limits.request_memory");
        call("quick", 60 << 10).send().await.expect(200);
        call("quick", large).key(ACME).send().await.expect(200);
        gate.open();
    };
    tokio::join!(call("slow", large).send(), meanwhile).0.expect(200);
    eventually("room again", async || (call("quick", large).send().await.status == 200).then_some(())).await;
}

#[tokio::test]
async fn one_key_cannot_take_all_of_its_tenants_room() {
    let mock = Mock::legacy();
    let gate = mock.fixed("quick", "done").gated("slow");
    let mut config = one_server(mock.entry(Transport::Http));
    config["keys"]["other"] = json!({"key": ACME, "object_permission": {"mcp_servers": ["up"]}});
    config["limits"] = json!({"request_bytes": "1MiB", "request_memory": "4MiB"});
    let yard = serve(config).await;
    let call = |tool| rest::call(&yard, "up", tool, json!({"padding": "x".repeat(900 << 10)}));
    let meanwhile = async {
        mock.wait_for(1, "tools/call").await;
        call("quick").send().await.expect(429);
        call("quick").key(ACME).send().await.expect(200);
        gate.open();
    };
    tokio::join!(call("slow").send(), meanwhile).0.expect(200);
}

#[tokio::test]
async fn strangers_large_requests_share_a_bound() {
    let mock = Mock::legacy();
    let mut config = one_server(mock.fixed("quick", "done").entry(Transport::Http));
    config["limits"] = json!({"request_bytes": "1MiB", "request_memory": "1MiB"});
    let yard = serve(config).await;
    let padding = "x".repeat(900 << 10);
    eventually("two bodies to overlap", async || {
        let mut rivals = Vec::new();
        for _ in 0..2 {
            let mut stream = begin_post(&yard, "/ui/sign-in", padding.len() + 1).await;
            stream.write_all(padding.as_bytes()).await.unwrap();
            rivals.push(stream);
        }
        rest::call(&yard, "up", "quick", json!({"padding": padding})).send().await.expect(200);
        let mut replies = String::new();
        for mut stream in rivals {
            stream.write_all(b"x").await.unwrap();
            replies += &rest_of(stream).await;
        }
        replies.contains("limits.request_memory").then_some(())
    })
    .await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_client_that_does_not_read_its_reply_is_cut_off() {
    const SIZE: usize = 24 << 20;
    let mock = Mock::legacy();
    let mut config = one_server(mock.fixed("large", "x".repeat(SIZE)).entry(Transport::Http));
    config["limits"] = json!({"client_wait": "2s"});
    let yard = serve(config).await;
    let call = json!({"server_id": "up", "name": "large"}).to_string();
    let mut stream = begin_post(&yard, "/mcp-rest/tools/call", call.len()).await;
    stream.write_all(call.as_bytes()).await.unwrap();

    // The gateway's end of the connection, as the kernel lists it.
    let [here, there] = [stream.local_addr(), stream.peer_addr()].map(|address| address.unwrap().port());
    let is_open = || {
        let sockets = std::fs::read_to_string("/proc/net/tcp").unwrap();
        sockets.contains(&format!(":{there:04X} 0100007F:{here:04X} 01"))
    };
    within("the reply's start", stream.readable()).await.unwrap();
    toolyard_testkit::until("the gateway to hang up", || !is_open()).await;
    let received = rest_of(stream).await;
    assert!(received.starts_with("HTTP/1.1 200") && received.len() < SIZE, "{received:.300}");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_lack_of_descriptors_is_not_held_against_a_server() {
    use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};

    let mock = Mock::legacy();
    let _never_opened = mock.echo("echo").gated("slow");
    let mut config = one_server(mock.entry(Transport::Http));
    config["audit"] = json!({"when_full": "continue"});
    let yard = serve(config).await;
    let echo = || rest::call(&yard, "up", "echo", json!({})).send();
    echo().await.expect(200);

    let call = json!({"server_id": "up", "name": "slow"}).to_string();
    let mut accepted = Vec::new();
    for _ in 0..12 {
        let mut stream =
            begin_post_with(&yard, "/mcp-rest/tools/call", call.len(), "expect: 100-continue\r\n").await;
        within("100 Continue", stream.read_u8()).await.unwrap();
        accepted.push(stream);
    }
    let pid = Pid::from_raw(yard.pid() as i32);
    let none = Rlimit { current: Some(3), ..getrlimit(Resource::Nofile) };
    let usual = prlimit(pid, Resource::Nofile, none).unwrap();
    let mut replies = tokio::task::JoinSet::new();
    for mut stream in accepted {
        stream.write_all(call.as_bytes()).await.unwrap();
        replies.spawn(rest_of(stream));
    }
    // A few find an idle connection to the server, and wait there.
    for _ in 0..6 {
        assert_contains(replies.join_next().await.unwrap().unwrap(), "ulimit -n");
    }
    prlimit(pid, Resource::Nofile, usual).unwrap();
    assert_eq!(yard.status_of("up").await["breaker"], "closed");
    echo().await.expect(200);
}
