//! Prompts, resources, templates, completion and MCP Apps.

use toolyard_testkit::{Client, Door, Era, List, Message, Mock, Transport, Value, json};

use crate::support::*;

async fn read(client: &Client, uri: &str) -> Message {
    client.request("resources/read", json!({"uri": uri})).await
}

/// The text at `uri`, which must come back under that URI.
async fn text_at(client: &Client, uri: &str) -> String {
    let contents = read(client, uri).await.result()["contents"][0].clone();
    assert_eq!(contents["uri"], uri);
    contents["text"].as_str().unwrap().to_owned()
}

#[tokio::test]
async fn prompts_resources_and_completions_reach_their_own_server() {
    for route in Route::all() {
        let (mock, other) = (route.mock(), Mock::legacy());
        mock.prompt("greet", "Hello.").resource("note://a", "A note.").template("page://{id}", "A page.");
        other.prompt("greet", "Other.").resource("note://b", "Other.").template("leaf://{id}", "Other.");
        let servers = json!({"other": other.entry(Transport::Http), "up": mock.entry(route.transport)});
        let rig = Rig::start(route.door, json!({"mcp_servers": servers})).await;
        let client = rig.dial().connect().await;

        let prompt =
            client.request("prompts/get", json!({"name": "up-greet", "arguments": {"who": "Ann"}})).await;
        assert_eq!(prompt.result()["messages"][0]["content"]["text"], "Hello.");
        assert_eq!(mock.requests("prompts/get")[0].params()["arguments"], json!({"who": "Ann"}));
        assert_eq!(text_at(&client, "note://a").await, "A note.");
        assert_eq!(text_at(&client, "page://7").await, "A page.");
        assert_eq!(client.names(List::Resources).await, ["note://a", "note://b"]);
        assert_eq!(client.names(List::Templates).await, ["leaf://{id}", "page://{id}"]);

        let template = json!({"type": "ref/resource", "uri": "page://{id}"});
        let prompt = |name| json!({"type": "ref/prompt", "name": name});
        for (offered, own) in [(prompt("up-greet"), prompt("greet")), (template.clone(), template)] {
            let context = json!({"arguments": {"earlier": "x"}});
            let params =
                json!({"ref": offered, "argument": {"name": "id", "value": "A"}, "context": context});
            let reply = client.request("completion/complete", params).await;
            assert_eq!(reply.result()["completion"]["values"], json!(["A-completed"]));
            let sent = mock.requests("completion/complete").pop().unwrap();
            assert_eq!((&sent.params()["ref"], &sent.params()["context"]), (&own, &context));
        }
        for method in ["prompts/get", "resources/read", "completion/complete"] {
            assert!(other.requests(method).is_empty(), "{method}");
        }
    }
}

#[tokio::test]
async fn a_missing_resource_has_the_code_of_the_clients_era() {
    for route in Route::four(Transport::Http) {
        let mock = route.mock();
        let rig = route.start(mock.resource("note://gone", "")).await;
        let client = rig.dial().connect().await;
        client.list(List::Resources).await;
        mock.remove(List::Resources, "note://gone");
        for uri in ["note://gone", "never://listed"] {
            let code = if route.door.era() == Era::Legacy { -32002 } else { -32602 };
            assert_eq!(read(&client, uri).await.code(), code, "{uri}");
        }
        assert_eq!(client.request("prompts/get", json!({"name": "up-nothing"})).await.code(), -32602);
    }
}

#[tokio::test]
async fn a_resource_that_a_tool_links_to_can_be_read_though_unlisted() {
    let (mock, other) = (Mock::legacy(), Mock::legacy());
    mock.fixed(
        "export",
        json!({"content": [{"type": "resource_link", "uri": "export://42", "name": "out"}]}),
    );
    mock.on("resources/read", |call| async move {
        json!({"contents": [{"uri": call.params()["uri"], "text": "rows"}]})
    });
    let servers = json!({"other": other.resource("note://a", "").entry(Transport::Http), "up": mock.entry(Transport::Http)});
    let yard = serve(json!({"mcp_servers": servers})).await;
    for door in Door::NETWORK {
        let client = yard.client(door).await;
        let link = client.call("up-export", json!({})).await.result()["content"][0].clone();
        assert_eq!(text_at(&client, link["uri"].as_str().unwrap()).await, "rows");
    }
}

#[tokio::test]
async fn only_uris_that_two_servers_claim_are_rewritten_and_they_work_everywhere() {
    let mocks = [("one", Mock::legacy()), ("two", Mock::modern())];
    for (name, mock) in &mocks {
        mock.resource("note://shared", name)
            .resource(&format!("note://{name}"), name)
            .template("page://{id}", name);
        let link = json!({"type": "resource_link", "uri": "note://shared", "name": "shared"});
        let embedded = json!({"type": "resource", "resource": {"uri": "note://shared", "text": name}});
        mock.fixed("link", json!({"content": [link, embedded]}));
    }
    let servers: Value = mocks.iter().map(|(name, mock)| (*name, mock.entry(Transport::Stdio))).collect();
    let yard = serve(json!({"mcp_servers": servers})).await;
    for door in ERAS.map(Door::of) {
        let client = yard.client(door).await;
        let uris = client.names(List::Resources).await;
        assert_eq!(uris.len(), 4);
        let mut pages = Vec::new();
        for template in client.names(List::Templates).await {
            pages.push(text_at(&client, &template.replace("{id}", "7")).await);
        }
        pages.sort();
        assert_eq!(pages, ["one", "two"]);

        for (name, mock) in &mocks {
            assert!(uris.contains(&format!("note://{name}")));
            let content = client.call(&format!("{name}-link"), json!({})).await.result()["content"].clone();
            let uri = content[0]["uri"].as_str().unwrap();
            assert!(uris.iter().any(|listed| listed == uri), "{uri} is not in {uris:?}");
            assert_eq!(content[1]["resource"]["uri"], uri);
            assert_eq!(text_at(&client, uri).await, *name);

            let watcher = yard.client(door).await;
            watcher.watch(&[uri]).await;
            mock.announce_update("note://shared").await;
            assert_eq!(watcher.wait_for(1, "notifications/resources/updated").await[0].params()["uri"], uri);

            let itself = yard.dial_at(&format!("/servers/{name}/mcp"), door).connect().await;
            assert_eq!(text_at(&itself, "note://shared").await, *name);
        }
    }
}

fn add_app(mock: &Mock, page: &'static str) {
    let ui = json!({"resourceUri": "ui://app/main", "visibility": ["model", "app"]});
    let tool = json!({"name": "show", "inputSchema": {"type": "object"}, "_meta": {"ui": ui, "ui/resourceUri": "ui://app/main"}});
    mock.offer(List::Tools, tool, |call| async move { call.capabilities()["extensions"].to_string() });
    let listed = json!({"uri": "ui://app/main", "name": "app", "mimeType": "text/html;profile=mcp-app"});
    mock.offer(List::Resources, listed, move |_| async move {
        let csp = json!({"ui": {"csp": {"connectDomains": ["https://api.example"]}}});
        json!({"contents": [{"uri": "ui://app/main", "mimeType": "text/html;profile=mcp-app", "text": page, "_meta": csp}]})
    });
}

#[tokio::test]
async fn an_app_keeps_its_capability_its_page_and_its_metadata() {
    let extensions = json!({"io.modelcontextprotocol/ui": {"mimeTypes": ["text/html;profile=mcp-app"]}});
    for route in [Transport::Http, Transport::Stdio].into_iter().flat_map(Route::four) {
        let (mock, rival) = (route.mock(), Mock::legacy());
        add_app(&mock, "<p>up</p>");
        add_app(&rival, "<p>rival</p>");
        let servers = json!({"rival": rival.entry(Transport::Http), "up": mock.entry(route.transport)});
        let rig = Rig::start(route.door, json!({"mcp_servers": servers})).await;
        let client = rig.dial().capabilities(json!({"extensions": extensions})).connect().await;
        assert_eq!(client.call("up-show", json!({})).await.text(), extensions.to_string());

        for tool in client.list(List::Tools).await {
            let uri = tool["_meta"]["ui"]["resourceUri"].as_str().unwrap();
            assert!(uri.starts_with("ui://"), "{uri}");
            assert_eq!(tool["_meta"]["ui/resourceUri"], uri);
            assert_eq!(tool["_meta"]["ui"]["visibility"], json!(["model", "app"]));
            let page = read(&client, uri).await.result()["contents"][0].clone();
            assert_eq!(
                page["text"],
                format!("<p>{}</p>", tool["name"].as_str().unwrap().trim_end_matches("-show"))
            );
            assert_eq!(page["mimeType"], "text/html;profile=mcp-app");
            assert_eq!(page["_meta"]["ui"]["csp"]["connectDomains"][0], "https://api.example");
        }
    }
}

#[tokio::test]
async fn a_grant_of_some_tools_gives_their_pages_and_no_other_resource() {
    let mock = Mock::legacy();
    add_app(
        mock.resource("note://private", "").resource("ui://other/page", "").prompt("help", "?"),
        "<p>up</p>",
    );
    let grant = json!({"mcp_servers": ["up"], "mcp_tool_permissions": {"up": ["show"]}});
    let keys = json!({"ann": {"key": ANN, "object_permission": grant}});
    let yard = serve(json!({"mcp_servers": {"up": mock.entry(Transport::Http)}, "keys": keys})).await;
    for door in Door::NETWORK {
        let client = yard.dial(door).key(ANN).connect().await;
        assert_eq!(text_at(&client, "ui://app/main").await, "<p>up</p>");
        assert!(client.names(List::Resources).await.iter().all(|uri| uri == "ui://app/main"));
        assert!(client.list(List::Prompts).await.is_empty());
        read(&client, "note://private").await.error();
        read(&client, "ui://other/page").await.error();
    }
    assert!(mock.requests("resources/read").iter().all(|read| read.params()["uri"] == "ui://app/main"));
}

#[tokio::test]
async fn a_link_leads_to_the_server_that_gave_it_whatever_was_listed() {
    let mocks = [("one", Mock::legacy()), ("two", Mock::legacy())];
    for (name, mock) in &mocks {
        let link = |uri| json!({"type": "resource_link", "uri": uri, "name": "link"});
        mock.resource("note://shared", name).template("page://{id}", name);
        mock.fixed("link", json!({"content": [link("note://shared"), link("page://1")]}));
    }
    let servers: Value = mocks.iter().map(|(name, mock)| (*name, mock.entry(Transport::Stdio))).collect();
    let yard = serve(json!({"mcp_servers": servers})).await;
    let client = yard.client(Door::LEGACY).await;
    let mut links = Vec::new();
    for name in ["two", "one"] {
        let result = client.call(&format!("{name}-link"), json!({})).await.result().clone();
        links.extend([0, 1].map(|at| (result["content"][at]["uri"].as_str().unwrap().to_owned(), name)));
    }
    client.list(List::Resources).await;
    for (uri, giver) in links {
        assert_eq!(text_at(&client, &uri).await, giver, "{uri}");
    }
}

#[tokio::test]
async fn a_read_waits_for_no_other_server_and_goes_to_none_in_place_of_one_that_is_down() {
    let (hung, well) = (Mock::legacy(), Mock::legacy());
    hung.resource("a://private", "")
        .on("resources/list", |_| std::future::pending::<toolyard_testkit::Reply>());
    well.resource("b://note", "A note.");
    let servers = json!({"a": hung.entry(Transport::Stdio), "b": well.entry(Transport::Stdio)});
    // Longer than the test's own deadline, so a read that waits fails it.
    let yard = serve(json!({"mcp_servers": servers, "limits": {"listing_wait": 600}})).await;
    assert_eq!(text_at(&yard.client(Door::LEGACY).await, "b://note").await, "A note.");

    let yard = serve(json!({"mcp_servers": servers, "limits": {"listing_wait": 1}})).await;
    assert_eq!(read(&yard.client(Door::LEGACY).await, "a://private").await.code(), -31003);
    assert_eq!(well.requests("resources/read").len(), 1);
}
