//! `toolyard key …`

use std::collections::BTreeMap;

use anyhow::{Context, bail, ensure};
use serde_json::{Map, Value, json};
use toolyard_policy::KeyHash;

use super::api::{Api, query};
use super::{input, server};
use crate::output::{self, cell, items};

/// How much of a hash tables show, and so how much is enough to name a key.
const SHORT_HASH: usize = 12;

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the keys
    List {
        /// Only this team's
        #[arg(long)]
        team: Option<String>,
        /// Only this user's
        #[arg(long)]
        user: Option<String>,
    },
    /// Make a key, and print it: it cannot be shown again
    Create {
        /// A name for the key
        alias: Option<String>,
        #[command(flatten)]
        settings: Settings,
    },
    /// Show a key's grant, limits and spend
    Show(Named),
    /// Change the settings that are given; --server, --tool, --label and --toolset together replace the grant
    Update {
        #[command(flatten)]
        named: Named,
        #[command(flatten)]
        settings: Settings,
    },
    /// Refuse a key until it is unblocked
    Block(Named),
    /// Accept a blocked key again
    Unblock(Named),
    /// Delete a key
    #[command(alias = "remove")]
    Delete(Named),
}

#[derive(clap::Args)]
struct Named {
    /// The key's alias, its hash as `key list` shows it, or the key itself
    name: String,
}

#[derive(clap::Args)]
struct Settings {
    /// Grant a server; may be repeated
    #[arg(long)]
    server: Vec<String>,
    /// Grant one tool, and none of its server's that are not named; may be repeated
    #[arg(long, value_name = "SERVER/TOOL", value_parser = tool)]
    tool: Vec<(String, String)>,
    /// Grant every server with this label; may be repeated
    #[arg(long)]
    label: Vec<String>,
    /// Grant a toolset; may be repeated
    #[arg(long)]
    toolset: Vec<String>,
    /// The id of the key's team
    #[arg(long)]
    team: Option<String>,
    /// The id of the key's user
    #[arg(long)]
    user: Option<String>,
    /// What the key may manage, such as proxy_admin or proxy_admin_viewer
    #[arg(long)]
    role: Option<String>,
    /// How long from now the key lasts, such as 30d, or never
    #[arg(long, value_name = "TIME")]
    expires: Option<String>,
    /// Calls a minute
    #[arg(long, value_name = "N")]
    rpm: Option<u64>,
    /// Calls at once
    #[arg(long, value_name = "N")]
    parallel: Option<u64>,
    /// The most that its calls may cost
    #[arg(long, value_name = "AMOUNT")]
    budget: Option<serde_json::Number>,
    /// How often the budget starts afresh, such as 30d
    #[arg(long, value_name = "TIME")]
    budget_period: Option<String>,
    /// Any other field of the API, such as key_type=llm_api or rpm_limit=null; may be repeated
    #[arg(long, value_name = "FIELD=JSON", value_parser = input::field)]
    set: Vec<(String, Value)>,
}

fn tool(text: &str) -> Result<(String, String), &'static str> {
    let parts = text.split_once('/').filter(|(server, tool)| !server.is_empty() && !tool.is_empty());
    parts.map(|(server, tool)| (server.to_owned(), tool.to_owned())).ok_or("write SERVER/TOOL")
}

pub(super) async fn run(api: &Api, options: Options) -> anyhow::Result<()> {
    match options.action {
        Action::List { team, user } => {
            let keys =
                list(api, &query([("team_id", team.as_deref()), ("user_id", user.as_deref())])).await?;
            let head = ["ALIAS", "HASH", "STATE", "TEAM", "USER", "SPEND", "EXPIRES"];
            api.print(&json!({"keys": keys}), || output::table(head, keys.iter().map(row)))
        }
        Action::Create { alias, settings } => {
            let mut body = settings.into_body(api).await?;
            body.extend(alias.map(|alias| ("key_alias".to_owned(), alias.into())));
            let is_granted =
                ["object_permission", "team_id", "role"].iter().any(|field| body.contains_key(*field));
            let key = api.post("/key/generate", body.into()).await?;
            if !is_granted {
                output::note(
                    "warning: no server is granted; give the key some with `toolyard key update --server`",
                );
            }
            // The key is alone on standard output, so that a shell can capture it.
            api.print(&key, || {
                output::note("Keep this key: it cannot be shown again.");
                output::text(&cell(&key["key"]))
            })
        }
        Action::Show(named) => {
            let hash = named.hash(api).await?;
            let reply = api.get(&format!("/key/info?key={hash}")).await?;
            api.print(&reply, || show(&hash, &reply["info"]))
        }
        Action::Update { named, settings } => {
            let body = settings.into_body(api).await?;
            ensure!(!body.is_empty(), "there is nothing to change; `--help` lists the settings");
            named.change(api, "/key/update", body, "Updated").await
        }
        Action::Block(named) => named.change(api, "/key/block", Map::new(), "Blocked").await,
        Action::Unblock(named) => named.change(api, "/key/unblock", Map::new(), "Unblocked").await,
        Action::Delete(named) => {
            let hash = named.hash(api).await?;
            let reply = api.post("/key/delete", json!({"keys": [hash]})).await?;
            api.print(&reply, || output::text(&format!("Deleted the key {hash:.SHORT_HASH$}.")))
        }
    }
}

/// What to send for `name` to a route that takes an alias or a whole hash.
pub(super) async fn alias_or_hash(api: &Api, name: String) -> anyhow::Result<String> {
    if name.starts_with("sk-") || may_begin_hash(&name) { Named { name }.hash(api).await } else { Ok(name) }
}

fn may_begin_hash(name: &str) -> bool {
    name.len() >= SHORT_HASH && name.bytes().all(|byte| byte.is_ascii_hexdigit())
}

impl Named {
    /// Only the hash is sent on, so that a key is never in a URL or an error.
    async fn hash(&self, api: &Api) -> anyhow::Result<String> {
        let name = self.name.as_str();
        ensure!(!name.trim().is_empty(), "the key's name is empty; give its alias or its hash");
        if name.parse::<KeyHash>().is_ok() {
            return Ok(name.to_owned());
        }
        if name.starts_with("sk-") {
            return Ok(KeyHash::of(name).to_string());
        }
        let mut found = list(api, &query([("key_alias", Some(name))])).await?;
        if found.is_empty() && may_begin_hash(name) {
            found = list(api, "").await?;
            found.retain(|key| cell(&key["token"]).starts_with(name));
        }
        match &found[..] {
            [key] => {
                key["token"].as_str().map(str::to_owned).context("the gateway gave a key without its hash")
            }
            [] => bail!("there is no key `{name}`; `toolyard key list` shows those that exist"),
            _ => {
                bail!("several keys are called `{name}`; give the hash that `toolyard key list --json` shows")
            }
        }
    }

    async fn change(
        &self,
        api: &Api,
        path: &str,
        mut body: Map<String, Value>,
        done: &str,
    ) -> anyhow::Result<()> {
        let hash = self.hash(api).await?;
        body.insert("key".into(), hash.as_str().into());
        let key = api.post(path, body.into()).await?;
        api.print(&key, || output::text(&format!("{done} the key {hash:.SHORT_HASH$}.")))
    }
}

impl Settings {
    async fn into_body(self, api: &Api) -> anyhow::Result<Map<String, Value>> {
        let mut tools = BTreeMap::<_, Vec<_>>::new();
        self.tool.iter().for_each(|(server, tool)| tools.entry(server).or_default().push(tool));
        warn_of_unknown(api, self.server.iter().chain(tools.keys().copied()).collect()).await;
        // Each of the four grants servers, so one that was left as it is would undo a narrowing.
        let is_given =
            !(self.server.is_empty() && tools.is_empty() && self.label.is_empty() && self.toolset.is_empty());
        let grant = json!({
            "mcp_servers": self.server,
            "mcp_tool_permissions": tools,
            "mcp_access_groups": self.label,
            "mcp_toolsets": self.toolset,
        });
        let options = json!({
            "object_permission": is_given.then_some(grant),
            "team_id": self.team,
            "user_id": self.user,
            "role": self.role,
            "duration": self.expires.as_deref().map(|time| if time == "never" { "-1" } else { time }),
            "rpm_limit": self.rpm,
            "max_parallel_requests": self.parallel,
            "max_budget": self.budget,
            "budget_duration": self.budget_period,
        });
        Ok(input::body(options, self.set))
    }
}

/// The API accepts a name that no server has yet, so a typo would go unnoticed.
async fn warn_of_unknown(api: &Api, names: Vec<&String>) {
    if !names.is_empty()
        && let Ok(servers) = api.get("/v1/mcp/server").await
    {
        for name in names.iter().filter(|name| server::among(&servers, name).is_none()) {
            output::note(&format!(
                "warning: there is no server `{name}` now; `toolyard server list` shows those that exist"
            ));
        }
    }
}

async fn list(api: &Api, filter: &str) -> anyhow::Result<Vec<Value>> {
    let mut keys = Vec::new();
    for number in 1_u64.. {
        let order = "return_full_object=true&sort_by=token&sort_order=asc&size=100";
        let page = api.get(&format!("/key/list?{order}&page={number}&{filter}")).await?;
        keys.extend_from_slice(items(&page["keys"]));
        if items(&page["keys"]).is_empty() || page["total_pages"].as_u64().is_none_or(|pages| pages <= number)
        {
            break;
        }
    }
    keys.sort_by_cached_key(|key| (key["key_alias"].is_null(), cell(&key["key_alias"]).to_lowercase()));
    Ok(keys)
}

fn state(key: &Value) -> String {
    cell(&key["status"]).replace("revoked", "blocked")
}

fn row(key: &Value) -> [String; 7] {
    let [alias, hash, team, user, expires] =
        ["key_alias", "token", "team_id", "user_id", "expires"].map(|member| cell(&key[member]));
    let budget = key["max_budget"].as_f64().map(|budget| format!(" of {budget}")).unwrap_or_default();
    let spend = format!("{:.2}{budget}", key["spend"].as_f64().unwrap_or_default());
    [
        alias,
        format!("{hash:.SHORT_HASH$}"),
        state(key),
        team,
        user,
        spend,
        format!("{expires:.16}").replace('T', " "),
    ]
}

fn show(hash: &str, key: &Value) -> anyhow::Result<()> {
    fn without_noise(value: &Value) -> Value {
        let Some(members) = value.as_object() else { return value.clone() };
        let is_told = |(name, value): &(&String, &Value)| {
            *value != false && !["object_permission_id", "status", "blocked"].contains(&name.as_str())
        };
        members.iter().filter(is_told).map(|(name, value)| (name, without_noise(value))).collect()
    }
    output::fields(&json!({"hash": hash, "state": state(key)}))?;
    output::fields(&without_noise(key))
}
