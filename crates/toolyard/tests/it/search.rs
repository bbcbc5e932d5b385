//! The tools that stand in for a catalogue: a key's four, and the three of `/mcp/proxy`.

use toolyard_testkit::{Client, Door, List, Message, Mock, Transport, Value, Yard, json};

use crate::audit::records;
use crate::rest::{self, column};
use crate::support::{
    ANN, BOB, Route, assert_contains, assert_lacks, every_capability, filled_in, form, serve,
};

const FOUR: [&str; 4] = ["agent_search", "mcp_tool_call", "mcp_tool_search", "skill_search"];

fn describe(mock: &Mock, name: &str, description: &str, more: Value) {
    let mut tool = json!({"name": name, "description": description, "inputSchema": {"type": "object"}});
    tool.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    mock.offer(List::Tools, tool, |call| async move { call.raw_arguments().to_owned() });
}

fn library() -> Mock {
    let mock = Mock::legacy();
    let integers = json!({"type": "object", "properties": {"a": {"type": "integer"}}, "required": ["a"]});
    describe(&mock, "add", "Add two integers", json!({"inputSchema": integers}));
    describe(&mock, "multiply", "Multiply two integers", json!({}));
    describe(&mock, "listIssues", "Shows what is open in a tracker", json!({}));
    describe(&mock, "close_issue", "Closes it, with a comment that says why and who asked", json!({}));
    describe(&mock, "purge_issues", "Deletes every issue", json!({}));
    describe(&mock, "poll_issues", "Refreshes the page", json!({"_meta": {"ui": {"visibility": ["app"]}}}));
    mock
}

/// [`ANN`] has the search tools and [`BOB`] does not. Both may use `up` but for one tool, and not `other`.
fn config(entry: Value) -> Value {
    let grant = |search| json!({"mcp_servers": ["up"], "blocked_tools": ["purge_issues"], "mcp_tool_search_enabled": search});
    json!({
        "mcp_servers": {"up": entry, "other": entry},
        "keys": {"ann": {"key": ANN, "object_permission": grant(true)}, "bob": {"key": BOB, "object_permission": grant(false)}},
    })
}

#[track_caller]
fn parsed(reply: &Message) -> Value {
    serde_json::from_str(&reply.text()).unwrap()
}

async fn found(client: &Client, tool: &str, arguments: Value) -> Value {
    column(&parsed(&client.call(tool, arguments).await), "name")
}

async fn proxy(yard: &Yard, door: Door, key: &str) -> Client {
    yard.dial_at(if door == Door::SSE { "/mcp/proxy/sse" } else { "/mcp/proxy" }, door)
        .key(key)
        .connect()
        .await
}

#[tokio::test]
async fn a_search_ranks_only_the_granted_tools_that_are_meant_for_models() {
    let mock = library();
    let yard = serve(config(mock.entry(Transport::Http))).await;
    for door in Door::NETWORK {
        let client = yard.dial(door).key(ANN).connect().await;
        assert_eq!(client.tool_names().await, FOUR);
        for (arguments, names) in [
            (json!({"query": "add", "top_k": 10}), json!(["up-add"])),
            (json!({"query": "multiplying an integer"}), json!(["up-multiply", "up-add"])),
            (json!({"query": "closing issues"}), json!(["up-close_issue", "up-listIssues"])),
            (json!({"query": "closing issues", "top_k": 1}), json!(["up-close_issue"])),
            (json!({"query": "purge poll other"}), json!([])),
            (json!({"query": ""}), json!([])),
        ] {
            assert_eq!(found(&client, "mcp_tool_search", arguments).await, names);
        }
        let add = parsed(&client.call("mcp_tool_search", json!({"query": "add"})).await);
        assert_eq!(
            (&add[0]["description"], &add[0]["inputSchema"]["required"]),
            (&json!("Add two integers"), &json!(["a"]))
        );
        assert_contains(client.call("mcp_tool_search", json!({})).await.failure(), "`query`");
        assert_contains(
            client.call("mcp_tool_search", json!({"query": "a", "top_k": -1})).await.failure(),
            "`top_k`",
        );
        assert_eq!(client.call("up-add", json!({})).await.text(), "{}");

        let plain = yard.dial(door).key(BOB).connect().await;
        assert_eq!(plain.call("mcp_tool_search", json!({"query": "add"})).await.code(), -32602);
    }
    let itself = yard.dial_at("/servers/up/mcp", Door::LEGACY).key(ANN).connect().await;
    assert!(itself.tool_names().await.contains(&"add".into()));
}

#[tokio::test]
async fn core_tools_come_first_and_top_k_caps_the_caller() {
    let mock = library();
    let mut config = config(mock.entry(Transport::Http));
    config["tool_search"] =
        json!({"top_k": 1, "core_tools": ["up-listIssues", "up-purge_issues", "other-add"]});
    let yard = serve(config).await;
    let client = yard.dial(Door::LEGACY).key(ANN).connect().await;
    let names =
        found(&client, "mcp_tool_search", json!({"query": "list issues, multiply integers", "top_k": 9}))
            .await;
    assert_eq!(names, json!(["up-listIssues", "up-multiply"]));
}

#[tokio::test]
async fn skills_are_granted_prompts_and_agents_are_the_tenants_own() {
    let mock = Mock::legacy();
    mock.prompt("review_code", "Look closely").prompt("write_poem", "Rhyme");
    let mut config = config(mock.entry(Transport::Http));
    config["keys"]["bob"]["object_permission"] =
        json!({"mcp_tool_permissions": {"up": ["add"]}, "mcp_tool_search_enabled": true});
    config["agents"] =
        json!({"critic": {"description": "Reviews drafts", "model": "m"}, "cook": {"instructions": "Bake"}});
    config["tenants"] = json!({"acme": {"agents": {"reviewer": {"description": "Reviews for Acme"}}}});
    let yard = serve(config).await;
    let [ann, bob] =
        [yard.dial(Door::LEGACY).key(ANN).connect().await, yard.dial(Door::LEGACY).key(BOB).connect().await];
    let query = || json!({"query": "reviewing"});
    assert_eq!(found(&ann, "skill_search", query()).await, json!(["up-review_code"]));
    assert_eq!(found(&bob, "skill_search", query()).await, json!([]));
    let critic =
        json!({"name": "critic", "description": "Reviews drafts", "instructions": null, "model": "m"});
    assert_eq!(parsed(&ann.call("agent_search", query()).await), json!([critic]));
}

#[tokio::test]
async fn over_rest_the_four_tools_need_no_server() {
    let mock = library();
    let yard = serve(config(mock.entry(Transport::Http))).await;
    let listed = rest::list(&yard, "").await.expect(200).json();
    assert_eq!(
        column(&listed["tools"], "name"),
        json!(["mcp_tool_search", "mcp_tool_call", "agent_search", "skill_search"])
    );
    assert_lacks(listed, "mcp_info");
    assert_eq!(rest::list(&yard, "?server_id=up").await.json()["tools"][0]["name"], "add");

    let call =
        async |name, arguments| rest::post(&yard, json!({"name": name, "arguments": arguments})).send().await;
    let found = call("mcp_tool_search", json!({"query": "add"})).await.expect(200).json();
    assert_contains(&found["content"][0]["text"], "up-add");
    for name in ["other-add", "up-purge_issues", "up-poll_issues", "nothing"] {
        let refusal = call("mcp_tool_call", json!({"tool_name": name})).await.expect(403).json();
        assert_contains(refusal["detail"].as_str().unwrap(), "not allowed");
    }
    assert!(mock.requests("tools/call").is_empty());
    let ran = call("mcp_tool_call", json!({"tool_name": "up-add", "arguments": {"a": 3}})).await;
    assert_eq!(ran.expect(200).json()["content"][0]["text"], r#"{"a":3}"#);
}

#[tokio::test]
async fn a_wrapped_call_keeps_its_bytes_and_its_limits_and_reveals_nothing_hidden() {
    let mock = library();
    let settings = json!({"rpm": 2, "allowed_params": {"add": ["a"]}});
    let yard = serve(config(mock.entry_with(Transport::Http, settings))).await;
    let client = yard.dial(Door::MODERN).key(ANN).connect().await;
    let run = async |name: &str, arguments| {
        client.call("mcp_tool_call", json!({"tool_name": name, "arguments": arguments})).await
    };

    let unknown = run("up-nothing", json!({})).await.failure();
    for hidden in ["other-add", "up-purge_issues", "up-poll_issues", "mcp_tool_call"] {
        assert_eq!(run(hidden, json!({})).await.failure(), unknown);
    }
    assert_contains(run("up-add", json!({"b": 1})).await.failure(), "not allowed");
    assert_contains(run("up-add", json!(7)).await.failure(), "must be an object");
    assert!(mock.requests("tools/call").is_empty());

    let odd = r#"{"a": 1.10}"#;
    let wrapper = format!(r#"{{"tool_name":"up-add","arguments":{odd}}}"#);
    assert_eq!(client.call_raw("mcp_tool_call", &wrapper).await.text(), odd);
    assert_eq!(run("up-add", json!(odd)).await.text(), odd);
    assert_contains(run("up-add", json!({})).await.failure(), "Rate limit");
}

#[tokio::test]
async fn a_wrapped_call_relays_progress_and_questions_and_leaves_one_record() {
    for route in Route::networked() {
        let mock = route.mock();
        let marked = json!({"type": "object", "properties": {"n": {"type": "string", "x-mcp-header": "N"}}});
        mock.offer(List::Tools, json!({"name": "ask", "inputSchema": marked}), |call| async move {
            call.progress(1, "asking");
            call.ask("elicitation/create", form("Which?")).await.unwrap()["content"]["word"].to_string()
        });
        let yard = serve(config(mock.entry(route.transport))).await;
        let id = parsed(
            &proxy(&yard, Door::LEGACY, BOB).await.call("search_tools", json!({"query": "ask"})).await,
        )[0]["tool_id"]
            .clone();
        let (plain, proxied) =
            if route.door == Door::SSE { ("/sse", "/mcp/proxy/sse") } else { ("/mcp", "/mcp/proxy") };
        for (path, tool, arguments) in [
            (plain, "mcp_tool_call", json!({"tool_name": "up-ask", "arguments": {"n": "1"}})),
            (proxied, "call_tool", json!({"tool_id": id, "arguments": {"n": "1"}})),
        ] {
            let dial = yard.dial_at(path, route.door).key(ANN).capabilities(every_capability());
            let client = dial.answering(|_, _| filled_in("blue")).connect().await;
            let params = json!({"name": tool, "arguments": arguments, "_meta": {"progressToken": "p"}});
            assert_eq!(client.request("tools/call", params).await.text(), r#""blue""#);
            assert_eq!(client.wait_for(1, "notifications/progress").await[0].params()["progressToken"], "p");
        }
        let records = records(&yard, "key=ann").await;
        assert_eq!(column(&records, "status"), json!(["success", "success"]));
        assert_eq!(column(&records, "name"), json!(["up-ask", "up-ask"]));
        assert_eq!(column(&records, "arguments"), json!([{"n": "1"}, {"n": "1"}]));
    }
}

#[tokio::test]
async fn the_proxy_finds_describes_checks_and_runs_by_id() {
    let mock = library();
    let mut yard = serve(config(mock.entry(Transport::Http))).await;
    let admin = proxy(&yard, Door::LEGACY, &yard.master_key()).await;
    let all = parsed(&admin.call("search_tools", json!({"query": "purge add"})).await);
    let id_of =
        |name| all.as_array().unwrap().iter().find(|tool| tool["name"] == name).unwrap()["tool_id"].clone();
    let id = id_of("up-add");
    assert!(id.as_str().is_some_and(|id| id.len() == 32 && id.bytes().all(|byte| byte.is_ascii_hexdigit())));
    yard.restart().await;

    for (ran, door) in Door::NETWORK.into_iter().enumerate() {
        let client = proxy(&yard, door, BOB).await;
        let schema = parsed(&client.call("get_tool_schema", json!({"tool_id": id})).await);
        assert_eq!((&schema["name"], &schema["inputSchema"]["required"]), (&json!("up-add"), &json!(["a"])));
        assert_eq!(client.tool_names().await, ["call_tool", "get_tool_schema", "search_tools"]);
        let found = parsed(&client.call("search_tools", json!({"query": "purge add"})).await);
        assert_eq!(found, json!([{"tool_id": id, "name": "up-add", "description": "Add two integers"}]));

        for tool in ["get_tool_schema", "call_tool"] {
            let unknown = client.call(tool, json!({"tool_id": "é"})).await.failure();
            for hidden in [id_of("other-add"), id_of("up-purge_issues")] {
                assert_eq!(client.call(tool, json!({"tool_id": hidden})).await.failure(), unknown);
            }
        }
        let run =
            async |arguments| client.call("call_tool", json!({"tool_id": id, "arguments": arguments})).await;
        assert_contains(run(json!({"a": "three"})).await.failure(), "arguments/a");
        assert_contains(run(json!(null)).await.failure(), "required");
        assert_eq!(client.call("up-add", json!({"a": 3})).await.code(), -32602);
        assert_eq!(client.request("prompts/list", json!({})).await.code(), -32601);
        assert_eq!(mock.requests("tools/call").len(), ran);
        assert_eq!(run(json!({"a": 3})).await.text(), r#"{"a":3}"#);
    }
}

#[tokio::test]
async fn checking_arguments_fetches_no_schema_and_goes_by_the_servers_own() {
    let mock = Mock::legacy();
    let remote =
        json!({"type": "object", "properties": {"a": {"$ref": format!("{}/schema.json", mock.origin())}}});
    let optional =
        json!({"type": "object", "properties": {"a": {"anyOf": [{"type": "string"}, {"type": "null"}]}}});
    describe(&mock, "remote", "", json!({"inputSchema": remote}));
    describe(&mock, "optional", "", json!({"inputSchema": optional}));
    let yard = serve(config(mock.entry_with(Transport::Http, json!({"schemas": "portable"})))).await;
    let client = proxy(&yard, Door::LEGACY, BOB).await;
    for name in ["remote", "optional"] {
        let id = &parsed(&client.call("search_tools", json!({"query": name})).await)[0]["tool_id"];
        let reply = client.call("call_tool", json!({"tool_id": id, "arguments": {"a": null}})).await;
        assert_eq!(reply.text(), r#"{"a":null}"#);
    }
    assert!(mock.received().iter().all(|request| request.path != "/schema.json"));
}
