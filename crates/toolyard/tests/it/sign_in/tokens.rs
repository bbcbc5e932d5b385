//! Which tokens are let in, and where they never go.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use ring::hmac;
use toolyard_testkit::{HttpReply, Revision};

use super::*;

#[tokio::test]
async fn a_token_works_on_every_door_and_stays_here() {
    let site = Site::start_with(json!({}), json!({"extra_headers": ["authorization", "x-copy"]})).await;
    let token = site.provider.token(json!({"email": "ann@example.com"}));
    for door in Door::NETWORK {
        let client = site.yard.dial(door).key(&token).header("x-copy", &token).connect().await;
        assert_eq!(client.tool_names().await, ["up-echo", "up-push"]);
        client.call("up-echo", json!({})).await.text();
    }
    let body = json!({"server_id": "up", "name": "echo", "arguments": {}});
    site.yard.http("POST", "/mcp-rest/tools/call").key(&token).json(body).send().await.expect(200);

    assert_eq!(site.mock.requests("tools/call").len(), 4);
    for request in site.mock.received() {
        assert_eq!((request.header("authorization"), request.header("x-copy")), (None, None));
    }
    let records = site.yard.get("/v1/audit?user=ann").await.expect(200).body;
    assert_contains(&records, "ann@example.com");
    assert_lacks(records + &site.yard.logs(), token.rsplit('.').next().unwrap());
}

fn bad_tokens(provider: &IdentityProvider) -> Vec<(&'static str, String)> {
    let (good, now, key) = (provider.claims(json!({})), IdentityProvider::now(), provider.key());
    let unsigned = |algorithm: &str| {
        let header = json!({"alg": algorithm, "kid": "first"});
        format!("{}.{}", BASE64.encode(header.to_string()), BASE64.encode(good.to_string()))
    };
    let public_key = hmac::Key::new(hmac::HMAC_SHA256, key.public().to_string().as_bytes());
    let mac = BASE64.encode(hmac::sign(&public_key, unsigned("HS256").as_bytes()));
    let stranger = SigningKey::new("first");
    let of_bob = provider.token(json!({"sub": "bob"}));
    let (of_ann, signature) = (provider.token(json!({})), of_bob.rsplit_once('.').unwrap().1);
    vec![
        ("expired", provider.token(json!({"exp": now - 1}))),
        ("without an expiry", provider.token(json!({"exp": null}))),
        ("expiring at a word", provider.token(json!({"exp": "never"}))),
        ("not yet valid", provider.token(json!({"nbf": now + 3000}))),
        ("unsigned", format!("{}.", unsigned("none"))),
        ("with its signature cut off", format!("{}.", unsigned("ES256"))),
        ("signed with the public key as a secret", format!("{}.{mac}", unsigned("HS256"))),
        ("under another algorithm", key.sign_under(&json!({"alg": "ES384", "kid": "first"}), &good)),
        ("under another family", key.sign_under(&json!({"alg": "RS256", "kid": "first"}), &good)),
        ("signed by another key", stranger.sign(&good)),
        (
            "bringing its own key",
            stranger.sign_under(&json!({"alg": "ES256", "jwk": stranger.public()}), &good),
        ),
        ("with another's signature", format!("{}.{signature}", of_ann.rsplit_once('.').unwrap().0)),
        ("with a critical extension", key.sign_under(&json!({"alg": "ES256", "crit": ["x"], "x": 1}), &good)),
        ("for another audience", provider.token(json!({"aud": "elsewhere"}))),
        ("for no audience", provider.token(json!({"aud": []}))),
        ("for another tenant", provider.token(json!({"aud": "for-acme"}))),
        ("of another issuer", provider.token(json!({"iss": format!("{}/", provider.issuer())}))),
        ("for nobody", provider.token(json!({"sub": null}))),
        ("for the master key's user", provider.token(json!({"sub": "default_user_id"}))),
        ("for a name with a line break", provider.token(json!({"sub": "ann\nbob"}))),
        ("an ID token", provider.token(json!({"typ": "ID"}))),
        ("bound to a proof", provider.token(json!({"cnf": {"jkt": "x"}}))),
        ("oversized", provider.token(json!({"padding": "x".repeat(40_000)}))),
        ("garbled", "eyJ.é.".to_owned()),
    ]
}

#[tokio::test]
async fn bad_tokens_get_401_on_every_route_and_reach_no_server() {
    let (provider, mock) = (IdentityProvider::start(), Mock::legacy());
    mock.echo("echo");
    // A server of another tenant than `default` is not contacted until somebody is let in.
    let servers = json!({"up": mock.entry_with(Transport::Http, json!({"lazy": true}))});
    let acme = merged(granting(&provider, "up"), json!({"audience": "for-acme"}));
    let tenants = json!({
        "home": {"mcp_servers": servers, "jwt": granting(&provider, "up")},
        "acme": {"mcp_servers": servers, "jwt": acme},
    });
    let yard = serve(json!({"tenants": tenants})).await;
    let params = json!({"name": "up-echo", "server_id": "up", "arguments": {}});
    let body = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params});
    let routes: Vec<_> = toolyard_http::routes().into_iter().filter(|(_, _, is_keyed)| *is_keyed).collect();
    for (what, token) in bad_tokens(&provider) {
        for (method, pattern, _) in &routes {
            let path = pattern.split('/').map(|part| if part.starts_with('{') { "up" } else { part });
            let path = format!("/p/home{}", path.collect::<Vec<_>>().join("/"));
            let answer = yard.http(method.as_str(), &path).key(&token).json(&body).send().await;
            assert_eq!(answer.status, 401, "a token {what}, on {method} {path}: {answer:?}");
            assert!(answer.header("www-authenticate").is_some_and(|it| it.starts_with("Bearer ")));
        }
        let in_other_header =
            yard.http("POST", "/p/home/mcp").header("x-litellm-api-key", &token).json(&body);
        in_other_header.send().await.expect(401);
    }
    let good = provider.token(json!({}));
    Http::post(yard.url(&format!("/p/home/mcp?access_token={good}")), &body).send().await.expect(401);
    assert!(mock.received().is_empty(), "{:?}", mock.received());

    Http::post(yard.url("/p/home/mcp"), &body).key(&good).send().await.reply().text();
}

#[tokio::test]
async fn standard_input_takes_a_good_token_and_no_other() {
    let (provider, mock) = (IdentityProvider::start(), Mock::legacy());
    mock.echo("echo");
    let with_key = |token: &str| {
        let servers = json!({"up": mock.entry_with(Transport::Http, json!({"lazy": true}))});
        let tenants = json!({"home": {"mcp_servers": servers, "jwt": granting(&provider, "up")}});
        launch().config(patient(json!({"tenants": tenants}))).env("TOOLYARD_KEY", token)
    };
    for (what, token) in bad_tokens(&provider).into_iter().filter(|(what, _)| *what != "for another tenant") {
        let output = with_key(&token).run(&["stdio", "--config", "toolyard.yaml"]).await;
        assert!(output.code != Some(0) && output.stderr.contains("token"), "{what}: {}", output.stderr);
    }
    assert!(mock.received().is_empty());
    let launch = with_key(&provider.token(json!({})));
    assert_eq!(launch.stdio(Revision::NEWEST_LEGACY).connect().await.tool_names().await, ["up-echo"]);
}

#[tokio::test]
async fn each_asymmetric_algorithm_is_verified_and_a_short_key_is_not() {
    let signed: Value = serde_json::from_str(include_str!("signed.json")).unwrap();
    let (keys, published) = (Mock::legacy(), json!({"keys": signed["keys"]}));
    keys.intercept(move |_| Some(HttpReply::json(200, &published)));
    let jwt = json!({"issuer": "https://id.example", "audience": "toolyard", "jwks_url": keys.url()});
    let yard = serve(json!({"jwt": jwt})).await;
    for (algorithm, token) in signed["good"].as_object().unwrap() {
        let token = token.as_str().unwrap();
        assert_eq!(list(&yard, "/mcp", token).await.status, 200, "{algorithm}");
        let (start, end) = token.split_at(token.len() - 20);
        let altered = format!("{start}{}{}", if end.starts_with('A') { 'B' } else { 'A' }, &end[1..]);
        assert_eq!(list(&yard, "/mcp", &altered).await.status, 401, "{algorithm}");
    }
    list(&yard, "/mcp", signed["weak"].as_str().unwrap()).await.expect(401);
}

#[tokio::test]
async fn the_claims_of_common_providers_are_read() {
    let site = Site::start(json!({})).await;
    let team = json!({"team_id": "ops", "object_permission": {"mcp_servers": ["other"]}});
    site.yard.post("/team/new", team).await.expect(200);
    let group = "7f1c2a9e-0b5d-4c53-9a57-0f0e3a1d2b44";
    let roles = "https://app.example.com/roles";
    for (user, settings, claims) in [
        (
            "entra",
            json!({"user_claim": "oid", "teams_claim": "groups", "teams": {group: "ops"}}),
            json!({"oid": "entra", "groups": [group], "scp": "User.Read tools", "ver": "2.0"}),
        ),
        (
            "okta",
            json!({"user_claim": "uid", "teams_claim": "groups"}),
            json!({"uid": "okta", "groups": ["Everyone", "ops"], "scp": ["tools"]}),
        ),
        (
            "auth0|42",
            json!({"teams_claim": roles}),
            json!({"sub": "auth0|42", roles: ["ops"], "aud": ["toolyard", "https://x.example/userinfo"], "scope": "openid tools"}),
        ),
        (
            "keycloak",
            json!({"teams_claim": "realm_access.roles"}),
            json!({"sub": "keycloak", "typ": "Bearer", "realm_access": {"roles": ["ops"]}, "aud": ["account", "toolyard"], "scope": "tools"}),
        ),
    ] {
        site.reload(merged(settings, json!({"required_scopes": "tools"}))).await;
        call(&site.yard, &site.provider.token(claims), "other-echo").await.reply().text();
        let newest = site.yard.get("/v1/audit?limit=1").await.body;
        assert_contains(&newest, &format!("\"{user}\""));
        assert_contains(&newest, "\"ops\"");
    }
}

#[tokio::test]
async fn doubtful_claims_are_refused() {
    let site = Site::start(json!({"user_claim": "email", "teams_claim": "groups"})).await;
    for (claims, status) in [
        (json!({"email_verified": true}), 200),
        (json!({"email_verified": false}), 401),
        (json!({"email_verified": "false"}), 401),
        (json!({"email": ["ann@example.com"]}), 401),
        (json!({"_claim_names": {"groups": "src1"}}), 401),
    ] {
        let token = site.provider.token(merged(json!({"email": "ann@example.com"}), claims.clone()));
        assert_eq!(site.status(&token).await, status, "{claims}");
    }
}
