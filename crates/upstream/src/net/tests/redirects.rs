use super::*;
use crate::config::Redirects;

/// Redirects `/mcp` to `location`, and serves every other path.
async fn redirecting(status: u16, location: String) -> (Mock, HttpConfig) {
    let mock = Mock::start(move |request| match request.uri().path() {
        "/mcp" => reply(status, &[("location", &location)], "moved"),
        _ => ok(request),
    })
    .await;
    let mut config = mock.config("/mcp");
    config.headers = vec![("Authorization".into(), "Bearer hush".into()), ("X-Key".into(), "hush".into())];
    (mock, config)
}

#[tokio::test]
async fn a_redirect_within_the_origin_keeps_method_body_and_credentials() {
    for status in [307, 308] {
        let (mock, config) = redirecting(status, "mcp/".into()).await;
        assert_eq!(post_once(&config).await.unwrap(), "done");
        assert_eq!(mock.lines(), ["POST /mcp", "POST /mcp/"]);
        let last = &mock.requests()[1];
        assert_eq!(last.body(), "call");
        assert_eq!(last.headers()["authorization"], "Bearer hush");
    }
}

#[tokio::test]
async fn only_a_safe_request_follows_other_redirects() {
    for status in [301, 302, 303] {
        let (mock, config) = redirecting(status, "/hush".into()).await;
        let client = Client::new(&config).unwrap();
        let outcome = post(&client).await;
        assert!(outcome.as_ref().unwrap_err().written);
        assert_refused(outcome, "only 307 and 308");
        client.send(Request::get(client.url()).body(Bytes::new()).unwrap()).await.unwrap();
        assert_eq!(mock.lines(), ["POST /mcp", "GET /mcp", "GET /hush"]);
    }
}

#[tokio::test]
async fn loops_and_nonsense_end() {
    let (mock, config) = redirecting(307, "/mcp".into()).await;
    assert_refused(post_once(&config).await, "more than 5 times");
    assert_eq!(mock.requests().len(), 6);
    assert_refused(post_once(&redirecting(307, "file:///hush".into()).await.1).await, "not an HTTP URL");
}

#[tokio::test]
async fn another_origin_is_refused_by_default() {
    let other = Mock::start(ok).await;
    let (_mock, config) = redirecting(307, format!("{}/hush", other.url)).await;
    assert_refused(post_once(&config).await, &format!("another origin, {},", other.url));
    let direct = Request::post(&other.url).body(Bytes::new()).unwrap();
    assert_refused(Client::new(&config).unwrap().send(direct).await, "another origin");
    assert_eq!(other.connections(), 0);
}

#[tokio::test]
async fn no_credential_follows_to_another_origin_or_back() {
    let other =
        Mock::start(|request| reply(307, &[("location", request.headers()["x-back"].to_str().unwrap())], ""))
            .await;
    let (home, mut config) =
        redirecting(307, format!("http://ann:hush@127.0.0.1:{}/there", other.port)).await;
    config.redirects = Redirects::AnyOrigin;
    let client = Client::new(&config).unwrap();
    let request =
        Request::post(client.url()).header("cookie", "hush").header("x-back", format!("{}/back", home.url));
    client.send(request.body("call".into()).unwrap()).await.unwrap();

    assert_eq!(home.lines(), ["POST /mcp", "POST /back"]);
    for seen in [&other.requests()[0], &home.requests()[1]] {
        let mut names = Vec::from_iter(seen.headers().keys().map(|name| name.as_str()));
        names.sort_unstable();
        assert_eq!(names, ["content-length", "host", "user-agent", "x-back"]);
        assert_eq!(seen.body(), "call");
    }
}

#[tokio::test]
async fn a_redirect_to_another_host_meets_the_guard() {
    let other = Mock::start(ok).await;
    let (_mock, mut config) = redirecting(307, format!("http://localhost:{}", other.port)).await;
    config.redirects = Redirects::AnyOrigin;
    assert_refused(post_once(&config).await, "allow_networks");
    assert_eq!(other.connections(), 0);
    config.allow_networks.push("127.0.0.1/32".parse().unwrap());
    assert_eq!(post_once(&config).await.unwrap(), "done");
}
