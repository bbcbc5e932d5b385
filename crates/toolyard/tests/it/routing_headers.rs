//! `Mcp-Method`, `Mcp-Name` and `Mcp-Param-*`. The mock checks the ones that it is sent.

use toolyard_testkit::{Door, Era, List, Mock, Transport, Value, json};

use crate::support::*;

fn marked(kind: &str, header: &str) -> Value {
    json!({"type": kind, "x-mcp-header": header})
}

fn add_tool(mock: &Mock, name: &str, properties: Value) {
    let tool = json!({"name": name, "inputSchema": {"type": "object", "properties": properties}});
    mock.offer(List::Tools, tool, |_| async { "ran" });
}

fn add_query(mock: &Mock) -> &Mock {
    let nested = json!({"type": "object", "properties": {"dry": marked("boolean", "Dry")}});
    add_tool(
        mock,
        "query",
        json!({"region": marked("string", "Region"), "limit": marked("integer", "Limit"), "how": nested}),
    );
    mock
}

#[tokio::test]
async fn headers_are_made_for_a_modern_server_after_renaming() {
    let mock = Mock::modern();
    let yard = serve_one(add_query(&mock).resource("note://größe", "").entry(Transport::Http)).await;
    for door in [Door::LEGACY, Door::SSE] {
        let client = yard.client(door).await;
        client.call("up-query", json!({"region": " Zürich", "limit": 7, "how": {"dry": true}})).await.text();
        let sent = mock.requests("tools/call").pop().unwrap();
        let headers = ["mcp-name", "mcp-param-region", "mcp-param-limit", "mcp-param-dry"]
            .map(|name| sent.header(name));
        assert_eq!(headers, ["query", "=?base64?IFrDvHJpY2g=?=", "7", "true"].map(Some));

        client.call("up-query", json!({"region": null})).await.text();
        assert_eq!(mock.requests("tools/call").pop().unwrap().header("mcp-param-region"), None);
        client.request("resources/read", json!({"uri": "note://größe"})).await.result();
    }
}

#[tokio::test]
async fn a_modern_clients_headers_must_agree_with_its_body() {
    for (era, transport) in
        [(Era::Modern, Transport::Http), (Era::Legacy, Transport::Http), (Era::Modern, Transport::Stdio)]
    {
        let mock = Mock::of(era);
        let yard = serve_one(add_query(&mock).entry(transport)).await;
        let client = yard.client(Door::MODERN).await;
        let call = || {
            let params = json!({"name": "up-query", "arguments": {"region": "eu", "limit": 7}});
            client
                .post(client.envelope("tools/call", params))
                .header("mcp-param-region", "eu")
                .header("mcp-param-limit", "7")
        };
        for wrong in [
            call().without("mcp-method"),
            call().header("mcp-method", "Tools/Call"),
            call().without("mcp-name"),
            call().header("mcp-name", "query"),
            call().without("mcp-param-region"),
            call().header("mcp-param-region", "EU"),
            call().header("mcp-param-region", "=?base64?ZXU?="),
            call().header("mcp-param-limit", "8"),
        ] {
            println!("trying {wrong:?}");
            assert_eq!(wrong.send().await.expect(400).reply().code(), -32020);
        }
        assert!(mock.requests("tools/call").is_empty());

        let right = call().header("mcp-param-region", "=?base64?ZXU=?=").header("mcp-param-unknown", "kept");
        assert_eq!(right.send().await.expect(200).reply().text(), "ran");
        let sent = &mock.requests("tools/call")[0];
        let forwarded = era == Era::Modern && transport == Transport::Http;
        assert_eq!(sent.header("mcp-param-unknown"), forwarded.then_some("kept"));
    }
}

#[tokio::test]
async fn a_legacy_clients_routing_headers_are_not_passed_on() {
    let mock = Mock::modern();
    let yard = serve_one(add_query(&mock).entry(Transport::Http)).await;
    let client =
        yard.dial(Door::LEGACY).header("mcp-name", "other").header("mcp-param-region", "us").connect().await;
    assert_eq!(client.call("up-query", json!({"region": "eu"})).await.text(), "ran");
    assert_eq!(mock.requests("tools/call").len(), 1);
}

#[tokio::test]
async fn a_mark_that_appeared_since_the_listing_costs_one_retry() {
    let mock = Mock::modern();
    add_tool(&mock, "query", json!({"region": {"type": "string"}}));
    let yard = serve_one(mock.entry(Transport::Http)).await;
    let client = yard.client(Door::LEGACY).await;
    client.tool_names().await;
    add_query(&mock);
    assert_eq!(client.call("up-query", json!({"region": "eu"})).await.text(), "ran");
    assert_eq!(mock.requests("tools/call").len(), 2);
}

#[tokio::test]
async fn a_tool_with_a_bad_mark_is_left_out() {
    let mock = Mock::modern();
    add_query(&mock);
    for (name, properties) in [
        ("empty", json!({"a": marked("string", "")})),
        ("spaced", json!({"a": marked("string", "Two Words")})),
        ("twice", json!({"a": marked("string", "Same"), "b": marked("string", "same")})),
        ("fraction", json!({"a": marked("number", "A")})),
        ("in_array", json!({"a": {"type": "array", "items": marked("string", "A")}})),
    ] {
        add_tool(&mock, name, properties);
    }
    for transport in [Transport::Http, Transport::Stdio] {
        let yard = serve_one(mock.entry(transport)).await;
        let client = yard.client(Door::MODERN).await;
        assert_eq!(client.tool_names().await, ["up-query"]);
        assert_eq!(client.call("up-twice", json!({})).await.code(), -32602);
    }
}
