//! One refresh at a time, and what follows when it fails.

use futures_util::future::join_all;
use toolyard_testkit::{Revision, eventually};

use super::*;
use crate::postgres::Database;
use crate::support::{launch, patient};

/// Eight calls at once, spread over the gateways, just after the server has stopped taking the token.
async fn race(yards: &[&Yard], mock: &Mock, authority: &Authority) -> String {
    let (refreshes, calls) = (authority.count("refresh_token"), mock.requests("tools/call").len());
    authority.ledger().access_tokens.clear();
    let mut tokens = join_all(yards.iter().cycle().take(8).map(|yard| who(yard, ANN))).await;
    tokens.dedup();
    assert_eq!((tokens.len(), authority.count("refresh_token")), (1, refreshes + 1));
    let ran = mock.requests("tools/call").split_off(calls);
    assert_eq!(ran.iter().filter(|call| call.header("authorization") == Some(&tokens[0])).count(), 8);
    tokens.remove(0)
}

#[tokio::test]
async fn eight_calls_cause_one_refresh_which_keeps_the_session_and_survives_a_restart() {
    let (mock, authority) = protected(Mock::legacy());
    let mut yard = serve(config(per_user(&mock))).await;
    connect(&yard, &authority, ANN, "ann").await;
    who(&yard, ANN).await;
    let sessions = mock.peers().len();
    let token = race(&[&yard], &mock, &authority).await;
    assert_eq!(mock.peers().len(), sessions);
    yard.restart().await;
    assert_eq!(who(&yard, ANN).await, token);
    race(&[&yard], &mock, &authority).await;
    assert_no_secret_shows(&yard).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn two_replicas_share_a_sign_in_and_each_refresh() {
    let (mock, authority) = protected(Mock::modern());
    let database = Database::create().await;
    let replica = || launch().config(patient(config(per_user(&mock)))).database_url(&database.url).serve();
    let (one, mut two) = (replica().await, replica().await);
    finish(&two, ANN, &approved(&one, &authority, ANN, "ann").await).await.expect(200);
    assert_eq!(state(&one, ANN).await, "connected");
    assert_eq!(who(&one, ANN).await, who(&two, ANN).await);
    let mut token = String::new();
    for _ in 0..10 {
        token = race(&[&one, &two], &mock, &authority).await;
    }
    two.restart().await;
    assert_eq!(who(&two, ANN).await, token);
}

/// The tokens are in the encrypted store, where Hermes has a file.
#[tokio::test]
async fn an_expired_token_is_refreshed_and_a_refusal_asks_for_a_sign_in_that_other_processes_take_up() {
    let (mock, authority) = protected(Mock::legacy());
    let yard = serve(config(json!({"url": mock.url(), "auth": "oauth"}))).await;
    authority.ledger().lifetime = Some(1);
    connect(&yard, &authority, MASTER_KEY, "first").await;
    authority.ledger().lifetime = None;
    connect(&yard, &authority, BOB, "bob").await;
    let status = async || yard.get("/v1/mcp/server/up/oauth-user-credential/status").await.json();
    eventually("the token's end", async || (status().await["is_expired"] == true).then_some(())).await;
    let expired =
        authority.ledger().access_tokens.keys().find(|token| token.contains("first")).unwrap().clone();
    let other = yard.stdio(Revision::NEWEST_LEGACY).connect().await;
    assert_contains(other.call("up-who", json!({})).await.text(), "at-first-");
    assert_eq!(authority.count("refresh_token"), 1);
    assert!(
        mock.received()
            .iter()
            .all(|request| request.header("authorization").is_none_or(|it| !it.contains(&expired)))
    );

    authority.ledger().access_tokens.retain(|token, _| token.contains("bob"));
    authority.ledger().refresh_tokens.clear();
    for _ in 0..2 {
        let refusal = other.call("up-who", json!({})).await;
        assert_contains(refusal.failure(), "toolyard server login up");
        assert_eq!(refusal.result()["_meta"]["dev.toolyard/account"]["needs_reauth"], true);
    }
    assert_eq!(
        (authority.count("refresh_token"), state(&yard, MASTER_KEY).await),
        (2, json!("needs_sign_in"))
    );
    assert_contains(who(&yard, BOB).await, "at-bob-");

    connect(&yard, &authority, MASTER_KEY, "second").await;
    let works = async || other.call("up-who", json!({})).await.raw().contains("at-second-").then_some(());
    eventually("the other process to use the new token", works).await;
    assert_no_secret_shows(&yard).await;
}

#[tokio::test]
async fn an_issuer_that_is_down_signs_nobody_out() {
    let (mock, authority) = protected(Mock::legacy());
    let yard = serve(config(per_user(&mock))).await;
    connect(&yard, &authority, ANN, "ann").await;
    who(&yard, ANN).await;
    authority.ledger().access_tokens.clear();
    authority.ledger().is_down = true;
    assert_contains(call(&yard, ANN, "who").send().await.expect(502).body, "HTTP 503");
    assert_eq!(state(&yard, ANN).await, "connected");
    authority.ledger().is_down = false;
    let works = async || (call(&yard, ANN, "who").send().await.status == 200).then_some(());
    eventually("the refresh to be tried again", works).await;
}

#[tokio::test]
async fn a_call_is_sent_again_only_once() {
    let (mock, authority) = protected(Mock::legacy());
    let yard = serve(config(per_user(&mock))).await;
    connect(&yard, &authority, ANN, "ann").await;
    mock.intercept(|request| {
        (request.method() == "tools/call").then(|| toolyard_testkit::HttpReply::status(401))
    });
    assert_eq!(call(&yard, ANN, "who").send().await.expect(401).json()["needs_reauth"], true);
    assert_eq!((mock.requests("tools/call").len(), authority.count("refresh_token")), (2, 1));
}
