//! Listing: pages, cache hints, schemas, and servers that list badly or not at all.

use toolyard_testkit::{Door, Era, List, Mock, Reply, Transport, Value, eventually, json};

use crate::support::*;

fn tool(name: &str) -> Value {
    json!({"name": name, "inputSchema": {"type": "object"}})
}

#[tokio::test]
async fn a_servers_pages_are_read_whole_and_served_in_the_gateways_own() {
    for era in ERAS {
        let mock = Mock::of(era);
        mock.set(|options| options.page_size = 2);
        for n in 0..7 {
            mock.echo(&format!("t{n}")).prompt(&format!("p{n}"), "?");
            mock.resource(&format!("note://{n}"), "").template(&format!("page{n}://{{id}}"), "");
        }
        let yard =
            serve(json!({"mcp_servers": {"up": mock.entry(Transport::Http)}, "limits": {"page_size": 3}}))
                .await;
        for door in Door::NETWORK {
            let client = yard.client(door).await;
            for list in List::ALL {
                let first = client.request(list.method(), json!({})).await;
                assert_eq!(first.result()[list.member()].as_array().unwrap().len(), 3);
                let mut names = client.names(list).await;
                assert_eq!(names.len(), 7);
                names.dedup();
                assert_eq!(names.len(), 7);
                assert_eq!(client.list(list).await, client.list(list).await, "the order is stable");
                for cursor in [json!("from-2"), json!("invented"), json!(3)] {
                    assert_eq!(client.request(list.method(), json!({"cursor": cursor})).await.code(), -32602);
                }
            }
        }
    }
}

#[tokio::test]
async fn cursors_that_loop_end_and_an_empty_one_is_followed() {
    let (looping, empty_looping, two_pages, endless) =
        (Mock::legacy(), Mock::legacy(), Mock::modern(), Mock::legacy());
    for (mock, cursor) in [(&looping, "p"), (&empty_looping, "")] {
        mock.on("tools/list", move |_| async move {
            json!({"tools": [tool("x"), tool("y")], "nextCursor": cursor})
        });
    }
    two_pages.on("tools/list", |call| async move {
        match call.params().get("cursor") {
            None => json!({"tools": [tool("x")], "nextCursor": ""}),
            Some(_) => json!({"tools": [tool("y")]}),
        }
    });
    endless.on("tools/list", |call| async move {
        json!({"tools": [tool("x")], "nextCursor": call.id().to_string()})
    });
    let mocks = [("a", &looping), ("b", &empty_looping), ("c", &two_pages), ("d", &endless)];
    let servers: Value = mocks.iter().map(|(name, mock)| (*name, mock.entry(Transport::Stdio))).collect();
    let yard = serve(json!({"mcp_servers": servers})).await;
    let names = yard.client(Door::LEGACY).await.tool_names().await;
    assert_eq!(names, ["a-x", "a-y", "b-x", "b-y", "c-x", "c-y", "d-x"]);
    assert_eq!(endless.requests("tools/list").len(), 50);
}

#[tokio::test]
async fn a_server_without_tools_is_healthy_and_its_prompts_are_served() {
    for era in ERAS {
        let mock = Mock::of(era);
        mock.prompt("help", "Ask away.")
            .set(|options| options.capabilities = json!({"prompts": {}, "resources": {}}));
        mock.on("resources/list", |_| async { Reply::error(-32601, "Method not found") });
        let yard = serve_one(mock.entry(Transport::Stdio)).await;
        let client = yard.client(Door::LEGACY).await;
        assert!(client.tool_names().await.is_empty() && client.list(List::Resources).await.is_empty());
        assert_contains(
            client.request("prompts/get", json!({"name": "up-help"})).await.result(),
            "Ask away.",
        );
        assert_eq!(yard.status_of("up").await["status"], "connected");
    }
}

#[tokio::test]
async fn a_missing_or_silent_server_hides_no_other() {
    let (good, silent) = (Mock::legacy(), Mock::legacy());
    silent.on("initialize", |_| std::future::pending::<Reply>());
    silent.on("server/discover", |_| std::future::pending::<Reply>());
    let servers = json!({
        "good": good.echo("echo").entry(Transport::Stdio),
        "missing": {"command": "no-such-mcp-server"},
        "silent": silent.entry_with(Transport::Stdio, json!({"connect_timeout": 600})),
    });
    let yard = serve(json!({"mcp_servers": servers, "limits": {"listing_wait": "200ms"}})).await;
    let client = yard.client(Door::LEGACY).await;
    eventually("the good server's tools", async || {
        (client.tool_names().await == ["good-echo"]).then_some(())
    })
    .await;
    assert_eq!(client.call("good-echo", json!({})).await.text(), "{}");
    assert_contains(client.call("missing-anything", json!({})).await.failure(), "missing");
    assert_contains(&yard.status_of("missing").await["error"], "no-such-mcp-server");
    assert_eq!(yard.status_of("silent").await["status"], "connecting");
}

#[tokio::test]
async fn tool_errors_never_count_against_a_server() {
    let mock = Mock::legacy();
    mock.echo("good")
        .fixed("fails", Reply::failure("no such row"))
        .fixed("errs", Reply::error(-32603, "oops"));
    let yard = serve_one(mock.entry(Transport::Stdio)).await;
    let client = yard.client(Door::LEGACY).await;
    for _ in 0..10 {
        assert_eq!(client.call("up-fails", json!({})).await.failure(), "no such row");
    }
    for _ in 0..10 {
        assert_eq!(client.call("up-errs", json!({})).await.code(), -32603);
    }
    assert_eq!(client.call("up-good", json!({})).await.text(), "{}");
    assert_eq!(mock.peers().len(), 1);
}

#[tokio::test]
async fn a_definition_is_listed_as_it_was_written() {
    let rest = concat!(
        r#""description":"Update or delete rows where n < 5; accepts <b> tags","#,
        r#""inputSchema":{"type":"object","properties":{"z":{"maximum":1.10},"a":{"type":"array"}}},"#,
        r#""annotations":{"destructiveHint":true},"_meta":{"example.com/x":1},"futureField":[1e3]}"#,
    );
    for route in Route::four(Transport::Http) {
        let mock = route.mock();
        mock.offer(List::Tools, format!(r#"{{"name":"rows",{rest}"#), |_| async { "" });
        let rig = route.start(&mock).await;
        let listing = rig.dial().connect().await.request("tools/list", json!({})).await;
        assert_eq!(listing.raw_at("/result/tools/0"), format!(r#"{{"name":"up-rows",{rest}"#));
    }
}

#[tokio::test]
async fn schemas_are_made_valid_for_all_and_portable_where_asked() {
    let mock = Mock::legacy();
    let good = json!({"type": "object", "properties": {"a": {"type": "string"}}, "required": ["a"]});
    for (name, schema) in [
        ("good", good.clone()),
        ("no_items", json!({"type": "object", "properties": {"list": {"type": "array"}}})),
        ("no_properties", json!({"type": "object"})),
        ("no_type", json!({"properties": {"a": {"type": "string"}}})),
        ("no_schema", Value::Null),
        ("odd_extra", json!({"type": "object", "properties": {}, "additionalProperties": "object"})),
    ] {
        mock.offer(List::Tools, json!({"name": name, "inputSchema": schema}), |_| async { "ran" });
    }
    let portable = mock.entry_with(Transport::Http, json!({"schemas": "portable"}));
    let yard =
        serve(json!({"mcp_servers": {"plain": mock.entry(Transport::Http), "portable": portable}})).await;
    let tools = yard.client(Door::LEGACY).await.list(List::Tools).await;
    let schema = |name: &str| &tools.iter().find(|tool| tool["name"] == name).expect(name)["inputSchema"];

    assert!(tools.iter().all(|tool| tool["inputSchema"]["type"] == "object"), "{tools:?}");
    assert_eq!([schema("plain-good"), schema("portable-good")], [&good, &good]);
    assert_eq!(schema("plain-no_properties"), &json!({"type": "object"}));
    assert_eq!(schema("plain-no_type")["properties"]["a"]["type"], "string");
    assert_eq!(schema("portable-no_properties")["properties"], json!({}));
    assert!(schema("portable-no_items")["properties"]["list"]["items"].is_object());
    assert!(!schema("portable-odd_extra")["additionalProperties"].is_string());
    assert_contains(yard.logs(), "`no_type`");
    assert_lacks(yard.logs(), "`good`");
}

#[tokio::test]
async fn a_listing_is_fetched_once_for_all_who_share_a_server() {
    let mock = Mock::legacy();
    let yard = serve_one(mock.echo("echo").entry(Transport::Stdio)).await;
    for (door, key) in Door::NETWORK.into_iter().zip([ANN, BOB, ANN]) {
        let client = yard.dial(door).key(key).connect().await;
        client.call("up-echo", json!({})).await.text();
        assert_eq!(client.tool_names().await, ["up-echo"]);
    }
    assert_eq!(mock.requests("tools/list").len(), 1);
}

#[tokio::test]
async fn cache_hints_never_promise_more_than_the_sources_did() {
    let (brief, lasting, legacy) = (Mock::modern(), Mock::modern(), Mock::legacy());
    brief.resource("brief://a", "").set(|options| (options.ttl_ms, options.cache_scope) = (40_000, "public"));
    lasting.set(|options| (options.ttl_ms, options.cache_scope) = (9_000_000, "public"));
    legacy.resource("legacy://a", "");
    let mocks = [("brief", &brief), ("lasting", &lasting), ("legacy", &legacy)];
    let servers: Value =
        mocks.iter().map(|(name, mock)| (*name, mock.echo("echo").entry(Transport::Http))).collect();
    let yard =
        serve(json!({"mcp_servers": servers, "keys": two_keys(&["brief", "lasting", "legacy"])})).await;

    let client = yard.dial(Door::MODERN).key(ANN).connect().await;
    for list in List::ALL {
        let listing = client.request(list.method(), json!({})).await;
        assert!(listing.result()["ttlMs"].as_u64().unwrap() <= 40_000, "{listing:?}");
        assert_eq!(listing.result()["cacheScope"], "private", "a grant shaped this answer");
    }
    let read = client.request("resources/read", json!({"uri": "legacy://a"})).await;
    assert_eq!((&read.result()["ttlMs"], &read.result()["cacheScope"]), (&json!(0), &json!("private")));
    let read = client.request("resources/read", json!({"uri": "brief://a"})).await;
    assert!((1..=40_000).contains(&read.result()["ttlMs"].as_u64().unwrap()), "{read:?}");
    assert_eq!(read.result()["cacheScope"], "private", "a shared cache would serve it without a key");
}

#[tokio::test]
async fn a_listing_is_fetched_again_once_its_lifetime_is_over() {
    let mock = Mock::of(Era::Modern);
    mock.echo("first").set(|options| (options.ttl_ms, options.capabilities) = (50, json!({"tools": {}})));
    let yard = serve_one(mock.entry(Transport::Http)).await;
    let client = yard.client(Door::MODERN).await;
    assert_eq!(client.tool_names().await, ["up-first"]);
    mock.echo("second");
    eventually("the new tool", async || (client.tool_names().await.len() == 2).then_some(())).await;
}
