//! How to reach one server, with every variable already resolved.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use ipnet::IpNet;
use toolyard_wire::{DEFAULT_MAX_DEPTH, Secret};

use crate::Bearer;

/// Everything that a connection depends on. Two equal values describe the same connection.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct ServerConfig {
    pub transport: Transport,
    pub protocol: Protocol,
    /// For one request, the wait for a free slot included.
    pub timeout: Duration,
    /// For one handshake.
    pub connect_timeout: Duration,
    /// Unset, HTTP servers are probed every 180 s and stdio servers never. At least 5 s.
    pub keepalive_interval: Option<Duration>,
    /// Closes the connection this long after its last request; the next request opens it again.
    pub idle_timeout: Option<Duration>,
    /// Closes the connection at this age, once no request is in flight.
    pub max_lifetime: Option<Duration>,
    pub max_concurrent_requests: Option<NonZeroUsize>,
    /// Offers the cached catalogue, where there is one, and connects on first use.
    pub lazy: bool,
    pub retry: RetryPolicy,
    pub max_message_bytes: usize,
    pub max_depth: usize,
    pub max_pages: usize,
    /// Values that went into this configuration and must be kept out of errors and logs.
    pub secrets: Vec<Secret>,
    /// Whose connection it is, where two people with equal settings must not share one.
    #[doc(hidden)]
    pub account: Option<std::sync::Arc<str>>,
}

impl ServerConfig {
    pub fn new(transport: Transport) -> ServerConfig {
        ServerConfig {
            transport,
            protocol: Protocol::Auto,
            timeout: Duration::from_secs(300),
            connect_timeout: Duration::from_secs(60),
            keepalive_interval: None,
            idle_timeout: None,
            max_lifetime: None,
            max_concurrent_requests: None,
            lazy: false,
            retry: RetryPolicy::default(),
            max_message_bytes: 64 << 20,
            max_depth: DEFAULT_MAX_DEPTH,
            max_pages: 50,
            secrets: Vec::new(),
            account: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Transport {
    Stdio(StdioConfig),
    Http(HttpConfig),
}

impl Transport {
    /// `stdio`, `http`, `sse` or `openapi`.
    pub fn name(&self) -> &'static str {
        match self {
            Transport::Stdio(_) => "stdio",
            Transport::Http(http) if http.openapi.is_some() => "openapi",
            Transport::Http(http) if http.style == HttpStyle::Sse => "sse",
            Transport::Http(_) => "http",
        }
    }
}

/// Which era to speak.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Protocol {
    /// `initialize` first, and `server/discover` if that is refused.
    Auto,
    Legacy,
    Modern,
}

impl Protocol {
    pub fn name(self) -> &'static str {
        match self {
            Protocol::Auto => "auto",
            Protocol::Legacy => "legacy",
            Protocol::Modern => "modern",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct StdioConfig {
    pub command: String,
    pub args: Vec<Secret>,
    /// Added to the few harmless variables that every child inherits.
    pub env: Vec<(String, Secret)>,
    pub cwd: Option<PathBuf>,
    /// Unset, the child can do whatever its host can.
    pub sandbox: Option<Sandbox>,
}

impl StdioConfig {
    pub fn new(command: impl Into<String>, args: impl IntoIterator<Item = impl Into<Secret>>) -> StdioConfig {
        let args = args.into_iter().map(Into::into).collect();
        StdioConfig { command: command.into(), args, env: Vec::new(), cwd: None, sandbox: None }
    }
}

/// A wall around a child process. Where the kernel cannot build it, the child is not started.
///
/// The system's folders, the command's own installation, the tools on its `PATH`, its working directory and the
/// files that its arguments name are readable, unless hidden.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Sandbox {
    /// Further files and folders that the child may read and run.
    pub read: Vec<PathBuf>,
    /// Whether the folders that its arguments name are readable too, and the project around a script.
    pub opens_folders: bool,
    /// Files and folders that it may also change.
    pub write: Vec<PathBuf>,
    pub network: bool,
    /// In bytes, for each process.
    pub memory_limit: Option<u64>,
    /// A private folder, created on demand. It becomes `HOME` and the default working directory, and holds
    /// `TMPDIR` and the XDG folders. Without one the child can write only to `write`, which is too little for
    /// `npx` and `uvx`.
    pub home: Option<PathBuf>,
    /// Where its owner keeps scripts. What the entry names there can be granted, although a folder above is hidden.
    #[doc(hidden)]
    pub own_folder: Option<PathBuf>,
    /// Never reachable, even beneath a readable path; nor are its host's private paths. Only `home` and
    /// `own_folder` may lie beneath one of these.
    pub hidden: Vec<PathBuf>,
}

impl Default for Sandbox {
    fn default() -> Sandbox {
        Sandbox {
            read: Vec::new(),
            opens_folders: true,
            write: Vec::new(),
            network: true,
            memory_limit: None,
            home: None,
            own_folder: None,
            hidden: Vec::new(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct HttpConfig {
    /// Secret because hosted servers often carry their token in the path or query.
    pub url: Secret,
    pub style: HttpStyle,
    /// Sent on every request to the server's own origin.
    pub headers: Vec<(String, Secret)>,
    /// Gives each of those requests a token.
    pub bearer: Option<Bearer>,
    /// Where the old SSE transport posts, for a server behind a proxy that announces the wrong path.
    pub sse_post_path: Option<String>,
    pub skip_preflight: bool,
    pub redirects: Redirects,
    pub verify: Verify,
    pub client_certificate: Option<ClientCertificate>,
    /// Where the host of `url` may be.
    pub addresses: Addresses,
    /// Where another host that a redirect names may be, besides the public internet.
    pub allow_networks: Vec<IpNet>,
    /// Set where `url` is the base of a REST API, and no MCP endpoint.
    #[doc(hidden)]
    pub openapi: Option<crate::OpenApi>,
}

impl HttpConfig {
    pub fn new(url: impl Into<Secret>) -> HttpConfig {
        HttpConfig {
            url: url.into(),
            style: HttpStyle::Streamable,
            headers: Vec::new(),
            bearer: None,
            sse_post_path: None,
            skip_preflight: false,
            redirects: Redirects::SameOrigin,
            verify: Verify::SystemRoots,
            client_certificate: None,
            addresses: Addresses::Any,
            allow_networks: Vec::new(),
            openapi: None,
        }
    }
}

/// Which addresses a host name may resolve to. Checked each time a connection is opened.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Addresses {
    /// For a URL that the operator wrote.
    #[default]
    Any,
    /// Public addresses, and those in these networks.
    PublicOr(Vec<IpNet>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum HttpStyle {
    /// Streamable HTTP, falling back to the old transport where the first POST is refused.
    Streamable,
    /// The HTTP+SSE transport of 2024-11-05.
    Sse,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Redirects {
    SameOrigin,
    /// Other origins too. No configured header or credential follows there.
    AnyOrigin,
}

/// Which server certificates to trust.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Verify {
    SystemRoots,
    /// Only the roots in this PEM file.
    Bundle(PathBuf),
    Disabled,
}

/// PEM files for mutual TLS.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct ClientCertificate {
    pub certificate: PathBuf,
    /// Absent when the certificate's file holds the key too.
    pub key: Option<PathBuf>,
    pub passphrase: Option<Secret>,
}

impl ClientCertificate {
    pub fn new(certificate: impl Into<PathBuf>) -> ClientCertificate {
        ClientCertificate { certificate: certificate.into(), key: None, passphrase: None }
    }
}

/// When to try a failing server again, and when to leave it alone. Backoff waits vary by up to a fifth.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct RetryPolicy {
    /// The first wait between attempts. It doubles up to `max_backoff`.
    pub backoff: Duration,
    pub max_backoff: Duration,
    /// Retries before a server that has never connected is parked.
    pub start_retries: u32,
    /// Failed attempts and lost unproven sessions before a server that has connected is parked.
    pub reconnect_retries: u32,
    /// The first wait before a parked server is probed. It doubles up to `max_park`.
    pub park: Duration,
    pub max_park: Duration,
    /// The least time between probes that callers set off by listing or calling.
    pub probe_gap: Duration,
    /// How long discovery leaves a server alone after a failed start. It doubles up to `max_cooldown`.
    pub cooldown: Duration,
    pub max_cooldown: Duration,
    /// Transport failures in a row that open the circuit breaker.
    pub breaker_failures: u32,
    pub breaker_open: Duration,
}

impl Default for RetryPolicy {
    fn default() -> RetryPolicy {
        let seconds = Duration::from_secs;
        RetryPolicy {
            backoff: seconds(1),
            max_backoff: seconds(60),
            start_retries: 3,
            reconnect_retries: 5,
            park: seconds(300),
            max_park: seconds(3600),
            probe_gap: seconds(10),
            cooldown: seconds(30),
            max_cooldown: seconds(600),
            breaker_failures: 3,
            breaker_open: seconds(60),
        }
    }
}
