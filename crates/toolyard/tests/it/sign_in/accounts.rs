//! People connect their own accounts in the console.

use toolyard_testkit::{Authority, MASTER_KEY};

use super::browser::Browser;
use super::console::console;
use super::*;

async fn protected(entry: Value) -> (Site, Authority) {
    let (provider, mock, authority) = (IdentityProvider::start(), Mock::legacy(), Authority::start());
    authority.protect(mock.echo("echo"));
    let jwt = merged(granting(&provider, "up"), json!({"console": console()}));
    let servers = json!({"up": merged(json!({"url": mock.url()}), entry)});
    let yard = serve(json!({"tenants": {"acme": {"mcp_servers": servers, "jwt": jwt}}})).await;
    (Site { yard, provider, mock }, authority)
}

/// The `Authorization` with which `user`'s call reaches the server, or else the link that they are given.
async fn call_as(site: &Site, user: &str) -> Result<String, String> {
    let reply = call(&site.yard, &site.provider.token(json!({"sub": user})), "up-echo").await.reply();
    let sent = || site.mock.requests("tools/call").pop().unwrap().header("authorization").unwrap().to_owned();
    match reply.raw().split([' ', '"']).find(|word| word.contains("/ui/connect?")) {
        Some(link) => Err(link.to_owned()),
        None => Ok((reply.text(), sent()).1),
    }
}

/// Presses Connect, and gives the address that the authority sends the browser back to.
async fn approved(
    browser: &mut Browser,
    authority: &Authority,
    person: &str,
    more: &[(&str, &str)],
) -> String {
    browser.submit("account-connect", &[&[("server", "up")], more].concat()).await.expect(200);
    authority.approve(&browser.find(r#"class="button" href=""#).unwrap(), person).await
}

#[tokio::test]
async fn a_link_connects_its_own_person_and_nobody_else() {
    let (site, authority) =
        protected(json!({"auth_type": "oauth2", "oauth2_flow": "authorization_code"})).await;
    let link = call_as(&site, "ann").await.unwrap_err();
    let (mut ann, mut bob) = (Browser::new(&site.yard), Browser::new(&site.yard));
    bob.sign_in(&link, &site.provider, json!({"sub": "bob", "groups": ["platform"]})).await.expect(403);
    ann.sign_in(&link, &site.provider, json!({})).await.expect(200);

    bob.open(&approved(&mut ann, &authority, "bob", &[]).await).await.expect(403);
    assert!(call_as(&site, "ann").await.is_err() && site.mock.requests("tools/call").is_empty());

    ann.open(&link).await.expect(200);
    let back = approved(&mut ann, &authority, "ann", &[]).await;
    let page = ann.open(&back).await.expect(200).body;
    assert_contains(&page, "is connected");
    let token = call_as(&site, "ann").await.unwrap();
    assert_contains(&token, "ann");
    assert_lacks(page, token.trim_start_matches("Bearer "));
    assert!(call_as(&site, "bob").await.is_err());

    assert_contains(bob.open("accounts").await.body, "user:ann");
    ann.submit("account-disconnect", &[("server", "up"), ("owner", "user:bob")]).await.expect(403);
    ann.submit("account-disconnect", &[("server", "up")]).await.expect(200);
    assert!(call_as(&site, "ann").await.is_err());
}

#[tokio::test]
async fn only_an_admin_connects_the_account_that_everybody_shares() {
    let (site, authority) = protected(json!({"auth": "oauth"})).await;
    let (mut ann, mut bob) = (Browser::new(&site.yard), Browser::new(&site.yard));
    bob.sign_in("accounts?tenant=acme", &site.provider, json!({"sub": "bob"})).await.expect(200);
    bob.submit("account-connect", &[("server", "up"), ("for_tenant", "1")]).await.expect(403);
    let page =
        ann.sign_in("connect?server=up&tenant=acme", &site.provider, json!({"groups": ["platform"]})).await;
    assert_contains(page.body, "Connect for everybody");
    let back = approved(&mut ann, &authority, "robot", &[("for_tenant", "1")]).await;
    ann.open(&back).await.expect(200);
    assert_contains(call_as(&site, "bob").await.unwrap(), "robot");
    assert_contains(bob.open("accounts").await.body, "You use the tenant");
}

#[tokio::test]
async fn a_key_that_only_calls_tools_pastes_its_own_values_and_touches_no_others() {
    let mock = Mock::legacy();
    mock.echo("echo");
    let variables = json!([{"name": "SEAT", "scope": "user", "description": "<b>planted</b>"}]);
    let servers = json!({
        "keyed": {"url": mock.url(), "auth_type": "bearer_token", "is_byok": true},
        "seated": {"url": mock.url(), "env_vars": variables, "static_headers": {"x-seat": "${SEAT}"}},
    });
    let key = json!({"key": ANN, "user_id": "ann", "role": "proxy_admin", "allowed_routes": ["mcp_inference_routes"]});
    let yard = serve(json!({"mcp_servers": servers, "keys": {"ann": key}})).await;
    let mut browser = Browser::new(&yard);
    let page = browser.submit("sign-in", &[("key", ANN), ("next", "accounts")]).await.expect(200);
    assert_lacks(page.body, "<b>planted");
    browser.submit("account-key", &[("server", "keyed"), ("key", "two\nlines")]).await.expect(400);
    browser.submit("account-key", &[("server", "keyed"), ("key", "hush-key")]).await.expect(200);
    let seat = [("server", "seated"), ("name", "SEAT"), ("value", "hush-seat")];
    assert_lacks(browser.submit("account-variables", &seat).await.expect(200).body, "hush");
    for tool in ["keyed-echo", "seated-echo"] {
        call(&yard, ANN, tool).await.reply().text();
    }
    let calls = mock.requests("tools/call");
    assert_eq!(
        [calls[0].header("authorization"), calls[1].header("x-seat")],
        [Some("Bearer hush-key"), Some("hush-seat")]
    );
    browser.submit("account-disconnect", &[("server", "keyed"), ("owner", "user:bob")]).await.expect(403);

    browser.submit("sign-in", &[("key", MASTER_KEY), ("next", "accounts")]).await.expect(200);
    browser.submit("account-disconnect", &[("server", "keyed"), ("owner", "user:ann")]).await.expect(200);
    assert_contains(reason(&call(&yard, ANN, "keyed-echo").await.reply()), "your own API key");
}
