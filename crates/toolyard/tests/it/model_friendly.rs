//! The server settings `utility_tools` and `schemas: portable`.

use toolyard_testkit::{Door, List, Message, Mock, Transport, Value, json};

use crate::audit::records;
use crate::rest::{self, column};
use crate::support::{ANN, BOB, Route, assert_contains, every_capability, filled_in, form, serve, serve_one};

#[track_caller]
fn parsed(reply: &Message) -> Value {
    serde_json::from_str(&reply.text()).unwrap()
}

#[tokio::test]
async fn resources_and_prompts_can_be_used_as_tools() {
    for route in Route::all() {
        let mock = route.mock();
        let parts = json!([{"uri": "n://1", "text": "one"}, {"uri": "n://1", "blob": "AA=="}, {"uri": "n://1", "text": "two"}]);
        mock.offer(List::Resources, json!({"uri": "n://1", "name": "notes", "size": 6}), move |_| {
            std::future::ready(json!({"contents": parts}))
        });
        mock.offer(
            List::Prompts,
            json!({"name": "greet", "arguments": [{"name": "who"}]}),
            |call| async move {
                let word = &call.ask("elicitation/create", form("How?")).await.unwrap()["content"]["word"];
                let text = format!("{word} {}", call.arguments()["who"]).replace('"', "");
                json!({"messages": [{"role": "user", "content": {"type": "text", "text": text}}]})
            },
        );
        let rig = route.start_with(&mock, json!({"utility_tools": true})).await;
        let client =
            rig.dial().capabilities(every_capability()).answering(|_, _| filled_in("hello")).connect().await;

        let read = client.call("up-read_resource", json!({"uri": "n://1"})).await;
        assert_eq!(parsed(&read), json!({"result": "one\ntwo"}));
        assert_eq!(read.result()["content"][1]["resource"]["blob"], "AA==");
        assert_eq!(
            client.tool_names().await,
            ["up-get_prompt", "up-list_prompts", "up-list_resources", "up-read_resource"]
        );
        for (tool, arguments, expected) in [
            ("up-list_resources", json!({}), json!({"resources": [{"uri": "n://1", "name": "notes"}]})),
            (
                "up-list_prompts",
                json!({}),
                json!({"prompts": [{"name": "greet", "arguments": [{"name": "who", "required": false}]}]}),
            ),
            (
                "up-get_prompt",
                json!({"name": "greet", "arguments": {"who": "Ann"}}),
                json!({"messages": [{"role": "user", "content": "hello Ann"}]}),
            ),
        ] {
            assert_eq!(parsed(&client.call(tool, arguments).await), expected);
        }
        assert_contains(client.call("up-read_resource", json!({})).await.failure(), "`uri`");
        assert_eq!(mock.requests("resources/read").len(), 1);
        client.call("up-read_resource", json!({"uri": "n://2"})).await.failure();
        assert!(mock.requests("tools/call").is_empty());
    }
}

#[tokio::test]
async fn utility_tools_obey_capabilities_and_the_grant_for_prompts_and_resources() {
    let (full, bare) = (Mock::legacy(), Mock::legacy());
    full.fixed("list_prompts", "the server's own").echo("add").resource("n://1", "one");
    bare.echo("add").set(|options| options.capabilities = json!({"tools": {}}));
    let on = || json!({"utility_tools": true});
    let yard = serve(json!({
        "mcp_servers": {
            "full": full.entry_with(Transport::Http, on()),
            "bare": bare.entry_with(Transport::Http, on()),
            "off": full.entry_with(Transport::Http, json!({"tools": ["add"]})),
        },
        "keys": {
            "ann": {"key": ANN, "object_permission": {
                "mcp_servers": ["bare", "off"], "mcp_tool_permissions": {"full": ["add"]}, "mcp_resources": true,
                "blocked_tools": ["list_resources"],
            }},
            "bob": {"key": BOB, "object_permission": {"mcp_tool_permissions": {"full": ["read_resource", "list_prompts"]}}},
        },
    }))
    .await;
    let bob = yard.dial(Door::LEGACY).key(BOB).connect().await;
    for name in ["full-read_resource", "read_resource"] {
        assert_eq!(bob.call(name, json!({"uri": "n://1"})).await.code(), -32602);
    }
    assert_eq!(bob.tool_names().await, ["full-list_prompts"]);
    assert_eq!(bob.call("full-list_prompts", json!({})).await.text(), "the server's own");

    let ann = yard.dial(Door::LEGACY).key(ANN).connect().await;
    for name in ["full-list_prompts", "list_prompts", "full-list_resources", "bare-list_resources"] {
        assert_eq!(ann.call(name, json!({})).await.code(), -32602);
    }
    assert_eq!(
        ann.tool_names().await,
        ["bare-add", "full-add", "full-get_prompt", "full-read_resource", "off-add"]
    );
    assert_eq!((full.requests("resources/read").len(), full.requests("tools/call").len()), (0, 1));

    rest::call(&yard, "full", "read_resource", json!({"uri": "n://1"})).send().await.expect(200);
    assert_eq!(column(&records(&yard, "key=ann&status=success").await, "tool"), json!(["read_resource"]));
}

#[tokio::test]
async fn portable_schemas_are_mended_and_reported_and_good_ones_keep_their_bytes() {
    let mock = Mock::legacy();
    let good = r#"{"type": "object", "properties": {"n": {"type": "number", "maximum": 1.10}}}"#;
    let bad = json!({"properties": {"list": {"type": "array"}, "map": {"type": "object", "additionalProperties": "string"}}});
    mock.offer(List::Tools, format!(r#"{{"name":"good","inputSchema":{good}}}"#), |_| async { "" });
    mock.offer(List::Tools, json!({"name": "bad", "inputSchema": bad}), |_| async { "" });
    let mended = json!({"list": {"type": "array", "items": {}}, "map": {"type": "object", "properties": {}}});

    for (schemas, properties) in [("original", &bad["properties"]), ("portable", &mended)] {
        let yard = serve_one(mock.entry_with(Transport::Http, json!({"schemas": schemas}))).await;
        for door in [Door::LEGACY, Door::MODERN] {
            let listing = yard.client(door).await.request("tools/list", json!({})).await;
            assert_eq!(listing.raw_at("/result/tools/0/inputSchema"), good);
            assert_eq!(
                listing.result()["tools"][1]["inputSchema"],
                json!({"type": "object", "properties": properties})
            );
        }
        assert_eq!(
            yard.status_of("up").await["warnings"],
            json!(["the inputSchema of tool `bad` was mended"])
        );
    }
}
