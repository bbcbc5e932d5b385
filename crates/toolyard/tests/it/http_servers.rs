//! How an HTTP server is reached: proxies, redirects, TLS, the preflight and the identity header.

use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::PrivatePkcs8KeyDer;
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{RootCertStore, ServerConfig, crypto};
use toolyard_testkit::{Door, HttpReply, Mock, Transport, json};

use crate::support::*;
use crate::watch::*;

#[tokio::test]
async fn the_proxy_variables_hold_for_all_but_loopback() {
    // The proxy answers for the server itself, so the name is never looked up.
    let (proxy, local) = (Mock::legacy(), Mock::legacy());
    proxy.fixed("where", "behind the proxy");
    let servers = json!({"far": {"url": "http://mcp.invalid/mcp"}, "near": local.fixed("where", "here").entry(Transport::Http)});
    let address = proxy.origin().replace("//", "//user:password@");
    let yard = launch().env("HTTP_PROXY", address).config(json!({"mcp_servers": servers})).serve().await;
    let client = yard.client(Door::LEGACY).await;
    assert_eq!(client.call("far-where", json!({})).await.text(), "behind the proxy");
    assert_eq!(client.call("near-where", json!({})).await.text(), "here");
    for request in proxy.received() {
        assert_eq!(request.path, "http://mcp.invalid/mcp");
        assert_eq!(request.header("proxy-authorization"), Some("Basic dXNlcjpwYXNzd29yZA=="));
    }
}

#[tokio::test]
async fn credentials_follow_a_redirect_only_within_their_origin() {
    let (front, other) = (Mock::legacy(), Mock::legacy());
    let elsewhere = other.echo("echo").url();
    front.echo("echo").intercept(move |request| match request.path.as_str() {
        "/mcp" => Some(HttpReply::status(307).header("location", "/mcp/")),
        "/away" => Some(HttpReply::status(307).header("location", &elsewhere)),
        _ => None,
    });
    let entry = |path, redirects| {
        let headers = json!({"Authorization": "Bearer upstream-token", "X-Team": "blue"});
        json!({"url": format!("{}{path}", front.origin()), "headers": headers, "redirects": redirects})
    };
    let mut config = json!({"mcp_servers": {"slash": entry("/mcp", "same_origin"), "away": entry("/away", "same_origin")}});
    let yard = serve(config.clone()).await;
    let client = yard.client(Door::LEGACY).await;
    assert_eq!(client.call("slash-echo", json!({})).await.text(), "{}");
    let arrived = front.requests("tools/call").pop().unwrap();
    assert_eq!(
        (arrived.path.as_str(), arrived.header("authorization")),
        ("/mcp/", Some("Bearer upstream-token"))
    );
    assert_contains(&in_state(&yard, "away", "failed").await["error"], "redirect");
    assert!(other.received().is_empty());

    config["mcp_servers"]["away"] = entry("/away", "any_origin");
    yard.rewrite_config(config);
    yard.post("/v1/reload", json!({})).await.expect(200);
    assert_eq!(client.call("away-echo", json!({})).await.text(), "{}");
    assert!(other.received().iter().all(|it| it.header("authorization").or(it.header("x-team")).is_none()));
}

#[tokio::test]
async fn a_page_on_head_is_no_obstacle_and_the_preflight_can_be_skipped() {
    for skip in [false, true] {
        let mock = Mock::legacy();
        mock.echo("echo").intercept(|it| {
            (it.verb == "HEAD").then(|| HttpReply::status(200).header("content-type", "text/html"))
        });
        let yard = serve_one(mock.entry_with(Transport::Http, json!({"skip_preflight": skip}))).await;
        up(&yard, "up").await;
        assert!(!skip || mock.received().iter().all(|request| request.verb != "HEAD"));
    }
}

#[tokio::test]
async fn the_identity_header_names_the_tenant_unless_a_fixed_header_does() {
    for (headers, expected) in [(json!({}), "acme"), (json!({"x-user": "z"}), "z")] {
        let mock = Mock::legacy();
        let settings =
            json!({"identity_header": {"name": "X-User", "value_from": "profile"}, "headers": headers});
        let entry = mock.echo("echo").entry_with(Transport::Http, settings);
        let yard = serve(json!({"tenants": {"acme": {"mcp_servers": {"up": entry}}}})).await;
        let client =
            yard.dial_at("/p/acme/mcp", Door::LEGACY).header("x-mcp-up-x-user", "forged").connect().await;
        client.call("up-echo", json!({})).await.text();
        for request in mock.received() {
            assert_eq!(request.headers.get_all("x-user").iter().collect::<Vec<_>>(), [expected]);
        }
    }
}

#[tokio::test]
async fn a_server_behind_mutual_tls_needs_both_the_root_and_a_certificate() {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, "authority");
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let root = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let certificate =
        CertificateParams::new(["127.0.0.1".to_owned()]).unwrap().signed_by(&key, &root).unwrap();

    #[allow(deprecated)]
    let (provider, mut roots) = (Arc::new(crypto::ring::default_provider()), RootCertStore::empty());
    roots.add(root.der().clone()).unwrap();
    let clients =
        WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build().unwrap();
    let tls = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
    let chain = vec![certificate.der().clone()];
    let tls = tls
        .with_client_cert_verifier(clients)
        .with_single_cert(chain, PrivatePkcs8KeyDer::from(key.serialize_der()).into());
    let mock = Mock::legacy();
    let url = behind_tls(mock.echo("echo"), Arc::new(tls.unwrap()).into()).await;

    let servers = json!({
        "whole": {"url": url, "ssl_verify": "root.pem", "client_cert": "both.pem"},
        "pair": {"url": url, "ssl_verify": "root.pem", "client_cert": ["cert.pem", "key.pem"]},
        "apart": {"url": url, "ssl_verify": false, "client_cert": "cert.pem", "client_key": "key.pem"},
        "rootless": {"url": url, "client_cert": "both.pem"},
        "nameless": {"url": url, "ssl_verify": "root.pem"},
    });
    let files = launch()
        .file("root.pem", root.pem())
        .file("cert.pem", certificate.pem())
        .file("key.pem", key.serialize_pem());
    let files = files.file("both.pem", certificate.pem() + &key.serialize_pem());
    let yard = files.config(json!({"mcp_servers": servers, "retry": hasty()})).serve().await;
    assert_contains(&in_state(&yard, "rootless", "failed").await["error"], "ssl_verify");
    in_state(&yard, "nameless", "failed").await;
    lists(&yard.client(Door::LEGACY).await, &["apart-echo", "pair-echo", "whole-echo"]).await;
}

async fn behind_tls(mock: &Mock, acceptor: TlsAcceptor) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("https://{}/mcp", listener.local_addr().unwrap());
    let behind = mock.origin().replace("http://", "");
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let (handshake, behind) = (acceptor.accept(socket), behind.clone());
            tokio::spawn(async move {
                tokio::io::copy_bidirectional(&mut handshake.await?, &mut TcpStream::connect(behind).await?)
                    .await
            });
        }
    });
    url
}
