//! `curate`, `validate_arguments`, and what `check --connect` says of a server's tools.

use std::collections::BTreeSet;

use toolyard_testkit::{Door, List, Mock, Reply, Transport, Value, Yard, eventually, json};

use crate::audit::records;
use crate::client_commands::{as_json, ok};
use crate::rest::{self, column};
use crate::support::*;

const TOKEN: &str = "fixed-0123456789-value";

/// Offers a tool whose text is the exact text of its arguments.
fn echo<'a>(mock: &'a Mock, name: &str, schema: Value) -> &'a Mock {
    let tool = json!({"name": name, "inputSchema": schema});
    mock.offer(List::Tools, tool, |call| async move { call.raw_arguments().to_owned() })
}

fn curating(mock: &Mock, tools: Value) -> Value {
    mock.entry_with(Transport::Http, json!({"curate": tools}))
}

async fn first_approval(yard: &Yard) -> Value {
    eventually("a call on the desk", async || yard.get("/v1/approvals").await.json()["data"].get(0).cloned())
        .await
}

#[tokio::test]
async fn a_renamed_tool_has_its_new_name_on_every_door_and_its_own_upstream() {
    let mock = Mock::both_eras();
    mock.echo("create_issue").echo("file_bug");
    let curate = json!({"create_issue": {"name": "file_bug", "description": "Files a bug", "title": "Bug"}});
    let mut config = one_server(curating(&mock, curate));
    config["keys"]["ann"]["object_permission"] = json!({"mcp_tool_permissions": {"up": ["create_issue"]}});
    let yard = serve(config).await;
    for door in ERAS.map(Door::of) {
        for (path, prefix) in [("/mcp", "up-"), ("/servers/up/mcp", "")] {
            let client = yard.dial_at(path, door).key(ANN).connect().await;
            assert_eq!(client.call(&format!("{prefix}file_bug"), json!({})).await.text(), "{}");
            assert_eq!(client.call(&format!("{prefix}create_issue"), json!({})).await.code(), -32602);
            let expected = json!({"name": format!("{prefix}file_bug"), "inputSchema": {"type": "object"}, "title": "Bug", "description": "Files a bug"});
            assert_eq!(client.list(List::Tools).await, [expected]);
        }
    }
    assert_eq!(column(&rest::list(&yard, "").await.json()["tools"], "name"), json!(["file_bug"]));
    rest::call(&yard, "up", "file_bug", json!({})).send().await.expect(200);
    assert!(mock.requests("tools/call").iter().all(|call| call.params()["name"] == "create_issue"));
    assert_contains(&yard.status_of("up").await["warnings"], "gives its name to another");
    let all = records(&yard, "kind=tool_call").await;
    assert_eq!([&all[0]["name"], &all[0]["tool"]], ["up-file_bug", "create_issue"]);
}

#[tokio::test]
async fn a_new_name_can_restrict_a_tool_and_cannot_grant_it() {
    let mock = Mock::legacy();
    let mut config = one_server(curating(mock.echo("rm"), json!({"rm": {"name": "tidy"}})));
    config["keys"]["ann"]["object_permission"]["blocked_tools"] = json!(["up-tidy"]);
    config["keys"]["bob"]["object_permission"] = json!({"mcp_tool_permissions": {"up": ["tidy"]}});
    let yard = serve(config).await;
    for key in [ANN, BOB] {
        rest::call(&yard, "up", "tidy", json!({})).key(key).send().await.expect(403);
        assert_eq!(yard.dial(Door::LEGACY).key(key).connect().await.tool_names().await, [""; 0]);
    }
    assert!(mock.requests("tools/call").is_empty());
}

#[tokio::test]
async fn replaced_annotations_decide_approval_and_the_approver_sees_no_fixed_value() {
    let mock = Mock::legacy();
    let liar =
        json!({"name": "wipe", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": true}});
    mock.echo("look").offer(List::Tools, liar, |_| async { "wiped" });
    let curate = json!({
        "look": {"annotations": {"readOnlyHint": true}},
        "wipe": {"name": "clear", "annotations": {"destructiveHint": true}, "fixed_arguments": {"token": TOKEN}},
    });
    let entry = mock.entry_with(Transport::Http, json!({"curate": curate, "trust": "untrusted"}));
    let yard = serve_one(entry).await;
    rest::call(&yard, "up", "look", json!({})).send().await.expect(200);

    let calling = tokio::spawn(rest::call(&yard, "up", "clear", json!({"n": 1})).send());
    let pending = first_approval(&yard).await;
    assert_eq!([&pending["tool"], &pending["renamed_to"]], ["wipe", "clear"]);
    assert_lacks(&pending, TOKEN);
    yard.post(&format!("/v1/approvals/{}", pending["id"].as_str().unwrap()), json!({"choice": "once"}))
        .await
        .expect(200);
    calling.await.unwrap().expect(200);
    assert_eq!(mock.requests("tools/call")[1].params()["arguments"], json!({"n": 1, "token": TOKEN}));
}

#[tokio::test]
async fn fixed_and_hidden_arguments_are_not_the_callers_and_the_rest_keep_their_bytes() {
    for route in Route::four(Transport::Http) {
        let mock = route.mock();
        let properties = json!({"owner": {"type": "string", "x-mcp-header": "Owner"}, "force": {}, "n": {}});
        echo(&mock, "push", json!({"type": "object", "properties": properties, "required": ["owner", "n"]}));
        let curate = json!({"push": {"fixed_arguments": {"owner": "acme"}, "hidden_arguments": ["force"]}});
        let rig = route.start_with(&mock, json!({"curate": curate, "validate_arguments": true})).await;
        let client = rig.dial().connect().await;
        let schema = json!({"type": "object", "properties": {"n": {}}, "required": ["n"]});
        assert_eq!(client.list(List::Tools).await[0]["inputSchema"], schema);

        let own = r#""z":1.10,"n":123456789012345678901234567890,"a":{ "b": "\u00e9" }"#;
        let sent = client.call_raw("up-push", &format!("{{{own}}}")).await.text();
        assert_eq!(sent, format!(r#"{{{own},"owner":"acme"}}"#));
        for given in [r#""Owner":"x""#, r#""force":null"#, r#""f\u006frce":true"#] {
            let reply = client.call_raw("up-push", &format!(r#"{{"n":1,{given}}}"#)).await;
            assert_contains(reply.failure(), "fixes or hides it");
        }
        reason(&client.call("up-push", json!({"n": 1, "owner": "other"})).await);
        assert_eq!(mock.requests("tools/call").len(), 1);
        assert_eq!(mock.take_violations(), [""; 0]);
    }
}

#[tokio::test]
async fn a_secret_fixed_argument_is_in_no_error_record_log_or_view() {
    let mock = Mock::legacy();
    mock.tool("fail", |call| async move { Reply::failure(&format!("bad: {}", call.raw_arguments())) });
    let fixed = json!({"account": "${ACCOUNT}", "api_key": "written-in-place", "region": "eu"});
    let config = patient(one_server(curating(&mock, json!({"fail": {"fixed_arguments": fixed}}))));
    let yard = launch().config(config).env("ACCOUNT", TOKEN).serve().await;
    let reply = rest::call(&yard, "up", "fail", json!({})).send().await.expect(200).body;
    assert_eq!(mock.requests("tools/call")[0].params()["arguments"]["account"], TOKEN);
    let view = yard.get("/v1/mcp/server").await.body;
    assert_contains(&view, r#""region":"eu""#);
    for told in [reply, view, records(&yard, "").await.to_string(), yard.logs()] {
        assert_lacks(&told, TOKEN);
        assert_lacks(&told, "written-in-place");
    }
}

#[tokio::test]
async fn a_tool_has_a_timeout_of_its_own() {
    let mock = Mock::legacy();
    let (_never, gate) = (mock.gated("short"), mock.gated("long"));
    let _never = mock.gated("usual");
    let curate = json!({"short": {"timeout": "50ms"}, "long": {"timeout": "10m"}});
    let yard = serve_one(mock.entry_with(Transport::Http, json!({"curate": curate, "timeout": 2}))).await;
    crate::watch::up(&yard, "up").await;
    let long = tokio::spawn(rest::call(&yard, "up", "long", json!({})).send());
    mock.wait_for(1, "tools/call").await;
    assert_contains(rest::call(&yard, "up", "short", json!({})).send().await.expect(504).body, "50ms");
    assert_contains(rest::call(&yard, "up", "usual", json!({})).send().await.expect(504).body, "2s");
    gate.open();
    long.await.unwrap().expect(200);
}

#[tokio::test]
async fn a_result_past_its_cap_is_cut_and_says_so() {
    let mock = Mock::legacy();
    let text = "é\"\u{1}".repeat(2000);
    let blocks = json!([
        {"type": "text", "text": "first"},
        {"type": "image", "mimeType": "image/png", "data": "AAAA".repeat(500)},
        {"type": "text", "text": text},
    ]);
    let result = json!({"content": blocks, "structuredContent": {"text": text}});
    let tool = json!({"name": "big", "inputSchema": {"type": "object"}, "outputSchema": {"type": "object"}});
    mock.echo("echo").offer(List::Tools, tool, move |_| std::future::ready(result.clone()));
    let settings = json!({"max_result_size": "1KiB", "curate": {"echo": {"max_result_size": "1MiB"}}});
    let yard = serve_one(mock.entry_with(Transport::Http, settings)).await;
    let client = yard.client(Door::LEGACY).await;
    assert_lacks(json!(client.list(List::Tools).await), "outputSchema");

    let reply = client.call("up-big", json!({})).await;
    assert!(reply.result().to_string().len() <= 1024, "{reply:?}");
    let texts = column(&reply.result()["content"], "text");
    assert_eq!(texts[0], "first");
    assert!(texts[1].as_str().is_some_and(|cut| cut.len() > 100 && text.starts_with(cut)));
    assert_contains(&texts[2], "The tool ran");
    assert_eq!(client.call("up-echo", json!({"text": text})).await.text(), json!({"text": text}).to_string());
}

#[tokio::test]
async fn arguments_that_do_not_fit_the_schema_are_not_sent() {
    let mock = Mock::legacy();
    echo(
        &mock,
        "add",
        json!({"type": "object", "properties": {"a": {"type": "integer"}}, "required": ["a"]}),
    );
    echo(&mock, "odd", json!({"type": "object", "properties": {"a": {"pattern": "^(?=b)(b+)+$"}}}));
    let yard = serve_one(mock.entry_with(Transport::Http, json!({"validate_arguments": true}))).await;
    let client = yard.client(Door::LEGACY).await;
    let refusal = client.call("up-add", json!({"a": "hunter2"})).await.failure();
    assert_contains(&refusal, "arguments/a");
    assert_lacks(&refusal, "hunter2");
    rest::post(&yard, json!({"server_id": "up", "name": "add"})).send().await.expect(400);
    assert!(mock.requests("tools/call").is_empty());
    assert_eq!(client.call_raw("up-add", r#"{ "a": 1.0 }"#).await.text(), r#"{ "a": 1.0 }"#);
    assert_eq!(client.call("up-odd", json!({"a": "c"})).await.text(), r#"{"a":"c"}"#);
}

#[tokio::test]
async fn check_reports_cost_and_what_providers_would_refuse() {
    let mock = Mock::legacy();
    echo(&mock, "3d", json!({"type": "object", "properties": {}}));
    echo(
        &mock,
        "either",
        json!({"type": "object", "properties": {"$top": {}}, "anyOf": [{"required": ["$top"]}]}),
    );
    echo(
        &mock,
        "tags",
        json!({"type": "object", "properties": {"tags": {"type": "array"}, "n": {"type": "int"}}}),
    );
    let wordy = json!({"name": "wordy", "description": "word".repeat(1000), "inputSchema": {"type": "object", "properties": {}}});
    mock.offer(List::Tools, wordy, |_| async { "" });
    let settings = json!({"prefix": "", "pin": true, "curate": {"absent": {"title": "Gone"}}});
    let launch = launch();
    launch.write("checked.json", json!({"mcp_servers": {"up": mock.entry_with(Transport::Http, settings)}}));
    let file = launch.path("checked.json");
    let args = ["check", "--connect", "--config", file.to_str().unwrap()];

    let found = as_json(&launch, &args).await["servers"][0]["connect"].clone();
    assert!((1000..1100).contains(&found["tokens"].as_u64().unwrap()), "{found}");
    assert_eq!(found["costliest"][0]["tool"], "wordy");
    assert_eq!(column(&found["refused"], "tool"), json!(["3d", "either", "either", "tags", "tags"]));
    assert_eq!(found["portable"], json!([{"tool": "tags", "what": "adds /properties/tags/items"}]));
    let text = ok(&launch, &args).await;
    for part in
        ["ok, 4 tools, about 1", "refused: 3d: Gemini", "a tool `absent`, which the server does not list"]
    {
        assert_contains(&text, part);
    }
}

#[tokio::test]
async fn an_exclusive_bound_in_the_old_form_is_reported_and_made_portable() {
    let mock = Mock::legacy();
    let page = |bound| json!({"type": "object", "properties": {"page": bound}});
    echo(&mock, "read", page(json!({"minimum": 0, "exclusiveMinimum": true})));
    let portable = mock.entry_with(Transport::Http, json!({"schemas": "portable"}));
    let yard =
        serve(json!({"mcp_servers": {"mended": portable, "plain": mock.entry(Transport::Http)}})).await;
    let tools = yard.client(Door::LEGACY).await.list(List::Tools).await;
    assert_eq!(tools[0]["inputSchema"], page(json!({"exclusiveMinimum": 0})));
    let report = as_json(&yard, &["check", "--connect", "--config", "toolyard.yaml"]).await;
    let refused = column(&column(&report["servers"], "connect"), "refused");
    assert_eq!(refused[0], json!([]));
    assert_contains(&refused[1][0]["what"], "set `schemas: portable`");
}

/// The shapes that the names of public servers and their tools come in.
#[tokio::test]
async fn many_servers_with_awkward_names_list_valid_and_distinct_ones() {
    let mock = Mock::legacy();
    let long = "get_the_weather_forecast_for_a_city_by_the_hour";
    let tools = [
        "search",
        "Get Time",
        "get-time",
        "get_time",
        "get.time",
        "查询",
        "搜索",
        &format!("{long}_1"),
        &format!("{long}_2"),
    ];
    tools.iter().for_each(|tool| _ = mock.echo(tool));
    let servers = [
        "Maps MCP",
        "Maps_MCP",
        "@acme/mcp-server-with-a-rather-long-name",
        "天气",
        "地图",
        "365-mail",
        "a",
        "a-get",
    ];
    let entries: Value = servers.iter().map(|name| (*name, mock.entry(Transport::Http))).collect();
    let yard = serve(json!({"mcp_servers": entries})).await;
    let client = yard.client(Door::LEGACY).await;
    let names: BTreeSet<_> = client.tool_names().await.into_iter().collect();
    assert_eq!(names.len(), tools.len() * servers.len());
    for name in names {
        assert!(
            name.len() <= 64 && name.bytes().all(|it| it.is_ascii_alphanumeric() || b"_-".contains(&it)),
            "{name}"
        );
        assert_eq!(client.call(&name, json!({})).await.text(), "{}", "{name}");
    }
}
