//! A server that talks nonsense fails its own call, in words, and nothing else.

use toolyard_testkit::{
    Door, Ending, Era, HttpReply, List, Mock, Reply, Transport, Value, json, text_result,
};

use crate::support::*;

#[tokio::test]
async fn a_nonsensical_http_reply_fails_the_call_with_a_reason() {
    let cases: [fn(&Value) -> HttpReply; 10] = [
        |_| HttpReply::status(200).header("content-type", "text/html").chunk("<html>Sign in</html>"),
        |_| HttpReply::json(200, "{not json"),
        |_| HttpReply::json(200, ""),
        |_| HttpReply::status(202),
        |_| HttpReply::status(502).chunk("Bad Gateway"),
        |_| HttpReply::status(401).header("www-authenticate", "Bearer realm=\"upstream\""),
        |id| HttpReply::json(200, json!({"jsonrpc": "2.0", "id": id})),
        |id| {
            HttpReply::json(
                200,
                format!(
                    r#"{{"jsonrpc":"2.0","id":{id},"result":{{"a":{}{}}}}}"#,
                    "[".repeat(500),
                    "]".repeat(500)
                ),
            )
        },
        |_| HttpReply::events().chunk(": nothing to say\n\n"),
        |id| {
            HttpReply::events()
                .chunk(format!(r#"data: {{"jsonrpc":"2.0","id":{id},"res"#))
                .ending(Ending::Break)
        },
    ];
    for era in ERAS {
        // One server for each case, so that no breaker opens.
        let mock = Mock::of(era);
        // With a GET stream open, a 202 could be followed by the reply there.
        mock.set(|options| options.get_stream = false);
        mock.echo("odd").intercept(move |call| {
            Some(cases[call.params()["arguments"]["case"].as_u64()? as usize](call.id()))
        });
        let servers: Value =
            (0..=cases.len()).map(|case| (format!("s{case}"), mock.entry(Transport::Http))).collect();
        let yard = serve(json!({"mcp_servers": servers})).await;
        let client = yard.client(Door::of(era)).await;
        for case in 0..cases.len() {
            println!("trying {era:?}, case {case}");
            let call = client
                .envelope("tools/call", json!({"name": format!("s{case}-odd"), "arguments": {"case": case}}));
            let response = client.post(call).send().await.expect(200);
            assert_eq!(response.header("www-authenticate"), None);
            assert_contains(response.reply().failure(), &format!("s{case}"));
        }
        assert_eq!(client.call(&format!("s{}-odd", cases.len()), json!({})).await.text(), "{}");
    }
}

#[tokio::test]
async fn a_result_that_no_client_could_read_is_not_passed_on() {
    for route in Route::four(Transport::Stdio) {
        let mock = route.mock();
        let mut results = vec!["7", "[1]", r#""done""#];
        if route.upstream == Era::Modern {
            results.extend([
                r#"{"resultType":"telepathy"}"#,
                r#"{"resultType":"task","taskId":"1"}"#,
                r#"{"resultType":"input_required"}"#,
            ]);
        }
        let rig = route.start(mock.echo("odd").echo("echo")).await;
        let client = rig.dial().connect().await;
        for result in results {
            println!("trying {result}");
            mock.fixed("odd", Reply::Verbatim(result.into()));
            reason(&client.call("up-odd", json!({})).await);
            assert_eq!(client.call("up-echo", json!({})).await.text(), "{}");
        }
    }
}

#[tokio::test]
async fn noise_on_a_pipe_is_skipped() {
    for era in ERAS {
        let mock = Mock::of(era);
        mock.set(|options| options.banner = "Notes server 1.0\n\n{starting}\n".into()).tool(
            "noisy",
            |call| async move {
                call.write(&b"\xff\xfe not text\n[1,2]\nnull\n{\"level\":\"info\"}\r\n"[..]);
                call.send(json!({"jsonrpc": "2.0", "id": 987_654, "result": text_result("for nobody")}));
                call.notify("notifications/unheard_of", json!({}));
                call.notify(
                    "notifications/progress",
                    json!({"progressToken": call.meta("progressToken"), "progress": "much"}),
                );
                call.notify("notifications/resources/updated", json!({}));
                "signal"
            },
        );
        let yard = serve_one(mock.entry(Transport::Stdio)).await;
        for door in Door::NETWORK {
            let client = yard.client(door).await;
            let reply = client
                .request("tools/call", json!({"name": "up-noisy", "_meta": {"progressToken": 1}}))
                .await;
            assert_eq!(reply.text(), "signal");
            assert!(client.received().iter().all(|message| message.is_response()), "{:?}", client.received());
        }
        assert_eq!(mock.peers().len(), 1);
    }
}

#[tokio::test]
async fn a_sloppy_reply_with_one_plain_meaning_is_tidied() {
    let mock = Mock::legacy();
    mock.tool("sloppy", |call| async move {
        call.send(call.arguments()["reply"].as_str().unwrap().replace("ID", &call.id().to_string()));
        Reply::Silence
    });
    let yard = serve_one(mock.entry(Transport::Stdio)).await;
    for door in ERAS.map(Door::of) {
        let client = yard.client(door).await;
        let relay = async |reply: &str| client.call("up-sloppy", json!({"reply": reply})).await;
        for reply in [
            r#"{"id":ID,"result":{"content":[]}}"#,
            r#"{"jsonrpc":"2.0","id":"ID","result":{"content":[]}}"#,
            r#"{"jsonrpc":"2.0","id":ID,"result":{"content":[]},"error":null,"took":3}"#,
        ] {
            assert_eq!(relay(reply).await.text(), "");
        }
        assert_eq!(
            reason(&relay(r#"{"jsonrpc":"2.0","id":ID,"error":"out of paper"}"#).await),
            "out of paper"
        );
    }
}

#[tokio::test]
async fn a_listing_without_end_is_cut_short() {
    let mock = Mock::legacy();
    mock.on("tools/list", |call| async move {
        let name = format!("{}x", call.params()["cursor"].as_str().unwrap_or_default());
        Reply::from(json!({"tools": [{"name": name, "inputSchema": {"type": "object"}}], "nextCursor": name}))
    });
    let yard =
        serve(json!({"mcp_servers": {"up": mock.entry(Transport::Http)}, "limits": {"pages": 3}})).await;
    assert_eq!(yard.client(Door::LEGACY).await.tool_names().await, ["up-x", "up-xx", "up-xxx"]);
    assert_contains(&yard.status_of("up").await["warnings"], "limits.pages");
}

#[tokio::test]
async fn one_bad_entry_spoils_no_listing() {
    let (mixed, hopeless) = (Mock::legacy(), Mock::legacy());
    let tools = json!([7, null, {"description": "nameless"}, {"name": 5}, {"name": "good", "inputSchema": {"type": "object"}}]);
    mixed.on("tools/list", move |_| std::future::ready(json!({"tools": tools, "nextCursor": null})));
    mixed.on("resources/list", |_| async {
        json!({"resources": [{"name": "no uri"}, {"uri": "note://a", "name": "a"}]})
    });
    for list in List::ALL {
        hopeless.on(list.method(), move |_| async move { json!({list.member(): "none"}) });
    }
    let servers =
        json!({"mixed": mixed.entry(Transport::Http), "hopeless": hopeless.entry(Transport::Stdio)});
    let yard = serve(json!({"mcp_servers": servers})).await;
    for door in ERAS.map(Door::of) {
        let client = yard.client(door).await;
        assert_eq!(client.tool_names().await, ["mixed-good"]);
        assert_eq!(client.names(List::Resources).await, ["note://a"]);
    }
}

#[tokio::test]
async fn errors_about_the_gateways_own_hop_are_not_relayed() {
    let mock = Mock::modern();
    mock.fixed("header", Reply::error(-32020, "Header mismatch"))
        .fixed("version", Reply::error(-32022, "Unsupported"));
    mock.fixed("unknown", Reply::error(-32601, "Method not found"));
    let yard = serve_one(mock.entry(Transport::Http)).await;
    for (door, unknown_status) in [(Door::LEGACY, 200), (Door::MODERN, 404)] {
        let client = yard.client(door).await;
        let call = |tool: &str| client.post(client.envelope("tools/call", json!({"name": tool}))).send();
        assert_eq!(call("up-unknown").await.expect(unknown_status).reply().code(), -32601);
        for tool in ["up-header", "up-version"] {
            let reply = call(tool).await.expect(200).reply();
            assert!(reply["error"]["code"] == -32603 || reply["result"]["isError"] == true, "{reply:?}");
        }
    }
}

#[tokio::test]
async fn a_header_mismatch_without_a_refusing_status_is_not_sent_again() {
    let mock = Mock::modern();
    let yard =
        serve_one(mock.fixed("relay", Reply::error(-32020, "Header mismatch")).entry(Transport::Stdio)).await;
    reason(&yard.client(Door::MODERN).await.call("up-relay", json!({})).await);
    assert_eq!(mock.requests("tools/call").len(), 1);
}
