//! Each issuer and audience leads to one tenant, in a file or made over the API.

use super::*;

fn for_audience(provider: &IdentityProvider, audience: &str) -> Value {
    merged(granting(provider, "up"), json!({"audience": audience}))
}

#[tokio::test]
async fn the_audience_chooses_the_tenant() {
    let (provider, mocks) = (IdentityProvider::start(), [Mock::legacy(), Mock::legacy()]);
    let tenant = |name: &str, mock: &Mock| json!({"mcp_servers": {"up": mock.echo(name).entry(Transport::Http)}, "jwt": for_audience(&provider, name)});
    let yard = serve(json!({"tenants": {"a": tenant("a", &mocks[0]), "b": tenant("b", &mocks[1])}})).await;
    let token = |audience: Value| provider.token(json!({"aud": audience}));
    assert_contains(list(&yard, "/mcp", &token(json!("a"))).await.body, "up-a");
    list(&yard, "/p/b/mcp", &token(json!("a"))).await.expect(401);
    assert_contains(list(&yard, "/mcp", &token(json!(["a", "b"]))).await.expect(401).body, "/p/TENANT");
    assert_contains(list(&yard, "/p/b/mcp", &token(json!(["a", "b"]))).await.body, "up-b");
}

#[tokio::test]
async fn two_tenants_cannot_share_an_issuer_and_audience() {
    let provider = IdentityProvider::start();
    let section = |audience| json!({"jwt": for_audience(&provider, audience)});
    let shared = json!({"tenants": {"a": section("same"), "b": section("same"), "c": section("own")}});
    let checked = launch().config(&shared).run(&["check", "--config", "toolyard.yaml"]).await;
    assert_eq!(checked.code, Some(1));
    assert_contains(checked.stdout + &checked.stderr, "works in neither");

    let yard = serve(shared).await;
    list(&yard, "/p/a/mcp", &provider.token(json!({"aud": "same"}))).await.expect(401);
    yard.post("/v1/tenants", merged(section("own"), json!({"name": "d"}))).await.expect(409);
    yard.post("/v1/tenants", merged(section("stored"), json!({"name": "d"}))).await.expect(201);
    let token = provider.token(json!({"aud": "stored"}));
    list(&yard, "/mcp", &token).await.expect(200);

    yard.rewrite_config(json!({"tenants": {"a": section("stored")}}));
    yard.post("/v1/reload", json!({})).await.expect(200);
    list(&yard, "/p/a/mcp", &token).await.expect(401);
    assert_contains(yard.get("/p/d/v1/status").await.body, "same `jwt` issuer and audience");
}

#[tokio::test]
async fn a_stored_tenant_keeps_changes_and_drops_its_provider() {
    const SECRET: &str = "the-consoles-own-secret";
    let (provider, mut yard) = (IdentityProvider::start(), serve(json!({})).await);
    let jwt =
        merged(provider.settings(), json!({"console": {"client_id": "console", "client_secret": SECRET}}));
    let made = yard.post("/v1/tenants", json!({"name": "acme", "jwt": jwt})).await.expect(201).json();
    yard.restart().await;
    yard.post("/v1/reload", json!({})).await.expect(200);
    let token = provider.token(json!({}));
    list(&yard, "/p/acme/mcp", &token).await.expect(200);
    let records = yard.get("/p/acme/v1/audit").await.body;
    assert_lacks(format!("{made}{}{records}", yard.get("/v1/tenants").await.body), SECRET);

    let patch = |body: Value| yard.http("PATCH", "/v1/tenants/acme").json(body);
    patch(json!({"jwt": made["jwt"]})).send().await.expect(200);
    patch(json!({"jwt": null})).key(made["admin_key"].as_str().unwrap()).send().await.expect(403);
    let elsewhere = merged(made["jwt"].clone(), json!({"issuer": "https://id.example"}));
    for (jwt, says) in [
        (elsewhere, "client_secret"),
        (json!({"issuer": "id.example", "audience": "a"}), "not a URL"),
        (json!({"issuer": "https://id.example"}), "audience"),
        (merged(provider.settings(), json!({"team_claim": "groups"})), "teams_claim"),
        (json!("yes"), "must be a map"),
    ] {
        assert_contains(patch(json!({"jwt": jwt})).send().await.expect(400).body, says);
    }
    patch(json!({"suspended": true})).send().await.expect(200);
    list(&yard, "/mcp", &token).await.expect(403);
    patch(json!({"suspended": false, "jwt": null})).send().await.expect(200);
    list(&yard, "/mcp", &token).await.expect(401);

    patch(json!({"jwt": provider.settings()})).send().await.expect(200);
    yard.http("DELETE", "/v1/tenants/acme").send().await.expect(204);
    list(&yard, "/mcp", &token).await.expect(401);
    yard.post("/v1/tenants", json!({"name": "heir", "jwt": provider.settings()})).await.expect(201);
}
