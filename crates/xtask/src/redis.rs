//! A throwaway Redis or Valkey on a free loopback port.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use tempfile::TempDir;

use crate::process::{Process, free_address};

pub(crate) struct Redis {
    pub(crate) url: String,
    program: PathBuf,
    address: SocketAddr,
    server: Option<Process>,
    folder: TempDir,
}

impl Redis {
    pub(crate) fn start(program: &Path) -> Result<Redis> {
        let (address, folder) = (free_address()?, TempDir::new()?);
        let url = format!("redis://{address}");
        let mut redis = Redis { url, program: program.to_owned(), address, server: None, folder };
        redis.resume().map(|()| redis)
    }

    pub(crate) fn stop(&mut self) {
        self.server = None;
    }

    /// On the same port, and empty.
    pub(crate) fn resume(&mut self) -> Result<()> {
        let mut command = Command::new(&self.program);
        command.args(["--bind", "127.0.0.1", "--save", "", "--port", &self.address.port().to_string()]);
        let server = self.server.insert(Process::start(command.current_dir(self.folder.path()))?);
        server.wait_until_listening(self.address)
    }
}
