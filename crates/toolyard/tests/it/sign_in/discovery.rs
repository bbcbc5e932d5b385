//! What a client that has only our URL is told.

use super::*;

const METADATA: &str = "/.well-known/oauth-protected-resource";

async fn knock(yard: &Yard, path: &str) -> HttpResponse {
    Http::get(yard.url(path)).send().await
}

#[tokio::test]
async fn each_endpoint_points_to_its_own_metadata() {
    let site = Site::start(json!({"scopes": ["api://yard/tools"], "required_scopes": ["tools"]})).await;
    for path in ["/mcp", "/mcp/", "/sse", "/up/mcp", "/nowhere/mcp", "/servers/up/mcp", "/p/default/mcp"] {
        let url = site.yard.url(&format!("{METADATA}{path}"));
        let expected =
            format!(r#"Bearer realm="toolyard", resource_metadata="{url}", scope="api://yard/tools""#);
        assert_eq!(knock(&site.yard, path).await.expect(401).header("www-authenticate"), Some(&*expected));
        let metadata = Http::get(url).send().await.expect(200).json();
        assert_eq!(metadata["resource"], site.yard.url(path));
        assert_eq!(metadata["authorization_servers"], json!([site.provider.issuer()]));
        assert_eq!(metadata["scopes_supported"], json!(["api://yard/tools"]));
    }
    assert_eq!(knock(&site.yard, METADATA).await.json()["resource"], site.yard.url(""));
    knock(&site.yard, &format!("{METADATA}/key/list")).await.expect(404);

    for (claims, status, error) in [
        (json!({"scope": "toolsmith"}), 403, "insufficient_scope"),
        (json!({"exp": 1}), 401, "invalid_token"),
    ] {
        let refused = list(&site.yard, "/mcp", &site.provider.token(claims)).await.expect(status);
        let challenge = refused.header("www-authenticate").unwrap();
        for part in [&format!("error=\"{error}\""), "resource_metadata=", "scope=\"api://yard/tools\""] {
            assert_contains(challenge, part);
        }
    }
}

#[tokio::test]
async fn urls_come_from_the_configuration() {
    let provider = IdentityProvider::start();
    let yard = serve(json!({"jwt": provider.settings(), "public_url": "https://mcp.example/yard"})).await;
    for path in ["/mcp", "/yard/mcp"] {
        let metadata = knock(&yard, &format!("{METADATA}{path}")).await.expect(200).json();
        assert_eq!(metadata["resource"], "https://mcp.example/yard/mcp");
    }
    let yard = serve(json!({"jwt": provider.settings(), "allowed_hosts": ["*"]})).await;
    let from_elsewhere = |path: &str| Http::get(yard.url(path)).header("host", "other.example").send();
    assert_lacks(format!("{:?}", from_elsewhere("/mcp").await.expect(401)), "other.example");
    assert_contains(from_elsewhere(METADATA).await.expect(404).body, "public_url");
}

#[tokio::test]
async fn a_tenant_without_sign_in_looks_like_none_at_all() {
    let provider = IdentityProvider::start();
    let yard = serve(json!({"tenants": {"open": {"jwt": provider.settings()}, "quiet": {}}})).await;
    knock(&yard, &format!("{METADATA}/p/open/mcp")).await.expect(200);
    let seen = async |tenant: &str| {
        let path = format!("/p/{tenant}/mcp");
        let answers = [
            knock(&yard, &path).await.expect(401),
            knock(&yard, &format!("{METADATA}{path}")).await.expect(404),
            list(&yard, &path, &provider.token(json!({}))).await.expect(401),
        ];
        answers.map(|answer| (answer.header("www-authenticate").map(String::from), answer.body))
    };
    assert_eq!(seen("quiet").await, seen("absent").await);
}
