//! Prints what the given files are understood to say, with secrets masked. Exits with 1 on a fault.

use std::path::PathBuf;
use std::process::ExitCode;

use serde_json::json;
use toolyard_config::{Diagnostic, Environment, Server, load};

fn main() -> ExitCode {
    let files: Vec<PathBuf> = std::env::args_os().skip(1).map(PathBuf::from).collect();
    let diagnostics = match load(&files, &Environment::of_process()) {
        Ok(config) => {
            for tenant in &config.tenants {
                let servers: Vec<_> = tenant.servers.iter().map(Server::view).collect();
                println!("{:#}", json!({"tenant": tenant.id, "servers": servers, "keys": tenant.keys}));
            }
            config.diagnostics
        }
        Err(fault) => vec![fault],
    };
    for diagnostic in &diagnostics {
        eprintln!("{}: {diagnostic}", diagnostic.severity);
    }
    ExitCode::from(u8::from(diagnostics.iter().any(Diagnostic::is_error)))
}
