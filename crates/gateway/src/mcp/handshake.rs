//! How a client and the gateway introduce themselves, in either era.

use std::borrow::Cow;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures_util::future::join_all;
use toolyard_upstream::{CLIENT_INFO, ServerInfo};
use toolyard_wire::{
    ClientCapabilities as Capabilities, Era, Json, LogLevel, Object, Revision, RpcError, code, meta,
};

use super::session::Handshake;
use super::{Session, SessionError};
use crate::catalog::reachable;
use crate::{Access, Client, Door, Server, View};

/// How long after its start a server is waited for, so that its instructions can be passed on.
const STARTING_WAIT: Duration = Duration::from_secs(1);
const LONGEST_CLIENT_INFO: usize = 4096;

pub(super) static OUR_INFO: LazyLock<Json> = LazyLock::new(|| named("toolyard"));

fn named(name: &str) -> Json {
    Object::new().with("name", name).with("version", env!("CARGO_PKG_VERSION")).into()
}

/// The `_meta` of a request that describes its own client, as every modern one does.
pub struct PerRequest(Object);

impl PerRequest {
    pub fn of(params: &Object) -> Option<PerRequest> {
        params.object("_meta").filter(|meta| meta.present(meta::PROTOCOL_VERSION).is_some()).map(PerRequest)
    }

    pub fn version(&self) -> Cow<'_, str> {
        self.0.str(meta::PROTOCOL_VERSION).unwrap_or_default()
    }

    pub fn client(&self) -> Result<Client, RpcError> {
        let requested = self.version();
        let revision = Revision::parse(&requested).filter(|revision| revision.era() == Era::Modern);
        let revision = revision.ok_or_else(|| unsupported_version(&requested))?;
        let declared = self.0.object(meta::CLIENT_CAPABILITIES).ok_or_else(|| {
            RpcError::invalid_params(format!("`_meta` must hold the object `{}`", meta::CLIENT_CAPABILITIES))
        })?;
        if self.0.get(meta::CLIENT_INFO) == Some(&CLIENT_INFO) {
            return Err(RpcError::invalid_request(SessionError::Itself.to_string()));
        }
        let log_level = self.0.present(meta::LOG_LEVEL).map(read_log_level).transpose()?;
        let capabilities = Capabilities::read(&declared).without(Capabilities::ROOTS_LIST_CHANGED);
        Ok(Client {
            revision,
            capabilities,
            log_level,
            info: self.0.present(meta::CLIENT_INFO).cloned(),
            session: None,
        })
    }
}

fn modern_versions() -> Json {
    let modern = Revision::ALL.iter().filter(|revision| revision.era() == Era::Modern);
    Json::of(&modern.map(|revision| revision.as_str()).collect::<Vec<_>>())
}

pub fn unsupported_version(requested: &str) -> RpcError {
    let requested = &requested[..requested.floor_char_boundary(100)];
    let message = format!(
        "Unsupported protocol version `{requested}`: use {}, or open a session with `initialize` for {} to {}",
        Revision::NEWEST,
        Revision::ALL[0],
        Revision::NEWEST_LEGACY
    );
    let data = Object::new().with("supported", modern_versions()).with("requested", requested);
    RpcError::new(code::UNSUPPORTED_VERSION, message).with_data(data)
}

pub(super) fn read_log_level(level: &Json) -> Result<LogLevel, RpcError> {
    level.as_str().and_then(|level| LogLevel::parse(&level)).ok_or_else(|| {
        RpcError::invalid_params(
            "The log level must be debug, info, notice, warning, error, critical, alert or emergency",
        )
    })
}

/// Opens a session for a legacy client, and returns it with the result of `initialize`.
pub async fn initialize(
    access: &mut Access,
    params: &Object,
) -> Result<(Arc<Session>, Object), SessionError> {
    if params.get("clientInfo") == Some(&CLIENT_INFO) {
        return Err(SessionError::Itself);
    }
    let asked = params.str("protocolVersion").and_then(|version| Revision::parse(&version));
    let revision = asked.filter(|asked| asked.era() == Era::Legacy).unwrap_or(Revision::NEWEST_LEGACY);
    let info = params.present("clientInfo").filter(|info| info.as_bytes().len() <= LONGEST_CLIENT_INFO);
    let session = access.open_session(Handshake {
        id: toolyard_auth::random_id(),
        revision,
        capabilities: Capabilities::read(&params.object("capabilities").unwrap_or_default()).within(revision),
        client_info: info.map(Json::detached),
    })?;
    let (result, info) = introduce(access, Object::new().with("protocolVersion", revision.as_str())).await;
    Ok((session, result.with("serverInfo", info)))
}

pub(super) async fn discover(access: &Access) -> Object {
    let result = Object::new().with("resultType", "complete").with("supportedVersions", modern_versions());
    let (mut result, info) = introduce(access, result).await;
    meta::edit(&mut result, |meta| meta.set(meta::SERVER_INFO, info));
    super::with_cache_hints(result, Duration::ZERO)
}

/// Adds the capabilities and instructions for this caller, and says under which name the gateway appears to it.
async fn introduce(access: &Access, mut result: Object) -> (Object, Json) {
    let servers = reachable(access).unwrap_or_default();
    let sole = access.addresses_one_server();
    // A desktop client starts the gateway itself, so its servers are always just starting.
    let patient = sole || access.door == Door::Stdio;
    let wait = if patient { access.tenant.common.settings().limits.listing_wait } else { STARTING_WAIT };
    let infos = join_all(servers.iter().map(|server| server.introduction(access, wait, sole))).await;

    let itself = infos.first().and_then(Option::as_deref).filter(|_| access.view == View::Itself);
    let mut capabilities = capabilities(itself, access.client.era());
    capabilities.retain(|name, _| access.view != View::Proxy || matches!(name, "tools" | "logging"));
    result.set("capabilities", capabilities);
    if let Some(instructions) = instructions(&servers, &infos) {
        result.set("instructions", instructions);
    }
    let own_info = itself.and_then(|info| info.server_info.as_ref()?.as_object()).and_then(|mut info| {
        info.retain(|_, value| !value.is_null());
        (info.str("name").is_some() && info.str("version").is_some()).then(|| info.into())
    });
    let info = own_info.or_else(|| servers.first().filter(|_| sole).map(|server| named(server.name())));
    (result, info.unwrap_or_else(|| OUR_INFO.clone()))
}

/// Everything, so that a server which comes later needs no new handshake; or what the one server has.
fn capabilities(itself: Option<&ServerInfo>, era: Era) -> Object {
    let changing = || Object::new().with("listChanged", true);
    let upstream_subscribes = |info: &ServerInfo| {
        info.capabilities.get("resources").and_then(|resources| resources.member("subscribe"))
            == Some(Json::TRUE)
    };
    let mut all = Object::new()
        .with("tools", changing())
        .with("prompts", changing())
        .with("resources", changing().with("subscribe", itself.is_none_or(upstream_subscribes)))
        .with("logging", Json::EMPTY_OBJECT)
        .with("completions", Json::EMPTY_OBJECT);
    if let Some(info) = itself {
        let had_no_flag = |name: &str| name == "completions" && info.revision == Revision::V2024_11_05;
        all.retain(|name, _| info.capabilities.present(name).is_some() || had_no_flag(name));
    }
    if era == Era::Modern {
        all.set("extensions", Object::new().with("io.modelcontextprotocol/ui", Json::EMPTY_OBJECT));
    }
    all
}

fn instructions(servers: &[Arc<Server>], infos: &[Option<Arc<ServerInfo>>]) -> Option<String> {
    let texts = servers.iter().zip(infos).filter_map(|(server, info)| {
        let text =
            server.config().instructions.as_deref().or_else(|| info.as_ref()?.instructions.as_deref())?;
        (!text.trim().is_empty()).then_some((server.handle(), text))
    });
    match &texts.collect::<Vec<_>>()[..] {
        [] => None,
        [(_, only)] => Some((*only).to_owned()),
        several => {
            let sections: Vec<_> = several.iter().map(|(name, text)| format!("[{name}]\n{text}")).collect();
            Some(sections.join("\n\n---\n\n"))
        }
    }
}
