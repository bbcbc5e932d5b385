//! The yardstick: nginx as a plain reverse proxy, with keep-alive on both sides and no log.

use std::net::SocketAddr;
use std::process::Command;

use anyhow::Result;
use tempfile::TempDir;

use super::machine::Cores;
use crate::nginx::{program, start};
use crate::process::{Process, free_address};

pub(super) struct Nginx {
    pub(super) process: Process,
    pub(super) address: SocketAddr,
    _folder: TempDir,
}

impl Nginx {
    pub(super) fn start(cores: &Cores, upstream: SocketAddr) -> Result<Nginx> {
        let (folder, address) = (TempDir::new()?, free_address()?);
        let upstream = format!("server {upstream}; keepalive_requests 1000000000;");
        let buffers = "proxy_buffer_size 256k; proxy_buffers 4 256k;";
        let process = start(cores.pinned(program()?), folder.path(), address, &upstream, buffers)?;
        Ok(Nginx { process, address, _folder: folder })
    }
}

pub(super) fn version() -> Result<String> {
    let output = Command::new(program()?).arg("-v").output()?;
    Ok(String::from_utf8_lossy(&output.stderr).trim().trim_start_matches("nginx version: ").to_owned())
}
