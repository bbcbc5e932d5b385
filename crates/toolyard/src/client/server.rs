//! `toolyard server …`

use anyhow::{Context, bail, ensure};
use http::Method;
use serde_json::{Map, Value, json};

use super::api::{Api, segment};
use super::{account, input, pin, status};
use crate::output::{self, cell, items};

const SERVERS: &str = "/v1/mcp/server";

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the servers
    List,
    /// Show a server's settings, with secrets masked
    Show {
        /// The server's name, alias or id
        name: String,
    },
    /// Register a server, by its URL or by a command after --
    Add(Definition),
    /// Change the settings that are given, and keep the rest
    Update(Definition),
    /// Remove a server that was registered here
    #[command(alias = "delete")]
    Remove {
        /// The server's name, alias or id
        name: String,
    },
    /// Register the servers of a client's `mcpServers` file
    Import {
        /// A JSON file, or - for standard input
        file: String,
    },
    /// Check that a server answers; with a URL, command or other settings, try those without saving them
    Test(Definition),
    /// Restart a server's connections; its calls in flight fail
    Reconnect {
        /// The server's name, alias or id
        name: String,
    },
    /// Show how a server's tools differ from their pins
    Diff {
        /// The server's name, alias or id
        name: String,
    },
    /// Accept a server's tools as they are; later changes are withheld until you accept them too
    Pin(pin::Options),
    /// Forget a server's pins, and offer whatever it lists
    Unpin {
        /// The server's name, alias or id
        name: String,
    },
    /// Connect your own account: sign in by OAuth, or store an API key or variables
    Login(account::Login),
    /// Disconnect an account
    Logout(account::Logout),
    /// List your accounts, and the servers that need one
    Accounts(account::List),
}

#[derive(clap::Args)]
struct Definition {
    /// The server's name
    name: String,
    /// Where an HTTP server is
    #[arg(value_name = "URL")]
    address: Option<String>,
    /// The command that runs a stdio server, and its arguments
    #[arg(last = true, conflicts_with = "address")]
    command: Vec<String>,
    /// How the server is reached [default: http for a URL, stdio for a command]
    #[arg(long, value_parser = ["http", "sse", "stdio"])]
    transport: Option<String>,
    /// A header to send; may be repeated. An empty value removes it
    #[arg(long, value_name = "NAME: VALUE", value_parser = header)]
    header: Vec<(String, String)>,
    /// A variable for the command; may be repeated. An empty value removes it
    #[arg(long, value_name = "NAME=VALUE", value_parser = input::pair)]
    env: Vec<(String, String)>,
    /// The server's credential, or - to read it from standard input
    #[arg(long, value_name = "VALUE")]
    auth_value: Option<String>,
    /// How the credential is sent: api_key, bearer_token, basic, authorization, token or none [default: bearer_token]
    #[arg(long, value_name = "TYPE")]
    auth_type: Option<String>,
    /// What the server is for
    #[arg(long)]
    description: Option<String>,
    /// A label that grants can name; may be repeated
    #[arg(long)]
    label: Vec<String>,
    /// Any other field of the API, such as allow_all_keys=true; may be repeated
    #[arg(long, value_name = "FIELD=JSON", value_parser = input::field)]
    set: Vec<(String, Value)>,
}

fn header(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once(':').ok_or("write 'Name: value'")?;
    Ok((name.trim().to_owned(), value.trim().to_owned()))
}

pub(super) async fn run(api: &Api, options: Options) -> anyhow::Result<()> {
    match options.action {
        Action::List => list(api).await,
        Action::Login(options) => account::login(api, options).await,
        Action::Logout(options) => account::logout(api, options).await,
        Action::Accounts(options) => account::list(api, options).await,
        Action::Show { name } => {
            let server = find(api, &name).await?;
            api.print(&server, || output::fields(&worth_showing(&server)))
        }
        Action::Add(definition) => {
            let name = definition.name.clone();
            let mut body = definition.into_body(&Value::Null)?;
            body.entry("server_name").or_insert(name.into());
            report(api, "Added", &api.post(SERVERS, body.into()).await?)
        }
        Action::Update(definition) => {
            let server = find(api, &definition.name).await?;
            let mut body = definition.into_body(&server)?;
            ensure!(!body.is_empty(), "there is nothing to change; `--help` lists the settings");
            body.insert("server_id".into(), server["server_id"].clone());
            report(api, "Updated", &api.send(Method::PUT, SERVERS, body.into()).await?)
        }
        Action::Remove { name } => {
            api.send(Method::DELETE, &format!("{SERVERS}/{}", segment(&name)), Value::Null).await?;
            api.print(&json!({"removed": name}), || output::text(&format!("Removed the server {name}.")))
        }
        Action::Diff { name } => pin::diff(api, &name).await,
        Action::Pin(options) => pin::accept(api, options).await,
        Action::Unpin { name } => pin::remove(api, &name).await,
        Action::Import { file } => import(api, &file).await,
        Action::Test(definition) => test(api, definition).await,
        Action::Reconnect { name } => {
            let state = api.post(&format!("{SERVERS}/{}/reconnect", segment(&name)), Value::Null).await?;
            api.print(&state, || status::servers(std::slice::from_ref(&state)))
        }
    }
}

impl Definition {
    /// The fields that were given. The API replaces a map whole, so `current`'s entries are sent again.
    fn into_body(self, current: &Value) -> anyhow::Result<Map<String, Value>> {
        let merged = |field: &str, given: Vec<(String, String)>, same: fn(&str, &str) -> bool| {
            let mut map = current[field].as_object().cloned().unwrap_or_default();
            for (name, value) in &given {
                map.retain(|other, _| !same(other, name));
                map.extend((!value.is_empty()).then(|| (name.clone(), value.as_str().into())));
            }
            (!given.is_empty()).then_some(map)
        };
        let auth_value = match self.auth_value.as_deref() {
            Some("-") => Some(String::from_utf8(input::file("-")?).context("the credential is not UTF-8")?),
            _ => self.auth_value,
        };
        let has_auth = current["auth_type"].as_str().is_some_and(|kind| kind != "none");
        let (program, arguments) = self.command.split_first().unzip();
        let implied = match (&self.address, program) {
            (Some(_), _) if current["transport"] != "sse" => Some("http"),
            (_, Some(_)) => Some("stdio"),
            _ => None,
        };
        let options = json!({
            "url": self.address,
            "command": program,
            "args": arguments,
            "transport": self.transport.as_deref().or(implied),
            "static_headers": merged("static_headers", self.header, str::eq_ignore_ascii_case),
            "env": merged("env", self.env, str::eq),
            "auth_type": self.auth_type.as_deref().or((auth_value.is_some() && !has_auth).then_some("bearer_token")),
            "credentials": auth_value.map(|value| json!({"auth_value": value.trim()})),
            "description": self.description,
            "mcp_access_groups": Some(self.label).filter(|labels| !labels.is_empty()),
        });
        Ok(input::body(options, self.set))
    }
}

/// A server's alias, or else its name.
fn handle(server: &Value) -> String {
    let words = ["alias", "server_name", "server_id"].map(|member| cell(&server[member]));
    words.into_iter().find(|word| !word.is_empty()).unwrap_or_default()
}

/// Goes through the list, since asking for one server also probes it.
async fn lookup(api: &Api, name: &str) -> anyhow::Result<Option<Value>> {
    let servers = api.get(SERVERS).await?;
    Ok(among(&servers, name).cloned())
}

pub(super) fn among<'a>(servers: &'a Value, name: &str) -> Option<&'a Value> {
    ["server_id", "alias", "server_name"].into_iter().find_map(|member| {
        let is_named =
            |server: &&Value| server[member].as_str().is_some_and(|word| word.eq_ignore_ascii_case(name));
        items(servers).iter().find(is_named)
    })
}

async fn find(api: &Api, name: &str) -> anyhow::Result<Value> {
    let server = lookup(api, name).await?;
    server.with_context(|| {
        format!("there is no server `{name}`; `toolyard server list` shows those that exist")
    })
}

fn worth_showing(server: &Value) -> Value {
    let is_noise = |name: &str, value: &Value| match name {
        "effective" | "approval_status" => true,
        "available_on_public_internet" => value == true,
        _ => value == false,
    };
    let members = server.as_object().into_iter().flatten().filter(|(name, value)| !is_noise(name, value));
    members.map(|(name, value)| (name, value.clone())).collect()
}

fn report(api: &Api, done: &str, server: &Value) -> anyhow::Result<()> {
    api.print(server, || {
        output::text(&format!("{done} the server {} ({}).", handle(server), cell(&server["server_id"])))
    })
}

async fn list(api: &Api) -> anyhow::Result<()> {
    let servers = api.get(SERVERS).await?;
    let row = |server: &Value| {
        let command = [&server["command"]].into_iter().chain(items(&server["args"])).map(cell);
        let place = if server["url"].is_null() {
            command.collect::<Vec<_>>().join(" ")
        } else {
            cell(&server["url"])
        };
        let source = if server["is_config"] == true { "file" } else { "store" };
        [
            handle(server),
            cell(&server["transport"]),
            source.into(),
            cell(&server["mcp_access_groups"]),
            output::shortened(&place, 70),
        ]
    };
    api.print(&servers, || {
        output::table(["SERVER", "TRANSPORT", "FROM", "LABELS", "WHERE"], items(&servers).iter().map(row))
    })
}

async fn import(api: &Api, file: &str) -> anyhow::Result<()> {
    let document: Value = serde_json::from_slice(&input::file(file)?).with_context(|| {
        format!("{file} is not plain JSON; give other dialects to `toolyard serve --config`")
    })?;
    let entries =
        ["mcpServers", "mcp_servers", "servers"].into_iter().find_map(|name| document[name].as_object());
    let entries = entries
        .with_context(|| format!("{file} has no `mcpServers`; give the file that an MCP client reads"))?;
    // The API takes values literally, so the placeholder itself would be sent to the server.
    let (unfilled, literal): (Map<_, _>, Map<_, _>) =
        entries.clone().into_iter().partition(|(_, entry)| entry.to_string().contains("${"));
    let mut outcome = api.post(&format!("{SERVERS}/import"), json!({"mcpServers": literal})).await?;
    let why = "it has a ${…} placeholder; fill that in, or give the file to `toolyard serve --config`";
    if let Some(errors) = outcome.get_mut("errors").and_then(Value::as_array_mut) {
        errors.extend(unfilled.keys().map(|name| json!({"name": name, "error": why})));
    }
    let rows = [
        ("imported", "imported", "server_id"),
        ("skipped", "skipped", "reason"),
        ("errors", "failed", "error"),
    ]
    .into_iter()
    .flat_map(|(list, word, detail)| {
        items(&outcome[list])
            .iter()
            .map(move |entry| [cell(&entry["name"]), word.into(), cell(&entry[detail])])
    });
    api.print(&outcome, || output::table(["SERVER", "OUTCOME", "DETAIL"], rows))?;
    let failed = items(&outcome["errors"]).len();
    ensure!(
        failed == 0,
        "{failed} of {} servers could not be imported; correct them and import again",
        entries.len()
    );
    Ok(())
}

async fn test(api: &Api, definition: Definition) -> anyhow::Result<()> {
    let name = definition.name.clone();
    let stored = lookup(api, &name).await?.filter(|server| server["is_config"] != true).unwrap_or_default();
    let mut body = definition.into_body(&stored)?;
    if body.is_empty() {
        return probe(api, &name).await;
    }
    match stored.get("server_id") {
        Some(id) => body.insert("server_id".into(), id.clone()),
        None => body.insert("server_name".into(), name.as_str().into()),
    };
    let trial = api.post("/mcp-rest/test/tools/list", body.into()).await?;
    let works = trial["status"] != "error";
    let tools: Value = items(&trial["tools"]).iter().map(|tool| tool["name"].clone()).collect();
    api.print(&trial, || {
        if works {
            output::text(&format!("{name} answers, with the tools: {}", cell(&tools)))
        } else {
            Ok(())
        }
    })?;
    ensure!(works, "{}", cell(&trial["message"]));
    Ok(())
}

async fn probe(api: &Api, name: &str) -> anyhow::Result<()> {
    let server = api.get(&format!("{SERVERS}/{}", segment(name))).await?;
    let works = server["status"] == "healthy";
    api.print(&server, || if works { output::text(&format!("{name} answers.")) } else { Ok(()) })?;
    match server["health_check_error"].as_str() {
        _ if works => Ok(()),
        Some(why) => bail!("{name} does not answer: {why}"),
        None => bail!(
            "{name} was not tried, as it is disabled or has no stored credential; try it with --auth-value"
        ),
    }
}
