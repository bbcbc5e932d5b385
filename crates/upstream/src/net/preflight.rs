//! Tells a web page from an MCP endpoint before the first handshake, so that a wrong URL fails clearly.

use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE, HeaderValue};
use http::{Method, Request, Response, StatusCode};
use hyper::body::Incoming;
use toolyard_wire::routing::SESSION_ID;

use super::{Client, NetError};

const TIMEOUT: Duration = Duration::from_secs(5);
const MCP_TYPES: [&str; 2] = ["application/json", "text/event-stream"];
const INITIALIZE: &str = concat!(
    r#"{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2025-11-25","#,
    r#""capabilities":{},"clientInfo":{"name":"toolyard","version":""#,
    env!("CARGO_PKG_VERSION"),
    r#""}}}"#
);

impl Client {
    /// Fails only if the URL plainly serves something else. Whatever is in doubt is left to the handshake.
    /// Sends nothing for the old SSE transport, with a `Bearer`, or under `skip_preflight`.
    pub(crate) async fn preflight(&self) -> Result<(), NetError> {
        if !self.0.wants_preflight {
            return Ok(());
        }
        match tokio::time::timeout(TIMEOUT, self.foreign_type()).await {
            Ok(Some(seen)) => Err(NetError::permanent(format!(
                "this URL is not an MCP endpoint: it serves {seen:.100}; check its path, which often ends in /mcp, \
                 or set `skip_preflight: true`"
            ))),
            _ => Ok(()),
        }
    }

    async fn foreign_type(&self) -> Option<String> {
        let mut page = self.probe(Method::HEAD, None).await?;
        if matches!(page.status(), StatusCode::METHOD_NOT_ALLOWED | StatusCode::NOT_IMPLEMENTED) {
            page = self.probe(Method::GET, None).await?;
        }
        let is_mcp = |kind: &String| MCP_TYPES.contains(&kind.as_str());
        let seen = media_type(&page).filter(|kind| page.status().is_success() && !is_mcp(kind))?;

        // Some servers show a page to browsers and speak MCP to a POST.
        let reply = self.probe(Method::POST, None).await?;
        if let Some(session) = reply.headers().get(SESSION_ID) {
            self.probe(Method::DELETE, Some(session)).await;
        }
        // An error in JSON may come from a server of another era; the statuses say "not you" or "not now".
        let in_doubt = matches!(reply.status().as_u16(), 401 | 403 | 408 | 429 | 502..=504);
        (!in_doubt && !media_type(&reply).as_ref().is_some_and(is_mcp)).then_some(seen)
    }

    async fn probe(&self, method: Method, session: Option<&HeaderValue>) -> Option<Response<Incoming>> {
        let mut request = Request::builder().uri(self.url()).header(ACCEPT, MCP_TYPES.join(", "));
        let mut body = Bytes::new();
        if method == Method::POST {
            request = request.header(CONTENT_TYPE, "application/json");
            body = Bytes::from_static(INITIALIZE.as_bytes());
        }
        if let Some(session) = session {
            request = request.header(SESSION_ID, session);
        }
        self.send(request.method(method).body(body).ok()?).await.ok()
    }
}

fn media_type(response: &Response<Incoming>) -> Option<String> {
    let value = response.headers().get(CONTENT_TYPE)?.to_str().ok()?;
    Some(value.split(';').next()?.trim().to_ascii_lowercase()).filter(|kind| !kind.is_empty())
}
