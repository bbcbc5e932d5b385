//! Tokens that need no sign-in: client credentials, token exchange, and the caller's own.

use toolyard_testkit::IdentityProvider;

use super::*;

/// With the gateway's key beside it, `Authorization` is the caller's token.
fn bringing(yard: &Yard, token: &str) -> Http {
    call(yard, token, "who").header("x-litellm-api-key", ANN)
}

#[tokio::test]
async fn client_credentials_get_one_token_for_everybody_and_another_when_it_is_refused() {
    let (mock, authority) = protected(Mock::legacy());
    let entry = |secret| {
        let client = json!({"client_id": "machine", "client_secret": secret, "scopes": ["a", "b"]});
        config(json!({
            "url": mock.url(), "auth_type": "oauth2", "oauth2_flow": "client_credentials",
            "token_url": authority.url("/token"), "credentials": client,
        }))
    };
    let yard = serve(entry("the-client-secret")).await;
    let first = who(&yard, ANN).await;
    assert_eq!(who(&yard, BOB).await, first);
    assert_eq!(authority.count("client_credentials"), 1);
    assert_eq!(authority.ledger().token_requests[0]["scope"], "a b");
    authority.ledger().access_tokens.clear();
    assert_ne!(who(&yard, ANN).await, first);
    drop(yard);

    let yard = serve(entry("a-wrong-hush")).await;
    let refusal = call(&yard, ANN, "who").send().await.expect(502).body;
    assert!(refusal.contains("invalid_grant") && !refusal.contains("hush"), "{refusal}");
    assert_lacks(yard.logs(), "hush");
}

#[tokio::test]
async fn each_callers_token_is_exchanged_once_and_a_key_never() {
    let (mock, authority) = protected(Mock::legacy());
    let yard = serve(config(json!({
        "url": mock.url(), "auth_type": "oauth2_token_exchange", "audience": "crm",
        "token_exchange_endpoint": authority.url("/token"), "client_id": "c", "client_secret": "the-client-secret",
    })))
    .await;
    bringing(&yard, BOB).send().await.expect(401);
    assert!(authority.ledger().token_requests.is_empty() && mock.received().is_empty());
    for token in ["one", "two", "one"] {
        assert_contains(said(bringing(&yard, token)).await, &format!("Bearer at-{token}-"));
    }
    let asked = authority.ledger().token_requests.clone();
    assert_eq!((asked.len(), &*asked[0]["audience"]), (2, "crm"));
    assert_eq!(asked[0]["grant_type"], "urn:ietf:params:oauth:grant-type:token-exchange");
    assert_eq!(asked[0]["subject_token_type"], "urn:ietf:params:oauth:token-type:access_token");
}

#[tokio::test]
async fn a_delegated_token_passes_unchanged_and_still_needs_a_key() {
    for kind in ["oauth_delegate", "true_passthrough"] {
        let mock = telling(Mock::legacy());
        let yard = serve(config(json!({"url": mock.url(), "auth_type": kind}))).await;
        for refused in [call(&yard, "theirs", "who"), call(&yard, ANN, "who"), bringing(&yard, BOB)] {
            refused.send().await.expect(401);
        }
        assert!(mock.received().is_empty());
        assert_eq!(said(bringing(&yard, "theirs")).await, "Bearer theirs");
    }
}

#[tokio::test]
async fn other_types_and_profiles_are_refused_by_name() {
    let mock = telling(Mock::legacy());
    for (name, settings) in [
        ("oauth2_id_jag", json!({"auth_type": "oauth2_id_jag"})),
        ("aws_sigv4", json!({"auth_type": "aws_sigv4"})),
        ("entra_obo", json!({"auth_type": "oauth2_token_exchange", "token_exchange_profile": "entra_obo"})),
        (
            "private_key_jwt",
            json!({"auth": "oauth", "oauth": {"token_endpoint_auth_method": "private_key_jwt"}}),
        ),
    ] {
        let yard = serve(config(mock.entry_with(Transport::Http, settings))).await;
        assert_contains(bringing(&yard, "theirs").send().await.expect(500).body, name);
    }
    assert!(mock.received().is_empty());
}

#[tokio::test]
async fn neither_the_gateways_key_nor_a_cookie_goes_upstream() {
    let (bare, fixed) = (telling(Mock::both_eras()), telling(Mock::both_eras()));
    let (mock, authority) = protected(Mock::both_eras());
    let mut config = config(per_user(&mock));
    config["mcp_servers"]["bare"] = json!({"url": bare.url(), "allow_all_keys": true});
    config["mcp_servers"]["fixed"] =
        json!({"url": fixed.url(), "allow_all_keys": true, "headers": {"Authorization": "Token demo"}});
    let yard = serve(config).await;
    connect(&yard, &authority, ANN, "ann").await;
    for door in Door::NETWORK {
        let client = yard.dial(door).key(ANN).header("cookie", "session=crumb").connect().await;
        assert_eq!(client.tool_names().await, ["bare-who", "fixed-who", "up-who", "up-write"]);
        for (tool, expected) in
            [("bare-who", "nobody"), ("fixed-who", "Token demo"), ("up-who", "Bearer at-ann-")]
        {
            assert!(client.call(tool, json!({})).await.text().starts_with(expected));
        }
    }
    for request in [&bare, &fixed, &mock].into_iter().flat_map(Mock::received) {
        let sent = format!("{:?} {}", request.headers, request.raw());
        assert!(!sent.contains(ANN) && !sent.contains("crumb"), "{sent}");
    }
    assert!(
        fixed.received().iter().all(|it| it
            .headers
            .get_all("authorization")
            .iter()
            .map(|it| it.as_bytes())
            .eq([b"Token demo"]))
    );
}

#[tokio::test]
async fn a_persons_jwt_selects_their_account_is_exchanged_and_is_never_passed_on() {
    let (provider, (mock, authority)) = (IdentityProvider::start(), protected(Mock::legacy()));
    let start = async |entry: Value| {
        let mut config = config(entry);
        config["jwt"] = provider.settings();
        config["jwt"]["object_permission"] = json!({"mcp_servers": ["up"]});
        serve(config).await
    };
    let [ann, bob] = ["ann", "bob"].map(|name| provider.token(json!({"sub": name})));

    let yard = start(json!({"url": mock.url(), "auth_type": "oauth_delegate"})).await;
    for refused in [
        call(&yard, &ann, "who"),
        call(&yard, &ann, "who").header("x-litellm-api-key", &ann),
        // Beside another key it would still let the server in here.
        bringing(&yard, &bob),
        call(&yard, ANN, "who").header("x-mcp-up-authorization", format!("Bearer {bob}")),
    ] {
        refused.send().await.expect(401);
    }
    assert!(mock.received().is_empty());

    let yard = start(per_user(&mock)).await;
    connect(&yard, &authority, &ann, "ann").await;
    assert_eq!(who(&yard, &ann).await, who(&yard, ANN).await);
    call(&yard, &bob, "who").send().await.expect(401);

    let yard = start(json!({
        "url": mock.url(), "auth_type": "oauth2_token_exchange",
        "token_exchange_endpoint": authority.url("/token"), "client_id": "c", "client_secret": "the-client-secret",
    }))
    .await;
    assert_contains(who(&yard, &bob).await, "Bearer at-");
    assert_eq!(authority.ledger().token_requests.last().unwrap()["subject_token"], bob);
    said(bringing(&yard, &ann)).await;
    assert_eq!(authority.ledger().token_requests.last().unwrap()["subject_token"], ann);
}
