//! A server does not choose who gets a configured client's secret, or a caller's token.

use super::*;

fn with_client(mock: &Mock, settings: Value) -> Value {
    let mut entry = mock.entry_with(Transport::Http, settings);
    (entry["client_id"], entry["client_secret"]) = ("c".into(), "the-client-secret".into());
    entry
}

#[tokio::test]
async fn a_token_is_exchanged_only_where_the_settings_say() {
    let (mock, authority) = protected(Mock::legacy());
    let mut entry = with_client(&mock, json!({"auth_type": "oauth2_token_exchange"}));
    let yard = serve(config(entry.clone())).await;
    let bringing = |yard: &Yard| call(yard, "theirs", "who").header("x-litellm-api-key", ANN);
    assert_contains(bringing(&yard).send().await.expect(502).body, "token_exchange_endpoint");
    assert!(authority.ledger().token_requests.is_empty() && mock.received().is_empty());

    entry["issuer"] = authority.url("").into();
    let yard = serve(config(entry)).await;
    assert_contains(said(bringing(&yard)).await, "at-theirs-");
}

#[tokio::test]
async fn client_credentials_stay_with_their_issuer_after_a_restart() {
    let ((mock, _first), second) = (protected(Mock::legacy()), Authority::start());
    let mut entry = with_client(&mock, json!({"auth_type": "oauth2", "oauth2_flow": "client_credentials"}));
    let mut yard = serve(config(entry.clone())).await;
    who(&yard, ANN).await;
    second.protect(&mock);
    yard.restart().await;
    assert_contains(call(&yard, ANN, "who").send().await.expect(502).body, "belongs to the issuer");
    assert!(second.ledger().token_requests.is_empty());

    entry["issuer"] = second.url("").into();
    yard.rewrite_config(config(entry));
    yard.post("/v1/reload", json!({})).await.expect(200);
    who(&yard, ANN).await;
}

#[tokio::test]
async fn a_client_stays_with_its_issuer_at_every_door() {
    let ((mock, first), second) = (protected(Mock::legacy()), Authority::start());
    let yard = serve(config(with_client(&mock, json!({"auth_type": "oauth2"})))).await;
    connect(&yard, &first, ANN, "ann").await;
    second.protect(&mock);
    let for_the_console = post(&yard, BOB, "/v1/accounts/up/login", json!({})).send().await;
    for refusal in [begin(&yard, BOB).await, for_the_console] {
        assert_contains(refusal.expect(400).body, "belongs to the issuer");
    }
    let expired = json!({"access_token": "a", "refresh_token": "r", "expires_in": 0});
    post(&yard, BOB, "/v1/mcp/server/up/oauth-user-credential", expired).send().await.expect(200);
    assert_contains(call(&yard, BOB, "who").send().await.expect(502).body, "belongs to the issuer");
    assert!(second.ledger().token_requests.is_empty());
}

#[tokio::test]
async fn unfinished_sign_ins_register_only_a_few_clients() {
    let (mock, authority) = protected(Mock::legacy());
    let yard = serve(config(per_user(&mock))).await;
    for _ in 0..4 {
        begin(&yard, ANN).await.expect(200);
    }
    let last = approved(&yard, &authority, ANN, "ann").await;
    assert_contains(begin(&yard, ANN).await.expect(429).body, "Too many sign-ins");
    assert_eq!(authority.ledger().registrations.len(), 5);
    connect(&yard, &authority, BOB, "bob").await;
    finish(&yard, ANN, &last).await.expect(200);
}
