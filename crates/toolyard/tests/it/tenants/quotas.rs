//! A tenant at one of its caps is refused at once, and the others do not notice.

use super::*;
use crate::support::{assert_contains, reason};

/// Both tenants have these quotas, each for itself.
async fn serve_capped(server: Value, quotas: Value) -> Yard {
    Plan { top: json!({"quotas": quotas}), ..Plan::pair(Source::ProfilesDir, server.clone(), server) }
        .serve()
        .await
}

#[tokio::test]
async fn processes() {
    let mock = github();
    let server = entry_with(&mock, Transport::Stdio, json!({"isolation": "per_client"}));
    let yard = serve_capped(server, json!({"processes": 1})).await;
    let first = admin(&yard, "a").client(Door::LEGACY).await;
    first.call("github-who", json!({})).await.text();
    let second = admin(&yard, "a").client(Door::LEGACY).await;
    assert_contains(reason(&second.call("github-who", json!({})).await), "limit of 1");
    assert_eq!(admin(&yard, "b").who().await.token, token("b"));
    assert_eq!(mock.peers().len(), 2);

    first.close().await;
    let works =
        async || (second.call("github-who", json!({})).await.result()["isError"] != true).then_some(());
    eventually("the freed place", works).await;
}

#[tokio::test]
async fn calls_in_flight() {
    let mock = github();
    let gate = mock.gated("slow");
    let yard = serve_capped(entry(&mock, Transport::Http), json!({"calls_in_flight": 1})).await;
    let (a, client) = (admin(&yard, "a"), admin(&yard, "a").client(Door::LEGACY).await);
    let held = client.begin_call("github-slow", json!({}));
    mock.wait_for(1, "tools/call").await;
    for door in Door::NETWORK {
        assert_contains(a.client(door).await.call("github-who", json!({})).await.failure(), "tenant");
    }
    let rest = a.http("POST", "/mcp-rest/tools/call").json(json!({"server_id": "github", "name": "who"}));
    rest.send().await.expect(429);
    assert_eq!(mock.requests("tools/call").len(), 1);
    admin(&yard, "b").who().await;

    gate.open();
    held.reply().await.text();
    a.who().await;
}

#[tokio::test]
async fn calls_a_minute() {
    let mock = github();
    let yard = serve_capped(entry(&mock, Transport::Http), json!({"calls_per_minute": 2})).await;
    for tenant in ["a", "b"] {
        let admin = admin(&yard, tenant);
        admin.who().await;
        admin.who().await;
        // A reload is no way to start the minute afresh.
        admin.reload(true).await;
        assert_contains(
            admin.client(Door::MODERN).await.call("github-who", json!({})).await.failure(),
            "tenant",
        );
    }
    assert_eq!(mock.requests("tools/call").len(), 4);
}

#[tokio::test]
async fn sessions() {
    let mock = github();
    let yard = serve_capped(entry(&mock, Transport::Http), json!({"sessions": 1})).await;
    let a = admin(&yard, "a");
    let listening = a.client(Door::LEGACY).await;
    listening.watch(&[]).await;
    let hello = json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "x", "version": "1"}});
    let initialize = json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello});
    let streamable = Http::post(yard.url("/mcp"), initialize).key(&a.key);
    for request in [streamable, a.http("GET", "/mcp/sse").header("accept", "text/event-stream")] {
        assert_contains(request.send().await.expect(429).body, "quotas.sessions");
    }
    admin(&yard, "b").who().await;
    listening.close().await;
    a.who().await;
}

#[tokio::test]
async fn a_profile_cannot_raise_its_own_quotas() {
    let mock = github();
    let mut plan =
        Plan::pair(Source::ProfilesDir, entry(&mock, Transport::Http), entry(&mock, Transport::Http));
    plan.top["tenants"]["a"]["quotas"]["calls_per_minute"] = 1.into();
    plan.settings("a")["quotas"]["calls_per_minute"] = 100.into();
    let yard = plan.serve().await;
    for tenant in ["a", "b", "b"] {
        admin(&yard, tenant).who().await;
    }
    admin(&yard, "a").client(Door::LEGACY).await.call("github-who", json!({})).await.failure();
}

#[tokio::test]
async fn a_broken_profile_stays_under_the_operators_quotas() {
    let mock = github();
    let mut plan = Plan::new(Source::ProfilesDir).with("a", entry(&mock, Transport::Http));
    plan.top["tenants"]["a"]["quotas"]["calls_per_minute"] = 5.into();
    let mut yard = plan.serve().await;
    let quota =
        async |yard: &Yard| yard.get("/v1/tenants/a").await.json()["quotas"]["calls_per_minute"].clone();
    for written in [json!(1), json!("lots"), json!(1)] {
        plan.top["tenants"]["a"]["quotas"]["calls_per_minute"] = written;
        plan.write(&yard);
        yard.write("profiles/a/config.yaml", "mcp_servers: [unclosed");
        yard.post("/v1/reload", json!({})).await.expect(200);
        assert_eq!(quota(&yard).await, 1);
    }
    admin(&yard, "a").who().await;
    admin(&yard, "a").client(Door::LEGACY).await.call("github-who", json!({})).await.failure();
    yard.restart().await;
    assert_eq!(quota(&yard).await, 1);
}

#[tokio::test]
async fn connection_tests_count_as_calls() {
    let mock = github();
    let yard = serve_capped(entry(&mock, Transport::Http), json!({"calls_per_minute": 1})).await;
    let server = json!({"server_name": "tried", "transport": "http", "url": mock.url()});
    for (tenant, status) in [("a", 200), ("a", 429), ("b", 200)] {
        yard.post(&format!("/p/{tenant}/mcp-rest/test/connection"), server.clone()).await.expect(status);
    }
}
