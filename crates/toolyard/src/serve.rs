//! `toolyard serve`.

use std::net::{Ipv4Addr, SocketAddr};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, ensure};
use tokio::net::{TcpListener, TcpSocket};
use tokio_util::sync::CancellationToken;
use toolyard_console::Console;
use toolyard_http::{App, Pages};
use toolyard_runs::Runs;

use crate::signals::Signals;
use crate::{advertise, boot, welcome};

const DEFAULT_PORT: u16 = 4000;
const BACKLOG: u32 = 4096;

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Options {
    #[command(flatten)]
    boot: boot::Options,
    /// The address and port to listen on
    #[arg(long, value_name = "ADDR", env = "TOOLYARD_LISTEN", default_value = "127.0.0.1:4000")]
    listen: String,
    /// Replaces the address in --listen
    #[arg(long)]
    host: Option<String>,
    /// Replaces the port in --listen
    #[arg(long)]
    port: Option<u16>,
    /// Where other replicas on the same PostgreSQL reach this one [default: its listen address]
    #[arg(long, value_name = "URL", env = "TOOLYARD_ADVERTISE_URL", value_parser = advertise::parse)]
    advertise_url: Option<String>,
    /// Let anybody on this machine use the tool routes without a key
    #[arg(long, env = "TOOLYARD_NO_AUTH", value_parser = clap::builder::FalseyValueParser::new())]
    no_auth: bool,
    // LiteLLM's. One process uses every core, and it migrates its own tables.
    #[arg(long = "num_workers", hide = true)]
    _num_workers: Option<u32>,
    #[arg(long = "use_prisma_db_push", hide = true)]
    _use_prisma_db_push: bool,
}

pub(crate) async fn run(options: Options) -> anyhow::Result<ExitCode> {
    let metrics_token = metrics_token()?;
    let mut signals = Signals::catch()?;
    let mut address = options.address().await?;
    let on_loopback = address.ip().is_loopback();
    ensure!(
        on_loopback || !options.no_auth,
        "--no-auth only works on a loopback address, and {address} is not one"
    );
    let socket =
        bind(address).with_context(|| format!("cannot listen on {address}; choose another with --listen"))?;
    let booted = tokio::select! {
        booted = boot::boot(&options.boot) => booted?,
        () = signals.until_stopped(None) => return Ok(ExitCode::SUCCESS),
    };
    let listener: TcpListener =
        socket.listen(BACKLOG).with_context(|| format!("cannot listen on {address}"))?;

    address.set_port(listener.local_addr()?.port());
    let gateway = booted.admin.gateway();
    if let Some(towards_database) = gateway.store().local_address() {
        let given = options.advertise_url.clone().filter(|url| !url.is_empty());
        let url = given.unwrap_or_else(|| advertise::by_default(address, towards_database));
        gateway.join(url.clone()).await?;
        tracing::info!("this is replica {}, which the others reach at {url}", gateway.replicas().id());
    }
    let runs = Runs::start(gateway.clone(), booted.folder.instance()?).await?;
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    let url = format!("http://{address}");
    booted.admin.gateway().listens_at(&url);
    let stop = CancellationToken::new();
    let console = Console::new(booted.admin.clone(), runs.clone());
    let pages = Pages {
        routes: toolyard_console::routes(),
        serve: Arc::new(move |request, address, internal| {
            Box::pin(console.clone().serve(request, address, internal))
        }),
    };
    let app = App::new(
        booted.admin.clone(),
        runs.clone(),
        pages,
        on_loopback,
        options.no_auth,
        metrics_token.as_deref(),
    );
    let serving = tokio::spawn(toolyard_http::serve(listener, app, stop.clone()));
    welcome::print(&booted, &url, options.no_auth)?;
    booted.folder.announce(&url)?;

    tokio::select! {
        () = signals.until_stopped(Some(&booted.admin)) => {}
        never = booted.folder.stay_announced(&url) => match never {},
    }
    tracing::info!("stopping, once the calls in flight have finished");
    runs.hand_over().await;
    stop.cancel();
    booted.folder.withdraw();
    signals.wind_down(booted.admin.gateway(), async { tokio::join!(serving, runs.drain()) }).await;
    gateway.replicas().end_lease().await;
    Ok(ExitCode::SUCCESS)
}

impl Options {
    async fn address(&self) -> anyhow::Result<SocketAddr> {
        let (host, port) = match self.listen.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')) {
            Some((host, port)) => {
                (host, port.parse().ok().context("--listen must look like 127.0.0.1:4000")?)
            }
            None => self.listen.parse().map_or((self.listen.as_str(), DEFAULT_PORT), |port| ("", port)),
        };
        let host = self.host.as_deref().unwrap_or(host).trim_matches(['[', ']']);
        let host = if host.is_empty() { "127.0.0.1" } else { host };
        let found = tokio::net::lookup_host((host, self.port.unwrap_or(port))).await.ok();
        found
            .and_then(|found| found.min_by_key(SocketAddr::is_ipv6))
            .with_context(|| format!("`{host}` is no address to listen on"))
    }
}

fn metrics_token() -> anyhow::Result<Option<String>> {
    const SHORTEST: usize = 16;
    let token = std::env::var("TOOLYARD_METRICS_TOKEN").unwrap_or_default().trim().to_owned();
    ensure!(
        token.is_empty() || token.len() >= SHORTEST,
        "TOOLYARD_METRICS_TOKEN is short enough to guess; use {SHORTEST} characters or more"
    );
    Ok(Some(token).filter(|token| !token.is_empty()))
}

/// Bound before anything is started, so that a port in use is reported first.
fn bind(address: SocketAddr) -> std::io::Result<TcpSocket> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    Ok(socket)
}
