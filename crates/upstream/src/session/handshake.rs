//! Finds the server's era and revision, and what follows from them for each request.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue};
use toolyard_wire::{Era, Json, Notification, Object, Revision, code, meta, routing};

use super::calls::Role;
use super::{Link, Session};
use crate::supervisor::Fault;
use crate::{Error, ErrorKind, Protocol, Request, ServerInfo};

/// How this process introduces itself to servers. The version's suffix lets a gateway know its own requests.
#[doc(hidden)]
pub static CLIENT_INFO: LazyLock<Json> = LazyLock::new(|| {
    let version = format!("{}+{:012x}", env!("CARGO_PKG_VERSION"), fastrand::u64(..1 << 48));
    Object::new().with("name", "toolyard").with("version", version).into()
});

pub(super) const SESSION_ID: HeaderName = HeaderName::from_static(routing::SESSION_ID);
const PROTOCOL_VERSION: HeaderName = HeaderName::from_static(routing::PROTOCOL_VERSION);
const METHOD: HeaderName = HeaderName::from_static(routing::METHOD);
const NAME: HeaderName = HeaderName::from_static(routing::NAME);

/// What has been agreed so far.
#[derive(Clone)]
pub(super) struct Terms {
    pub(super) revision: Revision,
    /// The revision as a JSON string.
    pub(super) version: Json,
    /// For every POST.
    pub(super) headers: HeaderMap,
    pub(super) info: Option<Arc<ServerInfo>>,
}

impl Terms {
    /// For `initialize`. It has no version header, because a server refuses one that it does not know,
    /// where it would answer the same version in the body with its own.
    pub(super) fn opening() -> Terms {
        let mut terms = Terms::of(Revision::NEWEST_LEGACY);
        terms.headers.remove(PROTOCOL_VERSION);
        terms
    }

    fn of(revision: Revision) -> Terms {
        let headers = HeaderMap::from_iter([
            (CONTENT_TYPE, HeaderValue::from_static("application/json")),
            (ACCEPT, HeaderValue::from_static("application/json, text/event-stream")),
            (PROTOCOL_VERSION, HeaderValue::from_static(revision.as_str())),
        ]);
        Terms { revision, version: revision.as_str().into(), headers, info: None }
    }

    pub(super) fn has_session(&self) -> bool {
        self.headers.contains_key(SESSION_ID)
    }

    pub(super) fn headers_for(&self, request: &Request<'_>) -> HeaderMap {
        let mut headers = self.headers.clone();
        if self.revision.era() == Era::Modern {
            headers.extend(
                HeaderValue::from_maybe_shared(bytes::Bytes::from(request.method))
                    .map(|value| (METHOD, value)),
            );
            let name = routing::name_member(request.method).and_then(|member| request.params.str(member));
            let value = name.and_then(|name| HeaderValue::from_str(&routing::encode_value(&name)).ok());
            headers.extend(value.map(|value| (NAME, value)));
        }
        for (name, value) in request.headers {
            if self.revision.era() == Era::Modern || !name.as_str().starts_with(routing::PARAM_PREFIX) {
                headers.append(name, value.clone());
            }
        }
        headers
    }
}

impl Session {
    pub(super) async fn shake_hands(self: &Arc<Self>) -> Result<ServerInfo, Error> {
        let refused = |error: Error, era| {
            let message = format!("the server does not speak the {era} protocol: {error}");
            let error = error.recast(ErrorKind::EraRefused, message).with_fault(Fault::Misconfigured);
            error.with_remedy("check the address, or set `protocol` to `auto`")
        };
        let outcome = match self.shared.protocol() {
            _ if let Link::Rest(rest) = &self.link => Ok(rest.info()),
            Protocol::Legacy => self.initialize().await.map_err(|error| {
                let codes = [code::UNSUPPORTED_VERSION, code::METHOD_NOT_FOUND, code::HEADER_MISMATCH];
                let says_so = error.rpc().is_some_and(|rpc| codes.contains(&rpc.code));
                if says_so || error.http_status() == Some(400) { refused(error, "legacy") } else { error }
            }),
            Protocol::Modern => self
                .discover()
                .await
                .map_err(|error| if is_refusal(&error) { refused(error, "modern") } else { error }),
            Protocol::Auto => match self.initialize().await {
                Err(first) if is_refusal(&first) && !matches!(self.link, Link::Sse(_)) => {
                    self.discover().await.map_err(|second| if is_refusal(&second) { first } else { second })
                }
                outcome => outcome,
            },
        };
        let info = outcome.map_err(|error| match error.kind() {
            ErrorKind::Rpc => {
                let message = format!("the server refused the handshake: {error}");
                error.recast(ErrorKind::Unavailable, message)
            }
            _ => error,
        })?;
        self.amend_terms(|terms| terms.info = Some(Arc::new(info.clone())));
        Ok(info)
    }

    pub(super) fn amend_terms(&self, amend: impl FnOnce(&mut Terms)) {
        let mut terms = Terms::clone(&self.terms.load());
        amend(&mut terms);
        self.terms.store(Arc::new(terms));
    }

    async fn initialize(self: &Arc<Self>) -> Result<ServerInfo, Error> {
        let offer = async |revision: Revision| {
            self.terms.store(Arc::new(Terms::opening()));
            let params = Object::new()
                .with("protocolVersion", revision.as_str())
                .with("capabilities", self.shared.options.capabilities.to_json())
                .with("clientInfo", CLIENT_INFO.clone());
            self.greet("initialize", params).await
        };
        let result = match offer(Revision::NEWEST_LEGACY).await {
            Err(error) => offer(offered_instead(&error, Era::Legacy).ok_or(error)?).await?,
            Ok(result) => result,
        };
        let revision = legacy_revision(result.str("protocolVersion").as_deref());
        self.amend_terms(|terms| {
            let session = terms.headers.remove(SESSION_ID);
            *terms = Terms::of(revision);
            terms.headers.extend(session.map(|id| (SESSION_ID, id)));
        });
        let initialized = Notification::new("notifications/initialized", Object::new()).encode();
        match &self.link {
            Link::Stdio(pipe) => pipe.send_notice(initialized),
            Link::Streamable(endpoint) | Link::Sse(endpoint) => {
                endpoint.post_notice(self, initialized).await?
            }
            Link::Rest(_) => {}
        }
        Ok(self.describe(revision, &result))
    }

    async fn discover(self: &Arc<Self>) -> Result<ServerInfo, Error> {
        let offer = async |revision| {
            self.terms.store(Arc::new(Terms::of(revision)));
            self.greet("server/discover", Object::new()).await.map(|result| (revision, result))
        };
        let (revision, result) = match offer(Revision::NEWEST).await {
            Err(error) => offer(offered_instead(&error, Era::Modern).ok_or(error)?).await?,
            Ok(answer) => answer,
        };
        // Some legacy servers answer any method with an empty result.
        let speaks = match result.array("supportedVersions") {
            Some(versions) => newest_of(&versions, Era::Modern).is_some(),
            None => result.present("capabilities").is_some(),
        };
        if !speaks {
            let message = format!("its answer to server/discover does not offer {revision}");
            return Err(Error::new(ErrorKind::EraRefused, message));
        }
        Ok(self.describe(revision, &result))
    }

    /// The connect timeout bounds the handshake as a whole.
    async fn greet(self: &Arc<Self>, method: &'static str, params: Object) -> Result<Object, Error> {
        self.ask(Role::Greeting, method, params, Duration::MAX).await
    }

    fn describe(&self, revision: Revision, result: &Object) -> ServerInfo {
        ServerInfo {
            revision,
            capabilities: result.object("capabilities").unwrap_or_default(),
            server_info: meta::get(result, meta::SERVER_INFO)
                .or_else(|| result.present("serverInfo").cloned()),
            instructions: result.str("instructions").map(String::from),
            stateful: self.terms.load().has_session(),
        }
    }
}

/// Whether the server turned the request down for what it is. Bad credentials, overload and network
/// failures say nothing about its era.
fn is_refusal(error: &Error) -> bool {
    match error.http_status() {
        Some(401 | 403 | 407 | 408 | 429 | 500..) => false,
        Some(400..) => true,
        _ => matches!(error.kind(), ErrorKind::Rpc | ErrorKind::EraRefused),
    }
}

/// The revision to try next, where a refusal lists those that the server speaks.
fn offered_instead(error: &Error, era: Era) -> Option<Revision> {
    newest_of(&error.rpc()?.data.as_ref()?.member("supported")?.as_array()?, era)
}

fn newest_of(versions: &[Json], era: Era) -> Option<Revision> {
    let known = versions.iter().filter_map(|version| Revision::parse(&version.as_str()?));
    known.filter(|revision| revision.era() == era).max()
}

/// Servers also name drafts, and dates between revisions. Each counts as the last revision before it.
fn legacy_revision(named: Option<&str>) -> Revision {
    let legacy = Revision::ALL.iter().copied().filter(|revision| revision.era() == Era::Legacy);
    legacy.filter(|revision| Some(revision.as_str()) <= named).max().unwrap_or(Revision::V2024_11_05)
}
