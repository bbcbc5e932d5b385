//! The issuer's key set: rotation, outages, and what strangers can make the gateway fetch.

use std::time::Instant;

use futures_util::future::join_all;

use super::*;

#[tokio::test]
async fn one_fetch_serves_all_until_a_new_key_signs() {
    let site = Site::start(json!({})).await;
    let tokens: Vec<_> = (0..20).map(|n| site.provider.token(json!({"sub": format!("user-{n}")}))).collect();
    assert_eq!(join_all(tokens.iter().map(|token| site.status(token))).await, [200; 20]);
    assert_eq!(site.provider.requests("/keys").len(), 1);

    site.provider.publish(&[&SigningKey::new("second")]);
    assert_eq!(site.status(&site.provider.token(json!({}))).await, 200);
    assert_eq!(site.status(&tokens[0]).await, 401, "what a withdrawn key signed is not remembered");
}

#[tokio::test]
async fn a_withdrawn_key_stops_working_without_a_new_one_being_used() {
    let site = Site::start(json!({"jwks_refresh": "1s"})).await;
    let token = site.provider.token(json!({}));
    assert_eq!(site.status(&token).await, 200);
    site.provider.publish(&[&SigningKey::new("second")]);
    eventually("the refusal", async || (site.status(&token).await == 401).then_some(())).await;
}

#[tokio::test]
async fn unknown_keys_cause_few_fetches() {
    let (site, began) = (Site::start(json!({})).await, Instant::now());
    for n in 0..100 {
        let token = SigningKey::new(&format!("key-{n}")).sign(&site.provider.claims(json!({})));
        assert_eq!(site.status(&token).await, 401);
    }
    assert_eq!(site.status(&site.provider.token(json!({}))).await, 200);
    assert!(site.provider.requests("/keys").len() as u64 <= 4 + began.elapsed().as_secs() / 10);
}

#[tokio::test]
async fn known_keys_outlast_an_outage_and_a_reload() {
    let site = Site::start(json!({"jwks_refresh": "1s"})).await;
    site.provider.set_down(true);
    assert_eq!(site.status(&site.provider.token(json!({}))).await, 503);
    site.provider.set_down(false);
    assert_eq!(site.status(&site.provider.token(json!({}))).await, 200);

    site.provider.set_down(true);
    eventually("the fault to show", async || {
        assert_eq!(site.status(&site.provider.token(json!({}))).await, 200);
        site.yard.get("/v1/status").await.body.contains("cannot be fetched").then_some(())
    })
    .await;
    site.reload(json!({"rpm_limit": 100})).await;
    assert_eq!(site.status(&site.provider.token(json!({"sub": "bob"}))).await, 200);
}

#[tokio::test]
async fn metadata_of_another_issuer_is_not_used() {
    let provider = IdentityProvider::start();
    let issuer = format!("{}/", provider.issuer());
    let yard = serve(json!({"jwt": {"issuer": issuer, "audience": "toolyard"}})).await;
    list(&yard, "/mcp", &provider.token(json!({"iss": issuer}))).await.expect(503);
    yard.wait_for_log("must match that to the letter").await;
    assert!(provider.requests("/keys").is_empty());
}
