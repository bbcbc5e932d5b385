//! Signing in and out, and what ends a session.

use super::*;
use crate::postgres::Database;

#[tokio::test]
async fn the_cookie_is_closed_to_scripts_and_other_sites_and_opens_only_the_console() {
    let yard = serve(json!({})).await;
    assert_contains(yard.stdout(), &yard.url("/ui"));
    let response = sign_in_form(&yard, MASTER_KEY).send().await.expect(303);
    let cookie = response.header("set-cookie").unwrap();
    let (session, flags) = cookie.split_once("; ").unwrap();
    assert_eq!(flags.split_once("; ").unwrap().1, "HttpOnly; SameSite=Lax");
    assert_lacks(cookie, MASTER_KEY);
    let behind_tls = sign_in_form(&yard, MASTER_KEY).header("x-forwarded-proto", "https").send().await;
    assert!(behind_tls.header("set-cookie").unwrap().ends_with("; Secure"));

    Http::get(yard.url("/v1/status")).header("cookie", session).send().await.expect(401);
    assert!(asks_to_sign_in(&yard.get("/ui/servers").await), "a key in a header is no session");
    let browser = Browser::sign_in(&yard, MASTER_KEY).await;
    assert!(
        !Browser { cookie: browser.cookie.replacen("=A", "=B", 1), ..browser.clone() }.is_signed_in().await
    );
    assert!(Browser { cookie: format!("theirs=é; {}", browser.cookie), ..browser }.is_signed_in().await);
}

#[tokio::test]
async fn signing_in_leads_on_only_to_a_page_of_the_console() {
    let yard = serve(json!({})).await;
    let asked = Http::get(yard.url("/ui/activity?status=denied")).send().await;
    assert_eq!(asked.header("location"), Some("sign-in?next=activity%3Fstatus%3Ddenied"));
    for (next, expected) in [
        ("activity?status=denied", "activity?status=denied"),
        ("//other.invalid", "overview"),
        ("https://other.invalid", "overview"),
        ("\\\\other.invalid", "overview"),
        ("keys?\r\nx: y", "overview"),
    ] {
        let response = form(yard.url("/ui/sign-in"), &[("key", MASTER_KEY), ("next", next)]).send().await;
        assert_eq!(response.header("location"), Some(expected));
    }
}

#[tokio::test]
async fn failed_sign_ins_hold_back_their_address_alone() {
    let yard = serve(json!({"trusted_proxies": ["127.0.0.0/8"]})).await;
    let from = async |address: &str, key: &str| {
        sign_in_form(&yard, key).header("x-forwarded-for", address).send().await
    };
    for attempt in 0..10 {
        from("2001:db8::1", MASTER_KEY).await.expect(303);
        let refused = from(&format!("2001:db8::{attempt}"), "sk-wrong").await.expect(403);
        assert_eq!(refused.header("set-cookie"), None);
    }
    let held = from("2001:db8::99", MASTER_KEY).await.expect(429);
    assert!(held.header("retry-after").unwrap().parse::<u32>().unwrap() <= 301);
    assert_eq!(held.header("set-cookie"), None);
    from("2001:db8:0:1::1", MASTER_KEY).await.expect(303);
}

#[tokio::test]
async fn a_session_survives_a_restart_and_so_does_its_end() {
    let mut yard = serve(json!({})).await;
    let (stays, leaves) =
        (Browser::sign_in(&yard, MASTER_KEY).await, Browser::sign_in(&yard, MASTER_KEY).await);
    assert_contains(leaves.post("sign-out", &[]).await.header("set-cookie").unwrap(), "Max-Age=0");
    assert!(!leaves.is_signed_in().await);
    yard.restart().await;
    assert!(!leaves.at(&yard).is_signed_in().await);
    stays.at(&yard).post("tenant-create", &[("name", "acme")]).await.expect(200);
}

#[tokio::test]
async fn a_session_ends_with_its_key_and_follows_its_role() {
    let yard = serve(json!({})).await;
    for (path, field) in [("/key/block", "key"), ("/key/regenerate", "key"), ("/key/delete", "keys")] {
        let secret = key(&yard, json!({"role": "proxy_admin"})).await;
        let browser = Browser::sign_in(&yard, &secret).await;
        browser.read("server-add").await;
        made(&yard, MASTER_KEY, "/key/update", json!({"key": secret, "role": "internal_user"})).await;
        browser.get("server-add").await.expect(403);
        let named = if field == "key" { json!(secret) } else { json!([secret]) };
        made(&yard, MASTER_KEY, path, json!({field: named})).await;
        assert!(!browser.is_signed_in().await, "after {path}");
        sign_in_form(&yard, &secret).send().await.expect(403);
    }

    let admin = made(&yard, MASTER_KEY, "/v1/tenants", json!({"name": "acme"})).await;
    let browser = Browser::sign_in(&yard, admin["admin_key"].as_str().unwrap()).await;
    made(&yard, MASTER_KEY, "/v1/tenants/acme/suspend", json!({})).await;
    assert!(!browser.is_signed_in().await);

    let run = made(&yard, MASTER_KEY, "/v1/runs", json!({"driver": "external"})).await;
    sign_in_form(&yard, run["token"].as_str().unwrap()).send().await.expect(403);
}

#[tokio::test]
#[ignore = "needs PostgreSQL: cargo xtask test-full"]
async fn a_session_begins_and_ends_on_every_replica() {
    let database = Database::create().await;
    let start = || launch().config(json!({})).database_url(&database.url).serve();
    let (first, second) = tokio::join!(start(), start());
    let browser = Browser::sign_in(&first, MASTER_KEY).await;
    browser.at(&second).read("overview").await;
    browser.at(&second).post("sign-out", &[]).await.expect(303);
    assert!(!browser.is_signed_in().await);

    let secret = key(&first, json!({})).await;
    let browser = Browser::sign_in(&first, &secret).await;
    made(&second, MASTER_KEY, "/key/delete", json!({"keys": [secret]})).await;
    eventually("the session's end", async || (!browser.is_signed_in().await).then_some(())).await;
}
