//! Accepts connections and speaks HTTP/1.1 on them.

use std::convert::Infallible;
use std::io::Write;
use std::net::{IpAddr, SocketAddr};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use http::header::{CONNECTION, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use rustix::process::{Resource, getrlimit};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::App;

/// For a request's head, and so also for an idle connection. Longer than common balancers keep theirs.
const HEAD_TIMEOUT: Duration = Duration::from_secs(120);
/// Anybody can make the gateway hold this much for each connection.
const LARGEST_HEAD: usize = 64 << 10;
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(50);
const WARN_EVERY: Duration = Duration::from_secs(10);
const TOO_MANY: &str =
    "The gateway has as many connections as its limit of open files allows. Try again, or raise `ulimit -n`";
/// How long an idle connection stays open while a replica stops. A balancer may be sending a request on it, and
/// could not tell whether that ran.
const LINGER: Duration = Duration::from_secs(1);

/// Serves until `stop`. Then it accepts no more, and returns when the requests in progress have been answered.
pub async fn serve(listener: TcpListener, app: Arc<App>, stop: CancellationToken) {
    let connections = TaskTracker::new();
    let welcome = |stream, peer: SocketAddr| {
        connections.spawn(converse(stream, peer.ip().to_canonical(), app.clone(), stop.child_token()));
    };
    let mut warned = None::<Instant>;
    let mut warn = |why: &dyn std::fmt::Display| {
        if warned.is_none_or(|last| last.elapsed() >= WARN_EVERY) {
            warned = Some(Instant::now());
            tracing::warn!("connections are being refused: {why}");
        }
    };
    while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
        match accepted {
            Ok((stream, _)) if connections.len() >= most_connections() => {
                warn(&TOO_MANY);
                refuse(stream);
            }
            Ok((stream, peer)) => welcome(stream, peer),
            Err(cause) => {
                warn(&cause);
                tokio::time::sleep(PAUSE_AFTER_FAILED_ACCEPT).await;
            }
        }
    }
    for (stream, peer) in close(listener) {
        if let Ok(stream) = stream.set_nonblocking(true).and_then(|()| TcpStream::from_std(stream)) {
            welcome(stream, peer);
        }
    }
    connections.close();
    connections.wait().await;
}

/// Anybody can open a connection, so a quarter of the descriptors is kept for servers, the journal and the database.
fn most_connections() -> usize {
    let descriptors = getrlimit(Resource::Nofile).current;
    descriptors.and_then(|all| usize::try_from(all / 4 * 3).ok()).unwrap_or(usize::MAX)
}

fn refuse(stream: TcpStream) {
    let body = serde_json::json!({"detail": TOO_MANY}).to_string();
    let response = format!(
        "HTTP/1.1 503 Service Unavailable\r\nretry-after: 1\r\nconnection: close\r\n\
         content-type: application/json\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    );
    let _ = stream.into_std().and_then(|mut stream| stream.write_all(response.as_bytes()));
}

/// Gives the connections that the kernel has accepted already, which closing would reset.
fn close(listener: TcpListener) -> Vec<(std::net::TcpStream, SocketAddr)> {
    let Ok(listener) = listener.into_std() else { return Vec::new() };
    std::iter::from_fn(|| listener.accept().ok()).collect()
}

async fn converse(stream: TcpStream, peer: IpAddr, app: Arc<App>, stop: CancellationToken) {
    let _ = stream.set_nodelay(true);
    #[cfg(target_os = "linux")]
    end_when_unread(&stream, app.gateway().settings().limits.client_wait);
    let is_stopping = &AtomicBool::new(stop.is_cancelled());
    let service = service_fn(|request| {
        crate::hop::receive(&app, request, peer).map(move |mut response| {
            if is_stopping.load(Relaxed) {
                response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            }
            Ok::<_, Infallible>(response)
        })
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT).max_header_size(LARGEST_HEAD);
    let mut connection = pin!(http.serve_connection(TokioIo::new(stream), service));
    let last_chance = async {
        stop.cancelled().await;
        is_stopping.store(true, Relaxed);
        if app.gateway().replicas().count() > 1 {
            tokio::time::sleep(LINGER).await;
        }
    };
    tokio::select! {
        biased;
        _ = connection.as_mut() => return,
        () = last_chance => connection.as_mut().graceful_shutdown(),
    }
    let _ = connection.await;
}

/// Has the kernel break the connection once the client has taken nothing of a reply for `wait`, which frees the reply.
#[cfg(target_os = "linux")]
fn end_when_unread(stream: &TcpStream, wait: Duration) {
    let millis = i32::try_from(wait.as_millis()).unwrap_or(i32::MAX);
    let _ = rustix::net::sockopt::set_tcp_user_timeout(stream, millis.unsigned_abs());
}
