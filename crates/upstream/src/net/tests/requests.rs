use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};

use super::*;
use crate::config::{Addresses, HttpStyle};

async fn read_call(socket: &mut TcpStream) {
    let mut seen = Vec::new();
    while !seen.ends_with(b"\r\n\r\ncall") {
        assert_ne!(socket.read_buf(&mut seen).await.unwrap(), 0);
    }
}

const DONE: &[u8] = b"HTTP/1.1 200 OK\r\ncontent-length: 4\r\n\r\ndone";

#[tokio::test]
async fn a_request_carries_the_configured_headers_and_the_urls_userinfo() {
    let mock = Mock::start(ok).await;
    let mut config = HttpConfig::new(format!(" http://ann:a%20b@127.0.0.1:{}/m cp?q=1#part", mock.port));
    config.headers = vec![("X-Team".into(), "blue\n".into()), ("Accept".into(), "configured".into())];
    let client = Client::new(&config).unwrap();
    client
        .send(Request::post(client.url()).header("accept", "own").body("call".into()).unwrap())
        .await
        .unwrap();

    let seen = &mock.requests()[0];
    assert_eq!(mock.lines(), ["POST /m%20cp?q=1"]);
    assert_eq!(seen.body(), "call");
    assert_eq!(seen.headers()["host"], format!("127.0.0.1:{}", mock.port));
    assert_eq!(seen.headers()["authorization"], "Basic YW5uOmEgYg==");
    assert_eq!(seen.headers()["x-team"], "blue");
    assert_eq!(Vec::from_iter(seen.headers().get_all("accept")), ["own"]);

    config.headers = vec![("authorization".into(), "Token demo".into())];
    post_once(&config).await.unwrap();
    assert_eq!(Vec::from_iter(mock.requests()[1].headers().get_all("authorization")), ["Token demo"]);
}

#[test]
fn bad_settings_are_refused_without_showing_secrets() {
    for url in
        ["ftp://localhost/hush", "hush", "http://", "http://a:hush@localhost:99999/", "file:///hush", ""]
    {
        assert_refused(Client::new(&HttpConfig::new(url)), "the URL is invalid");
    }
    for (name, value) in [("X-Key: hush", ""), ("X-Key", "hush\r\nX: y"), ("Content-Length", "1")] {
        let mut config = HttpConfig::new("http://localhost/");
        config.headers.push((name.into(), value.into()));
        assert_refused(Client::new(&config), "correct `headers`");
    }
}

#[tokio::test]
async fn connections_are_reused_and_closed_when_idle_or_dropped() {
    let mock = Mock::start(ok).await;
    let client = Client::new(&mock.config("/")).unwrap();
    for _ in 0..20 {
        post(&client).await.unwrap();
    }
    assert_eq!(mock.connections(), 1);
    futures_util::future::try_join_all((0..8).map(|_| post(&client))).await.unwrap();
    assert_eq!(mock.connections(), 8);
    eventually("idle connections close", || mock.record.closed.load(SeqCst) == 8).await;

    post(&client).await.unwrap();
    drop(client);
    eventually("the last connection closes", || mock.record.closed.load(SeqCst) == 9).await;
}

#[tokio::test]
async fn an_unfinished_response_holds_up_no_other_request_and_outlives_the_client() {
    let (listener, port) = listen().await;
    let client = Client::new(&HttpConfig::new(format!("http://127.0.0.1:{port}"))).unwrap();
    let serve = async |bytes: &[u8]| {
        let (mut socket, _) = listener.accept().await.unwrap();
        read_call(&mut socket).await;
        socket.write_all(bytes).await.unwrap();
        socket
    };
    let request = Request::post(client.url()).body("call".into()).unwrap();
    let (slow, mut socket) = tokio::join!(client.send(request), serve(&DONE[..DONE.len() - 2]));
    assert_eq!(tokio::join!(post(&client), serve(DONE)).0.unwrap(), "done");
    drop(client);
    socket.write_all(b"ne").await.unwrap();
    assert_eq!(slow.unwrap().collect().await.unwrap().to_bytes(), "done");
}

#[tokio::test]
async fn a_stale_connection_is_replaced_but_a_written_request_is_never_resent() {
    let (listener, port) = listen().await;
    let client = Client::new(&HttpConfig::new(format!("http://127.0.0.1:{port}/hush?hush"))).unwrap();
    let serve = async || {
        let (mut socket, _) = listener.accept().await.unwrap();
        read_call(&mut socket).await;
        socket.write_all(DONE).await.unwrap();
        socket
    };
    let (_, mut first) = tokio::join!(post(&client), serve());
    first.shutdown().await.unwrap();
    assert_eq!(first.read(&mut [0]).await.unwrap(), 0);
    let (outcome, mut second) = tokio::join!(post(&client), serve());
    assert_eq!(outcome.unwrap(), "done");

    let die_under_the_call = async move { read_call(&mut second).await };
    let error = tokio::select! {
        (outcome, ()) = async { tokio::join!(post(&client), die_under_the_call) } => outcome.unwrap_err(),
        _ = listener.accept() => panic!("the request was sent again"),
    };
    assert!(error.written && !error.permanent && !error.message.contains("hush"), "{error:?}");
}

#[tokio::test]
async fn a_refused_connection_proves_that_nothing_was_written() {
    let unheard = TcpSocket::new_v4().unwrap();
    unheard.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let origin = format!("http://{}", unheard.local_addr().unwrap());
    let error = post_once(&HttpConfig::new(format!("{origin}/hush"))).await.unwrap_err();
    assert!(!error.written && !error.permanent, "{error:?}");
    assert!(error.message.contains(&origin) && !error.message.contains("hush"), "{error:?}");
}

#[tokio::test]
async fn the_guard_judges_the_resolved_address_before_connecting() {
    let mock = Mock::start(ok).await;
    for host in ["127.0.0.1", "localhost", "2130706433", "0x7f.1", "[::ffff:127.0.0.1]"] {
        let mut config = HttpConfig::new(format!("http://{host}:{}/hush", mock.port));
        config.addresses = Addresses::PublicOr(Vec::new());
        assert_refused(post_once(&config).await, "allow_networks");
    }
    assert_eq!(mock.connections(), 0);

    let mut config = HttpConfig::new(format!("http://localhost:{}", mock.port));
    config.addresses = Addresses::PublicOr(vec!["127.0.0.1/32".parse().unwrap()]);
    assert_eq!(post_once(&config).await.unwrap(), "done");
}

#[tokio::test]
async fn the_preflight_fails_only_for_what_is_plainly_not_mcp() {
    const HTML: &str = "text/html; charset=utf-8";
    const JSON: &str = "Application/JSON";
    for (head, post, passes, methods) in [
        ((200, HTML), (200, HTML), false, "HEAD POST"),
        ((200, HTML), (405, HTML), false, "HEAD POST"),
        ((405, ""), (200, HTML), false, "HEAD GET POST"),
        ((200, HTML), (200, JSON), true, "HEAD POST DELETE"),
        ((200, HTML), (401, HTML), true, "HEAD POST"),
        ((200, JSON), (200, HTML), true, "HEAD"),
        ((200, ""), (200, HTML), true, "HEAD"),
        ((404, HTML), (200, HTML), true, "HEAD"),
    ] {
        let mock = Mock::start(move |request| match request.method().as_str() {
            "HEAD" => reply(head.0, &[("content-type", head.1)], ""),
            "POST" if post.1 == JSON => reply(post.0, &[("content-type", JSON), ("mcp-session-id", "s")], ""),
            "POST" => reply(post.0, &[("content-type", post.1)], ""),
            _ => reply(200, &[("content-type", HTML)], ""),
        })
        .await;
        match Client::new(&mock.config("/")).unwrap().preflight().await {
            outcome if passes => outcome.unwrap(),
            outcome => assert_refused(outcome, "not an MCP endpoint: it serves text/html;"),
        }
        for skipping in [
            HttpConfig { skip_preflight: true, ..mock.config("/") },
            HttpConfig { style: HttpStyle::Sse, ..mock.config("/") },
        ] {
            Client::new(&skipping).unwrap().preflight().await.unwrap();
        }
        assert_eq!(mock.lines().join(" ").replace(" /", ""), methods);
    }
}
