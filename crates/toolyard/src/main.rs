//! The `toolyard` command.

// Proving that a gateway is `Send` goes through its persistent maps, which nest deeply.
#![recursion_limit = "256"]

mod advertise;
mod backup;
mod boot;
mod check;
mod client;
mod connect;
mod data_folder;
mod help;
mod import;
mod init;
mod logging;
mod output;
mod progress;
mod rotate;
mod serve;
mod signals;
mod stdio;
mod welcome;

use std::process::ExitCode;
use std::time::Duration;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use tracing::level_filters::LevelFilter;

/// A call makes some 70 small allocations, and costs a fifth more on glibc's allocator.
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
    /// Write a toolyard.yaml with the servers that your MCP clients already have
    Init(init::Options),
    /// Serve the gateway over HTTP
    Serve(serve::Options),
    /// Serve the gateway on standard input and output, for desktop clients
    Stdio(stdio::Options),
    /// Show the servers of a configuration as they are understood
    Check(check::Options),
    /// Print what an MCP client needs to use the gateway
    Connect(connect::Options),
    #[command(flatten)]
    Client(Box<client::Command>),
    /// Copy servers, keys and grants from another gateway
    #[command(subcommand)]
    Import(import::Command),
    /// Encrypt the database under a new secret, read from TOOLYARD_NEW_SECRET_KEY or standard input
    RotateSecret(rotate::Options),
    /// Copy the SQLite database and the generated keys to a new folder, while the gateway runs
    Backup(backup::Options),
    /// Print the config file's JSON Schema, for editors
    Schema {
        /// Print it on one line
        #[arg(long)]
        json: bool,
    },
    /// Print a shell's completions
    Completions {
        /// The shell that is to load them
        shell: clap_complete::Shell,
    },
}

fn command() -> clap::Command {
    help::add_examples(Cli::command())
}

fn main() -> ExitCode {
    if std::env::args_os().len() == 1 {
        let _ = command().print_help();
        return ExitCode::from(2);
    }
    let cli = Cli::from_arg_matches(&command().get_matches()).unwrap_or_else(|error| error.exit());
    match run(cli.command.unwrap_or(Command::Serve(cli.serve))) {
        Ok(code) => code,
        Err(error) if error.is::<output::Closed>() => ExitCode::SUCCESS,
        Err(error) if error.is::<output::No>() => ExitCode::FAILURE,
        Err(error) => {
            output::note(&format!("error: {error:#}"));
            client::exit_code(&error)
        }
    }
}

fn run(command: Command) -> anyhow::Result<ExitCode> {
    let is_gateway = matches!(command, Command::Serve(_) | Command::Stdio(_));
    logging::start(if is_gateway { LevelFilter::INFO } else { LevelFilter::ERROR })?;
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
            Command::Init(options) => init::run(options),
            Command::Connect(options) => connect::run(options),
            Command::Schema { json: true } => print(&toolyard_config::schema().to_string()),
            Command::Schema { json: false } => print(&format!("{:#}", toolyard_config::schema())),
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut crate::command(), "toolyard", &mut script);
                print(&String::from_utf8_lossy(&script))
            }
        }
    });
    // A read from standard input cannot be interrupted, so it is not waited for.
    runtime.shutdown_timeout(Duration::from_millis(100));
    outcome
}

fn print(text: &str) -> anyhow::Result<ExitCode> {
    output::text(text).map(|()| ExitCode::SUCCESS)
}
