//! Accepts connections and speaks HTTP/1.1 on them.

use std::convert::Infallible;
use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::App;

/// For a request's head, and so also for an idle connection. Longer than common balancers keep theirs.
const HEAD_TIMEOUT: Duration = Duration::from_secs(120);
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(50);

/// Serves until `stop`. Then it accepts no more, and returns when the requests in progress have been answered.
pub async fn serve(listener: TcpListener, app: Arc<App>, stop: CancellationToken) {
    let connections = TaskTracker::new();
    while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
        match accepted {
            Ok((stream, peer)) => {
                connections.spawn(converse(
                    stream,
                    peer.ip().to_canonical(),
                    app.clone(),
                    stop.child_token(),
                ));
            }
            Err(cause) => {
                tracing::warn!("a connection could not be accepted: {cause}");
                tokio::time::sleep(PAUSE_AFTER_FAILED_ACCEPT).await;
            }
        }
    }
    drop(listener);
    connections.close();
    connections.wait().await;
}

async fn converse(stream: TcpStream, peer: IpAddr, app: Arc<App>, stop: CancellationToken) {
    let _ = stream.set_nodelay(true);
    let service = service_fn(|request| crate::hop::receive(&app, request, peer).map(Ok::<_, Infallible>));
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT);
    let mut connection = pin!(http.serve_connection(TokioIo::new(stream), service));
    tokio::select! {
        biased;
        _ = connection.as_mut() => return,
        () = stop.cancelled() => connection.as_mut().graceful_shutdown(),
    }
    let _ = connection.await;
}
