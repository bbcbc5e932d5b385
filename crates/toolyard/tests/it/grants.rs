//! What a grant or a filter hides can be neither found nor used, and a refusal sends nothing upstream.

use toolyard_testkit::{Client, Door, Era, List, Message, Mock, Revision, Transport, Value, json};

use crate::support::*;

const USES: [&str; 5] =
    ["tools/call", "prompts/get", "resources/read", "resources/subscribe", "completion/complete"];

fn stocked(name: &str) -> Mock {
    let mock = Mock::legacy();
    mock.echo("read").echo("write").prompt("help", "?");
    mock.resource(&format!("{name}://note"), "text").template(&format!("{name}-page://{{id}}"), "text");
    mock
}

fn uses(mock: &Mock) -> Vec<Value> {
    mock.received().iter().filter(|it| USES.contains(&it.method())).map(|it| it.params().clone()).collect()
}

/// A hidden tool must be refused in the very words that an unknown one is.
async fn assert_hidden(client: &Client, name: &str) {
    let unknown = format!("{}x", &name[..name.len() - 1]);
    let (hidden, missing) = (client.call(name, json!({})).await, client.call(&unknown, json!({})).await);
    assert_eq!(hidden.code(), -32602);
    assert_eq!(hidden.error().to_string().replace(name, &unknown), missing.error().to_string());
}

#[tokio::test]
async fn a_server_outside_the_grant_does_not_exist_for_that_key() {
    let (open, closed) = (stocked("open"), stocked("closed"));
    closed.set(|options| options.instructions = Some("Use the closed server.".into()));
    let servers = json!({"open": open.entry(Transport::Http), "closed": closed.entry(Transport::Stdio)});
    let yard = serve(json!({"mcp_servers": servers, "keys": two_keys(&["open"])})).await;
    assert_eq!(yard.client(Door::LEGACY).await.tool_names().await.len(), 4);

    for door in Door::NETWORK {
        for named in [None, Some("open,closed")] {
            let dial = named
                .iter()
                .fold(yard.dial(door).key(ANN), |dial, names| dial.header("x-mcp-servers", names));
            let client = dial.connect().await;
            for list in List::ALL {
                assert!(!client.list(list).await.is_empty());
            }
            assert_lacks(transcript(&client.received()), "closed");
            assert_eq!(client.call("open-write", json!({})).await.text(), "{}");
            assert_hidden(&client, "closed-read").await;

            let argument = json!({"name": "id", "value": ""});
            for (method, params) in [
                ("prompts/get", json!({"name": "closed-help"})),
                ("resources/read", json!({"uri": "closed://note"})),
                ("resources/read", json!({"uri": "closed-page://1"})),
                (
                    "completion/complete",
                    json!({"ref": {"type": "ref/prompt", "name": "closed-help"}, "argument": argument}),
                ),
            ] {
                client.request(method, params).await.error();
            }
            match door.era() {
                Era::Legacy => {
                    drop(client.request("resources/subscribe", json!({"uri": "closed://note"})).await)
                }
                Era::Modern => drop(client.listen(json!({"resourceSubscriptions": ["closed://note"]})).await),
            }
        }
    }
    for door in ERAS.map(Door::of) {
        for (path, tool) in
            [("/closed/mcp", "closed-read"), ("/mcp/closed", "closed-read"), ("/servers/closed/mcp", "read")]
        {
            let client = yard.dial_at(path, door).key(ANN).open().await;
            client.call(tool, json!({})).await.error();
            assert!(client.request("tools/list", json!({})).await["result"]["tools"][0].is_null());
        }
    }
    assert_eq!(uses(&closed), [] as [Value; 0]);
}

#[tokio::test]
async fn a_grant_of_some_tools_hides_the_others_on_every_path() {
    let mock = stocked("up");
    let grant = |resources| json!({"mcp_servers": ["notes"], "mcp_tool_permissions": {"notes": ["read"]}, "mcp_resources": resources});
    let keys = json!({"ann": {"key": ANN, "object_permission": grant(false)}, "bob": {"key": BOB, "object_permission": grant(true)}});
    let entry = mock.entry_with(Transport::Http, json!({"alias": "up"}));
    let yard = serve(json!({"mcp_servers": {"notes": entry}, "keys": keys})).await;

    let mut dials = Vec::from(Door::NETWORK.map(|door| (yard.dial(door), "up-")));
    for door in ERAS.map(Door::of) {
        dials.extend([(yard.dial_at("/up/mcp", door), "up-"), (yard.dial_at("/servers/up/mcp", door), "")]);
    }
    for (dial, prefix) in dials {
        let client = dial.key(ANN).connect().await;
        assert_hidden(&client, &format!("{prefix}write")).await;
        assert_eq!(client.tool_names().await, [format!("{prefix}read")]);
        assert_eq!(client.call(&format!("{prefix}read"), json!({})).await.text(), "{}");
        client.call("write", json!({})).await.error();
        client.request("prompts/get", json!({"name": format!("{prefix}help")})).await.error();
        client.request("resources/read", json!({"uri": "up://note"})).await.error();
        assert!(client.list(List::Prompts).await.is_empty() && client.list(List::Templates).await.is_empty());
    }
    assert!(uses(&mock).iter().all(|params| params["name"] == "read"), "{:?}", uses(&mock));

    let bob = yard.dial(Door::LEGACY).key(BOB).connect().await;
    assert_eq!(
        (bob.tool_names().await, bob.names(List::Prompts).await),
        (vec!["up-read".into()], vec!["up-help".into()])
    );
    bob.request("resources/read", json!({"uri": "up://note"})).await.result();
}

#[tokio::test]
async fn a_servers_own_filter_binds_every_door_and_the_master_key() {
    for filter in [
        json!({"tools": {"include": ["re*"]}}),
        json!({"tools": {"exclude": ["write"]}}),
        json!({"allowed_tools": ["read"]}),
        json!({"disallowed_tools": ["write"]}),
    ] {
        let mock = stocked("up");
        let config = one_server(mock.entry_with(Transport::Http, filter));
        let (yard, piped) = (serve(config.clone()).await, launch().config(config));
        let stdio = [Revision::NEWEST_LEGACY, Revision::NEWEST].map(|revision| piped.stdio(revision));
        for dial in Door::NETWORK.map(|door| yard.dial(door)).into_iter().chain(stdio) {
            let client = dial.connect().await;
            assert_hidden(&client, "up-write").await;
            assert_eq!(client.tool_names().await, ["up-read"]);
        }
        assert!(uses(&mock).is_empty());
    }
}

#[tokio::test]
async fn a_grant_whose_servers_do_not_exist_gives_nothing() {
    let mock = stocked("up");
    let yard =
        serve(json!({"mcp_servers": {"up": mock.entry(Transport::Http)}, "keys": two_keys(&["typo"])})).await;
    let client = yard.dial(Door::MODERN).key(ANN).open().await;
    assert!(client.request("tools/list", json!({})).await["result"]["tools"][0].is_null());
    client.call("up-read", json!({})).await.error();
    assert!(uses(&mock).is_empty());
}

#[tokio::test]
async fn a_name_given_twice_cannot_slip_a_hidden_tool_past_the_grant() {
    let mock = stocked("up");
    let yard =
        serve_one(mock.entry_with(Transport::Http, json!({"prefix": "", "allowed_tools": ["read"]}))).await;
    let client = yard.client(Door::LEGACY).await;
    for params in [
        r#"{"name":"read","name":"write"}"#,
        r#"{"name":"write","name":"read"}"#,
        r#"{"name":"read","n\u0061me":"write"}"#,
    ] {
        let request = format!(r#"{{"jsonrpc":"2.0","id":7,"method":"tools/call","params":{params}}}"#);
        client.post(request).send().await.reply().error();
    }
    assert!(uses(&mock).is_empty());
}

#[tokio::test]
async fn a_grant_binds_rest_the_search_tools_and_a_key_given_to_stdio() {
    let mock = stocked("up");
    let grant = |search| json!({"mcp_servers": ["up"], "mcp_tool_permissions": {"up": ["read"]}, "mcp_tool_search_enabled": search});
    let keys = json!({"ann": {"key": ANN, "object_permission": grant(false)}, "bob": {"key": BOB, "object_permission": grant(true)}});
    let config = json!({"mcp_servers": {"up": mock.entry(Transport::Http)}, "keys": keys});
    let yard = serve(config.clone()).await;

    let listing = yard.http("GET", "/mcp-rest/tools/list").key(ANN).send().await.expect(200).json();
    assert_eq!(listing["tools"].as_array().unwrap().len(), 1, "{listing}");
    for (name, status) in [("read", 200), ("write", 403), ("up-write", 403)] {
        let call =
            yard.http("POST", "/mcp-rest/tools/call").key(ANN).json(json!({"server_id": "up", "name": name}));
        call.send().await.expect(status);
    }

    for door in ERAS.map(Door::of) {
        let searcher = yard.dial(door).key(BOB).connect().await;
        let found = searcher.call("mcp_tool_search", json!({"query": "read write"})).await.text();
        assert!(found.contains("up-read") && !found.contains("write"), "{found}");
        searcher.call("mcp_tool_call", json!({"tool_name": "up-read"})).await.text();
        reason(&searcher.call("mcp_tool_call", json!({"tool_name": "up-write"})).await);

        let admin = yard.dial_at("/mcp/proxy", door).connect().await;
        let hidden = Message::new(admin.call("search_tools", json!({"query": "write"})).await.text());
        let hidden = json!({"tool_id": hidden[0]["tool_id"].as_str().unwrap()});
        let ann = yard.dial_at("/mcp/proxy", door).key(ANN).connect().await;
        assert_eq!(ann.call("search_tools", json!({"query": "write"})).await.text(), "[]");
        reason(&ann.call("get_tool_schema", hidden.clone()).await);
        reason(&ann.call("call_tool", hidden).await);
    }

    let piped = launch().config(config).env("TOOLYARD_KEY", ANN);
    for revision in [Revision::NEWEST_LEGACY, Revision::NEWEST] {
        let client = piped.stdio(revision).connect().await;
        assert_hidden(&client, "up-write").await;
        assert_eq!(client.tool_names().await, ["up-read"]);
    }
    assert!(uses(&mock).iter().all(|params| params["name"] == "read"), "{:?}", uses(&mock));
}
