//! Bad input gets the protocol's error, and disturbs nothing.

use toolyard_testkit::{Door, Mock, Revision, Transport, json};

use crate::support::*;

/// Text that is no JSON-RPC message, and the code that it earns.
fn malformed() -> Vec<(String, &'static [i64])> {
    let deep = format!(
        r#"{{"jsonrpc":"2.0","id":5,"method":"ping","params":{{"a":{}{}}}}}"#,
        "[".repeat(20_000),
        "]".repeat(20_000)
    );
    let mut cases: Vec<(String, &[i64])> = vec![(deep, &[-32700, -32600])];
    let not_json = [
        r#"{"jsonrpc":"2.0","id":5,"method":"ping""#,
        r#"{"jsonrpc":"2.0","id":5,"method":"ping"} x"#,
        "{'id':5}",
        "\u{0}",
    ];
    cases.extend(not_json.map(|text| (text.into(), &[-32700][..])));
    let not_rpc = [
        "7",
        "null",
        "{}",
        r#"{"jsonrpc":"2.0","id":5,"method":7}"#,
        r#"{"jsonrpc":"2.0","id":{},"method":"ping"}"#,
        r#"{"jsonrpc":"2.0","id":true,"method":"ping"}"#,
        r#"{"jsonrpc":"2.0","id":5,"method":"ping","method":"tools/list"}"#,
        r#"{"jsonrpc":"2.0","id":5,"id":6,"method":"ping"}"#,
    ];
    cases.extend(not_rpc.map(|text| (text.into(), &[-32600][..])));
    cases.push((r#"{"jsonrpc":"2.0","id":5,"method":"ping","params":"all"}"#.into(), &[-32600, -32602]));
    cases
}

#[tokio::test]
async fn a_malformed_post_gets_400_with_its_cause() {
    let mock = Mock::legacy();
    let yard = serve_one(mock.echo("echo").entry(Transport::Stdio)).await;
    for door in Door::NETWORK {
        let client = yard.client(door).await;
        for (text, codes) in malformed() {
            println!("trying {door:?} with {text:.80}");
            let reply = client.post("").body(text).send().await.expect(400).reply();
            assert!(codes.contains(&reply.code()) && reason(&reply).len() > 12, "{reply:?}");
        }
        for bytes in [&b""[..], b"{\"jsonrpc\":\"2.0\",\"id\":5,\"method\":\"\xff\"}"] {
            assert_eq!(client.post("").body(bytes).send().await.expect(400).reply().code(), -32700);
        }
        assert_eq!(client.call("up-echo", json!({})).await.text(), "{}");
    }
}

#[tokio::test]
async fn a_malformed_line_gets_an_error_and_the_pipe_goes_on() {
    let mock = Mock::legacy();
    let launch = launch().config(one_server(mock.echo("echo").entry(Transport::Http)));
    let client = launch.stdio(Revision::NEWEST_LEGACY).connect().await;
    client.send("").await;
    for (index, (text, codes)) in malformed().into_iter().enumerate() {
        client.send(&text).await;
        let errors =
            client.wait_for_matching(index + 1, "errors", |reply| reply.get("error").is_some()).await;
        assert!(codes.contains(&errors[index].code()), "{text:.80}: {:?}", errors[index]);
    }
    assert_eq!(client.call("up-echo", json!({})).await.text(), "{}");
}

#[tokio::test]
async fn params_of_the_wrong_type_are_refused_before_they_reach_a_server() {
    let mock = Mock::legacy();
    let yard = serve_one(mock.echo("echo").prompt("help", "?").entry(Transport::Stdio)).await;
    for door in Door::NETWORK {
        let client = yard.client(door).await;
        for (method, params) in [
            ("tools/call", json!({})),
            ("tools/call", json!({"name": 7})),
            ("tools/call", json!({"name": "up-echo", "arguments": [1]})),
            ("tools/call", json!({"name": "up-echo", "arguments": 7})),
            ("prompts/get", json!({"name": null})),
            ("prompts/get", json!({"name": "up-help", "arguments": [1]})),
            ("resources/read", json!({"uri": {}})),
            (
                "completion/complete",
                json!({"ref": {"type": "ref/unknown"}, "argument": {"name": "a", "value": ""}}),
            ),
            ("completion/complete", json!({"ref": {"type": "ref/prompt", "name": "up-help"}})),
        ] {
            assert_eq!(
                client.request(method, params.clone()).await.code(),
                -32602,
                "{door:?} {method} {params}"
            );
        }
    }
    assert!(mock.requests("tools/call").is_empty());
}

#[tokio::test]
async fn what_has_one_plain_meaning_is_accepted_and_sent_on_in_strict_form() {
    let mock = Mock::legacy();
    let yard = serve_one(mock.echo("echo").entry(Transport::Stdio)).await;
    let client = yard.client(Door::LEGACY).await;
    for request in [
        r#"{"jsonrpc":"2.0","id":1,"method":"tools/list","params":null}"#,
        r#"{"jsonrpc":"2.0","id":2,"method":"tools/list","params":{"cursor":null}}"#,
        r#"{"jsonrpc":"2.0","id":3,"method":"tools/call","params":{"name":"up-echo","arguments":null,"_meta":null}}"#,
        r#"{"jsonrpc":"2.0","id":4,"method":"tools/call","params":{"name":"up-echo","_meta":{"progressToken":null}}}"#,
        r#"{"jsonrpc":"2.0","id":5,"method":"tools\/call","params":{"name":"up\u002decho"},"trace":"x"}"#,
        "\u{feff} {\"jsonrpc\":\"2.0\",\"id\":6,\"method\":\"ping\"}\r\n",
    ] {
        println!("trying {request}");
        let post = client.post(request).header("content-type", "Application/JSON; charset=utf-8");
        assert_ne!(post.send().await.expect(200).reply().result()["isError"], true);
    }
    client.notify("notifications/unheard_of", json!({})).await;
    client.notify("notifications/cancelled", json!({"requestId": 999})).await;
    client.notify("notifications/cancelled", json!({})).await;
}

#[tokio::test]
async fn a_request_past_the_size_limit_is_refused_by_name() {
    let mock = Mock::legacy();
    let mut config = one_server(mock.echo("echo").entry(Transport::Http));
    config["limits"] = json!({"request_bytes": 2000});
    let params = json!({"name": "up-echo", "arguments": {"text": "x".repeat(3000)}});
    let yard = serve(config.clone()).await;
    for door in Door::NETWORK {
        let client = yard.client(door).await;
        assert_contains(
            client.post(client.envelope("tools/call", params.clone())).send().await.expect(413).body,
            "2000",
        );
        assert_eq!(client.call("up-echo", json!({})).await.text(), "{}");
    }

    let piped = launch().config(config);
    let client = piped.stdio(Revision::NEWEST_LEGACY).connect().await;
    client.send(client.envelope("tools/call", params)).await;
    let refusal = client.wait_for_matching(1, "errors", |reply| reply.get("error").is_some()).await.remove(0);
    assert_contains(refusal.error(), "2000");
    assert_eq!(client.call("up-echo", json!({})).await.text(), "{}");
    assert!(mock.requests("tools/call").iter().all(|call| call.raw().len() < 2000));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn stalled_connections_leave_descriptors_for_the_calls_of_others() {
    use rustix::process::{Pid, Resource, Rlimit, prlimit};
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpStream;
    use toolyard_testkit::{eventually, within};

    let mock = Mock::legacy();
    let yard = serve(one_server(mock.echo("echo").entry(Transport::Http))).await;
    let limit = Rlimit { current: Some(200), maximum: Some(200) };
    prlimit(Pid::from_raw(yard.pid() as i32), Resource::Nofile, limit).unwrap();
    let address = yard.url("").replace("http://", "");
    let stall = async || {
        let mut stream = TcpStream::connect(&address).await.unwrap();
        let _ = stream.write_all(b"POST /mcp HTTP/1.1\r\n").await;
        stream
    };
    let reply = async |mut stream: TcpStream| {
        let mut text = Vec::new();
        let _ = within("a reply", stream.read_to_end(&mut text)).await;
        String::from_utf8(text).unwrap()
    };

    let mut early = stall().await;
    let mut crowd = Vec::new();
    for _ in 0..250 {
        crowd.push(stall().await);
    }
    let refusal = reply(TcpStream::connect(&address).await.unwrap()).await;
    assert!(refusal.starts_with("HTTP/1.1 503") && refusal.contains("ulimit -n"), "{refusal}");

    let call =
        json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "up-echo"}}).to_string();
    let rest = format!(
        "host: {address}\r\nauthorization: Bearer {ANN}\r\nconnection: close\r\ncontent-type: application/json\r\n\
         content-length: {}\r\n\r\n{call}",
        call.len()
    );
    early.write_all(rest.as_bytes()).await.unwrap();
    let answer = reply(early).await;
    assert_eq!(mock.requests("tools/call").len(), 1, "{answer}");

    drop(crowd);
    let ask = || yard.http("GET", "/health/liveness").try_open();
    eventually("room again", async || (ask().await.ok()?.finish().await.status == 200).then_some(())).await;
}

#[tokio::test]
async fn a_management_request_of_countless_values_is_refused_unread() {
    let yard = serve(json!({})).await;
    let body = format!(r#"{{"ignored":[{}0]}}"#, "0,".repeat(300_000));
    assert_contains(
        yard.http("POST", "/key/generate").json(body).send().await.expect(400).body,
        "250000 values",
    );
}
