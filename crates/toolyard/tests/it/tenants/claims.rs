//! A newcomer takes over no name, key or folder that is another tenant's.

use super::*;
use crate::support::{assert_contains, assert_lacks};

async fn reload_all(yard: &Yard) -> Value {
    yard.post("/v1/reload", json!({})).await.expect(200).json()
}

#[tokio::test]
async fn a_profile_is_refused_while_a_stored_tenant_has_its_name() {
    let mock = github();
    let server = entry(&mock, Transport::Http);
    let plan = Plan::new(Source::ProfilesDir).with("a", json!({"url": mock.url(), "enabled": false}));
    let mut yard = plan.serve().await;
    let key = create(&yard, "acme").await.key;
    create(&yard, "idle").await;
    yard.post("/v1/tenants/idle/suspend", json!({})).await.expect(200);
    plan.with("acme", server.clone()).with("idle", server).write(&yard);
    assert_contains(&reload_all(&yard).await["diagnostics"], "tenants.acme");

    for _ in ["after the reload", "after a restart"] {
        assert_eq!(Admin { yard: &yard, key: key.clone() }.get("/v1/status").await["servers"], json!([]));
        assert!(!admin(&yard, "acme").is_let_in().await);
        assert_eq!(yard.get("/v1/tenants/idle").await.json()["status"], "suspended");
        yard.restart().await;
    }
    assert!(mock.received().is_empty());

    yard.http("DELETE", "/v1/tenants/acme").send().await.expect(204);
    reload_all(&yard).await;
    assert_eq!(admin(&yard, "acme").who().await.token, token("acme"));
}

#[tokio::test]
async fn a_key_of_a_broken_or_stored_tenant_is_refused_to_a_new_profile() {
    let mock = github();
    let mut yard = Plan::new(Source::ProfilesDir).with("a", entry(&mock, Transport::Http)).serve().await;
    let stored = create(&yard, "s").await.key;
    // Unread, the file no longer says which key it has.
    yard.write("profiles/a/config.yaml", "mcp_servers: [unclosed");
    yard.write("profiles/a/.env", "");
    yard.write("profiles/m/.env", format!("API_SERVER_KEY={}", admin_key("a")));
    yard.write("profiles/n/.env", format!("API_SERVER_KEY={stored}"));
    let reloaded = reload_all(&yard).await;
    assert_contains(&reloaded["diagnostics"], "tenants.m.keys");
    assert_contains(&reloaded["diagnostics"], "tenants.n.keys");
    assert_lacks(reloaded, &stored);
    assert_eq!(admin(&yard, "a").get("/v1/status").await["tenant"], "a");
    assert_eq!(Admin { yard: &yard, key: stored.clone() }.get("/v1/status").await["tenant"], "s");

    yard.write("profiles/a/.env", format!("API_SERVER_KEY={}", admin_key("a")));
    yard.restart().await;
    assert!(!admin(&yard, "a").is_let_in().await);
    assert_eq!(Admin { yard: &yard, key: stored }.get("/v1/status").await["tenant"], "s");
}

#[tokio::test]
async fn a_folder_alone_keeps_a_name_taken_until_it_is_deleted() {
    let yard = launch().file("data/tenants/z/home/diary", "").config(json!({})).serve().await;
    assert_eq!(yard.get("/v1/tenants/z").await.expect(200).json()["status"], "dormant");
    assert_contains(yard.get("/v1/tenants").await.body, "dormant");
    assert_contains(yard.post("/v1/tenants", json!({"name": "z"})).await.body, "left data behind");
    yard.http("DELETE", "/v1/tenants/z").send().await.expect(204);
    create(&yard, "z").await;
    assert!(!yard.path("data/tenants/z/home/diary").exists());
}

#[tokio::test]
async fn records_alone_keep_a_name_taken_until_it_is_deleted() {
    let yard = launch().config(json!({"tenants": {"z": {"quotas": {"sessions": 5}}}})).serve().await;
    yard.post("/p/z/v1/reload", json!({})).await.expect(200);
    yard.rewrite_config(json!({}));
    reload_all(&yard).await;
    assert_eq!(yard.get("/v1/tenants/z").await.expect(200).json()["status"], "dormant");
    assert_contains(yard.post("/v1/tenants", json!({"name": "z"})).await.body, "left data behind");
    yard.http("DELETE", "/v1/tenants/z").send().await.expect(204);
    create(&yard, "z").await;
}
