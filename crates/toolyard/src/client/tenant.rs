//! `toolyard tenant …`

use http::Method;
use serde_json::{Value, json};

use super::api::{Api, segment};
use super::input;
use crate::output::{self, cell, items};

const TENANTS: &str = "/v1/tenants";

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the tenants
    List,
    /// Make a tenant, and print its admin's key: it cannot be shown again
    Create {
        /// The tenant's name
        name: String,
        /// A quota, such as processes=8; may be repeated
        #[arg(long, value_name = "NAME=N", value_parser = input::field)]
        quota: Vec<(String, Value)>,
    },
    /// Show a tenant's state, quotas and use
    Show {
        /// The tenant's name
        name: String,
    },
    /// Change a tenant's quotas
    Update {
        /// The tenant's name
        name: String,
        /// A quota, such as processes=8, or processes=null for the default; may be repeated
        #[arg(long, required = true, value_name = "NAME=N", value_parser = input::field)]
        quota: Vec<(String, Value)>,
    },
    /// End a tenant's sessions and processes, and refuse its keys; its data stays
    Suspend {
        /// The tenant's name
        name: String,
    },
    /// Serve a suspended tenant again
    Resume {
        /// The tenant's name
        name: String,
    },
    /// Remove a tenant with its servers, keys and records
    #[command(alias = "remove")]
    Delete {
        /// The tenant's name
        name: String,
        /// Do not ask first
        #[arg(long, short)]
        yes: bool,
    },
}

pub(super) async fn run(api: &Api, options: Options) -> anyhow::Result<()> {
    let path = |name: &str| format!("{TENANTS}/{}", segment(name));
    let (done, name, reply) = match options.action {
        Action::List => {
            let tenants = api.get(TENANTS).await?;
            let head = ["TENANT", "STATE", "FROM", "SERVERS", "PROCESSES", "IN FLIGHT", "ERROR"];
            return api.print(&tenants, || output::table(head, items(&tenants["data"]).iter().map(row)));
        }
        Action::Create { name, quota } => {
            let tenant = api.post(TENANTS, json!({"name": name, "quotas": Value::from_iter(quota)})).await?;
            return api.print(&tenant, || {
                output::note(&format!(
                    "Made the tenant {name}. Keep its admin's key: it cannot be shown again."
                ));
                output::text(&cell(&tenant["admin_key"]))
            });
        }
        Action::Show { name } => {
            let tenant = api.get(&path(&name)).await?;
            return api.print(&tenant, || output::fields(&tenant));
        }
        Action::Update { name, quota } => {
            let reply =
                api.send(Method::PATCH, &path(&name), json!({"quotas": Value::from_iter(quota)})).await?;
            ("Updated", name, reply)
        }
        Action::Suspend { name } => {
            let reply = api.post(&format!("{}/suspend", path(&name)), json!({})).await?;
            ("Suspended", name, reply)
        }
        Action::Resume { name } => {
            let reply = api.post(&format!("{}/resume", path(&name)), json!({})).await?;
            ("Resumed", name, reply)
        }
        Action::Delete { name, yes } => {
            if !yes {
                input::confirm(&format!("this removes the servers, keys and records of {name} for good"))?;
            }
            api.send(Method::DELETE, &path(&name), Value::Null).await?;
            let reply = json!({"deleted": name});
            ("Deleted", name, reply)
        }
    };
    api.print(&reply, || output::text(&format!("{done} the tenant {name}.")))
}

fn row(tenant: &Value) -> [String; 7] {
    let [name, state, servers, processes, calls, error] =
        ["name", "status", "servers", "processes", "calls_in_flight", "error"]
            .map(|member| cell(&tenant[member]));
    let source = if tenant["is_config"] == true { "file" } else { "store" };
    [name, state, source.into(), servers, processes, calls, error]
}
