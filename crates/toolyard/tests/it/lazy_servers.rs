//! `lazy` servers and the schema cache, across restarts of the gateway.

use std::fs;
use std::path::PathBuf;

use toolyard_testkit::process::Signal;
use toolyard_testkit::{Door, List, Mock, Transport, Value, Yard, eventually, json};

use crate::support::*;
use crate::watch::*;

/// The tenant's cache file, once it holds `text`.
async fn cached(yard: &Yard, tenant: &str, text: &str) -> PathBuf {
    let folder = yard.data_dir().join("tenants").join(tenant).join("schemas");
    eventually("the schema cache", async || {
        let mut files = fs::read_dir(&folder).ok()?.flatten().map(|entry| entry.path());
        files.find(|file| {
            let saved = fs::read_to_string(file).unwrap_or_default();
            file.extension().is_some_and(|it| it == "json")
                && saved.contains(text)
                && saved.contains("note://a")
        })
    })
    .await
}

fn lazy(mock: &Mock, transport: Transport) -> Value {
    mock.echo("kept")
        .echo("dropped")
        .resource("note://a", "text")
        .entry_with(transport, json!({"lazy": true}))
}

#[tokio::test]
async fn a_cached_server_is_listed_without_being_started_until_it_is_called() {
    for route in Route::networked() {
        let mock = route.mock();
        let mut yard = serve_one(lazy(&mock, route.transport)).await;
        cached(&yard, "default", "dropped").await;
        // Where a caller's connection is its own, so is its entry in the cache.
        assert_eq!(yard.client(route.door).await.tool_names().await, ["up-dropped", "up-kept"]);
        yard.stop(Signal::TERM).await;

        let before = mock.remove(List::Tools, "dropped").received().len();
        yard.start().await;
        let status = yard.status_of("up").await;
        assert_eq!([&status["status"], &status["tools"]], [&json!("lazy"), &json!(2)]);
        let client = yard.client(route.door).await;
        let _listen = client.watch(&[]).await;
        assert_eq!(client.tool_names().await, ["up-dropped", "up-kept"]);
        assert_eq!(mock.received().len(), before);

        assert_eq!(client.call("up-kept", json!({})).await.text(), "{}");
        client.wait_for(1, "notifications/tools/list_changed").await;
        assert_eq!(client.tool_names().await, ["up-kept"]);
    }
}

#[tokio::test]
async fn other_settings_a_damaged_entry_or_an_expired_one_mean_a_fresh_start() {
    let mock = Mock::modern();
    let mut entry = lazy(&mock, Transport::Stdio);
    let mut yard = serve_one(entry.clone()).await;
    let file = cached(&yard, "default", "dropped").await;
    yard.stop(Signal::TERM).await;
    fs::write(file, "{\"tools\": [").unwrap();
    mock.echo("second");
    yard.start().await;
    cached(&yard, "default", "second").await;

    entry["env"] = json!({"TOKEN": "another-credential"});
    yard.rewrite_config(one_server(entry));
    mock.set(|options| options.ttl_ms = 1).echo("third");
    yard.restart().await;
    let file = cached(&yard, "default", "third").await;
    assert_lacks(fs::read_to_string(file).unwrap(), "another-credential");

    mock.echo("fourth");
    yard.restart().await;
    assert_eq!(up(&yard, "up").await["tools"], 5);
}

#[tokio::test]
async fn another_tenants_server_waits_for_its_first_listing_even_without_a_cache() {
    let mock = Mock::modern();
    let mut yard =
        serve(json!({"tenants": {"acme": {"mcp_servers": {"up": lazy(&mock, Transport::Http)}}}})).await;
    let tools =
        async |yard: &Yard| yard.dial_at("/p/acme/mcp", Door::LEGACY).connect().await.tool_names().await;
    let status = async |yard: &Yard| yard.get("/p/acme/v1/status").await.json()["servers"][0].clone();
    assert_eq!(status(&yard).await["status"], "lazy");
    assert!(mock.received().is_empty());
    assert_eq!(tools(&yard).await, ["up-dropped", "up-kept"]);
    cached(&yard, "acme", "dropped").await;

    yard.restart().await;
    let before = mock.received().len();
    assert_eq!(status(&yard).await["tools"], 2);
    assert_eq!(tools(&yard).await, ["up-dropped", "up-kept"]);
    assert_eq!(mock.received().len(), before);
}

#[tokio::test]
async fn a_list_that_was_cut_short_does_not_outlast_a_higher_limit() {
    let mock = Mock::modern();
    let mut config = one_server(lazy(mock.set(|options| options.page_size = 1), Transport::Stdio));
    config["limits"]["pages"] = 1.into();
    let mut yard = serve(config.clone()).await;
    assert_eq!(yard.client(Door::MODERN).await.tool_names().await.len(), 1);
    cached(&yard, "default", "note://a").await;
    config["limits"]["pages"] = 2.into();
    yard.rewrite_config(patient(config));
    yard.restart().await;
    assert_eq!(yard.client(Door::MODERN).await.tool_names().await, ["up-dropped", "up-kept"]);
}
