//! `toolyard approval …`

use http::Method;
use serde_json::{Value, json};
use toolyard_gateway::reveal;
use toolyard_wire::Json;

use super::api::{Api, segment};
use crate::output::{self, cell, items};

const APPROVALS: &str = "/v1/approvals";
const ALLOWANCES: &str = "/v1/approvals/always";

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the calls that wait, with their whole arguments (the default)
    List,
    /// Let a call run
    #[command(alias = "allow")]
    Approve {
        /// As `toolyard approval` lists it
        id: String,
        /// And that tool's later calls in the same run or session
        #[arg(long, conflicts_with = "always")]
        session: bool,
        /// And that tool's later calls with the same key, until revoked
        #[arg(long)]
        always: bool,
    },
    /// Refuse a call
    Deny {
        /// As the list shows it
        id: String,
    },
    /// List what --always has allowed
    Allowed,
    /// Take back an --always, by its id in `approval allowed`
    Revoke {
        /// As the list shows it
        id: String,
    },
}

pub(super) async fn run(api: &Api, options: Options) -> anyhow::Result<()> {
    match options.action.unwrap_or(Action::List) {
        Action::List => list(api).await,
        Action::Approve { id, always: true, .. } => answer(api, &id, "always").await,
        Action::Approve { id, session: true, .. } => answer(api, &id, "session").await,
        Action::Approve { id, .. } => answer(api, &id, "once").await,
        Action::Deny { id } => answer(api, &id, "deny").await,
        Action::Allowed => {
            let allowed = api.get(ALLOWANCES).await?;
            let row = |it: &Value| {
                let [id, server, tool, by] =
                    ["id", "server", "tool", "created_by"].map(|name| cell(&it[name]));
                [id, caller(it), server, tool, by]
            };
            let head = ["ID", "KEY", "SERVER", "TOOL", "ALLOWED BY"];
            api.print(&allowed, || output::table(head, items(&allowed["data"]).iter().map(row)))
        }
        Action::Revoke { id } => {
            let reply =
                api.send(Method::DELETE, &format!("{ALLOWANCES}/{}", segment(&id)), Value::Null).await?;
            api.print(&reply, || output::text("Revoked. The tool's next call will wait for an approval."))
        }
    }
}

/// The arguments keep their bytes, since those are what gets approved.
async fn list(api: &Api) -> anyhow::Result<()> {
    let reply = api.get_raw(APPROVALS).await?;
    if api.prints_json {
        return output::json(&reply.to_json());
    }
    let waiting = reply.array("data").unwrap_or_default();
    if waiting.is_empty() {
        return output::text("No call waits for an approval.");
    }
    let row = |pending: &Json| {
        let mut pending = pending.as_object().unwrap_or_default();
        let arguments = pending.remove("arguments").map(|it| reveal(it.text())).unwrap_or_default();
        let rest: Value = pending.to_json().decode().unwrap_or_default();
        [cell(&rest["id"]), caller(&rest), cell(&rest["server"]), cell(&rest["tool"]), arguments]
    };
    output::table(["ID", "KEY", "SERVER", "TOOL", "ARGUMENTS"], waiting.iter().map(row))
}

/// The very arguments of a call, if it still waits.
pub(super) async fn arguments_of(api: &Api, id: &str) -> anyhow::Result<Option<Json>> {
    let waiting = api.get_raw(APPROVALS).await?.array("data").unwrap_or_default();
    let found = waiting.iter().find(|pending| pending.member("id") == Some(Json::from(id)));
    Ok(found.and_then(|pending| pending.member("arguments")))
}

async fn answer(api: &Api, id: &str, choice: &str) -> anyhow::Result<()> {
    let reply = api.post(&format!("{APPROVALS}/{}", segment(id)), json!({"choice": choice})).await?;
    let done = match reply["choice"].as_str() {
        Some("deny") => "Denied.",
        Some("session") => "Approved for the rest of its session.",
        Some("always") => "Approved for that key until revoked.",
        _ => "Approved once.",
    };
    api.print(&reply, || output::text(done))
}

fn caller(row: &Value) -> String {
    row["key_alias"].as_str().map_or_else(|| output::shortened(&cell(&row["key"]), 13), str::to_owned)
}
