//! Shapes that a client's revision does not have, batches, and tasks.

use toolyard_testkit::{Door, List, Mock, Revision, Transport, Value, json, text_result};

use crate::support::*;

#[tokio::test]
async fn content_that_a_revision_cannot_read_becomes_text() {
    let audio = json!({"type": "audio", "data": "AAAA", "mimeType": "audio/wav"});
    let link = json!({"type": "resource_link", "uri": "note://a", "name": "a"});
    let image = json!({"type": "image", "data": "AAAA", "mimeType": "image/png"});
    let mock = Mock::modern();
    mock.fixed("media", json!({"content": [audio, link, image]}));
    mock.fixed("structured", json!({"content": [], "structuredContent": {"sum": 3}}));
    let prompt = json!({"messages": [{"role": "user", "content": audio}]});
    mock.offer(List::Prompts, json!({"name": "listen"}), move |_| std::future::ready(prompt.clone()));
    let yard = serve_one(mock.entry(Transport::Http)).await;

    for &revision in Revision::ALL {
        println!("trying {revision}");
        let client = yard.client(Door::Http(revision)).await;
        let content = client.call("up-media", json!({})).await.result()["content"].clone();
        let spoken = client.request("prompts/get", json!({"name": "up-listen"})).await.result()["messages"]
            [0]["content"]
            .clone();
        let structured = client.call("up-structured", json!({})).await;
        assert_eq!(content[2], image);
        if revision < Revision::V2025_03_26 {
            assert_eq!([&content[0]["type"], &spoken["type"]], ["text", "text"]);
        } else {
            assert_eq!([&content[0], &spoken], [&audio, &audio]);
        }
        if revision < Revision::V2025_06_18 {
            assert_contains(&content[1]["text"], "note://a");
            assert_eq!(structured.text(), r#"{"sum":3}"#);
        } else {
            assert_eq!(content[1], link);
            assert_eq!(
                (&structured.result()["content"], &structured.result()["structuredContent"]),
                (&json!([]), &json!({"sum": 3}))
            );
        }
    }
}

#[tokio::test]
async fn schemas_and_results_that_only_modern_clients_accept_are_adapted_together() {
    let mock = Mock::modern();
    let input = json!({"type": "object", "properties": {"any": true, "none": false}});
    let tool = json!({"name": "numbers", "inputSchema": input, "outputSchema": {"type": "array"}});
    mock.offer(List::Tools, tool, |_| async { json!({"content": [], "structuredContent": [1, 2]}) });
    let yard = serve_one(mock.entry(Transport::Http)).await;

    let modern = yard.client(Door::MODERN).await;
    let tool = modern.list(List::Tools).await.remove(0);
    assert_eq!((&tool["inputSchema"], &tool["outputSchema"]), (&input, &json!({"type": "array"})));
    assert_eq!(modern.call("up-numbers", json!({})).await.result()["structuredContent"], json!([1, 2]));

    let legacy = yard.client(Door::LEGACY).await;
    let tool = legacy.list(List::Tools).await.remove(0);
    assert!(tool["inputSchema"]["properties"].as_object().unwrap().values().all(Value::is_object), "{tool}");
    let reply = legacy.call("up-numbers", json!({})).await;
    assert_contains(reply.raw(), "[1,2]");
    match tool.get("outputSchema") {
        None => assert!(reply.result().get("structuredContent").is_none_or(Value::is_object), "{reply:?}"),
        Some(schema) => {
            assert_eq!(schema["type"], "object");
            let (wrapper, inner) = schema["properties"].as_object().unwrap().iter().next().unwrap();
            assert_eq!(
                (&inner["type"], &reply.result()["structuredContent"][wrapper]),
                (&json!("array"), &json!([1, 2]))
            );
        }
    }
}

#[tokio::test]
async fn a_batch_is_split_and_each_member_is_judged_alone() {
    let mock = Mock::legacy();
    mock.echo("echo").echo("hidden");
    let entry = mock.entry_with(Transport::Stdio, json!({"tools": {"exclude": ["hidden"]}}));
    let call = |id: u64, name: &str| json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": {"name": name, "arguments": {"id": id}}});
    let notice = json!({"jsonrpc": "2.0", "method": "notifications/roots/list_changed"});
    let batch = json!([call(11, "up-echo"), notice, call(12, "up-hidden"), call(13, "up-echo"), {"jsonrpc": "2.0", "id": 14, "method": 7}]);

    for door in [Door::Http, Door::Sse, Door::Stdio].map(|door| door(Revision::V2025_03_26)) {
        println!("trying {door:?}");
        let rig = Rig::start(door, one_server(entry.clone())).await;
        let client = rig.dial().connect().await;
        let mut replies = if let Door::Http(_) = door {
            client.post(json!([notice])).send().await.expect(202);
            client.post(&batch).send().await.expect(200).messages()
        } else {
            client.send(&batch).await;
            client.wait_for_matching(4, "replies", |reply| reply.id().as_u64() > Some(10)).await
        };
        replies.sort_by_key(|reply| reply.id().as_u64());
        assert_eq!(replies.len(), 4, "{replies:?}");
        assert_eq!([replies[0].text(), replies[2].text()], [r#"{"id":11}"#, r#"{"id":13}"#]);
        assert_eq!([replies[1].code(), replies[3].code()], [-32602, -32600]);
    }
    assert!(mock.requests("tools/call").iter().all(|call| call.params()["name"] == "echo"));
}

#[tokio::test]
async fn a_batch_is_refused_where_the_protocol_has_none() {
    let yard = serve(json!({})).await;
    let modern = yard.client(Door::MODERN).await;
    let reply =
        modern.post(json!([modern.envelope("tools/list", json!({}))])).send().await.expect(400).reply();
    assert_eq!(reply.code(), -32600);

    let client = yard.dial(Door::Http(Revision::V2025_03_26)).open().await;
    assert_eq!(client.post("[]").send().await.expect(400).reply().code(), -32600);
    let params = json!({"protocolVersion": "2025-03-26", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}});
    let response = client.post(json!([client.envelope("initialize", params)])).send().await;
    assert_eq!((response.reply().code(), response.header("mcp-session-id")), (-32600, None));
}

#[tokio::test]
async fn a_servers_batch_is_understood() {
    for transport in [Transport::Http, Transport::Stdio] {
        let mock = Mock::legacy();
        mock.set(|options| options.legacy = Some(Revision::V2025_03_26)).tool("batch", |call| async move {
            let progress = json!({"progressToken": call.meta("progressToken"), "progress": 1});
            call.send(json!([
                {"jsonrpc": "2.0", "method": "notifications/progress", "params": progress},
                {"jsonrpc": "2.0", "id": call.id(), "result": text_result("done")},
            ]));
            toolyard_testkit::Reply::Silence
        });
        let yard = serve_one(mock.entry(transport)).await;
        let client = yard.client(Door::MODERN).await;
        assert_eq!(
            client
                .request("tools/call", json!({"name": "up-batch", "_meta": {"progressToken": 1}}))
                .await
                .text(),
            "done"
        );
        assert_eq!(client.heard("notifications/progress").len(), 1);
    }
}

#[tokio::test]
async fn tasks_are_withheld_from_both_sides() {
    let tasks = json!({"tasks": {"requests": {"tools": {"call": {}}}}, "extensions": {"io.modelcontextprotocol/tasks": {}}});
    for route in Route::four(Transport::Http) {
        let mock = route.mock();
        mock.set(|options| {
            options.capabilities.as_object_mut().unwrap().extend(tasks.as_object().unwrap().clone())
        });
        for support in ["optional", "required"] {
            let tool = json!({"name": support, "inputSchema": {"type": "object"}, "execution": {"taskSupport": support}});
            mock.offer(List::Tools, tool, |call| async move {
                format!("{} {}", call.capabilities(), call.params())
            });
        }
        let yard = serve_one(mock.entry(Transport::Http)).await;
        for (path, name) in [("/mcp", "up-optional"), ("/servers/up/mcp", "optional")] {
            let client = yard.dial_at(path, route.door).capabilities(tasks.clone()).connect().await;
            assert_lacks(&client.greeting()["capabilities"], "tasks");
            assert_eq!(client.tool_names().await, [name]);
            assert_lacks(
                client.request("tools/call", json!({"name": name, "task": {"ttl": 60}})).await.text(),
                "task",
            );
            assert_eq!(client.request("tasks/get", json!({"taskId": "1"})).await.code(), -32601);
        }
    }
}
