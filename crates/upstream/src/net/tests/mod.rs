//! The client against real listeners on loopback.

mod proxies;
mod redirects;
mod requests;
mod tls;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use super::dial::Stream;
use super::{Client, NetError};
use crate::config::HttpConfig;
use crate::testing::{assert_passes, eventually, rerun};

type Reply = Response<Full<Bytes>>;

/// A server that records what it receives.
pub(crate) struct Mock {
    pub(crate) url: String,
    port: u16,
    record: Arc<Record>,
}

#[derive(Default)]
struct Record {
    requests: Mutex<Vec<Request<String>>>,
    opened: AtomicUsize,
    closed: AtomicUsize,
}

impl Mock {
    pub(crate) async fn start(answer: impl Fn(&Request<String>) -> Reply + Send + Sync + 'static) -> Mock {
        Mock::with_tls(None, answer).await
    }

    async fn with_tls(
        tls: Option<TlsAcceptor>,
        answer: impl Fn(&Request<String>) -> Reply + Send + Sync + 'static,
    ) -> Mock {
        let (listener, port) = listen().await;
        let url = format!("{}://127.0.0.1:{port}", if tls.is_some() { "https" } else { "http" });
        let mock = Mock { url, port, record: Arc::default() };
        let (record, answer) = (mock.record.clone(), Arc::new(answer));
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                record.opened.fetch_add(1, SeqCst);
                let (record, answer, tls) = (record.clone(), answer.clone(), tls.clone());
                tokio::spawn(async move {
                    let stream: Stream = match tls {
                        None => Box::new(socket),
                        Some(tls) => match tls.accept(socket).into_fallible().await {
                            Ok(stream) => Box::new(stream),
                            // Closing with unread input would reset the connection before the alert is read.
                            Err((_, mut socket)) => {
                                return drop(tokio::io::copy(&mut socket, &mut tokio::io::sink()).await);
                            }
                        },
                    };
                    let service = hyper::service::service_fn(|request: Request<Incoming>| async {
                        let (head, body) = request.into_parts();
                        let body = String::from_utf8_lossy(&body.collect().await?.to_bytes()).into_owned();
                        let request = Request::from_parts(head, body);
                        record.requests.lock().push(request.clone());
                        Ok::<_, hyper::Error>(answer(&request))
                    });
                    let _ = hyper::server::conn::http1::Builder::new()
                        .serve_connection(TokioIo::new(stream), service)
                        .await;
                    record.closed.fetch_add(1, SeqCst);
                });
            }
        });
        mock
    }

    pub(crate) fn requests(&self) -> Vec<Request<String>> {
        self.record.requests.lock().clone()
    }

    /// Each request's method and target.
    fn lines(&self) -> Vec<String> {
        self.requests().iter().map(|request| format!("{} {}", request.method(), request.uri())).collect()
    }

    fn connections(&self) -> usize {
        self.record.opened.load(SeqCst)
    }

    fn config(&self, path: &str) -> HttpConfig {
        HttpConfig::new(format!("{}{path}", self.url))
    }
}

pub(crate) fn reply(status: u16, headers: &[(&str, &str)], body: &str) -> Reply {
    let builder =
        headers.iter().fold(Response::builder(), |builder, (name, value)| builder.header(*name, *value));
    builder.status(status).body(body.to_owned().into()).unwrap()
}

fn ok(_: &Request<String>) -> Reply {
    reply(200, &[], "done")
}

pub(crate) async fn listen() -> (TcpListener, u16) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    (listener, port)
}

async fn post(client: &Client) -> Result<String, NetError> {
    let response = client.send(Request::post(client.url()).body("call".into()).unwrap()).await?;
    Ok(String::from_utf8(response.collect().await.unwrap().to_bytes().into()).unwrap())
}

async fn post_once(config: &HttpConfig) -> Result<String, NetError> {
    post(&Client::new(config)?).await
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(outcome: Result<T, NetError>, words: &str) {
    let error = outcome.unwrap_err();
    assert!(error.permanent && error.message.contains(words), "{error:?}");
    assert!(!error.message.contains("hush"), "{error:?}");
}
