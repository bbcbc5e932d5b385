//! What one tenant's keys, sessions, cursors and request state are worth in another.

use super::*;
use crate::support::{ERAS, add_asking_tool, ask_form, assert_lacks, every_capability, filled_in, retry};

async fn serve_pair(mock: &Mock, top: Value) -> Yard {
    let server = entry(mock, Transport::Http);
    Plan { top, ..Plan::pair(Source::Declared, server.clone(), server) }.serve().await
}

/// The ways to act in tenant `b`: its admin's key, and the master key under its prefix.
fn ways_into_b(yard: &Yard) -> [(String, &'static str); 2] {
    [(admin_key("b"), ""), (yard.master_key(), "/p/b")]
}

#[tokio::test]
async fn a_prefix_takes_its_own_tenants_keys_and_the_master_key_through_every_door() {
    let mock = github();
    let yard = serve_pair(&mock, json!({})).await;
    for (path, door, tool) in [
        ("/mcp", Door::LEGACY, "github-who"),
        ("/mcp", Door::MODERN, "github-who"),
        ("/github/mcp", Door::LEGACY, "github-who"),
        ("/servers/github/mcp", Door::MODERN, "who"),
        ("/mcp/sse", Door::SSE, "github-who"),
        ("/servers/github/sse", Door::SSE, "who"),
    ] {
        for (tenant, key) in [("a", admin_key("a")), ("b", yard.master_key())] {
            let client = yard.dial_at(&format!("/p/{tenant}{path}"), door).key(&key).connect().await;
            assert_eq!(Who::of(&client.call(tool, json!({})).await.text()).token, token(tenant), "{path}");
        }
    }
    let call = json!({"server_id": "github", "name": "who", "arguments": {}});
    let called = yard.post("/p/b/mcp-rest/tools/call", call).await.expect(200).json();
    assert_eq!(Who::of(called["content"][0]["text"].as_str().unwrap()).token, token("b"));
    assert!(yard.client(Door::LEGACY).await.tool_names().await.is_empty());

    let calls = mock.requests("tools/call").len();
    for (verb, path) in [
        ("POST", "/mcp"),
        ("GET", "/mcp/sse"),
        ("POST", "/servers/github/mcp"),
        ("POST", "/mcp-rest/tools/call"),
        ("GET", "/v1/audit"),
        ("POST", "/v1/reload"),
    ] {
        let mut refusals = Vec::new();
        for tenant in ["b", "default", "nope", "A", "%61"] {
            let request = admin(&yard, "a").http(verb, &format!("/p/{tenant}{path}"));
            refusals.push(request.send().await.expect(401).body);
        }
        refusals.dedup();
        assert_eq!(refusals.len(), 1, "a refusal tells whether a tenant exists: {refusals:?}");
        yard.http(verb, &format!("/p/nope{path}")).send().await.expect(404);
    }
    assert_eq!(mock.requests("tools/call").len(), calls);
}

#[tokio::test]
async fn a_session_is_unknown_in_another_tenant_even_after_a_restart() {
    let mock = github();
    let mut yard = serve_pair(&mock, json!({})).await;
    let session = yard.dial_at("/p/a/mcp", Door::LEGACY).connect().await.session_id().unwrap();
    let call = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "github-who"}});
    for _ in ["live", "revived"] {
        let post = |prefix: &str| Http::post(yard.url(&format!("{prefix}/mcp")), &call);
        for (key, prefix) in ways_into_b(&yard) {
            let path = format!("{prefix}/mcp");
            let listen = yard.http("GET", &path).header("accept", "text/event-stream");
            for request in [post(prefix), listen, yard.http("DELETE", &path)] {
                request.key(&key).header("mcp-session-id", &session).send().await.expect(404);
            }
        }
        let own = post("/p/a").key(&yard.master_key()).header("mcp-session-id", &session).send().await;
        assert_eq!(Who::of(&own.reply().text()).token, token("a"));
        yard.restart().await;
    }
    assert_eq!(mock.requests("tools/call").len(), 2);
}

#[tokio::test]
async fn an_old_sse_stream_takes_no_message_through_another_tenant() {
    let mock = github();
    let yard = serve_pair(&mock, json!({})).await;
    let mut stream = yard.http("GET", "/p/a/mcp/sse").header("accept", "text/event-stream").open().await;
    let endpoint = String::from_utf8_lossy(&stream.event().await.unwrap().data).into_owned();
    let path = endpoint.strip_prefix("/p/a").unwrap();
    let ping = |id| json!({"jsonrpc": "2.0", "id": id, "method": "ping"});
    for (key, prefix) in ways_into_b(&yard) {
        Http::post(yard.url(&format!("{prefix}{path}")), ping(1)).key(&key).send().await.expect(404);
    }
    yard.post(&endpoint, ping(2)).await.expect(202);
    assert_eq!(stream.message().await.unwrap().id(), 2);
}

#[tokio::test]
async fn a_listings_cursor_is_refused_in_another_tenant() {
    let mock = github();
    let yard = serve_pair(mock.echo("echo"), json!({"limits": {"page_size": 1}})).await;
    for door in [Door::LEGACY, Door::MODERN] {
        let own = yard.dial_at("/p/a/mcp", door).connect().await;
        let next = json!({"cursor": own.request("tools/list", json!({})).await.result()["nextCursor"]});
        for (key, prefix) in ways_into_b(&yard) {
            let other = yard.dial_at(&format!("{prefix}/mcp"), door).key(&key).connect().await;
            assert_eq!(other.request("tools/list", next.clone()).await.code(), -32602);
        }
        assert_eq!(own.request("tools/list", next).await.result()["tools"].as_array().unwrap().len(), 1);
    }
}

#[tokio::test]
async fn an_audit_cursor_or_id_finds_no_record_of_another_tenant() {
    let mock = github();
    let yard = serve_pair(mock.echo("echo"), json!({})).await;
    for tenant in ["a", "b", "a", "b", "a", "b"] {
        let client = admin(&yard, tenant).client(Door::LEGACY).await;
        client.call("github-echo", json!({"note": format!("diary of {tenant}")})).await.text();
    }
    let (a, b) = (admin(&yard, "a"), admin(&yard, "b"));
    let page = a.get("/v1/audit?limit=1").await;
    let (cursor, id) = (page["next_cursor"].as_str().unwrap(), page["data"][0]["id"].as_str().unwrap());
    for path in [
        format!("/v1/audit?cursor={cursor}"),
        format!("/v1/audit?id={id}"),
        format!("/spend/logs?request_id={id}"),
    ] {
        assert!(a.get(&path).await.to_string().contains("diary of a"), "{path}");
        assert_lacks(b.http("GET", &path).send().await.body, "diary of a");
        assert_lacks(yard.get(&path).await.body, "diary");
    }
    assert_eq!(b.get("/v1/audit").await["data"].as_array().unwrap().len(), 3);
}

#[tokio::test]
async fn request_state_resumes_no_call_in_another_tenant() {
    for era in ERAS {
        let mock = Mock::of(era);
        let yard = serve_pair(add_asking_tool(&mock), json!({})).await;
        let dial = |prefix: &str| {
            yard.dial_at(&format!("{prefix}/mcp"), Door::MODERN).capabilities(every_capability())
        };
        let own = dial("/p/a").connect().await;
        let call = json!({"name": "github-ask", "arguments": ask_form("Go on?")});
        let asked = own.request("tools/call", call.clone()).await;
        for (key, prefix) in ways_into_b(&yard) {
            let other = dial(prefix).key(&key).connect().await;
            assert_eq!(
                other.request("tools/call", retry(&call, &asked, &filled_in("b"))).await.code(),
                -32602
            );
        }
        assert_eq!(mock.requests("tools/call").len(), 1);
        let answer = filled_in("a");
        assert_eq!(own.request("tools/call", retry(&call, &asked, &answer)).await.text(), answer.to_string());
    }
}
