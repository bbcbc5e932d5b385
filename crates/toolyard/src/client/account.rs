//! `toolyard server login`, `logout` and `accounts`.

use std::io::{BufRead, IsTerminal};
use std::net::Ipv4Addr;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use http::{Method, Uri};
use jiff::Timestamp;
use serde_json::{Map, Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use toolyard_config::LOGIN_PORTS;

use super::api::{Api, query, segment};
use crate::output::{self, cell, items};

const ACCOUNTS: &str = "/v1/accounts";
/// Browsers open connections that they never use.
const REQUEST_WAIT: Duration = Duration::from_secs(10);
const LONGEST_REQUEST: u64 = 64 << 10;

#[derive(clap::Args)]
pub(super) struct Login {
    /// The server's name
    name: String,
    /// Only print the address; paste the one that your browser ends up at
    #[arg(long)]
    no_browser: bool,
    /// As an admin, connect the tenant's account rather than your own
    #[arg(long)]
    for_tenant: bool,
}

#[derive(clap::Args)]
pub(super) struct Logout {
    /// The server's name
    name: String,
    /// As an admin, whose account: tenant, user:ID or key:HASH [default: your own]
    #[arg(long)]
    owner: Option<String>,
}

#[derive(clap::Args)]
pub(super) struct List {
    /// As an admin, everybody's
    #[arg(long)]
    all: bool,
}

pub(super) async fn list(api: &Api, options: List) -> anyhow::Result<()> {
    let accounts = api.get(&format!("{ACCOUNTS}?all={}", options.all)).await?;
    let row = |account: &Value| {
        let owner = if account["borrows"] == true { "tenant".into() } else { cell(&account["owner"]) };
        let [server, state, issuer, scopes] =
            ["server_name", "state", "issuer", "scopes"].map(|it| cell(&account[it]));
        [server, owner, state, issuer, scopes]
    };
    api.print(&accounts, || {
        output::table(
            ["SERVER", "OWNER", "STATE", "ISSUER", "SCOPES"],
            items(&accounts["data"]).iter().map(row),
        )
    })
}

pub(super) async fn logout(api: &Api, Logout { name, owner }: Logout) -> anyhow::Result<()> {
    let path = format!("{ACCOUNTS}/{}?{}", segment(&name), query([("owner", owner.as_deref())]));
    let reply = api.send(Method::DELETE, &path, Value::Null).await?;
    api.print(&reply, || output::text(&format!("Disconnected the account for {name}.")))
}

pub(super) async fn login(api: &Api, options: Login) -> anyhow::Result<()> {
    let (name, mut lines) = (segment(&options.name).to_string(), typed_lines());
    let path = format!("{ACCOUNTS}/{name}");
    let wanted = api.get(&path).await?;
    let takes_values = wanted["api_key"] == true || !items(&wanted["variables"]).is_empty();
    if takes_values {
        ensure!(
            !options.for_tenant || wanted["oauth"] == true,
            "keys and variables are each user's own; leave out --for-tenant"
        );
        store_values(api, &name, &wanted, &mut lines).await?;
    }
    let account = match wanted["oauth"] == true || !takes_values {
        true => sign_in(api, &path, &options, &mut lines).await?,
        false => api.get(&path).await?,
    };
    let whom = if account["shared"] == true { "everybody in the tenant who may use it" } else { "you alone" };
    api.print(&account, || output::text(&format!("Connected {}, for {whom}.", cell(&account["server_name"]))))
}

/// Read on a thread of its own, which does not keep the program from ending.
fn typed_lines() -> mpsc::Receiver<String> {
    let (sender, lines) = mpsc::channel(1);
    std::thread::spawn(move || {
        std::io::stdin().lock().lines().map_while(Result::ok).try_for_each(|line| sender.blocking_send(line))
    });
    lines
}

async fn store_values(
    api: &Api,
    name: &str,
    wanted: &Value,
    lines: &mut mpsc::Receiver<String>,
) -> anyhow::Result<()> {
    let help = items(&wanted["help"]).iter().chain(wanted.get("help_url").filter(|url| url.is_string()));
    help.for_each(|line| eprintln!("{}", cell(line)));
    if wanted["api_key"] == true {
        let key = ask_secret("Your API key", lines).await?;
        api.post(&format!("/v1/mcp/server/{name}/user-credential"), json!({"credential": key})).await?;
    }
    let mut values = Map::new();
    for variable in items(&wanted["variables"]) {
        let description =
            variable["description"].as_str().map(|_| format!(" ({})", cell(&variable["description"])));
        let prompt = format!("{}{}", cell(&variable["name"]), description.unwrap_or_default());
        let value = ask_secret(&prompt, lines).await?;
        ensure!(!value.trim().is_empty() || variable["is_set"] == true, "{prompt} needs a value");
        values.insert(variable["name"].as_str().unwrap_or_default().to_owned(), value.into());
    }
    if !values.is_empty() {
        api.post(&format!("/v1/mcp/server/{name}/user-env-vars"), json!({"values": values})).await?;
    }
    Ok(())
}

async fn ask_secret(prompt: &str, lines: &mut mpsc::Receiver<String>) -> anyhow::Result<String> {
    let echo = |setting| std::io::stdin().is_terminal().then(|| Command::new("stty").arg(setting).status());
    eprint!("{prompt}: ");
    echo("-echo");
    let line = tokio::select! {
        line = lines.recv() => line,
        _ = tokio::signal::ctrl_c() => None,
    };
    echo("echo");
    eprintln!();
    line.with_context(|| {
        format!("nothing was given for: {prompt}; type it, or pipe in one line for each value")
    })
}

async fn sign_in(
    api: &Api,
    path: &str,
    options: &Login,
    lines: &mut mpsc::Receiver<String>,
) -> anyhow::Result<Value> {
    let mut listener = listen(LOGIN_PORTS.chain([0])).await.context("cannot listen on 127.0.0.1")?;
    let own_uri = format!("http://{}/callback", listener.local_addr()?);
    let begun = api
        .post(&format!("{path}/login"), json!({"redirect_uri": own_uri, "for_tenant": options.for_tenant}))
        .await?;
    let (url, redirect_uri) =
        (begun["url"].as_str().unwrap_or_default(), begun["redirect_uri"].as_str().unwrap_or_default());
    ensure!(
        url.starts_with("http") && !url.contains(char::is_control),
        "the gateway gave no address to open"
    );
    // The server's settings may name another port. If that one is taken, pasting still works.
    if let Some(port) =
        redirect_uri.parse::<Uri>().ok().and_then(|uri| uri.port_u16()).filter(|_| redirect_uri != own_uri)
    {
        drop(listener);
        listener = listen([port, 0].into_iter()).await.context("cannot listen on 127.0.0.1")?;
    }
    eprintln!(
        "Sign in at:\n\n  {url}\n\nIf the browser is on another machine, paste the address that it ends up at, or type `skip`."
    );
    if !options.no_browser {
        open_browser(url);
    }
    let state = url.split(['?', '&']).find(|pair| pair.starts_with("state=")).unwrap_or_default().to_owned();
    let deadline = begun["expires_at"].as_str().and_then(|time| time.parse::<Timestamp>().ok());
    let wait =
        deadline.map_or(Duration::MAX, |deadline| Timestamp::now().duration_until(deadline).unsigned_abs());
    let returned = tokio::time::timeout(wait, await_return(&listener, &state, lines)).await;
    let (callback, browser) = returned.context("the sign-in took too long; run the command again")??;
    let account = api.post(ACCOUNTS, json!({"callback": callback})).await;
    if let Some(browser) = browser {
        let outcome = if account.is_ok() {
            "Connected. You can close this page."
        } else {
            "The sign-in failed. The terminal says why."
        };
        answer(browser, "200 OK", outcome).await;
    }
    account
}

async fn listen(ports: impl Iterator<Item = u16>) -> Option<TcpListener> {
    for port in ports {
        if let Ok(listener) = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await {
            return Some(listener);
        }
    }
    None
}

fn open_browser(url: &str) {
    let usual = if cfg!(target_os = "macos") { "open" } else { "xdg-open" };
    let program = std::env::var("BROWSER").ok().filter(|program| !program.is_empty());
    let mut command = Command::new(program.as_deref().unwrap_or(usual));
    // Without a browser the printed address does as well.
    let _ = command.arg(url).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
}

/// The address that the issuer sent the browser to, and the browser if it came by itself.
async fn await_return(
    listener: &TcpListener,
    state: &str,
    lines: &mut mpsc::Receiver<String>,
) -> anyhow::Result<(String, Option<TcpStream>)> {
    let mut visits = tokio::task::JoinSet::new();
    loop {
        tokio::select! {
            Some(line) = lines.recv() => match line.trim() {
                "skip" => bail!("the sign-in was skipped"),
                pasted if pasted.contains(state) => return Ok((pasted.to_owned(), None)),
                _ => eprintln!("That is not this sign-in's answer. Paste the whole address."),
            },
            _ = tokio::signal::ctrl_c() => bail!("the sign-in was given up"),
            accepted = listener.accept(), if visits.len() < 64 => {
                visits.spawn(tokio::time::timeout(REQUEST_WAIT, read_target(accepted?.0)));
            }
            Some(visit) = visits.join_next() => match visit {
                Ok(Ok(Some((target, browser)))) if target.contains(state) => return Ok((target, Some(browser))),
                Ok(Ok(Some((_, browser)))) => answer(browser, "404 Not Found", "This is not the sign-in's answer.").await,
                _ => {}
            },
        }
    }
}

async fn read_target(mut stream: TcpStream) -> Option<(String, TcpStream)> {
    let mut lines = BufReader::new((&mut stream).take(LONGEST_REQUEST)).lines();
    let target = lines.next_line().await.ok()??.strip_prefix("GET ")?.split(' ').next()?.to_owned();
    while !lines.next_line().await.ok()??.is_empty() {}
    Some((target, stream))
}

async fn answer(mut browser: TcpStream, status: &str, text: &str) {
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nConnection: close\r\nContent-Length: {}",
        text.len()
    );
    let _ = browser.write_all(format!("{head}\r\n\r\n{text}").as_bytes()).await;
}
