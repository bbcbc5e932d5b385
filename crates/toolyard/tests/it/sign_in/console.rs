//! Signing in to the console at the provider.

use super::browser::Browser;
use super::*;

pub(super) fn console() -> Value {
    json!({"client_id": "console", "client_secret": "hush-hush", "admin_claim": "groups", "admins": ["platform"]})
}

async fn signed_in(site: &Site, claims: Value) -> Browser {
    let mut browser = Browser::new(&site.yard);
    browser.sign_in("approvals", &site.provider, claims).await;
    browser
}

#[tokio::test]
async fn only_the_named_claim_makes_an_admin() {
    let site = Site::start(json!({"console": console()})).await;
    site.yard.post("/user/new", json!({"user_id": "bob", "user_role": "proxy_admin"})).await.expect(200);
    for (claims, role) in [
        (json!({"groups": ["staff", "platform"]}), "admin"),
        (json!({"groups": "platform engineers"}), "user"),
        (json!({"sub": "bob", "roles": ["platform"]}), "user"),
    ] {
        let mut browser = signed_in(&site, claims.clone()).await;
        assert_eq!(
            (browser.url.path().to_owned(), browser.role().await),
            ("/ui/approvals".into(), Some(role)),
            "{claims}"
        );
    }
    let redeemed = site.provider.requests("/token");
    assert_eq!(redeemed[0].header("authorization"), Some("Basic Y29uc29sZTpodXNoLWh1c2g="));
    assert_lacks(site.yard.logs(), "hush");

    site.provider.set_user_info(json!({"sub": "ann", "groups": ["platform"]}));
    assert_eq!(signed_in(&site, json!({})).await.role().await, Some("admin"));
    assert_eq!(signed_in(&site, json!({"groups": []})).await.role().await, Some("user"));
    assert_eq!(signed_in(&site, json!({"sub": "cy"})).await.role().await, Some("user"));
}

#[tokio::test]
async fn an_address_makes_an_admin_only_if_it_is_verified() {
    let console = json!({"client_id": "console", "admin_claim": "email", "admins": ["ann@example.com"]});
    let site = Site::start(json!({"console": console})).await;
    for (verified, role) in [(json!(true), "admin"), (json!(false), "user"), (json!(null), "user")] {
        let claims = json!({"email": "ann@example.com", "email_verified": verified});
        assert_eq!(signed_in(&site, claims).await.role().await, Some(role), "{verified}");
    }
}

#[tokio::test]
async fn a_wrong_id_token_signs_nobody_in() {
    let site = Site::start(json!({"console": console()})).await;
    for claims in [
        json!({"nonce": "another"}),
        json!({"aud": IdentityProvider::AUDIENCE}),
        json!({"aud": ["console", "other"], "azp": "other"}),
        json!({"iss": "https://id.example"}),
        json!({"exp": 1}),
        json!({"sub": "default_user_id"}),
    ] {
        assert_eq!(signed_in(&site, claims.clone()).await.role().await, None, "{claims}");
    }
    assert_eq!(signed_in(&site, json!({})).await.role().await, Some("user"));
}

#[tokio::test]
async fn a_code_is_redeemed_only_for_the_browser_and_tenant_that_asked() {
    let provider = IdentityProvider::start();
    let jwt = |audience| merged(provider.settings(), json!({"audience": audience, "console": console()}));
    let yard = serve(json!({"jwt": jwt("a"), "tenants": {"acme": {"jwt": jwt("b")}}})).await;
    let begin = async || {
        let mut browser = Browser::new(&yard);
        browser.open("sign-in").await;
        let back = provider.sign_in(&browser.leave_for_provider().await, json!({}));
        (browser, back)
    };
    let (_, anothers) = begin().await;
    Browser::new(&yard).open(&anothers).await.expect(403);
    let changes: [&dyn Fn(String) -> String; 5] = [
        &|_| anothers.clone(),
        &|own| own.replace("&iss=", "&iss=x"),
        &|own| own.replace("&iss=", "&other="),
        &|own| own.replace('?', "?tenant=acme&"),
        &|own| own.replace("?code=", "?error=%3Cb%3Eplanted&x="),
    ];
    for change in changes {
        let (mut browser, back) = begin().await;
        assert_lacks(browser.open(&change(back)).await.body, "planted");
        assert_eq!(browser.role().await, None);
    }
    assert!(provider.requests("/token").is_empty());
    assert_eq!(provider.requests("openid-configuration").len(), 1);
}

#[tokio::test]
async fn a_tenants_people_sign_in_to_that_tenant_alone() {
    let (provider, mut yard) = (IdentityProvider::start(), serve(json!({"tenants": {"quiet": {}}})).await);
    let jwt = merged(provider.settings(), json!({"console": console()}));
    let made = yard.post("/v1/tenants", json!({"name": "acme", "jwt": jwt})).await.expect(201).json();
    yard.http("PATCH", "/v1/tenants/acme").json(json!({"jwt": made["jwt"]})).send().await.expect(200);
    yard.restart().await;
    let mut browser = Browser::new(&yard);
    for page in ["sign-in", "sign-in-provider"] {
        let quiet = browser.open(&format!("{page}?tenant=quiet")).await;
        let absent = browser.open(&format!("{page}?tenant=absent")).await;
        assert_eq!((quiet.status, &quiet.body), (absent.status, &absent.body));
    }
    browser.sign_in("sign-in?tenant=acme", &provider, json!({"groups": ["platform"]})).await;
    assert_eq!(
        provider.requests("/token")[0].header("authorization"),
        Some("Basic Y29uc29sZTpodXNoLWh1c2g=")
    );
    assert_contains(browser.open("approvals").await.expect(200).body, "acme");
    assert_ne!(browser.open("tenants").await.status, 200);
    yard.post("/v1/tenants/acme/suspend", json!({})).await.expect(200);
    assert_eq!(browser.role().await, None);
}

#[tokio::test]
async fn a_session_ends_with_a_block_or_a_change_of_admins() {
    let site = Site::start(json!({"console": console(), "teams_claim": "groups"})).await;
    let groups: Vec<_> = (0..200).map(|n| format!("{n:036}")).chain(["platform".into()]).collect();
    let (mut ann, mut bob) =
        (signed_in(&site, json!({"groups": groups})).await, signed_in(&site, json!({"sub": "bob"})).await);
    assert_eq!((ann.role().await, bob.role().await), (Some("admin"), Some("user")));

    site.yard.post("/user/new", json!({"user_id": "bob", "blocked": true})).await.expect(200);
    assert_eq!((ann.role().await, bob.role().await), (Some("admin"), None));
    let console = merged(console(), json!({"admins": ["others"]}));
    site.reload(json!({"console": console, "teams_claim": "groups"})).await;
    assert_eq!(ann.role().await, None);
}

#[tokio::test]
async fn another_site_cannot_begin_a_sign_in() {
    let site = Site::start(json!({"console": console()})).await;
    let from = |origin: &'static str| {
        Http::get(site.yard.url("/ui/sign-in-provider")).header("sec-fetch-site", origin)
    };
    let form = from("cross-site").send().await.expect(200);
    assert!(form.header("set-cookie").is_none() && form.body.contains("Sign in with"));
    from("same-origin").send().await.expect(303);
}
