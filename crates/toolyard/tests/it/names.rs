//! The names under which tools and prompts are offered.

use toolyard_testkit::{Client, Door, List, Mock, Transport, Value, eventually, json};

use crate::support::*;

/// A mock whose tools each answer with `label` and their own name.
fn naming_itself(label: &str, tools: &[&str]) -> Mock {
    let mock = Mock::legacy();
    for tool in tools {
        mock.fixed(tool, format!("{label}/{tool}"));
    }
    mock
}

/// Each offered name, with the tool that it reaches.
async fn destinations(client: &Client) -> Vec<(String, String)> {
    let mut found = Vec::new();
    for name in client.tool_names().await {
        let reached = client.call(&name, json!({})).await.text();
        found.push((name, reached));
    }
    found
}

fn reached(destinations: &[(String, String)]) -> Vec<&str> {
    let mut reached: Vec<&str> = destinations.iter().map(|(_, tool)| tool.as_str()).collect();
    reached.sort_unstable();
    reached
}

#[tokio::test]
async fn a_separator_inside_a_name_confuses_nothing_and_a_call_needs_no_listing() {
    let (wiki, my) =
        (naming_itself("wiki", &["get-page", "page__history"]), naming_itself("my", &["wiki-get-page"]));
    let servers = json!({"my_wiki": wiki.entry(Transport::Stdio), "my": my.entry(Transport::Http)});
    let yard = serve(json!({"mcp_servers": servers})).await;
    let client = yard.client(Door::MODERN).await;
    for (name, tool) in [
        ("my_wiki-get-page", "wiki/get-page"),
        ("my_wiki-page__history", "wiki/page__history"),
        ("my-wiki-get-page", "my/wiki-get-page"),
    ] {
        assert_eq!(client.call(name, json!({})).await.text(), tool);
    }
    assert_eq!(client.call("my_wiki-get", json!({})).await.code(), -32602);
    for (server, tool) in [("my_wiki", "get-page"), ("my_wiki", "page__history"), ("my", "wiki-get-page")] {
        let query = format!("/v1/audit?server={server}&tool={tool}");
        eventually(&query, async || (yard.get(&query).await.json()["total"] == 1).then_some(())).await;
    }
}

#[tokio::test]
async fn long_or_forbidden_names_become_valid_distinct_and_stable() {
    let long = ["a", "b"].map(|last| "t".repeat(49) + last);
    let tools = ["docs.find", "docs_find", &long[0], &long[1], "größe messen"];
    let mock = naming_itself("up", &tools);
    for limit in [64, 40] {
        let servers = json!({"s".repeat(30): mock.entry(Transport::Http)});
        let config = match limit {
            64 => json!({"mcp_servers": servers}),
            _ => json!({"mcp_servers": servers, "max_name_length": limit}),
        };
        let mut yard = serve(config).await;
        let before = destinations(&yard.client(Door::LEGACY).await).await;
        assert_eq!(reached(&before).len(), tools.len());
        assert!(
            tools.iter().all(|tool| reached(&before).contains(&format!("up/{tool}").as_str())),
            "{before:?}"
        );
        for (name, _) in &before {
            let valid = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
            assert!(valid && name.len() <= limit, "{name}");
        }
        yard.restart().await;
        let client = yard.client(Door::MODERN).await;
        for (name, tool) in &before {
            assert_eq!(&client.call(name, json!({})).await.text(), tool);
        }
    }
}

#[tokio::test]
async fn colliding_names_all_stay_reachable_whatever_the_order() {
    let mut outcomes = Vec::new();
    for reversed in [false, true] {
        let mut tools = ["get.note", "get_note", "find"];
        let mut labels = ["one", "two"];
        if reversed {
            tools.reverse();
            labels.reverse();
        }
        let mocks = labels.map(|label| (label, naming_itself(label, &tools).prompt("help", label).clone()));
        let entry = |mock: &Mock| mock.entry_with(Transport::Http, json!({"prefix": ""}));
        let servers: Value = mocks.iter().map(|(label, mock)| (*label, entry(mock))).collect();
        let yard = serve(json!({"mcp_servers": servers})).await;
        let client = yard.client(Door::LEGACY).await;

        let found = destinations(&client).await;
        let all = ["one/find", "one/get.note", "one/get_note", "two/find", "two/get.note", "two/get_note"];
        assert_eq!(reached(&found), all);
        let mut prompts = Vec::new();
        for name in client.names(List::Prompts).await {
            let reply = client.request("prompts/get", json!({"name": name})).await;
            prompts
                .push((name, reply.result()["messages"][0]["content"]["text"].as_str().unwrap().to_owned()));
        }
        assert_eq!(reached(&prompts), ["one", "two"]);
        outcomes.push((found, prompts));
    }
    assert_eq!(outcomes[0], outcomes[1]);
}

#[tokio::test]
async fn a_grant_names_the_servers_own_tool_and_never_its_lookalike() {
    let mock = naming_itself("up", &["get.note", "get_note"]);
    let key = |key, tool| json!({"key": key, "object_permission": {"mcp_servers": ["up"], "mcp_tool_permissions": {"up": [tool]}}});
    let keys = json!({"ann": key(ANN, "get.note"), "bob": key(BOB, "get_note")});
    let yard = serve(json!({"mcp_servers": {"up": mock.entry(Transport::Http)}, "keys": keys})).await;
    let all = destinations(&yard.client(Door::LEGACY).await).await;
    for (key, tool) in [(ANN, "up/get.note"), (BOB, "up/get_note")] {
        let own = destinations(&yard.dial(Door::LEGACY).key(key).connect().await).await;
        assert_eq!(reached(&own), [tool]);
        assert!(all.contains(&own[0]), "a tool has one name for every caller");
    }
}

#[tokio::test]
async fn aliases_prefixes_and_the_hermes_style_shape_names() {
    let mock = naming_itself("up", &["find"]);
    for (top, settings, name) in [
        (json!({}), json!({"alias": "short"}), "short-find"),
        (json!({}), json!({"prefix": ""}), "find"),
        (json!({"naming": "hermes"}), json!({}), "mcp__notes__find"),
    ] {
        let mut config = top;
        config["mcp_servers"] = json!({"notes": mock.entry_with(Transport::Http, settings)});
        let yard = serve(config).await;
        let client = yard.client(Door::LEGACY).await;
        assert_eq!(client.call(name, json!({})).await.text(), "up/find");
        assert_eq!(client.tool_names().await, [name]);
    }
}

#[tokio::test]
async fn a_bare_name_never_moves_to_a_server_that_comes_later() {
    let (late, early) = (naming_itself("a", &["t"]), naming_itself("b", &["t"]));
    let lookalike = naming_itself("c", &["b-t"]);
    let gate = late.hold("tools/list");
    let entry = |mock: &Mock| mock.entry_with(Transport::Stdio, json!({"prefix": ""}));
    let yard =
        serve(json!({"mcp_servers": {"a": entry(&late), "b": entry(&early), "c": entry(&lookalike)}})).await;
    let client = yard.client(Door::LEGACY).await;
    assert_eq!(client.call("t", json!({})).await.text(), "b/t");

    gate.open();
    assert_eq!(reached(&destinations(&client).await), ["a/t", "b/t", "c/b-t"]);
    assert_eq!(client.call("t", json!({})).await.code(), -32602);
    assert_eq!(late.requests("tools/call").len(), 1);
}
