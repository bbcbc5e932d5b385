//! What the audit log keeps, and who can read it how.

use toolyard_testkit::{Door, Message, Mock, Reply, Transport, Value, Yard, eventually, json};

use crate::rest::{self, column};
use crate::support::{ANN, BOB, assert_contains, assert_lacks, one_server, serve, serve_one};

const VIEWER: &str = "sk-viewer-0123456789abcdef";
const ACME: &str = "sk-acme-0123456789abcdef";

/// Every record that matches, oldest first.
pub(crate) async fn records(yard: &Yard, filter: &str) -> Value {
    let (mut all, mut cursor) = (Vec::new(), "0".to_owned());
    loop {
        let page = page(yard, &format!("{filter}&after={cursor}&limit=1000&count=false")).await;
        all.extend(page["data"].as_array().unwrap().clone());
        cursor = page["follow_cursor"].as_str().unwrap().to_owned();
        if page["has_more"] == false {
            return all.into();
        }
    }
}

async fn page(yard: &Yard, query: &str) -> Value {
    yard.get(&format!("/v1/audit?{query}")).await.expect(200).json()
}

fn numbers(rows: &Value) -> Value {
    column(&column(rows, "arguments"), "n")
}

/// Five calls, numbered by their argument `n`: Ann's success, failure and refusal, then Bob's two successes.
async fn used_gateway(mock: &Mock) -> Yard {
    mock.echo("echo").fixed("fail", Reply::failure("no luck"));
    let price = json!({"mcp_server_cost_info": {"default_cost_per_query": 0.5}});
    let yard = serve(json!({
        "mcp_servers": {"up": {"url": mock.url(), "mcp_info": price}, "other": {"url": mock.url()}},
        "keys": {
            "ann": {"key": ANN, "user_id": "u1", "object_permission": {"mcp_servers": ["up"]}},
            "bob": {"key": BOB, "object_permission": {"mcp_servers": ["up", "other"]}},
            "viewer": {"key": VIEWER, "role": "proxy_admin_viewer"},
        },
        "tenants": {"acme": {"keys": {"admin": {"key": ACME, "role": "proxy_admin"}}}},
    }))
    .await;
    let metadata = json!({"tags": ["body"], "spend_logs_metadata": {"ticket": "T-1"}});
    let first = rest::post(
        &yard,
        json!({"server_id": "up", "name": "echo", "arguments": {"n": 1}, "metadata": metadata}),
    );
    let first = first
        .header("x-litellm-tags", "a, b")
        .header("user-agent", "curl/8")
        .header("x-litellm-end-user-id", "e1");
    first.send().await.expect(200);
    rest::list(&yard, "").await.expect(200);
    let ann = yard.dial(Door::LEGACY).key(ANN).connect().await;
    ann.tool_names().await;
    ann.call("up-fail", json!({"n": 2})).await.failure();
    ann.call("other-echo", json!({"n": 3})).await.error();
    let bob = yard.dial(Door::MODERN).key(BOB).connect().await;
    bob.call("up-echo", json!({"n": 4})).await.text();
    bob.call("other-echo", json!({"n": 5})).await.text();
    yard
}

#[tokio::test]
async fn every_call_can_be_read_back_at_once_and_filtered() {
    let yard = used_gateway(&Mock::legacy()).await;
    let all = records(&yard, "").await;
    assert_eq!(column(&all, "status"), json!(["success", "failure", "denied", "success", "success"]));
    assert_eq!(column(&all, "name"), json!(["echo", "up-fail", "other-echo", "up-echo", "other-echo"]));
    assert_eq!(all[1]["error"], "no luck");
    assert_contains(&all[2]["error"], "not granted");

    let text = |at: usize, member: &str| all[at][member].as_str().unwrap();
    for (query, expected) in [
        ("key=ann".to_owned(), json!([3, 2, 1])),
        (format!("key={}", text(3, "key")), json!([5, 4])),
        ("server=other".into(), json!([5, 3])),
        ("tool=echo&server=up".into(), json!([4, 1])),
        ("status=denied,failure".into(), json!([3, 2])),
        ("end_user=e1".into(), json!([1])),
        ("run=none".into(), json!([])),
        ("kind=listing".into(), json!([null])),
        (format!("id={}", text(1, "id")), json!([2])),
        (format!("since={}&until={}", text(1, "started"), text(3, "started")), json!([3, 2])),
        (format!("since={}", text(4, "started").replace('Z', "+00:00")), json!([5])),
        ("until=2001-01-01".into(), json!([])),
    ] {
        let page = page(&yard, &query).await;
        assert_eq!(numbers(&page["data"]), expected, "{query}");
        assert_eq!(page["total"], expected.as_array().unwrap().len());
    }
    for query in ["status=fine", "since=yesterday", "limit=0", "cursor=x", "cursor=1&after=1", "sever=up"] {
        assert!(
            yard.get(&format!("/v1/audit?{query}")).await.expect(400).json()["detail"]["error"].is_string()
        );
    }
}

#[tokio::test]
async fn cursors_go_back_and_follow_without_gaps_or_repeats() {
    let yard = used_gateway(&Mock::legacy()).await;
    let newest = page(&yard, "limit=3").await;
    assert_eq!((numbers(&newest["data"]), &newest["total"]), (json!([5, 4, 3]), &json!(5)));
    for n in [6, 7] {
        rest::call(&yard, "up", "echo", json!({"n": n})).send().await.expect(200);
    }
    let from = |page: &Value, cursor: &str| page[cursor].as_str().unwrap().to_owned();
    let older = page(&yard, &format!("limit=3&cursor={}", from(&newest, "next_cursor"))).await;
    assert_eq!((numbers(&older["data"]), &older["next_cursor"]), (json!([2, 1]), &Value::Null));
    let newer = page(&yard, &format!("after={}", from(&newest, "follow_cursor"))).await;
    assert_eq!(numbers(&newer["data"]), json!([6, 7]));
    assert_eq!(page(&yard, &format!("after={}", from(&newer, "follow_cursor"))).await["data"], json!([]));
}

#[tokio::test]
async fn a_plain_key_reads_only_its_own_records_and_a_tenant_only_its_own() {
    let mock = Mock::legacy();
    let yard = used_gateway(&mock).await;
    for (key, path, total) in [
        (BOB, "/v1/audit", 2),
        (BOB, "/v1/audit?key=ann", 0),
        (BOB, "/spend/logs/v2", 2),
        (BOB, &format!("/spend/logs/v2?api_key={ANN}"), 0),
        (BOB, "/spend/logs/v2?user_id=u1", 0),
        (VIEWER, "/v1/audit", 5),
        (ACME, "/v1/audit", 0),
        (ACME, "/spend/logs/v2", 0),
        (&yard.master_key(), "/p/acme/v1/audit", 0),
    ] {
        let page = yard.http("GET", path).key(key).send().await.expect(200).json();
        assert_eq!(
            (&page["total"], page["data"].as_array().unwrap().len()),
            (&json!(total), total),
            "{key} {path}"
        );
    }
    let own = yard.http("GET", "/spend/logs").key(ANN).send().await.expect(200);
    assert_eq!(column(&own.json(), "user"), json!(["u1", "u1", "u1", "u1"]));
    assert_lacks(own.body, &mock.origin());
    let days =
        yard.http("GET", "/spend/logs?start_date=2001-01-01&end_date=2999-01-01").key(BOB).send().await;
    assert_lacks(days.expect(200).body, "u1");
}

#[tokio::test]
async fn the_spend_log_has_litellms_columns() {
    let mock = Mock::legacy();
    let yard = used_gateway(&mock).await;
    let rows = yard.get(&format!("/spend/logs?api_key={ANN}")).await.expect(200).json();
    assert_eq!(
        column(&rows, "call_type"),
        json!(["call_mcp_tool", "call_mcp_tool", "list_mcp_tools", "call_mcp_tool"])
    );
    assert_eq!(column(&rows, "status"), json!(["failure", "failure", "success", "success"]));
    assert_eq!(rows[1]["metadata"]["error_information"]["error_message"], "no luck");
    let row = &rows[3];
    let call = json!({
        "name": "echo", "arguments": {"n": 1}, "mcp_server_name": "up", "namespaced_tool_name": "up/echo",
        "mcp_server_resource": mock.origin(), "mcp_server_cost_info": {"default_cost_per_query": 0.5},
    });
    for (path, expected) in [
        ("/spend", json!(0.5)),
        ("/model", json!("MCP: echo")),
        ("/mcp_namespaced_tool_name", json!("up/echo")),
        ("/end_user", json!("e1")),
        ("/team_id", json!("")),
        ("/requester_ip_address", json!("127.0.0.1")),
        ("/request_tags", json!(["body", "a", "b", "User-Agent: curl", "User-Agent: curl/8"])),
        ("/metadata/user_api_key", row["api_key"].clone()),
        ("/metadata/spend_logs_metadata", json!({"ticket": "T-1"})),
        ("/metadata/mcp_tool_call_metadata", call),
    ] {
        assert_eq!(row.pointer(path), Some(&expected), "{path}");
    }
    let by_id = yard.get(&format!("/spend/logs?request_id={}", row["request_id"].as_str().unwrap())).await;
    assert_eq!(by_id.json(), json!([row]));

    let span = "/spend/logs?start_date=2001-01-01&end_date=2999-01-01";
    let days = yard.get(span).await.expect(200).json();
    let sum =
        |path| days.as_array().unwrap().iter().filter_map(|day| day.pointer(path)?.as_f64()).sum::<f64>();
    assert_eq!([sum("/spend"), sum("/users/u1"), sum("/models/MCP: up-echo")], [1.0, 0.5, 0.5]);
    assert_eq!(yard.get(&format!("{span}&summarize=false")).await.json().as_array().unwrap().len(), 6);

    let mut second =
        yard.get("/spend/logs/v2?status_filter=failure&page=2&page_size=1").await.expect(200).json();
    assert_eq!(second["data"].take(), json!([rows[1]]));
    assert_eq!(second, json!({"data": null, "total": 2, "page": 2, "page_size": 1, "total_pages": 2}));
    assert_eq!(yard.get("/spend/logs/v2?page_size=1001").await.expect(400).json()["error"]["code"], "400");
}

#[tokio::test]
async fn arguments_are_kept_as_far_as_the_operator_allows() {
    let mock = Mock::legacy();
    mock.tool("quote", |call| async move { Reply::failure(call.raw_arguments()) });
    mock.tool("refuse", |call| async move { Reply::error(-32602, call.raw_arguments()) });
    let sent = r#"{"card": "4111-private", "n": 1.10}"#;
    for (audit, kept) in [
        (json!({}), sent),
        (json!({"max_argument_bytes": 7}), r#"{"truncated":true,"bytes":35,"beginning":"{\"card\""}"#),
        (json!({"arguments": "redacted"}), r#"{"card":"[redacted]","n":"[redacted]"}"#),
        (json!({"arguments": "none"}), "null"),
    ] {
        let mut config = one_server(mock.entry(Transport::Http));
        config["audit"] = audit.clone();
        let yard = serve(config).await;
        let client = yard.client(Door::LEGACY).await;
        assert_eq!(client.call_raw("up-quote", sent).await.failure(), sent);
        assert_eq!(client.call_raw("up-refuse", sent).await.error()["message"], sent);
        let (ours, theirs) = (yard.get("/v1/audit").await.body, yard.get("/spend/logs").await.body);
        assert_eq!(Message::new(&ours).raw_at("/data/0/arguments"), kept);
        assert_eq!(Message::new(&theirs).raw_at("/0/metadata/mcp_tool_call_metadata/arguments"), kept);
        if audit.get("arguments").is_some() {
            assert_lacks(ours + &theirs, "4111-private");
        }
    }
}

#[tokio::test]
async fn calls_that_name_nothing_are_recorded_too() {
    let mock = Mock::legacy();
    let yard = serve_one(mock.entry(Transport::Http)).await;
    rest::call(&yard, "nowhere", "one", json!({})).send().await.expect(404);
    rest::call(&yard, "up", "two", json!({})).send().await.expect(404);
    rest::post(&yard, json!({"name": "mcp_tool_call"})).send().await.expect(403);
    assert_eq!(
        column(&records(&yard, "status=denied").await, "name"),
        json!(["one", "two", "mcp_tool_call"])
    );
}

#[tokio::test]
async fn records_past_their_retention_are_removed() {
    let mock = Mock::legacy();
    let mut config = one_server(mock.echo("echo").entry(Transport::Http));
    config["audit"] = json!({"retention": "1d"});
    let mut yard = serve(config.clone()).await;
    rest::call(&yard, "up", "echo", json!({})).send().await.expect(200);
    yard.restart().await;
    assert_eq!(page(&yard, "").await["total"], 1);

    config["audit"] = json!({"retention": "1s"});
    yard.rewrite_config(config);
    // Old records are looked for at each start, and then once a minute.
    eventually("the record's removal", async || {
        yard.restart().await;
        (page(&yard, "").await["total"] == 0).then_some(())
    })
    .await;
}
