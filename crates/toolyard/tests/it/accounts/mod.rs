//! OAuth towards servers, and each user's own credentials.

mod commands;
mod issuers;
mod other_types;
mod refreshing;
mod signing_in;
mod values;

use toolyard_testkit::{Authority, Door, Http, HttpResponse, MASTER_KEY, Mock, Transport, Value, Yard, json};

use crate::support::{ANN, BOB, assert_contains, assert_lacks, serve};

const LOOPBACK: &str = "http://127.0.0.1:9/callback";

/// A server behind an authority. Its tool `who` gives the `Authorization` that it got.
fn protected(mock: Mock) -> (Mock, Authority) {
    let authority = Authority::start();
    authority.protect(mock.echo("write"));
    (telling(mock), authority)
}

fn telling(mock: Mock) -> Mock {
    mock.tool("who", |call| async move { call.header("authorization").unwrap_or("nobody").to_owned() });
    mock
}

/// The server `up`, and a key each for the users `ann` and `bob`.
fn config(entry: Value) -> Value {
    let key = |key, user| json!({"key": key, "user_id": user, "object_permission": {"mcp_servers": ["up"]}});
    json!({"mcp_servers": {"up": entry}, "keys": {"ann": key(ANN, "ann"), "bob": key(BOB, "bob")}})
}

fn per_user(mock: &Mock) -> Value {
    json!({"url": mock.url(), "auth_type": "oauth2", "oauth2_flow": "authorization_code"})
}

fn post(yard: &Yard, key: &str, path: &str, body: Value) -> Http {
    yard.http("POST", path).key(key).json(body)
}

async fn begin(yard: &Yard, key: &str) -> HttpResponse {
    post(yard, key, "/v1/accounts/up/login", json!({"redirect_uri": LOOPBACK})).send().await
}

/// The address that `person`'s browser ends up at, in a sign-in that `key` began.
async fn approved(yard: &Yard, authority: &Authority, key: &str, person: &str) -> String {
    authority.approve(begin(yard, key).await.expect(200).json()["url"].as_str().unwrap(), person).await
}

async fn finish(yard: &Yard, key: &str, callback: &str) -> HttpResponse {
    post(yard, key, "/v1/accounts", json!({"callback": callback})).send().await
}

async fn connect(yard: &Yard, authority: &Authority, key: &str, person: &str) -> Value {
    finish(yard, key, &approved(yard, authority, key, person).await).await.expect(200).json()
}

fn call(yard: &Yard, key: &str, tool: &str) -> Http {
    post(yard, key, "/mcp-rest/tools/call", json!({"server_id": "up", "name": tool, "arguments": {}}))
}

async fn said(call: Http) -> String {
    call.send().await.expect(200).json()["content"][0]["text"].as_str().unwrap().to_owned()
}

async fn who(yard: &Yard, key: &str) -> String {
    said(call(yard, key, "who")).await
}

async fn state(yard: &Yard, key: &str) -> Value {
    yard.http("GET", "/v1/accounts/up").key(key).send().await.expect(200).json()["state"].clone()
}

/// Every token of the authority, and every value that these tests store, has this in it.
async fn assert_no_secret_shows(yard: &Yard) {
    for path in ["/v1/audit", "/v1/status", "/v1/accounts?all=true", "/v1/mcp/server"] {
        assert_lacks(yard.get(path).await.expect(200).body, "hush");
    }
    assert_lacks(yard.logs(), "hush");
    let files =
        yard.data_dir().read_dir().unwrap().filter_map(|entry| std::fs::read(entry.unwrap().path()).ok());
    let stored: String = files.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).collect();
    assert!(stored.contains("connected_at") && !stored.contains("-hush"));
}
