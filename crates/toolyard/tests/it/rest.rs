//! Listing and calling over `/mcp-rest`, in LiteLLM's shapes.

use toolyard_testkit::{Http, HttpReply, HttpResponse, Message, Mock, Reply, Transport, Value, Yard, json};

use crate::support::{ANN, BOB, ERAS, assert_contains, assert_lacks, serve, serve_one, two_keys};

/// A call by [`ANN`], until [`Http::key`] gives another key.
pub(crate) fn call(yard: &Yard, server: &str, tool: &str, arguments: Value) -> Http {
    post(yard, json!({"server_id": server, "name": tool, "arguments": arguments}))
}

pub(crate) fn post(yard: &Yard, body: impl ToString) -> Http {
    yard.http("POST", "/mcp-rest/tools/call").key(ANN).json(body)
}

pub(crate) async fn list(yard: &Yard, query: &str) -> HttpResponse {
    yard.http("GET", &format!("/mcp-rest/tools/list{query}")).key(ANN).send().await
}

/// One member of each object in an array.
#[track_caller]
pub(crate) fn column(rows: &Value, member: &str) -> Value {
    let rows = rows.as_array().unwrap_or_else(|| panic!("expected an array, got {rows}"));
    rows.iter().map(|row| row[member].clone()).collect()
}

#[tokio::test]
async fn a_listing_has_own_names_explicit_nulls_and_each_tools_server() {
    let (math, down) = (Mock::legacy(), Mock::legacy());
    math.echo("add").echo("secret");
    down.stop().await;
    let yard = serve(json!({
        "mcp_servers": {
            "math": {"url": math.url(), "server_id": "m1", "alias": "calc", "disallowed_tools": ["secret"]},
            "down": {"url": down.url()},
            "other": {"url": math.url()},
        },
        "keys": {"ann": {"key": ANN, "object_permission": {"mcp_servers": ["math", "down"]}}, "bob": BOB},
    }))
    .await;
    let add = json!({
        "name": "add", "title": null, "description": null, "inputSchema": {"type": "object"}, "execution": null,
        "outputSchema": null, "icons": null, "annotations": null, "_meta": null,
        "mcp_info": {"server_name": "math", "server_id": "m1", "alias": "calc"},
    });
    let mut expected = json!({"tools": [add], "error": null, "message": "Successfully retrieved tools"});
    for query in ["?server_id=m1", "?mcp_server_name=math", "?server_id=calc&include_disabled_tools=true"] {
        assert_eq!(list(&yard, query).await.expect(200).json(), expected, "{query}");
    }
    expected["server_outcomes"] =
        json!({"calc": {"status": "ok", "tool_count": 1}, "down": {"status": "unreachable"}});
    assert_eq!(list(&yard, "").await.expect(200).json(), expected);

    for (query, status, code) in [
        ("?server_id=other", 403, "access_denied"),
        ("?server_id=nothing", 403, "access_denied"),
        ("?toolset_name=nothing", 404, "toolset_not_found"),
        ("?server_id=down", 502, "unreachable"),
    ] {
        assert_eq!(list(&yard, query).await.expect(status).json()["detail"]["error"], code);
    }
    assert_contains(list(&yard, "?server_id=down").await.body, "Failed to list tools from server down");

    let everything = || yard.http("GET", "/mcp-rest/tools/list");
    assert_eq!(everything().key(BOB).send().await.expect(200).json()["error"], "unexpected_error");
    let only_down = everything().header("x-mcp-servers", "down").send().await;
    assert_eq!(only_down.expect(200).json()["error"], "partial_failure");

    let as_admin = yard.get("/mcp-rest/tools/list?server_id=m1&include_disabled_tools=True").await.json();
    assert_eq!(column(&as_admin["tools"], "name"), json!(["add", "secret"]));
    let prefixed = yard.http("GET", "/v1/mcp/tools").key(ANN).send().await.expect(200).json();
    assert_eq!(column(&prefixed["tools"], "name"), json!(["calc-add"]));
}

#[tokio::test]
async fn a_call_goes_up_bare_and_comes_back_with_every_member() {
    let mock = Mock::legacy();
    let yard = serve_one(mock.fixed("add", "8").entry(Transport::Http)).await;
    let expected = json!({
        "_meta": null, "content": [{"type": "text", "text": "8", "annotations": null, "_meta": null}],
        "structuredContent": null, "isError": false, "resultType": "complete",
    });
    for name in ["add", "up-add"] {
        assert_eq!(call(&yard, "up", name, json!({"a": 3})).send().await.expect(200).json(), expected);
        let sent = mock.requests("tools/call").pop().unwrap();
        assert!(sent.id().is_u64());
        let params = json!({"name": "add", "arguments": {"a": 3}, "_meta": {"progressToken": sent.id()}});
        assert_eq!(*sent.params(), params);
    }
    post(&yard, json!({"server_id": "up", "name": "add"})).send().await.expect(200);
    assert_eq!(mock.requests("tools/call")[2].params()["arguments"], json!({}));
}

#[tokio::test]
async fn arguments_and_results_keep_their_bytes() {
    let odd = r#"{"z": 123456789012345678901234567890, "a":1.10,"e":"\u00e9"}"#;
    for era in ERAS {
        let mock = Mock::of(era);
        let result =
            format!(r#"{{"resultType":"complete","content":[],"structuredContent":{odd},"extra":{odd}}}"#);
        let yard = serve_one(mock.fixed("odd", Reply::Verbatim(result)).entry(Transport::Http)).await;
        let sent = post(&yard, format!(r#"{{"server_id":"up","name":"odd","arguments":{odd}}}"#));
        let reply = Message::new(sent.send().await.expect(200).body);
        assert_eq!([reply.raw_at("/structuredContent"), reply.raw_at("/extra")], [odd, odd]);
        assert_eq!(mock.requests("tools/call")[0].raw_at("/params/arguments"), odd);
    }
}

#[tokio::test]
async fn each_refusal_has_its_status_and_sends_nothing() {
    let mock = Mock::legacy();
    mock.echo("add").echo("off").echo("blocked");
    let filters = json!({"allowed_tools": ["add", "off", "blocked", "absent"], "disallowed_tools": ["off"], "allowed_params": {"add": ["a"]}});
    let grant = json!({"mcp_servers": ["up", "inner", "wary"], "blocked_tools": ["blocked"]});
    let yard = serve(json!({
        "approvals": {"timeout": "50ms"},
        "internal_networks": ["10.0.0.0/8"],
        "mcp_servers": {
            "up": mock.entry_with(Transport::Http, filters),
            "other": mock.entry(Transport::Http),
            "inner": mock.entry_with(Transport::Http, json!({"available_on_public_internet": false})),
            "wary": mock.entry_with(Transport::Http, json!({"trust": "untrusted"})),
        },
        "keys": {"ann": {"key": ANN, "object_permission": grant}},
    }))
    .await;
    for (body, status, error) in [
        (r#"{"name":"add"}"#, 400, "missing_parameter"),
        (r#"{"server_id":"up"}"#, 400, "missing_parameter"),
        (r#"{"server_id":"up","name":"add","arguments":7}"#, 400, "invalid_request"),
        (r#"{"server_id":"up","name":"off","name":"add"}"#, 400, "invalid_request"),
        (r#"{"server_id":"#, 400, "invalid_request"),
        ("[]", 400, "invalid_request"),
        (r#"{"server_id":"nothing","name":"add"}"#, 404, "server_not_found"),
        (r#"{"server_id":"nothing","name":"up-add"}"#, 404, "server_not_found"),
        (r#"{"server_id":"up","name":"absent"}"#, 404, "tool_not_found"),
        (r#"{"server_id":"other","name":"add"}"#, 403, "access_denied"),
        (r#"{"server_id":"inner","name":"add"}"#, 403, "ip_filtering"),
        (r#"{"server_id":"wary","name":"add"}"#, 403, "approval_required"),
        (r#"{"name":"mcp_tool_search","arguments":{"query":"add"}}"#, 403, "forbidden"),
        (r#"{"server_id":"up","name":"off"}"#, 403, "not allowed"),
        (r#"{"server_id":"up","name":"up-off"}"#, 403, "not allowed"),
        (r#"{"server_id":"up","name":"blocked"}"#, 403, "not allowed"),
        (r#"{"server_id":"up","name":"other-add"}"#, 403, "not allowed"),
        (r#"{"server_id":"up","name":"add","arguments":{"b":1}}"#, 403, "not allowed"),
    ] {
        println!("trying {body}");
        assert_contains(&post(&yard, body).send().await.expect(status).json()["detail"]["error"], error);
    }
    let keyless = call(&yard, "up", "add", json!({})).without("authorization").send().await;
    assert_eq!(keyless.expect(401).json()["error"]["type"], "auth_error");
    assert!(mock.requests("tools/call").is_empty());
}

#[tokio::test]
async fn a_servers_own_failure_is_a_result_and_its_silence_a_status() {
    let mock = Mock::legacy();
    mock.fixed("fail", Reply::failure("no luck")).echo("crash").gated("hang");
    mock.fixed("refuse", Reply::Error(json!({"code": -32005, "message": "not today", "data": {"n": 1}})));
    mock.intercept(|sent| (sent.params()["name"] == "crash").then(|| HttpReply::status(500)));
    let url = format!("{}/private-path/mcp", mock.origin());
    let yard = serve(json!({
        "mcp_servers": {"up": {"url": url}, "hasty": {"url": url, "timeout": 1}},
        "keys": two_keys(&["up", "hasty"]),
    }))
    .await;
    let failed = async |tool| {
        let result = call(&yard, "up", tool, json!({})).send().await.expect(200).json();
        assert_eq!(result["isError"], true);
        result
    };
    assert_eq!(failed("fail").await["content"][0]["text"], "no luck");
    let refused = failed("refuse").await;
    assert_eq!(refused["content"][0]["text"], "MCPError: not today");
    assert_eq!(refused["_meta"]["dev.toolyard/error"]["code"], -32005);
    assert_lacks(failed("crash").await, "private-path");

    let late = call(&yard, "hasty", "hang", json!({})).send().await;
    assert_eq!(late.expect(504).json()["detail"]["error"], "timeout");
    mock.stop().await;
    let gone = call(&yard, "up", "fail", json!({})).send().await;
    assert_eq!(gone.expect(502).json()["detail"]["error"], "unreachable");
}

#[tokio::test]
async fn a_listing_can_be_narrowed_to_a_toolset() {
    let mock = Mock::legacy();
    let yard =
        serve_one(mock.echo("add").echo("sub").entry_with(Transport::Http, json!({"server_id": "u1"}))).await;
    let toolset = json!({"toolset_name": "sums", "tools": [{"server_id": "u1", "tool_name": "add"}]});
    yard.post("/v1/mcp/toolset", toolset).await.expect(201);
    for query in ["?toolset_name=sums", "?toolset_name=sums&server_id=up"] {
        assert_eq!(column(&list(&yard, query).await.expect(200).json()["tools"], "name"), json!(["add"]));
    }
}
