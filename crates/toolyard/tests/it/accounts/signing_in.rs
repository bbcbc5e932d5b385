//! The code flow, and whose account a caller gets.

use toolyard_testkit::{Reply, until};

use super::*;
use crate::support::ERAS;

#[tokio::test]
async fn two_users_each_have_their_own_token_session_and_listing() {
    for era in ERAS {
        let (mock, authority) = protected(Mock::of(era));
        mock.on("tools/list", |call| async move {
            let person = call.header("authorization").unwrap().split('-').nth(1).unwrap().to_owned();
            let tools = ["who", &person].map(|name| json!({"name": name, "inputSchema": {"type": "object"}}));
            Reply::from(json!({"tools": tools}))
        });
        let mut entry = per_user(&mock);
        entry["isolation"] = "shared".into();
        let yard = serve(config(entry)).await;
        let ann = yard.dial(Door::of(era)).key(ANN).connect().await;
        let _listening = ann.watch(&[]).await;
        assert_eq!(ann.tool_names().await, ["up-connect_account"]);
        assert!(mock.received().is_empty());

        assert_eq!(connect(&yard, &authority, ANN, "ann").await["state"], "connected");
        ann.wait_for(1, "notifications/tools/list_changed").await;
        // Naming her as the end user gives nobody her account.
        call(&yard, BOB, "who").header("x-litellm-end-user-id", "ann").send().await.expect(401);
        connect(&yard, &authority, BOB, "bob").await;
        let bob = yard.dial(Door::of(era)).key(BOB).connect().await;
        for (client, person) in [(&ann, "ann"), (&bob, "bob"), (&ann, "ann")] {
            assert_eq!(client.tool_names().await, [format!("up-{person}"), "up-who".into()]);
            assert_contains(client.call("up-who", json!({})).await.text(), &format!("Bearer at-{person}-"));
        }
        let peers: Vec<_> = mock.requests("tools/call").iter().map(|call| call.peer).collect();
        assert!(era != toolyard_testkit::Era::Legacy || (peers[0] != peers[1] && peers[0] == peers[2]));
        assert_eq!(authority.ledger().registrations.len(), 1);
        assert_eq!(authority.ledger().token_requests[0]["resource"], mock.origin());
        assert_no_secret_shows(&yard).await;
    }
}

#[tokio::test]
async fn a_caller_without_an_account_gets_a_link_in_the_form_that_its_client_takes() {
    let (mock, authority) = protected(Mock::legacy());
    let yard = serve(config(per_user(&mock))).await;
    let link = yard.url("/ui/connect?link=");
    let plain = yard.dial(Door::LEGACY).key(ANN).connect().await.call("up-who", json!({})).await;
    assert_contains(plain.failure(), &link);
    assert_eq!(plain.result()["_meta"]["dev.toolyard/account"]["needs_reauth"], true);
    let refusal = call(&yard, ANN, "who").send().await.expect(401);
    assert!(refusal.json()["connect_url"].as_str().unwrap().starts_with(&link));

    let dial = |door| yard.dial(door).key(ANN).capabilities(json!({"elicitation": {"url": {}}})).connect();
    let error = dial(Door::LEGACY).await.call("up-connect_account", json!({})).await;
    assert_eq!(error.code(), -32042);
    assert_contains(&error.error()["data"]["elicitations"][0]["url"], &link);
    let modern = dial(Door::MODERN).await;
    let asked = modern.call("up-who", json!({})).await;
    assert_contains(&asked.result()["inputRequests"]["visit1"]["params"]["url"], &link);
    assert!(mock.received().is_empty());

    let answers = json!({"visit1": {"action": "accept"}});
    let retry = json!({"name": "up-who", "arguments": {}, "inputResponses": answers, "requestState": asked.result()["requestState"]});
    let (result, _) =
        tokio::join!(modern.request("tools/call", retry), connect(&yard, &authority, ANN, "ann"));
    assert_contains(result.text(), "at-ann-");
}

#[tokio::test]
async fn a_sign_in_is_finished_once_by_whoever_began_it_and_from_its_issuer() {
    let (mock, authority) = protected(Mock::legacy());
    let yard = serve(config(per_user(&mock))).await;
    // Bob passes his authorization URL on to Ann, who approves it.
    let callback = approved(&yard, &authority, BOB, "ann").await;
    finish(&yard, ANN, &callback).await.expect(403);
    finish(&yard, BOB, &callback).await.expect(400);
    for (from, to) in [("&iss=", "&iss=x"), ("&iss=", "&other="), ("&iss=", "0&iss="), ("state=", "other=")] {
        finish(&yard, ANN, &approved(&yard, &authority, ANN, "ann").await.replace(from, to))
            .await
            .expect(400);
    }
    assert!(authority.ledger().token_requests.is_empty());
    for elsewhere in ["https://elsewhere.test/callback", r"http://127.0.0.1\@elsewhere.test/callback"] {
        post(&yard, ANN, "/v1/accounts/up/login", json!({"redirect_uri": elsewhere}))
            .send()
            .await
            .expect(400);
    }
    post(&yard, ANN, "/v1/accounts/up/login", json!({"for_tenant": true})).send().await.expect(403);

    let callback = approved(&yard, &authority, ANN, "ann").await;
    finish(&yard, ANN, &callback).await.expect(200);
    finish(&yard, ANN, &callback).await.expect(400);
    assert_eq!([state(&yard, ANN).await, state(&yard, BOB).await], ["connected", "not_connected"]);
}

#[tokio::test]
async fn metadata_that_cannot_be_trusted_stops_the_sign_in() {
    let (mock, authority) = protected(Mock::legacy());
    let yard = serve(config(per_user(&mock))).await;
    // The same listener, under a name that the operator did not write.
    let unwritten = authority.url("/register").replace("127.0.0.1", "localhost");
    for (member, value, reason) in [
        ("registration_endpoint", json!(unwritten), "allow_networks"),
        ("issuer", json!("https://other.test"), "names another issuer"),
        ("code_challenge_methods_supported", json!(["plain"]), "PKCE"),
        ("authorization_endpoint", json!("javascript:alert(1)"), "not an https URL"),
    ] {
        assert!(authority.ledger().registrations.is_empty());
        authority.ledger().metadata = [(member.to_owned(), value)].into_iter().collect();
        assert_contains(begin(&yard, ANN).await.expect(400).body, reason);
    }
}

#[tokio::test]
async fn more_access_is_asked_for_once_and_with_the_earlier_scopes() {
    let (mock, authority) = protected(Mock::legacy());
    authority.ledger().write_scope = Some("write".into());
    let yard = serve(config(per_user(&mock))).await;
    assert_eq!(connect(&yard, &authority, ANN, "ann").await["scopes"], json!(["read"]));
    assert_contains(call(&yard, ANN, "write").send().await.expect(401).body, "more access");
    assert_eq!(state(&yard, ANN).await, "needs_more_access");
    who(&yard, ANN).await;
    assert_eq!(connect(&yard, &authority, ANN, "ann").await["scopes"], json!(["read", "write"]));
    said(call(&yard, ANN, "write")).await;

    // The issuer gave less than was asked for, so asking again would never end.
    authority.ledger().access_tokens.values_mut().for_each(|scopes| *scopes = "read".into());
    let refusal = said(call(&yard, ANN, "write")).await;
    assert!(refusal.contains("403") && !refusal.contains("hush"), "{refusal}");
    assert_eq!(state(&yard, ANN).await, "connected");
}

#[tokio::test]
async fn a_borrower_who_is_asked_for_more_access_signs_in_once() {
    let (mock, authority) = protected(Mock::legacy());
    authority.ledger().write_scope = Some("write".into());
    let yard = serve(config(json!({"url": mock.url(), "auth": "oauth"}))).await;
    connect(&yard, &authority, MASTER_KEY, "admin").await;
    assert_contains(call(&yard, ANN, "write").send().await.expect(401).body, "more access");
    assert_eq!(connect(&yard, &authority, ANN, "ann").await["scopes"], json!(["read", "write"]));
}

#[tokio::test]
async fn the_tenants_account_serves_others_only_under_auth_oauth() {
    let (mock, authority) = protected(Mock::legacy());
    let yard = serve(config(per_user(&mock))).await;
    assert_eq!(connect(&yard, &authority, MASTER_KEY, "admin").await["shared"], false);
    call(&yard, ANN, "who").send().await.expect(401);

    let yard = serve(config(json!({"url": mock.url(), "auth": "oauth"}))).await;
    assert_eq!(connect(&yard, &authority, MASTER_KEY, "admin").await["shared"], true);
    connect(&yard, &authority, BOB, "bob").await;
    assert_contains(who(&yard, ANN).await, "at-admin-");
    assert_contains(who(&yard, BOB).await, "at-bob-");
    yard.http("DELETE", "/v1/accounts/up?owner=tenant").key(ANN).send().await.expect(403);
}

#[tokio::test]
async fn an_account_goes_when_it_is_disconnected_its_user_is_deleted_or_its_server_moves() {
    let (mock, authority) = protected(Mock::legacy());
    let yard = serve(json!({})).await;
    let entry = json!({"server_id": "up", "url": mock.url(), "transport": "http", "auth_type": "oauth2", "allow_all_keys": true});
    yard.post("/v1/mcp/server", entry).await.expect(201);
    let new_user = async || {
        yard.post("/user/new", json!({"user_id": "ann"})).await.expect(200).json()["key"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    let stored = async || yard.get("/v1/accounts?all=true").await.json()["data"].as_array().unwrap().len();
    let key = new_user().await;
    connect(&yard, &authority, &key, "ann").await;
    who(&yard, &key).await;
    yard.http("DELETE", "/v1/accounts/up").key(&key).send().await.expect(200);
    call(&yard, &key, "who").send().await.expect(401);
    assert!(authority.ledger().revoked.iter().any(|token| token.starts_with("rt-ann-")));
    until("her session to end", || mock.open_peers().is_empty()).await;

    connect(&yard, &authority, &key, "ann").await;
    yard.post("/user/delete", json!({"user_ids": ["ann"]})).await.expect(200);
    let key = new_user().await;
    call(&yard, &key, "who").send().await.expect(401);

    connect(&yard, &authority, &key, "ann").await;
    let edit = async |url: String| {
        yard.http("PUT", "/v1/mcp/server")
            .json(json!({"server_id": "up", "url": url}))
            .send()
            .await
            .expect(202)
    };
    edit(format!("{}/v2/mcp", mock.origin())).await;
    assert_eq!(stored().await, 1);
    let elsewhere = Mock::legacy();
    edit(elsewhere.url()).await;
    call(&yard, &key, "who").send().await.expect(401);
    assert_eq!((stored().await, elsewhere.received().len()), (0, 0));
}

#[tokio::test]
async fn a_file_that_moves_a_server_sends_no_token_after_it() {
    let (mock, authority) = protected(Mock::legacy());
    let entry = |mock: &Mock| config(json!({"url": mock.url(), "auth_type": "oauth2", "server_id": "fixed"}));
    let (yard, elsewhere) = (serve(entry(&mock)).await, Mock::legacy());
    connect(&yard, &authority, ANN, "ann").await;
    yard.rewrite_config(entry(&elsewhere));
    yard.post("/v1/reload", json!({})).await.expect(200);
    call(&yard, ANN, "who").send().await.expect(401);
    assert!(elsewhere.received().is_empty());
    assert_eq!(yard.get("/v1/accounts?all=true").await.json()["data"][0]["state"], "unused");
}

#[tokio::test]
async fn tenants_never_share_a_connection_that_uses_oauth() {
    let (mock, authority) = protected(Mock::legacy());
    let machine = json!({"auth_type": "oauth2", "oauth2_flow": "client_credentials", "client_id": "m", "client_secret": "the-client-secret"});
    for (mut entry, signs_in) in [(json!({"auth": "oauth"}), true), (machine, false)] {
        (entry["url"], entry["isolation"]) = (mock.url().into(), "shared".into());
        let tenant = |key| json!({"mcp_servers": {"up": entry}, "keys": {"admin": {"key": key, "role": "proxy_admin"}}});
        let yard =
            serve(json!({"share_connections": true, "tenants": {"a": tenant(ANN), "b": tenant(BOB)}})).await;
        if signs_in {
            connect(&yard, &authority, ANN, "a").await;
            call(&yard, BOB, "who").send().await.expect(401);
            connect(&yard, &authority, BOB, "b").await;
        }
        assert_ne!(who(&yard, ANN).await, who(&yard, BOB).await);
        let calls = mock.requests("tools/call");
        assert_ne!(calls[calls.len() - 1].peer, calls[calls.len() - 2].peer);
    }
}
