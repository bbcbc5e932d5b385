//! The HTTP endpoint itself: paths, keys, origins, sessions and headers.

use toolyard_testkit::{Door, Era, Http, List, Mock, Revision, Transport, Value, Yard, json, meta};

use crate::support::*;

fn initialize(version: &str) -> Value {
    let params =
        json!({"protocolVersion": version, "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}});
    json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": params})
}

fn hello(yard: &Yard, path: &str) -> Http {
    Http::post(yard.url(path), initialize("2025-11-25")).key(&yard.master_key())
}

async fn echo_gateway() -> (Mock, Yard) {
    let mock = Mock::legacy();
    let yard = serve_one(mock.echo("echo").entry(Transport::Http)).await;
    (mock, yard)
}

#[tokio::test]
async fn a_path_offers_every_server_one_server_or_one_server_as_itself() {
    let (notes, wiki) = (Mock::legacy(), Mock::modern());
    notes
        .set(|options| options.instructions = Some("Take notes.".into()))
        .fixed("find", "note")
        .prompt("help", "?");
    wiki.fixed("find", "page");
    let servers = json!({"notes": notes.entry(Transport::Stdio), "wiki": wiki.entry(Transport::Http)});
    let yard = serve(json!({"mcp_servers": servers})).await;
    for door in ERAS.map(Door::of) {
        assert_eq!(yard.client(door).await.tool_names().await, ["notes-find", "wiki-find"]);
        for path in ["/notes/mcp", "/mcp/notes"] {
            let one = yard.dial_at(path, door).connect().await;
            assert_eq!(one.tool_names().await, ["notes-find"]);
            assert_eq!(one.call("notes-find", json!({})).await.text(), "note");
            assert_eq!(one.call("wiki-find", json!({})).await.code(), -32602);
        }
        for names in ["wiki", "wiki,café"] {
            let narrowed = yard.dial(door).header("x-mcp-servers", names).connect().await;
            assert_eq!(narrowed.tool_names().await, ["wiki-find"]);
        }

        let itself = yard.dial_at("/servers/notes/mcp", door).connect().await;
        assert_eq!(itself.greeting()["instructions"], "Take notes.");
        assert_eq!(itself.tool_names().await, ["find"]);
        assert_eq!(itself.names(List::Prompts).await, ["help"]);
        assert_eq!(itself.call("find", json!({})).await.text(), "note");
    }
    assert!(wiki.requests("tools/call").is_empty());
    for path in ["/nobody/mcp", "/servers/nobody/mcp"] {
        hello(&yard, path).send().await.expect(404);
    }
    assert_eq!(yard.dial_at("/sse", Door::SSE).connect().await.tool_names().await.len(), 2);
}

#[tokio::test]
async fn a_trailing_slash_changes_nothing_and_a_key_is_always_needed() {
    let (_mock, yard) = echo_gateway().await;
    let mut challenges = Vec::new();
    for path in ["/mcp", "/mcp/", "/up/mcp", "/up/mcp/", "/servers/up/mcp", "/servers/up/mcp/"] {
        hello(&yard, path).send().await.expect(200).reply().result();
        hello(&yard, path).without("authorization").header("x-litellm-api-key", ANN).send().await.expect(200);
        hello(&yard, path).key("sk-unknown-0123456789").send().await.expect(401);
        let refusal = hello(&yard, path).without("authorization").send().await.expect(401);
        challenges.push(refusal.header("www-authenticate").unwrap().to_owned());
    }
    assert!(
        challenges.chunks(2).all(|pair| pair[0] == pair[1] && pair[0].starts_with("Bearer")),
        "{challenges:?}"
    );
    Http::get(yard.url("/mcp/sse")).send().await.expect(401);
}

#[tokio::test]
async fn foreign_origins_and_hosts_are_refused_before_keys_are_looked_at() {
    let (_mock, yard) = echo_gateway().await;
    let port = yard.url("").rsplit(':').next().unwrap().to_owned();
    for (header, value, status) in [
        ("origin", yard.url(""), 200),
        ("origin", "https://elsewhere.example".into(), 403),
        ("origin", "null".into(), 403),
        ("origin", format!("http://localhost.elsewhere.example:{port}"), 403),
        ("host", format!("localhost:{port}"), 200),
        ("host", format!("[::1]:{port}"), 200),
        ("host", format!("elsewhere.example:{port}"), 403),
        ("host", format!("127.0.0.1.elsewhere.example:{port}"), 403),
    ] {
        println!("trying {header}: {value}");
        hello(&yard, "/mcp").header(header, &value).send().await.expect(status);
        if status == 403 {
            hello(&yard, "/mcp").without("authorization").header(header, &value).send().await.expect(403);
            yard.http("GET", "/mcp/sse").header(header, &value).send().await.expect(403);
        }
    }
}

#[tokio::test]
async fn configured_origins_get_cors_and_configured_hosts_pass() {
    let app = "https://app.example";
    let yard = serve(json!({"allowed_origins": [app], "public_url": "https://mcp.example"})).await;
    let preflight = |origin| {
        Http::new("OPTIONS", yard.url("/mcp"))
            .header("origin", origin)
            .header("access-control-request-method", "POST")
            .header("access-control-request-headers", "authorization,content-type,mcp-param-region")
    };
    let allowed = preflight(app).send().await;
    assert!([200, 204].contains(&allowed.status), "{allowed:?}");
    assert_eq!(allowed.header("access-control-allow-origin"), Some(app));
    assert_contains(allowed.header("access-control-allow-methods").unwrap(), "DELETE");
    for header in ["authorization", "mcp-param-region"] {
        assert_contains(allowed.header("access-control-allow-headers").unwrap().to_lowercase(), header);
    }
    let refused = preflight("https://elsewhere.example").send().await.expect(403);
    assert_eq!(refused.header("access-control-allow-origin"), None);

    let response = hello(&yard, "/mcp").header("origin", app).send().await.expect(200);
    assert_eq!(response.header("access-control-allow-origin"), Some(app));
    assert_contains(
        response.header("access-control-expose-headers").unwrap().to_lowercase(),
        "mcp-session-id",
    );
    assert_contains(response.header("vary").unwrap().to_lowercase(), "origin");
    let unauthorized = hello(&yard, "/mcp").header("origin", app).without("authorization").send().await;
    assert_eq!(unauthorized.expect(401).header("access-control-allow-origin"), Some(app));
    hello(&yard, "/mcp").header("host", "mcp.example").send().await.expect(200);
}

#[tokio::test]
async fn a_reply_takes_a_form_that_the_client_accepts() {
    let mock = Mock::legacy();
    mock.tool("chatty", |call| async move {
        call.progress(1, "working");
        "done"
    });
    let yard = serve_one(mock.entry(Transport::Http)).await;
    for era in ERAS {
        let client = yard.client(Door::of(era)).await;
        for (accept, stream) in [
            (None, None),
            (Some("*/*"), None),
            (Some("application/json"), Some(false)),
            (Some("text/event-stream"), Some(true)),
        ] {
            for (method, params) in [
                ("tools/list", json!({})),
                ("tools/call", json!({"name": "up-chatty", "_meta": {"progressToken": 1}})),
            ] {
                let request = client.post(client.envelope(method, params)).without("accept");
                let response = accept
                    .iter()
                    .fold(request, |it, accept| it.header("accept", accept))
                    .send()
                    .await
                    .expect(200);
                response.reply().result();
                assert!(
                    stream.is_none_or(|stream| stream == response.is_event_stream()),
                    "{accept:?}: {response:?}"
                );
                if response.is_event_stream() {
                    assert_eq!(response.header("x-accel-buffering"), Some("no"));
                }
            }
        }
    }
}

#[tokio::test]
async fn the_handshake_names_a_legacy_revision_and_the_version_header_is_optional() {
    let (_mock, yard) = echo_gateway().await;
    for asked in ["2026-07-28", "2099-01-01", "1.0"] {
        let reply = hello(&yard, "/mcp").json(initialize(asked)).send().await.expect(200).reply();
        assert_eq!(reply.result()["protocolVersion"], "2025-11-25");
        assert_eq!(reply.result()["capabilities"]["tools"]["listChanged"], true);
    }
    let client = yard.client(Door::LEGACY).await;
    let list = || client.post(client.envelope("tools/list", json!({})));
    list().without("mcp-protocol-version").send().await.expect(200).reply().result();
    list().header("mcp-protocol-version", "1999-01-01").send().await.expect(400);
    let unknown = client.post(client.envelope("no/such", json!({}))).send().await;
    assert_eq!(unknown.expect(200).reply().code(), -32601);
}

#[tokio::test]
async fn a_session_belongs_to_its_key_survives_a_restart_and_ends_for_good() {
    let (_mock, mut yard) = echo_gateway().await;
    let kept = yard.dial(Door::LEGACY).key(ANN).connect().await.session_id().unwrap();
    let ended = yard.dial(Door::LEGACY).key(ANN).connect().await;
    let ended_id = ended.session_id().unwrap();
    assert!(kept != ended_id && kept.bytes().all(|byte| byte.is_ascii_graphic()));
    ended.close().await;

    for restarted in [false, true] {
        if restarted {
            yard.restart().await;
        }
        let call = json!({"jsonrpc": "2.0", "id": 9, "method": "tools/call", "params": {"name": "up-echo"}});
        for (key, session, status) in
            [(BOB, &*kept, 403), (ANN, &ended_id, 404), (ANN, "invented", 404), (ANN, &kept, 200)]
        {
            println!("trying {key} expecting {status}, restarted: {restarted}");
            let post = Http::post(yard.url("/mcp"), &call).key(key).header("mcp-session-id", session);
            post.send().await.expect(status);
            for verb in ["GET", "DELETE"].into_iter().filter(|_| status != 200) {
                let request = yard.http(verb, "/mcp").key(key).header("accept", "text/event-stream");
                request.header("mcp-session-id", session).send().await.expect(status);
            }
        }
    }
}

#[tokio::test]
async fn an_old_sse_session_belongs_to_its_key() {
    let (mock, yard) = echo_gateway().await;
    let client = yard.dial(Door::SSE).key(ANN).connect().await;
    let call = || client.post(client.envelope("tools/call", json!({"name": "up-echo"})));
    call().key(BOB).send().await.expect(403);
    call().without("authorization").send().await.expect(401);
    assert!(mock.requests("tools/call").is_empty());
}

#[tokio::test]
async fn lone_legacy_requests_are_served_without_a_handshake() {
    let (_mock, yard) = echo_gateway().await;
    let client = yard.dial(Door::Http(Revision::V2025_03_26)).open().await;
    assert_eq!(client.call("up-echo", json!({"a": 1})).await.text(), r#"{"a":1}"#);
    assert_eq!(client.tool_names().await, ["up-echo"]);
    for verb in ["GET", "DELETE"] {
        client.http(verb).header("accept", "text/event-stream").send().await.expect(405);
    }
}

#[tokio::test]
async fn a_modern_request_stands_alone_and_is_checked_in_the_specified_order() {
    let (mock, yard) = echo_gateway().await;
    let client = yard.client(Door::of(Era::Modern)).await;
    assert!(client.greeting()["supportedVersions"].as_array().unwrap().contains(&json!("2026-07-28")));
    let call = |change: &dyn Fn(&mut serde_json::Map<String, Value>)| {
        let mut request = client.envelope("tools/call", json!({"name": "up-echo"}));
        change(request["params"]["_meta"].as_object_mut().unwrap());
        client.post(request)
    };
    let future =
        |hop: &mut serde_json::Map<_, _>| drop(hop.insert(meta::VERSION.into(), "2099-01-01".into()));
    for (request, code) in [
        (call(&|_| {}).without("mcp-protocol-version"), -32020),
        (call(&future).header("mcp-protocol-version", "2026-07-28"), -32020),
        (call(&future), -32022),
        (call(&|hop| drop(hop.remove(meta::VERSION))), -32602),
        (call(&|hop| drop(hop.remove(meta::CAPABILITIES))), -32602),
    ] {
        let reply = request.send().await.expect(400).reply();
        assert_eq!(reply.code(), code, "{reply:?}");
        if code == -32022 {
            assert_eq!(reply.error()["data"]["requested"], "2099-01-01");
            assert_contains(&reply.error()["data"]["supported"], "2026-07-28");
        }
    }
    for method in
        ["initialize", "ping", "logging/setLevel", "resources/subscribe", "resources/unsubscribe", "no/such"]
    {
        let reply = client.post(client.envelope(method, json!({}))).send().await.expect(404).reply();
        assert_eq!(reply.code(), -32601, "{method}");
    }
    assert!(mock.requests("tools/call").is_empty());

    let anonymous = call(&|hop| drop(hop.remove(meta::CLIENT_INFO)));
    let response =
        anonymous.header("mcp-session-id", "stale").header("last-event-id", "7").send().await.expect(200);
    assert_eq!(response.reply().text(), "{}");
    assert_eq!(response.header("mcp-session-id"), None);
}
