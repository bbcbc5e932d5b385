//! Search with an embedding endpoint: the blend, the cache, and the way back to words.

use toolyard_testkit::{
    Client, Door, Ending, HttpReply, List, Mock, Received, Transport, Value, eventually, json,
};

use crate::rest::column;
use crate::support::{ANN, BOB, assert_lacks, serve};

const KEY: &str = "key-of-the-embedder-0123456789";

fn describe(mock: &Mock, name: &str, description: &str) {
    let tool = json!({"name": name, "description": description, "inputSchema": {"type": "object"}});
    mock.offer(List::Tools, tool, |_| async { "done" });
}

fn library() -> Mock {
    let mock = Mock::legacy();
    describe(&mock, "forecast", "Tells the weather");
    describe(&mock, "send", "Posts a letter");
    describe(&mock, "secret", "Controls the weather");
    mock
}

/// A model that knows two topics. It answers in reverse order, and refuses any batch that holds `unreadable`.
fn embed(request: &Received) -> HttpReply {
    if request.path != "/v1/embeddings" || request.header("authorization") != Some(&format!("Bearer {KEY}")) {
        return HttpReply::status(404);
    }
    let texts = request.message["input"].as_array().unwrap();
    if request.message.raw().contains("unreadable") {
        return HttpReply::json(413, json!({"error": "too long"}));
    }
    let data = texts.iter().enumerate().rev().map(|(index, text)| {
        let count =
            |words: [&str; 2]| words.iter().filter(|word| text.as_str().unwrap().contains(*word)).count();
        json!({"index": index, "embedding": [count(["weather", "umbrella"]), count(["letter", "mail"]), 0.1]})
    });
    HttpReply::json(200, json!({"data": data.collect::<Value>()}))
}

fn embedder() -> Mock {
    let mock = Mock::legacy();
    mock.intercept(|request| Some(embed(request)));
    mock
}

fn tenant(tools: &Mock, embedder: &Mock, key: &str) -> Value {
    let model = json!({"base_url": format!("{}/v1", embedder.origin()), "api_key": KEY, "model": "topics"});
    let grant = json!({"mcp_servers": ["up"], "blocked_tools": ["secret"]});
    json!({
        "mcp_servers": {"up": tools.entry(Transport::Http)},
        "keys": {"app": {"key": key, "tool_search": true, "object_permission": grant}},
        "tool_search": {"embedding": model, "embedding_wait": "60s"},
    })
}

/// The names found, and whether it was by words alone.
async fn search(client: &Client, query: &str) -> (Value, bool) {
    let reply = client.call("mcp_tool_search", json!({"query": query})).await;
    let names = column(&serde_json::from_str(&reply.text()).unwrap(), "name");
    (names, reply.result()["_meta"]["dev.toolyard/ranking"] == "words")
}

fn times_embedded(embedder: &Mock, part: &str) -> usize {
    embedder.received().iter().filter(|request| request.message.raw().contains(part)).count()
}

#[tokio::test]
async fn meaning_ranks_the_granted_tools_and_each_definition_is_embedded_once_for_a_tenant() {
    let (tools, embedder) = (library(), embedder());
    let mut config = tenant(&tools, &embedder, ANN);
    config["tenants"]["other"] = tenant(&tools, &embedder, BOB);
    let yard = serve(config).await;
    let client = yard.dial(Door::MODERN).key(ANN).connect().await;
    assert_eq!(search(&client, "umbrella").await, (json!(["up-forecast", "up-send"]), false));
    assert_eq!(search(&client, "mail").await, (json!(["up-send", "up-forecast"]), false));
    assert_eq!(search(&client, " ").await, (json!([]), false));
    assert_eq!((times_embedded(&embedder, "Tells"), times_embedded(&embedder, "Controls")), (1, 0));

    tools.remove(List::Tools, "send");
    describe(&tools, "send", "Posts an umbrella, in any weather");
    tools.announce(List::Tools).await;
    eventually("the new definition's vector", async || {
        search(&client, "mail").await;
        (times_embedded(&embedder, "Posts an umbrella") == 1).then_some(())
    })
    .await;
    assert_eq!(times_embedded(&embedder, "Tells"), 1);

    search(&yard.dial(Door::MODERN).key(BOB).connect().await, "mail").await;
    assert_eq!(times_embedded(&embedder, "Tells"), 2);
}

#[tokio::test]
async fn litellms_settings_name_a_route_and_one_refused_text_spoils_nothing() {
    let (tools, embedder) = (library(), embedder());
    describe(&tools, "odd", "unreadable");
    let mut config = tenant(&tools, &embedder, ANN);
    let route =
        json!({"model": "openai/topics", "api_base": format!("{}/v1", embedder.origin()), "api_key": KEY});
    config["model_list"] =
        json!([{"model_name": "e", "litellm_params": route, "model_info": {"mode": "embedding"}}]);
    config["tool_search"] = json!({"embedding_wait": "60s"});
    config["litellm_settings"] =
        json!({"mcp_tool_search": {"embedding_model": "e", "similarity_threshold": 0.5}});
    let yard = serve(config).await;
    let client = yard.dial(Door::LEGACY).key(ANN).connect().await;
    assert_eq!(search(&client, "umbrella").await, (json!(["up-forecast"]), false));
    assert!(
        client.call("mcp_tool_search", json!({"query": "umbrella"})).await.text().contains(r#""score":0.7"#)
    );
    assert_eq!(embedder.received()[0].message["model"], "topics");
}

#[tokio::test]
async fn an_endpoint_that_fails_or_hangs_leaves_the_words() {
    for failure in [
        HttpReply::json(500, json!({"error": {"message": format!("bad key {KEY}")}})),
        HttpReply::json(200, json!({"data": []})),
        HttpReply::status(200).ending(Ending::Hang),
    ] {
        let (tools, embedder) = (library(), Mock::legacy());
        embedder.intercept(move |_| Some(failure.clone()));
        let mut config = tenant(&tools, &embedder, ANN);
        config["tool_search"]["embedding_wait"] = "300ms".into();
        let yard = serve(config).await;
        let client = yard.dial(Door::LEGACY).key(ANN).connect().await;
        assert_eq!(search(&client, "weather").await, (json!(["up-forecast"]), true));
        yard.wait_for_log("search goes by words alone").await;
        assert_lacks(yard.logs(), KEY);
    }
}

#[tokio::test]
async fn a_search_does_not_wait_for_the_catalogues_vectors() {
    let (tools, embedder) = (library(), Mock::legacy());
    embedder.intercept(|request| match request.message.raw().contains("Tells") {
        true => Some(HttpReply::status(200).ending(Ending::Hang)),
        false => Some(embed(request)),
    });
    let mut config = tenant(&tools, &embedder, ANN);
    config["tool_search"]["embedding_wait"] = "1s".into();
    let yard = serve(config).await;
    let client = yard.dial(Door::LEGACY).key(ANN).connect().await;
    for _ in 0..2 {
        assert_eq!(search(&client, "weather").await, (json!(["up-forecast"]), true));
    }
    assert!(times_embedded(&embedder, "Tells") <= 1);
}

#[tokio::test]
async fn tool_search_can_be_set_over_the_api_and_costs_an_admins_key_nothing() {
    let tools = library();
    let yard = serve(json!({"mcp_servers": {"up": tools.entry(Transport::Http)}})).await;
    let made =
        yard.post("/key/generate", json!({"role": "proxy_admin", "tool_search": true})).await.expect(200);
    let client = yard.dial(Door::LEGACY).key(made.json()["key"].as_str().unwrap()).connect().await;
    assert_eq!(client.tool_names().await.len(), 4);
    assert_eq!(search(&client, "letter").await, (json!(["up-send"]), false));
}
