//! Replicas on one database, behind an nginx that hands each request to the next of them.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;
use tempfile::TempDir;

use crate::gateway::{Gateway, write_config};
use crate::nginx;
use crate::process::{Process, free_address};

pub(crate) struct Cluster {
    /// The balancer's.
    pub(crate) address: SocketAddr,
    balancer: Process,
    seats: Vec<Seat>,
    binary: PathBuf,
    arguments: Vec<String>,
    _folder: TempDir,
}

/// One replica's port and folder, which outlast its process.
struct Seat {
    address: SocketAddr,
    running: Option<Gateway>,
    left: Option<TempDir>,
}

impl Cluster {
    /// The replicas start at the same moment. `arguments` follow `serve`.
    pub(crate) fn start(
        binary: &Path,
        database_url: &str,
        config: &Value,
        arguments: &[&str],
        replicas: usize,
    ) -> Result<Cluster> {
        let arguments = [&["--database-url", database_url], arguments].concat();
        let start = || {
            let folder = TempDir::new()?;
            write_config(folder.path(), config)?;
            let gateway = Gateway::start_in(folder, Command::new(binary), &arguments)?;
            Ok(Seat { address: gateway.address, running: Some(gateway), left: None })
        };
        let seats = std::thread::scope(|scope| {
            let starting: Vec<_> = (0..replicas).map(|_| scope.spawn(start)).collect();
            let started = starting.into_iter().map(|thread| thread.join().expect("a start does not panic"));
            started.collect::<Result<Vec<Seat>>>()
        })?;
        let (folder, address) = (TempDir::new()?, free_address()?);
        let balancer = balance(folder.path(), address, &seats)?;
        let arguments = arguments.into_iter().map(String::from).collect();
        Ok(Cluster { address, balancer, seats, binary: binary.to_owned(), arguments, _folder: folder })
    }

    pub(crate) fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    pub(crate) fn replica(&self, index: usize) -> &Gateway {
        self.seats[index].running.as_ref().expect("the replica is running")
    }

    /// Sends SIGTERM, and waits for the replica to end.
    pub(crate) fn stop(&mut self, index: usize) -> Result<()> {
        let seat = &mut self.seats[index];
        seat.left = seat.running.take().map(Gateway::stop).transpose()?;
        Ok(())
    }

    pub(crate) fn kill(&mut self, index: usize) {
        let seat = &mut self.seats[index];
        seat.left = seat.running.take().map(Gateway::kill);
    }

    /// Starts a replica again, on its port and data folder.
    pub(crate) fn resume(&mut self, index: usize) -> Result<()> {
        let seat = &mut self.seats[index];
        let folder = seat.left.take().context("the replica was not stopped")?;
        let arguments: Vec<_> = self.arguments.iter().map(String::as_str).collect();
        let command = Command::new(&self.binary);
        seat.running = Some(Gateway::start_on(&seat.address.to_string(), folder, command, &arguments)?);
        Ok(())
    }

    /// Adds the logs to a failure.
    pub(crate) fn explain<T>(&self, outcome: Result<T>) -> Result<T> {
        let outcome =
            outcome.map_err(|error| anyhow::anyhow!("{error:#}\nnginx's log:\n{}", self.balancer.tail()));
        self.seats.iter().flat_map(|seat| &seat.running).fold(outcome, |so_far, it| it.explain(so_far))
    }
}

/// nginx tries the next replica when one refuses the connection, and never sends a POST twice.
fn balance(folder: &Path, address: SocketAddr, seats: &[Seat]) -> Result<Process> {
    let servers: String = seats.iter().map(|seat| format!("server {} max_fails=0; ", seat.address)).collect();
    nginx::start(
        Command::new(nginx::program()?),
        folder,
        address,
        &servers,
        "proxy_set_header Host $http_host;",
    )
}
