//! A REST API in a server's place. Its document is the handshake and the list of tools, and a call is one request.

use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use http::HeaderValue;
use http::header::ACCEPT;
use toolyard_wire::{Json, Kind, Object, Revision, RpcError, adapt};
use url::Url;

use super::http::{misconfigured, read_body, unanswered};
use super::refusal::Refusal;
use super::{Attempt, Link, Session, in_time};
use crate::connection::Shared;
use crate::net::{Client, ShowRedirects};
use crate::openapi::{self, Site};
use crate::supervisor::Fault;
use crate::{Api, ApiSource, Error, ErrorKind, HttpConfig, OpenApi, Request, ServerInfo};

pub(super) struct Rest {
    client: Client,
    api: Arc<Api>,
    site: Site,
}

pub(super) async fn connect(
    attempt: &Attempt,
    config: &HttpConfig,
    settings: &OpenApi,
) -> Result<Infallible, Error> {
    let (shared, deadline) = (&attempt.shared, attempt.deadline());
    let client = Client::new(config).map_err(misconfigured)?;
    let api = match &settings.source {
        ApiSource::Read(api) => api.clone(),
        ApiSource::Url(url) => {
            let api = in_time(shared, deadline, fetch(&client, config, url.expose())).await?;
            api.notes().iter().for_each(|note| shared.note(&format!("OpenAPI document: {note}")));
            Arc::new(api)
        }
    };
    let site = Site::new(&api, config, settings).map_err(unusable)?;
    let rest = Rest { client, api, site };
    // Reading a document says nothing about an API that was found dead.
    if shared.lock().learned.api_is_down {
        in_time(shared, deadline, rest.probe(shared)).await?;
    }
    attempt.session(Link::Rest(rest)).serve(deadline).await
}

async fn fetch(own: &Client, config: &HttpConfig, url: &str) -> Result<Api, Error> {
    let (url, home) = (Url::parse(url), Url::parse(config.url.expose().trim()));
    let url = url.map_err(|error| unusable(format!("`spec_path` is not a URL: {error}")))?;
    let mut elsewhere = HttpConfig::new(url.as_str());
    (elsewhere.addresses, elsewhere.allow_networks) =
        (config.addresses.clone(), config.allow_networks.clone());
    (elsewhere.verify, elsewhere.redirects) = (config.verify.clone(), config.redirects);
    let anonymous = Client::new(&elsewhere).map_err(misconfigured)?;

    let mut request = http::Request::new(Bytes::new());
    *request.uri_mut() = anonymous.url().clone();
    request.headers_mut().insert(ACCEPT, HeaderValue::from_static("application/json, */*;q=0.5"));
    let is_home = home.is_ok_and(|home| home.origin() == url.origin()) && url.username().is_empty();
    let failed = |error: Error| {
        let (kind, message) = (error.kind(), format!("cannot fetch the OpenAPI document: {error}"));
        error.recast(kind, message).with_remedy("check `spec_path`, and the credential if it needs one")
    };
    let client = if is_home { own } else { &anonymous };
    let mut response = client.send(request).await.map_err(|error| failed(unanswered(error)))?;
    if !response.status().is_success() {
        return Err(failed(Refusal::read(response).await.into_error()));
    }
    let bytes = read_body(Bytes::new(), response.body_mut(), Api::MAX_BYTES).await.map_err(failed)?;
    let parsed =
        tokio::task::spawn_blocking(move || Api::parse(&bytes)).await.map_err(|_| Error::closed())?;
    parsed.map_err(|why| unusable(format!("the OpenAPI document cannot be used: {why}")))
}

fn unusable(message: String) -> Error {
    Error::new(ErrorKind::Unavailable, message).with_fault(Fault::Misconfigured)
}

impl Rest {
    pub(super) fn info(&self) -> ServerInfo {
        let about = Object::new().with("name", &*self.api.title).with("version", &*self.api.version);
        ServerInfo {
            revision: Revision::NEWEST_LEGACY,
            capabilities: Object::new().with("tools", Json::EMPTY_OBJECT),
            server_info: Some(about.into()),
            instructions: None,
            stateful: false,
        }
    }

    /// Dropping the future closes the request's connection, which is all the cancelling that HTTP has.
    pub(super) async fn exchange(
        &self,
        session: &Session,
        request: &Request<'_>,
        is_probe: bool,
    ) -> Result<Object, Error> {
        match request.method {
            _ if is_probe => self.probe(&session.shared).await,
            "tools/list" => Ok(Object::new().with("tools", self.api.tools(&self.site))),
            "tools/call" => self.call(session, request).await,
            "ping" => Ok(Object::new()),
            method => Err(Error::from_rpc(RpcError::method_not_found(method))),
        }
    }

    /// Any status will do: the base need not be a page.
    async fn probe(&self, shared: &Shared) -> Result<Object, Error> {
        // Marked first, since one that hangs is dropped.
        shared.lock().learned.api_is_down = true;
        // Without the token: a 401 from the base must not cost anybody their sign-in.
        self.client
            .follow(showing_redirects(self.site.probe().map_err(unusable)?))
            .await
            .map_err(unanswered)?;
        shared.lock().learned.api_is_down = false;
        Ok(Object::new())
    }

    async fn call(&self, session: &Session, call: &Request<'_>) -> Result<Object, Error> {
        let params = &call.params;
        let refuse = |why: String| Error::from_rpc(RpcError::invalid_params(why)).ran(false);
        let name = params.str("name").unwrap_or_default();
        let arguments = params.present("arguments").cloned().unwrap_or(Json::EMPTY_OBJECT);
        if arguments.kind() != Kind::Object {
            return Err(refuse(format!("`arguments` must be an object, not {}", arguments.kind())));
        }
        let mut request =
            match self.api.request(&self.site, &name, &arguments.as_object().unwrap_or_default()) {
                None => return Err(refuse(format!("Unknown tool: {name:.200}"))),
                Some(Err(why)) => return Ok(adapt::error_result(format_args!("Nothing was sent: {why}"))),
                Some(Ok(request)) => request,
            };
        let further = call
            .headers
            .iter()
            .filter(|(name, _)| !name.as_str().starts_with(toolyard_wire::routing::PARAM_PREFIX));
        request.headers_mut().extend(further.cloned());
        let response = self.client.send(showing_redirects(request)).await.map_err(unanswered)?;
        let (head, mut body) = response.into_parts();
        let body = read_body(Bytes::new(), &mut body, session.shared.config.max_message_bytes).await?;
        Ok(openapi::result(head.status, &head.headers, &body, session.shared.redactor()))
    }
}

fn showing_redirects(mut request: http::Request<Bytes>) -> http::Request<Bytes> {
    request.extensions_mut().insert(ShowRedirects);
    request
}
