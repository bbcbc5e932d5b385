//! How a server is reached: a command or a URL, and the timers around it.

use std::num::NonZeroUsize;
use std::time::Duration;

use toolyard_upstream::{HttpStyle, Protocol, ServerConfig, Transport};
use toolyard_wire::Revision;

use super::credentials::Credentials;
use super::{Context, Document, SandboxSetting, http, openapi, stdio};
use crate::read::{Field, Section, Unknown};
use crate::source::Dialect;
use crate::units;

const SHORTEST_KEEPALIVE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Stdio,
    Http(HttpStyle),
}

const KINDS: &[(&str, Kind)] = &[
    ("stdio", Kind::Stdio),
    ("http", Kind::Http(HttpStyle::Streamable)),
    ("sse", Kind::Http(HttpStyle::Sse)),
    ("streamable-http", Kind::Http(HttpStyle::Streamable)),
    ("local", Kind::Stdio),
    ("remote", Kind::Http(HttpStyle::Streamable)),
];

pub(super) struct Reached {
    /// Absent after an error.
    pub(super) transport: Option<Transport>,
    pub(super) name: &'static str,
    pub(super) sandbox: SandboxSetting,
    /// The URL and the transport as LiteLLM hashes them into a server's id.
    pub(super) id_parts: [String; 2],
}

pub(super) fn read(
    entry: &mut Section<'_>,
    context: &Context<'_>,
    credentials: &mut Credentials,
    document: &mut Document,
) -> Reached {
    let given = |field: &Field<'_>| field.node.scalar().is_none_or(|text| !text.trim().is_empty());
    let command = entry.get("command").filter(given);
    let url = entry.any(&["url", "server_url", "http_url"]).filter(given);
    let spec_path = entry.get("spec_path").filter(given);
    let named: Vec<_> =
        entry.all(&["transport", "type", "transport_type"]).into_iter().filter(given).collect();
    let named = named.first();
    let kind = named.and_then(|field| field.choice(KINDS)).unwrap_or(match (&url, &command) {
        _ if spec_path.is_some() => Kind::Http(HttpStyle::Streamable),
        (None, Some(_)) => Kind::Stdio,
        _ if entry.field.reader.source.dialect == Dialect::Api => Kind::Http(HttpStyle::Sse),
        _ => Kind::Http(HttpStyle::Streamable),
    });
    let url_text = url.as_ref().filter(|_| kind != Kind::Stdio).and_then(Field::text);
    let mut sandbox = SandboxSetting::Unset;
    let (transport, name, idle) = match kind {
        Kind::Stdio => {
            url.inspect(|url| url.warn("is ignored, since the transport is stdio", "remove it"));
            spec_path
                .inspect(|field| field.error("cannot go with the stdio transport", "remove one of the two"));
            if command.is_none() {
                entry.field.error("has no `command`", "give one, or a `url` and no stdio transport");
            }
            sandbox = stdio::read_sandbox(entry, context);
            let stdio = stdio::read(entry, command, &sandbox, context, credentials, document);
            (stdio.map(Transport::Stdio), "stdio", http::KEYS)
        }
        Kind::Http(_) if let Some(spec_path) = &spec_path => {
            command.inspect(|command| command.error("cannot go with `spec_path`", "remove one of the two"));
            let url = url.zip(url_text.as_deref());
            let http = openapi::read(entry, spec_path, url, context, credentials, document);
            (http.map(Transport::Http), "openapi", stdio::KEYS)
        }
        Kind::Http(style) => {
            match (&url, command) {
                (Some(_), Some(command)) => command.warn("is ignored, since there is a `url`", "remove one"),
                (None, Some(_)) => entry.field.error("has no `url`", "give one, or set `transport: stdio`"),
                (None, None) => entry.field.error("has neither `command` nor `url`", "give one of them"),
                _ => {}
            }
            let http = http::read(entry, url.zip(url_text.as_deref()), style, context, credentials, document);
            (http.map(Transport::Http), if style == HttpStyle::Sse { "sse" } else { "http" }, stdio::KEYS)
        }
    };
    for field in entry.all(idle).iter().filter(|field| transport.is_some() && !field.is_off()) {
        field.warn(format!("has no effect on a server whose transport is {name}"), "remove it");
    }
    // LiteLLM's scripts know no other word for it.
    document.put("transport", if name == "openapi" { "http" } else { name });
    let spelled =
        named.and_then(Field::word).map_or("MCPTransport.http".to_owned(), |word| word.to_lowercase());
    Reached { transport, name, sandbox, id_parts: [url_text.unwrap_or_default(), spelled] }
}

/// Everything in a connection's settings but its transport.
pub(super) fn read_tuning(
    entry: &mut Section<'_>,
    config: &mut ServerConfig,
    context: &Context<'_>,
    document: &mut Document,
) {
    let settings = context.settings;
    let dialect = entry.field.reader.source.dialect;
    config.max_message_bytes = settings.limits.message_bytes;
    config.max_depth = settings.limits.depth;
    config.max_pages = settings.limits.pages;
    if matches!(dialect, Dialect::LiteLlm | Dialect::Api) {
        config.timeout = settings.litellm_timeout;
        config.connect_timeout = settings.litellm_listing_timeout;
    }
    let timeout = entry.any(&["timeout", "tool_timeout_sec"]).and_then(|field| call_timeout(&field, dialect));
    document.put("timeout", timeout.map(|timeout| timeout.as_secs_f64()));
    config.timeout = timeout.or(context.call_timeout).unwrap_or(config.timeout);
    entry.set("startup_timeout_ms", &mut config.connect_timeout, |field| {
        Some(Duration::from_millis(field.positive()? as u64))
    });
    if let Some(time) =
        entry.any(&["connect_timeout", "startup_timeout_sec"]).and_then(|field| field.period())
    {
        config.connect_timeout = time;
    }
    config.keepalive_interval =
        entry.read("keepalive_interval", Field::duration).map(|interval| interval.max(SHORTEST_KEEPALIVE));
    if let Some(lifecycle) = entry.get("lifecycle") {
        lifecycle.within(Unknown::Suspect, |section| read_recycling(section, config));
    }
    read_recycling(entry, config);
    entry.set("lazy", &mut config.lazy, |field| field.leniently(Field::flag));
    if let Some(field) = entry.any(&["protocol", "protocol_version"]) {
        config.protocol = field.leniently(protocol).unwrap_or(Protocol::Auto);
    }
    let cap = entry.read("max_concurrent_requests", Field::count::<u32>);
    document.put("max_concurrent_requests", cap);
    config.max_concurrent_requests =
        match entry.read("supports_parallel_tool_calls", |field| field.leniently(Field::flag)) {
            Some(false) => Some(NonZeroUsize::MIN),
            _ => cap.and_then(|cap| NonZeroUsize::new(cap as usize)),
        };
}

/// Clients disagree on the unit, but none waits a quarter of an hour, or less than a second.
fn call_timeout(field: &Field<'_>, dialect: Dialect) -> Option<Duration> {
    let time = field.period()?;
    let is_bare_number = field.text().is_some_and(|text| units::number(&text).is_some());
    let is_json = field.reader.source.root.get("mcp_servers").is_none();
    if dialect == Dialect::Client && is_json && is_bare_number && time.as_secs() >= 1000 {
        field.warn("is taken to be in milliseconds", "add a unit, as in \"30s\"");
        return Some(time / 1000);
    }
    Some(time)
}

fn read_recycling(section: &mut Section<'_>, config: &mut ServerConfig) {
    for (keys, timer) in [
        (["idle_timeout", "idle_timeout_seconds"], &mut config.idle_timeout),
        (["max_lifetime", "max_lifetime_seconds"], &mut config.max_lifetime),
    ] {
        if let Some(field) = section.any(&keys) {
            *timer = field.leniently(Field::timer);
        }
    }
}

fn protocol(field: &Field<'_>) -> Option<Protocol> {
    use Protocol::{Auto, Legacy, Modern};
    match Revision::parse(field.text()?.trim()) {
        Some(revision) if revision.era() == toolyard_wire::Era::Modern => Some(Modern),
        Some(_) => Some(Legacy),
        None => field.choice(&[
            ("auto", Auto),
            ("legacy", Legacy),
            ("modern", Modern),
            ("handshake", Legacy),
            ("stateless", Modern),
        ]),
    }
}
