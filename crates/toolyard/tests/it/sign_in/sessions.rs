//! What outlasts one token, and what ends with it.

use super::*;

/// Tries longer lives until `open` is quick enough for one, as it may not be on a busy machine.
async fn with_short_token<T>(site: &Site, open: impl AsyncFn(String) -> Option<T>) -> (T, u64) {
    for life in [2, 5, 15] {
        let expires = IdentityProvider::now() + life;
        if let Some(opened) = open(site.provider.token(json!({"exp": expires}))).await {
            return (opened, expires);
        }
    }
    panic!("no token was accepted");
}

async fn open_session(site: &Site, token: &str) -> String {
    let hello = json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}});
    let opened = rpc(&site.yard, "/mcp", token, "initialize", hello).send().await.expect(200);
    opened.header("mcp-session-id").unwrap().to_owned()
}

#[tokio::test]
async fn a_refreshed_token_continues_the_session_and_its_private_connection() {
    let mut site = Site::start_with(json!({}), json!({"isolation": "per_key"})).await;
    let session = open_session(&site, &site.provider.token(json!({}))).await;
    let in_session = async |site: &Site, user: &str| {
        let token = site.provider.token(json!({"sub": user}));
        let request = rpc(&site.yard, "/mcp", &token, "tools/call", json!({"name": "up-echo"}));
        request.header("mcp-session-id", &session).send().await.status
    };
    assert_eq!([in_session(&site, "ann").await, in_session(&site, "ann").await], [200; 2]);
    assert_eq!(in_session(&site, "bob").await, 403);
    call(&site.yard, &site.provider.token(json!({"sub": "bob"})), "up-echo").await.reply().text();
    let peers: Vec<_> = site.mock.requests("tools/call").iter().map(|call| call.peer).collect();
    assert!(matches!(peers[..], [first, second, of_bob] if first == second && first != of_bob), "{peers:?}");

    site.yard.restart().await;
    assert_eq!([in_session(&site, "bob").await, in_session(&site, "ann").await], [403, 200]);
}

#[tokio::test]
async fn streams_end_when_their_token_expires() {
    let site = Site::start(json!({})).await;
    let lasting = site.provider.token(json!({}));
    let session = open_session(&site, &lasting).await;
    let run =
        site.yard.http("POST", "/v1/runs").key(&lasting).json(json!({"driver": "external"})).send().await;
    let events = format!("/v1/runs/{}/events", run.expect(201).json()["run_id"].as_str().unwrap());
    let modern = site.yard.dial(Door::MODERN).key(&lasting).connect().await;
    let listen =
        modern.envelope("subscriptions/listen", json!({"notifications": {"toolsListChanged": true}}));
    let requests = [
        site.yard.http("GET", "/mcp").header("mcp-session-id", &session),
        site.yard.http("GET", "/sse"),
        site.yard.http("GET", &events),
        modern.post(listen),
    ];
    let watch = async |request: &Http| {
        let open = async |token: String| {
            Some(request.clone().key(&token).open().await).filter(|it| it.head.status != 401)
        };
        let (stream, expires) = with_short_token(&site, open).await;
        assert!(stream.head.is_event_stream(), "{:?}", stream.head);
        stream.finish().await;
        assert!(IdentityProvider::now() >= expires, "{request:?} ended early");
    };
    futures_util::future::join_all(requests.iter().map(watch)).await;
    let listing = rpc(&site.yard, "/mcp", &lasting, "tools/list", json!({}));
    listing.header("mcp-session-id", &session).send().await.expect(200);
}

#[tokio::test]
async fn a_subscription_outlasts_the_token_that_made_it() {
    let (provider, mock) = (IdentityProvider::start(), Mock::legacy());
    mock.resource("note://a", "text");
    let servers = json!({"up": mock.entry(Transport::Http)});
    let yard = serve(json!({"mcp_servers": servers, "jwt": granting(&provider, "up")})).await;
    let site = Site { yard, provider, mock };
    let lasting = site.provider.token(json!({}));
    let session = open_session(&site, &lasting).await;
    let subscribe = async |token: String| {
        let request = rpc(&site.yard, "/mcp", &token, "resources/subscribe", json!({"uri": "note://a"}));
        let answer = request.header("mcp-session-id", &session).send().await;
        (answer.status == 200 && answer.reply().get("result").is_some()).then_some(token)
    };
    let (first, _) = with_short_token(&site, subscribe).await;
    eventually("its expiry", async || (site.status(&first).await == 401).then_some(())).await;

    let mut stream =
        site.yard.http("GET", "/mcp").key(&lasting).header("mcp-session-id", &session).open().await;
    let announce = eventually("an update to arrive", async || {
        site.mock.announce_update("note://a").await;
        None::<()>
    });
    tokio::select! {
        message = stream.message() => assert_eq!(message.unwrap().method(), "notifications/resources/updated"),
        () = announce => {}
    }
}

#[tokio::test]
async fn a_change_of_the_settings_holds_in_open_streams() {
    let site = Site::start(json!({})).await;
    let token = site.provider.token(json!({}));
    let client = site.yard.dial(Door::SSE).key(&token).connect().await;
    assert_eq!(client.tool_names().await, ["up-echo", "up-push"]);
    site.reload(json!({"object_permission": {"mcp_servers": ["other"]}})).await;
    client.wait_for(1, "notifications/tools/list_changed").await;
    assert_eq!(client.tool_names().await, ["other-echo", "other-push"]);

    let stream = site.yard.http("GET", "/sse").key(&token).open().await;
    site.reload(json!({"audience": "renamed"})).await;
    stream.finish().await.expect(200);
    assert_eq!(site.status(&token).await, 401);
}

#[tokio::test]
async fn a_run_is_its_persons_and_lasts_no_longer_than_their_token() {
    let mut site = Site::start(json!({})).await;
    let expires = IdentityProvider::now() + 600;
    let start = site.yard.http("POST", "/v1/runs").key(&site.provider.token(json!({"exp": expires})));
    let run = start.json(json!({"driver": "external"})).send().await.expect(201).json();
    assert_eq!(run["expires_at"].as_f64(), Some(expires as f64));

    site.yard.restart().await;
    let token = run["token"].as_str().unwrap();
    call(&site.yard, token, "up-echo").await.reply().text();
    assert_eq!(call(&site.yard, token, "other-echo").await.reply().code(), -32602);
    let path = format!("/v1/runs/{}", run["run_id"].as_str().unwrap());
    for (user, status) in [("ann", 200), ("bob", 404)] {
        site.yard
            .http("GET", &path)
            .key(&site.provider.token(json!({"sub": user})))
            .send()
            .await
            .expect(status);
    }
}
