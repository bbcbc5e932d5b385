//! The signed statement of who is calling, checked as a server would check it.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use ring::digest::{SHA256, digest};
use ring::signature::{ED25519, UnparsedPublicKey};
use toolyard_testkit::{Door, Http, Mock, Transport, Value, Yard, json};

use crate::rest::column;
use crate::support::*;

const KEY: &str = "dev.toolyard/assertion";

fn checking(mock: &Mock) -> Value {
    mock.echo("echo").entry_with(Transport::Http, json!({"assertion": {"audience": "notes", "ttl": 30}}))
}

async fn published(yard: &Yard) -> Value {
    Http::get(yard.url("/.well-known/jwks.json")).send().await.expect(200).json()["keys"].clone()
}

fn last_token(mock: &Mock, method: &str) -> String {
    mock.requests(method).last().unwrap().meta(KEY).as_str().unwrap().to_owned()
}

/// The signing key's id, and the claims.
fn verify(token: &str, keys: &Value) -> (Value, Value) {
    let bytes = |part: &str| BASE64_URL_SAFE_NO_PAD.decode(part).unwrap();
    let (signed, signature) = token.rsplit_once('.').unwrap();
    let (header, claims) = signed.split_once('.').unwrap();
    let [header, claims] =
        [header, claims].map(|part| serde_json::from_slice::<Value>(&bytes(part)).unwrap());
    let key =
        keys.as_array().unwrap().iter().find(|key| key["kid"] == header["kid"]).expect("a published key");
    let key = UnparsedPublicKey::new(&ED25519, bytes(key["x"].as_str().unwrap()));
    key.verify(signed.as_bytes(), &bytes(signature)).unwrap();
    (header["kid"].clone(), claims)
}

fn sha256(text: &str) -> String {
    digest(&SHA256, text.as_bytes()).as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

#[tokio::test]
async fn each_call_says_who_makes_it_and_with_what() {
    const SENT: &str = r#"{"\uff5a":[1.10,1e3,-0.0,1e21,15e-8,12345678901234567890123], "😀":"\u00e9\/\n","a":{"y":null,"x":true}}"#;
    const COVERED: &str =
        r#"{"a":{"x":true,"y":null},"😀":"é/\n","ｚ":[1.1,1000,0,1e+21,1.5e-7,12345678901234567890123]}"#;
    for route in Route::four(Transport::Http) {
        let mock = route.mock();
        let mut config = one_server(checking(mock.resource("note://1", "one")));
        config["keys"]["ann"]["user_id"] = "u1".into();
        config["public_url"] = "https://mcp.example.com".into();
        let yard = serve(config).await;
        let (keys, ann) =
            (published(&yard).await, yard.dial_at("/servers/up/mcp", route.door).key(ANN).connect().await);
        assert_eq!(ann.call_raw("echo", SENT).await.text(), SENT);
        let (_, claims) = verify(&last_token(&mock, "tools/call"), &keys);
        let expected = json!({
            "iss": "https://mcp.example.com", "aud": "notes", "tenant": "default", "key": sha256(ANN), "user": "u1",
            "run": null, "method": "tools/call", "tool": "echo", "arguments_sha256": sha256(COVERED),
            "exp": claims["iat"].as_u64().unwrap() + 30,
        });
        expected
            .as_object()
            .unwrap()
            .iter()
            .for_each(|(name, value)| assert_eq!(&claims[name], value, "{name}"));

        ann.request("resources/read", json!({"uri": "note://1"})).await.result();
        let (_, read) = verify(&last_token(&mock, "resources/read"), &keys);
        assert_eq!((&read["uri"], &read["tool"]), (&json!("note://1"), &Value::Null));
        assert_ne!(read["jti"], claims["jti"]);
    }
}

#[tokio::test]
async fn a_caller_cannot_supply_one() {
    let (mock, plain) = (Mock::legacy(), Mock::legacy());
    let servers = json!({"up": checking(&mock), "plain": plain.echo("echo").entry(Transport::Http)});
    let yard = serve(json!({"mcp_servers": servers})).await;
    let client = yard.client(Door::LEGACY).await;
    for name in ["up-echo", "plain-echo"] {
        client.request("tools/call", json!({"name": name, "_meta": {KEY: "forged"}})).await.text();
    }
    assert_lacks(mock.requests("tools/call")[0].raw(), "forged");
    verify(&last_token(&mock, "tools/call"), &published(&yard).await);
    assert_lacks(plain.requests("tools/call")[0].raw(), KEY);
    yard.post("/v1/runs", json!({"driver": "external", "mcp_meta": {KEY: "forged"}})).await.expect(400);
}

#[tokio::test]
async fn a_rotation_breaks_neither_live_assertions_nor_cached_keys_and_outlasts_a_restart() {
    let mock = Mock::legacy();
    let mut yard = serve_one(checking(&mock)).await;
    let sign = async |yard: &Yard| {
        yard.client(Door::LEGACY).await.call("up-echo", json!({})).await.text();
        last_token(&mock, "tools/call")
    };
    yard.http("POST", "/v1/assertions/rotate").key(ANN).send().await.expect(403);
    for _ in 0..2 {
        let (cached, old) = (published(&yard).await, sign(&yard).await);
        let rotated = yard.post("/v1/assertions/rotate", json!({})).await.expect(200).json();
        assert_eq!(verify(&sign(&yard).await, &cached).0, rotated["kid"]);
        yard.restart().await;
        let keys = published(&yard).await;
        assert_eq!(verify(&sign(&yard).await, &keys).0, rotated["kid"]);
        assert_ne!(verify(&old, &keys).0, rotated["kid"]);
    }
    assert_eq!(column(&published(&yard).await, "d"), json!([null, null, null, null]));
}
