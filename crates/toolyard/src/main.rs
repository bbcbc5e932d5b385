//! The `toolyard` command.

// Proving that a gateway is `Send` goes through its persistent maps, which nest deeply.
#![recursion_limit = "256"]

mod advertise;
mod backup;
mod boot;
mod check;
mod client;
mod data_folder;
mod import;
mod output;
mod rotate;
mod serve;
mod signals;
mod stdio;
mod welcome;

use std::io::IsTerminal;
use std::process::ExitCode;
use std::time::Duration;

use clap::{CommandFactory, Parser, Subcommand};
use tracing::level_filters::LevelFilter;

/// A call makes many small allocations, and the system's allocator took an eighth of its time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// One endpoint and one key in front of all your MCP servers.
#[derive(Parser)]
#[command(name = "toolyard", version, args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    /// LiteLLM is started without a subcommand.
    #[command(flatten, next_help_heading = "Options without a command, which serve as LiteLLM's do")]
    serve: serve::Options,
}

#[derive(Subcommand)]
enum Command {
    /// Serve the gateway over HTTP
    Serve(serve::Options),
    /// Serve the gateway on standard input and output, for desktop clients
    Stdio(stdio::Options),
    /// Show the servers of a configuration as they are understood
    Check(check::Options),
    #[command(flatten)]
    Client(Box<client::Command>),
    /// Copy servers, keys and grants from another gateway
    #[command(subcommand)]
    Import(import::Command),
    /// Encrypt the database under a new secret, read from TOOLYARD_NEW_SECRET_KEY or standard input
    RotateSecret(boot::Options),
    /// Copy the SQLite database and the generated keys to a new folder, while the gateway runs
    Backup(backup::Options),
}

fn main() -> ExitCode {
    if std::env::args_os().len() == 1 {
        let _ = Cli::command().print_help();
        return ExitCode::from(2);
    }
    let cli = Cli::parse();
    match run(cli.command.unwrap_or(Command::Serve(cli.serve))) {
        Ok(code) => code,
        Err(error) if error.is::<output::Closed>() => ExitCode::SUCCESS,
        Err(error) => {
            output::note(&format!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> anyhow::Result<ExitCode> {
    let is_gateway = matches!(command, Command::Serve(_) | Command::Stdio(_));
    start_logging(if is_gateway { LevelFilter::INFO } else { LevelFilter::ERROR })?;
    // On one core, handing work between threads only costs.
    let mut runtime = match std::thread::available_parallelism().map_or(1, usize::from) {
        2.. if is_gateway => tokio::runtime::Builder::new_multi_thread(),
        _ => tokio::runtime::Builder::new_current_thread(),
    };
    let runtime = runtime.enable_all().build()?;
    let outcome = runtime.block_on(async {
        match command {
            Command::Serve(options) => serve::run(options).await,
            Command::Stdio(options) => stdio::run(options).await,
            Command::Check(options) => check::run(options).await,
            Command::Client(command) => client::run(*command).await,
            Command::Import(command) => import::run(command).await,
            Command::RotateSecret(options) => rotate::run(options).await,
            Command::Backup(options) => backup::run(options).await,
        }
    });
    // A read from standard input cannot be interrupted, so it is not waited for.
    runtime.shutdown_timeout(Duration::from_millis(100));
    outcome
}

fn start_logging(default: LevelFilter) -> anyhow::Result<()> {
    let level = match std::env::var("TOOLYARD_LOG").ok().filter(|level| !level.is_empty()) {
        Some(level) => level
            .parse()
            .map_err(|_| anyhow::anyhow!("TOOLYARD_LOG must be off, error, warn, info, debug or trace"))?,
        None => default,
    };
    let colours = std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let format = tracing_subscriber::fmt().with_max_level(level).with_target(false).with_ansi(colours);
    format.with_writer(std::io::stderr).log_internal_errors(false).init();
    Ok(())
}
