//! Static credentials, and which of a caller's headers reach which server.

use toolyard_testkit::{Door, Mock, Received, Transport, Value, json};

use crate::rest;
use crate::support::{ANN, assert_contains, serve, serve_one, two_keys};

fn last_call(mock: &Mock) -> Received {
    mock.requests("tools/call").pop().expect("a call arrived")
}

#[tokio::test]
async fn each_auth_type_formats_the_stored_value_and_the_callers() {
    let cases = [
        ("none", "stored", "authorization", None, None),
        ("api_key", "stored", "x-api-key", Some("stored"), Some("own:pw")),
        ("bearer_token", "Bearer stored", "authorization", Some("Bearer stored"), Some("Bearer own:pw")),
        (
            "basic",
            "user:password",
            "authorization",
            Some("Basic dXNlcjpwYXNzd29yZA=="),
            Some("Basic b3duOnB3"),
        ),
        ("authorization", "Odd stored", "authorization", Some("Odd stored"), Some("own:pw")),
        ("token", "stored", "authorization", Some("token stored"), Some("token own:pw")),
    ];
    let mock = Mock::legacy();
    mock.echo("echo");
    let entry = |kind, value| json!({"url": mock.url(), "auth_type": kind, "auth_value": value, "allow_all_keys": true});
    let servers: Value = cases.iter().map(|(kind, value, ..)| (*kind, entry(kind, value))).collect();
    let yard = serve(json!({"mcp_servers": servers, "keys": {"ann": ANN}})).await;
    for (kind, _, header, stored, own) in cases {
        rest::call(&yard, kind, "echo", json!({})).header("x-mcp-auth", "own:pw").send().await.expect(200);
        assert_eq!(last_call(&mock).header(header), own, "{kind}");
        rest::call(&yard, kind, "echo", json!({})).send().await.expect(200);
        assert_eq!(last_call(&mock).header(header), stored, "{kind}");
    }
}

#[tokio::test]
async fn without_a_credential_nothing_is_sent_and_a_caller_may_bring_one_before_any_listing() {
    let mock = Mock::legacy();
    let yard =
        serve_one(mock.echo("echo").entry_with(Transport::Http, json!({"auth_type": "bearer_token"}))).await;
    let refused = async || {
        let listing = rest::list(&yard, "?server_id=up").await.expect(500).json();
        assert_eq!(listing["detail"]["error"], "internal");
        assert_contains(&listing["detail"]["message"], "Failed to list tools from server up");
        let call = rest::call(&yard, "up", "echo", json!({})).send().await.expect(500).json();
        assert_contains(call["detail"].as_str().unwrap(), "requires a usable upstream credential");
    };
    refused().await;
    assert!(mock.received().is_empty());

    let call = || rest::call(&yard, "up", "echo", json!({})).header("x-mcp-auth", "Bearer older");
    let own = call().header("x-mcp-up-authorization", "Bearer own").header("x-mcp-up-x-tenant", "a");
    own.send().await.expect(200);
    for request in mock.received() {
        assert_eq!(
            (request.header("authorization"), request.header("x-tenant")),
            (Some("Bearer own"), Some("a"))
        );
    }
    call().send().await.expect(200);
    let second = last_call(&mock);
    assert_eq!((second.header("authorization"), second.header("x-tenant")), (Some("Bearer older"), None));
    assert_ne!(second.peer, mock.requests("tools/call")[0].peer, "two credentials shared a session");
    refused().await;
    assert_eq!(mock.requests("tools/call").len(), 2);
}

#[tokio::test]
async fn a_token_exchange_without_the_callers_token_is_challenged() {
    let mock = Mock::legacy();
    let settings = json!({"auth_type": "oauth2_token_exchange", "token_exchange_endpoint": format!("{}/token", mock.origin()), "client_id": "c"});
    let yard = serve_one(mock.echo("echo").entry_with(Transport::Http, settings)).await;
    let refusal = rest::call(&yard, "up", "echo", json!({})).send().await.expect(401);
    let challenge =
        r#"Bearer resource_metadata="/.well-known/oauth-protected-resource/mcp/up", error="invalid_token""#;
    assert_eq!(refusal.header("www-authenticate"), Some(challenge));
    assert!(mock.received().is_empty());
}

#[tokio::test]
async fn a_header_reaches_only_the_server_that_it_is_meant_for() {
    let (one, two) = (Mock::both_eras(), Mock::both_eras());
    let yard = serve(json!({
        "mcp_servers": {
            "one": one.echo("echo").entry_with(Transport::Http, json!({
                "auth_type": "bearer_token", "auth_value": "stored", "extra_headers": ["X-Trace"], "access_groups": ["dev"],
            })),
            "two": two.echo("echo").entry_with(Transport::Http, json!({"static_headers": {"Authorization": "Bearer fixed"}})),
        },
        "keys": two_keys(&["one", "two"]),
    }))
    .await;
    for door in Door::NETWORK {
        let mut dial = yard.dial(door).key(ANN);
        for (name, value) in [
            ("x-mcp-auth", "for-nobody-in-particular"),
            ("x-trace", "t"),
            ("cookie", "c"),
            ("x-mcp-two-authorization", "Bearer own"),
            ("x-mcp-two-x-region", "eu"),
            ("x-mcp-two-host", "localhost"),
            ("x-mcp-two-mcp-session-id", "chosen"),
        ] {
            dial = dial.header(name, value);
        }
        let client = dial.connect().await;
        for (tool, mock, expected) in [
            ("one-echo", &one, [Some("Bearer stored"), Some("t"), None, None]),
            ("two-echo", &two, [Some("Bearer fixed"), None, Some("eu"), None]),
        ] {
            client.call(tool, json!({})).await.text();
            let sent = last_call(mock);
            assert_eq!(
                ["authorization", "x-trace", "x-region", "cookie"].map(|name| sent.header(name)),
                expected
            );
            assert_eq!(sent.header("host"), mock.origin().strip_prefix("http://"));
            assert_ne!(sent.header("mcp-session-id"), Some("chosen"));
            assert!(sent.headers.keys().all(|name| !name.as_str().starts_with("x-mcp-")));
        }
    }
    rest::call(&yard, "one", "echo", json!({})).header("x-mcp-dev-x-stage", "beta").send().await.expect(200);
    assert_eq!(last_call(&one).header("x-stage"), Some("beta"));
}

#[tokio::test]
async fn a_header_for_a_longer_name_skips_the_shorter_wherever_each_was_defined() {
    let mocks = [(); 3].map(|()| Mock::legacy());
    let [git, hub, lab] = mocks.each_ref().map(|mock| mock.echo("echo"));
    let servers = json!({"git": git.entry(Transport::Http), "git-hub": hub.entry(Transport::Http)});
    let yard = serve(json!({"mcp_servers": servers})).await;
    let stored = json!({"server_name": "lab", "transport": "http", "url": lab.url(), "mcp_access_groups": ["git-lab"]});
    yard.post("/v1/mcp/server", stored).await.expect(201);
    let dial = yard.dial(Door::LEGACY).header("x-mcp-git-x-own", "git");
    let client =
        dial.header("x-mcp-git-hub-x-own", "hub").header("x-mcp-git-lab-x-own", "lab").connect().await;
    for (name, mock, own) in [("git", git, "git"), ("git-hub", hub, "hub"), ("lab", lab, "lab")] {
        client.call(&format!("{name}-echo"), json!({})).await.text();
        let call = last_call(mock);
        assert_eq!(
            [call.header("x-own"), call.header("hub-x-own"), call.header("lab-x-own")],
            [Some(own), None, None]
        );
    }
}

#[tokio::test]
async fn the_old_secret_of_a_regenerated_key_still_names_its_user() {
    let mock = Mock::legacy();
    let settings =
        json!({"identity_header": {"name": "X-User", "value_from": "user"}, "allow_all_keys": true});
    let yard = serve_one(mock.echo("echo").entry_with(Transport::Http, settings)).await;
    let old = yard.post("/key/generate", json!({"user_id": "ann"})).await.expect(200).json();
    yard.post("/key/regenerate", json!({"key": old["key"], "grace_period": "1h"})).await.expect(200);
    rest::call(&yard, "up", "echo", json!({})).key(old["key"].as_str().unwrap()).send().await.expect(200);
    assert_eq!(last_call(&mock).header("x-user"), Some("ann"));
}
