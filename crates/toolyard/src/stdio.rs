//! `toolyard stdio`: the gateway for a client that starts it as a child.

use std::process::ExitCode;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use serde_json::json;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use toolyard_admin::Sources;
use toolyard_config::{Author, Isolation, server_from_document};
use toolyard_gateway::mcp::Duplex;
use toolyard_gateway::{Access, Door, Gateway, View};
use toolyard_policy::Scope;
use toolyard_wire::{Frame, Message, Request, Response, RpcError, meta};

use crate::boot;
use crate::data_folder::CLIENT_KEY;
use crate::signals::Signals;

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Options {
    #[command(flatten)]
    boot: boot::Options,
    /// Pass everything on to the running gateway at this URL, and start no servers here
    #[arg(long, env = "TOOLYARD_URL")]
    url: Option<String>,
    /// The key to act as [default: every tool; with --url, the data folder's client key]
    #[arg(long, env = "TOOLYARD_KEY", hide_env_values = true)]
    key: Option<String>,
}

pub(crate) async fn run(mut options: Options) -> anyhow::Result<ExitCode> {
    // An empty key stays: taken for none, it would open every tool.
    options.url.take_if(|url| url.trim().is_empty());
    let mut signals = Signals::catch()?;
    let (gateway, admin, access) =
        match options.url.as_deref().filter(|_| options.boot.config.config.is_empty()) {
            Some(url) => bridge(&options, url).await.map(|(gateway, access)| (gateway, None, access))?,
            None => {
                let admin = boot::boot(&options.boot).await?.admin;
                let gateway = admin.gateway().clone();
                let mut access = match &options.key {
                    Some(key) => {
                        if let Some(fetch) = gateway.fetch_keys_for(key, None) {
                            fetch.await;
                        }
                        gateway.admit(key, None, Door::Stdio)?
                    }
                    None => gateway.admit_anyone(Door::Stdio),
                };
                access.set_address(std::net::Ipv4Addr::LOCALHOST.into(), true);
                access.standing(access.tenant().state().policy())?;
                (gateway, Some(admin), access)
            }
        };
    let (duplex, messages) = Duplex::open(access)?;
    let mut writing = std::pin::pin!(futures_util::future::maybe_done(tokio::spawn(write_lines(messages))));
    tokio::select! {
        () = read_lines(&gateway, &duplex, admin.is_none()) => {}
        () = signals.until_stopped(admin.as_ref()) => {}
        () = &mut writing => {}
    }
    signals.wind_down(&gateway, async { tokio::join!(duplex.finish(), writing) }).await;
    Ok(ExitCode::SUCCESS)
}

/// A gateway whose one server is the other gateway, shown as itself.
async fn bridge(options: &Options, url: &str) -> anyhow::Result<(Arc<Gateway>, Access)> {
    let base = url.trim_end_matches('/');
    let is_endpoint = base.split(['/', '?']).skip(3).any(|segment| matches!(segment, "mcp" | "sse"));
    let url = if is_endpoint { base.to_owned() } else { format!("{base}/mcp") };
    let folder = options.boot.folder.find()?;
    // The gateway announces itself by number, and `localhost` may also mean another program's IPv6 address.
    let by_number = url.replacen("http://localhost:", "http://127.0.0.1:", 1);
    let is_ours = folder.address().is_some_and(|ours| by_number.starts_with(&format!("{}/", ours.url)));
    // The folder's key goes only to the gateway that runs on that folder.
    let (url, own_key) = if is_ours { (by_number, folder.key(CLIENT_KEY)?) } else { (url, None) };
    let key = options.key.as_deref().or(own_key.as_ref().map(|key| key.expose()));
    let headers = key.map_or(json!({}), |key| json!({"Authorization": format!("Bearer {key}")}));

    let config = Sources::default().load()?;
    // The other gateway has its servers' own timeouts.
    let document = json!({"server_name": "gateway", "transport": "http", "url": url, "static_headers": headers, "timeout": 86_400});
    let mut server = server_from_document(&document, Author::Operator, &config.settings)?;
    (server.isolation, server.sampling, server.elicitation) = (Some(Isolation::PerClient), true, true);
    let gateway = boot::boot_in_memory(&config, None).await?;
    let mut access = gateway.admit_anyone(Door::Stdio);
    let server = access.tenant().edit(|draft| draft.put_server(server));
    access.narrow(Scope::Server(server.id().clone()));
    access.view = View::Itself;
    Ok((gateway, access))
}

async fn read_lines(gateway: &Gateway, duplex: &Arc<Duplex>, is_bridge: bool) {
    let mut input = BufReader::with_capacity(64 << 10, tokio::io::stdin());
    loop {
        let limits = gateway.settings().limits.clone();
        let Ok(Some(line)) = next_line(&mut input, limits.request_bytes).await else { return };
        let frame = match line {
            Some(line) if line.trim_ascii().is_empty() => continue,
            Some(line) => Frame::parse(line.into(), limits.depth).map_err(Response::from),
            None => {
                let why = format!(
                    "The message is larger than the limit of {} bytes (`limits.request_bytes`)",
                    limits.request_bytes
                );
                Err(Response { id: None, outcome: Err(RpcError::invalid_request(why)) })
            }
        };
        match frame {
            Ok(Frame::Single(Message::Request(request))) if is_bridge && is_from_a_gateway(&request) => {
                let why = "This server may be the gateway itself. Remove its entry, or give another gateway's `url`";
                duplex.send(Response::to(request.id, Err(RpcError::invalid_request(why)))).await;
            }
            Ok(frame) => duplex.receive(frame).await,
            Err(refusal) => duplex.send(refusal).await,
        }
    }
}

/// Behind a bridge, a gateway could not tell its own requests from a client's.
fn is_from_a_gateway(request: &Request) -> bool {
    let info =
        request.params.get("clientInfo").cloned().or_else(|| meta::get(&request.params, meta::CLIENT_INFO));
    info.and_then(|info| info.member("name")) == Some("toolyard".into())
}

/// `None` at the end of the input. A line past `limit` is skipped, and is `Some(None)`.
async fn next_line(
    input: &mut (impl AsyncBufRead + Unpin),
    limit: usize,
) -> std::io::Result<Option<Option<Vec<u8>>>> {
    let mut fits = true;
    loop {
        let mut line = Vec::new();
        (&mut *input).take(limit as u64 + 1).read_until(b'\n', &mut line).await?;
        if line.is_empty() && fits {
            return Ok(None);
        }
        if line.len() <= limit || line.ends_with(b"\n") {
            return Ok(Some(fits.then_some(line)));
        }
        fits = false;
    }
}

async fn write_lines(messages: impl Stream<Item = Bytes>) -> std::io::Result<()> {
    let (mut messages, mut output) = (std::pin::pin!(messages), tokio::io::stdout());
    while let Some(message) = messages.next().await {
        // In valid JSON a raw line break is only ever space between tokens.
        let mut line: Vec<u8> =
            message.iter().copied().filter(|byte| !matches!(byte, b'\n' | b'\r')).collect();
        line.push(b'\n');
        output.write_all(&line).await?;
        output.flush().await?;
    }
    Ok(())
}
