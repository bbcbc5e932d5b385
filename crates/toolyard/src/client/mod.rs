//! The commands that are clients of a running gateway.

mod account;
mod api;
mod approval;
mod audit;
mod explain;
mod input;
mod key;
mod pin;
mod run;
mod server;
mod status;
mod tenant;
mod tools;

use std::process::ExitCode;

use api::{Api, Target};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Show each server's state, and what to do about those in trouble
    Status(Target),
    /// Read the config files again, and restart the servers that changed
    Reload(With<status::Reload>),
    /// List the tools that a key can call
    Tools(With<tools::List>),
    /// Call a tool
    Call(With<tools::Call>),
    /// Say whether a key can call a tool now, and why
    Explain(With<explain::Options>),
    /// Have the gateway's agent do something, and watch it
    Run(With<run::Options>),
    /// Show, follow or export the audit log
    Audit(With<audit::Options>),
    /// See and answer the calls that wait for an approval
    Approval(With<approval::Options>),
    /// Manage servers
    Server(With<server::Options>),
    /// Manage keys
    Key(With<key::Options>),
    /// Manage tenants, with the master key
    Tenant(With<tenant::Options>),
}

// A command's own options, and those that say which gateway it is for.
#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct With<T: clap::Args> {
    #[command(flatten)]
    options: T,
    #[command(flatten)]
    target: Target,
}

/// Lets a script tell what is worth another try, or another key, from any other failure.
pub(crate) fn exit_code(error: &anyhow::Error) -> ExitCode {
    match error {
        _ if error.is::<api::Unavailable>() => ExitCode::from(3),
        _ if error.is::<api::Forbidden>() => ExitCode::from(4),
        _ => ExitCode::FAILURE,
    }
}

pub(crate) async fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Status(target) => status::show(&Api::find(target)?).await,
        Command::Reload(With { options, target }) => status::reload(&Api::find(target)?, options).await,
        Command::Tools(With { options, target }) => tools::list(&Api::find(target)?, options).await,
        Command::Call(With { options, target }) => tools::call(&Api::find(target)?, options).await,
        Command::Explain(With { options, target }) => explain::run(&Api::find(target)?, options).await,
        Command::Run(With { options, target }) => run::run(&Api::find(target)?, options).await,
        Command::Audit(With { options, target }) => audit::run(&Api::find(target)?, options).await,
        Command::Approval(With { options, target }) => approval::run(&Api::find(target)?, options).await,
        Command::Server(With { options, target }) => server::run(&Api::find(target)?, options).await,
        Command::Key(With { options, target }) => key::run(&Api::find(target)?, options).await,
        Command::Tenant(With { options, target }) => tenant::run(&Api::find(target)?, options).await,
    }?;
    Ok(ExitCode::SUCCESS)
}
