use std::net::SocketAddr;

use hyper_util::client::proxy::matcher::Matcher;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::*;
use crate::config::{Addresses, Verify};
use crate::net::endpoint::{Endpoint, Origin};
use crate::net::proxy::{Proxy, pinned_target};
use crate::net::tls::Tls;

fn origin(url: &str) -> Origin {
    Origin::of(&url.parse().unwrap()).unwrap()
}

/// Posts to `server` through the proxy on `port`, as if `server` were not on loopback.
async fn post_through(
    port: u16,
    server: &Mock,
    addresses: Addresses,
) -> Result<Response<Incoming>, NetError> {
    let proxies = Matcher::builder().all(format!("http://ann:hush@127.0.0.1:{port}")).build();
    let proxy = Proxy::choose(&proxies, &origin("http://remote.invalid")).unwrap();
    let tls = Tls::load(&Verify::Disabled, None).unwrap();
    let head = Request::post("/mcp?q=1").body(()).unwrap().into_parts().0;
    Endpoint::new(origin(&server.url), addresses, tls, proxy).unwrap().send(&head, None, "call".into()).await
}

#[test]
fn loopback_and_excepted_hosts_get_no_proxy() {
    let proxies = Matcher::builder().all("http://proxy.invalid").no(".inside.invalid").build();
    let proxied =
        |host: &str| Proxy::choose(&proxies, &origin(&format!("https://{host}"))).unwrap().is_some();
    assert!(["remote.invalid", "localhost.invalid", "notlocalhost"].into_iter().all(proxied));
    let direct =
        ["a.inside.invalid", "localhost", "a.localhost.", "127.8.0.1", "[::1]", "[::ffff:127.0.0.1]"];
    assert!(!direct.into_iter().any(proxied));

    let socks = Matcher::builder().all("socks5://ann:hush@proxy.invalid").build();
    assert_refused(Proxy::choose(&socks, &origin("https://remote.invalid")).map(drop), "SOCKS");
}

#[tokio::test]
async fn a_loopback_server_is_reached_directly() {
    let (proxy, server) = (Mock::start(ok).await, Mock::start(ok).await);
    let proxies = Matcher::builder().all(&proxy.url).build();
    post(&Client::with_proxies(&server.config("/"), Arc::new(proxies)).unwrap()).await.unwrap();
    assert_eq!((proxy.connections(), server.connections()), (0, 1));
}

#[tokio::test]
async fn a_plain_request_is_handed_to_the_proxy_whole() {
    let (proxy, server) = (Mock::start(ok).await, Mock::start(ok).await);
    post_through(proxy.port, &server, Addresses::Any).await.unwrap();
    assert_eq!(proxy.lines(), [format!("POST {}/mcp?q=1", server.url)]);
    assert_eq!(proxy.requests()[0].headers()["proxy-authorization"], "Basic YW5uOmh1c2g=");
    assert_eq!(server.connections(), 0);
}

#[tokio::test]
async fn tls_goes_through_a_tunnel() {
    let server = tls::self_signed_server().await.0;
    let (listener, port) = listen().await;
    let target = server.port;
    let proxy = async move {
        let (mut socket, _) = listener.accept().await.unwrap();
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            head.push(socket.read_u8().await.unwrap());
        }
        socket.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
        let mut onward = TcpStream::connect(("127.0.0.1", target)).await.unwrap();
        tokio::spawn(async move { tokio::io::copy_bidirectional(&mut socket, &mut onward).await });
        String::from_utf8(head).unwrap()
    };
    let (response, head) = tokio::join!(post_through(port, &server, Addresses::Any), proxy);
    assert_eq!(response.unwrap().status(), 200);
    assert!(
        head.starts_with(&format!("CONNECT 127.0.0.1:{target} ")) && head.contains("YW5uOmh1c2g="),
        "{head}"
    );
    assert_eq!(server.lines(), ["POST /mcp?q=1"]);
    assert!(!server.requests()[0].headers().contains_key("proxy-authorization"));

    let refusing = Mock::start(|_| reply(407, &[], "")).await;
    let error = post_through(refusing.port, &server, Addresses::Any).await.unwrap_err();
    assert!(!error.written && error.message.contains("407") && !error.message.contains("hush"), "{error:?}");
}

#[tokio::test]
async fn a_proxy_is_no_way_around_the_guard() {
    let (proxy, server) = (Mock::start(ok).await, Mock::start(ok).await);
    assert_refused(
        post_through(proxy.port, &server, Addresses::PublicOr(Vec::new())).await,
        "allow_networks",
    );
    assert_eq!((proxy.connections(), server.connections()), (0, 0));
}

#[test]
fn a_proxy_is_asked_for_a_checked_address_but_never_for_its_own_loopback() {
    let checked =
        ["127.0.0.1:1", "[2001:db8::1]:1", "192.0.2.1:1"].map(|text| text.parse::<SocketAddr>().unwrap());
    assert_eq!(pinned_target(&checked), Some(&checked[2]));
    assert_eq!(pinned_target(&checked[..1]), None);
}
