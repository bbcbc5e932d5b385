//! Resolves a host and opens a TCP connection to it.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use rustix::net::sockopt;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use url::Host;

use super::NetError;
use super::endpoint::Origin;

/// An address that has not answered by then gets company from the next one (RFC 8305).
const HEAD_START: Duration = Duration::from_millis(250);
/// Keeps a quiet event stream alive through NAT, and finds out when its peer has vanished.
const KEEPALIVE: Duration = Duration::from_secs(60);
/// With the system's own numbers, finding out would take eleven minutes more.
const KEEPALIVE_GAP: Duration = Duration::from_secs(10);
const KEEPALIVE_PROBES: u32 = 3;

pub(super) trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

pub(super) type Stream = Box<dyn Duplex>;

pub(super) async fn resolve(origin: &Origin) -> Result<Vec<SocketAddr>, NetError> {
    match &origin.host {
        Host::Ipv4(address) => Ok(vec![(*address, origin.port).into()]),
        Host::Ipv6(address) => Ok(vec![(*address, origin.port).into()]),
        Host::Domain(name) => match tokio::net::lookup_host((name.as_str(), origin.port)).await {
            Ok(addresses) => Ok(addresses.collect()),
            Err(error) => Err(NetError::unopened(
                &error,
                format!("cannot resolve {name}: {error}; check the name and DNS"),
            )),
        },
    }
}

pub(super) async fn connect(origin: &Origin, addresses: Vec<SocketAddr>) -> Result<Stream, NetError> {
    let stream = first_to_answer(addresses).await.map_err(|error| {
        NetError::unopened(
            &error,
            format!("cannot connect to {origin}: {error}; check that it is running there"),
        )
    })?;
    // These fail only on a socket that is already dead, which its first use reports.
    let _ = stream.set_nodelay(true);
    let _ = keep_alive(&stream);
    Ok(Box::new(stream))
}

fn keep_alive(stream: &TcpStream) -> rustix::io::Result<()> {
    sockopt::set_socket_keepalive(stream, true)?;
    sockopt::set_tcp_keepidle(stream, KEEPALIVE)?;
    sockopt::set_tcp_keepintvl(stream, KEEPALIVE_GAP)?;
    sockopt::set_tcp_keepcnt(stream, KEEPALIVE_PROBES)
}

async fn first_to_answer(addresses: Vec<SocketAddr>) -> io::Result<TcpStream> {
    let mut waiting = addresses.into_iter();
    let mut attempts = FuturesUnordered::new();
    let mut failure = io::Error::from(io::ErrorKind::AddrNotAvailable);
    loop {
        attempts.extend(waiting.next().map(TcpStream::connect));
        tokio::select! {
            attempt = attempts.next() => match attempt {
                Some(Ok(stream)) => return Ok(stream),
                Some(Err(error)) => failure = error,
                None => return Err(failure),
            },
            () = tokio::time::sleep(HEAD_START), if waiting.len() > 0 => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_kernel_gives_up_on_a_silent_peer_after_ninety_seconds() {
        let (_listener, port) = crate::net::tests::listen().await;
        let stream = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
        keep_alive(&stream).unwrap();
        assert!(sockopt::socket_keepalive(&stream).unwrap());
        let probing = sockopt::tcp_keepintvl(&stream).unwrap() * sockopt::tcp_keepcnt(&stream).unwrap();
        assert_eq!(sockopt::tcp_keepidle(&stream).unwrap() + probing, Duration::from_secs(90));
    }
}
