//! The yardstick: nginx as a plain reverse proxy, with keep-alive on both sides and no log.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use tempfile::TempDir;

use super::machine::Cores;
use crate::process::{Process, free_address, system_program};

pub(super) struct Nginx {
    pub(super) process: Process,
    pub(super) address: SocketAddr,
    _folder: TempDir,
}

impl Nginx {
    pub(super) fn start(cores: &Cores, upstream: SocketAddr) -> Result<Nginx> {
        let (folder, address) = (TempDir::new()?, free_address()?);
        let config = folder.path().join("nginx.conf");
        // Without a master, the one process is the worker. Unbuffered, a large reply stays off the disk.
        let settings = format!(
            "daemon off; master_process off; pid nginx.pid; error_log stderr;
            events {{ worker_connections 1024; }}
            http {{
                access_log off;
                keepalive_requests 1000000000;
                client_body_temp_path temp; proxy_temp_path temp;
                fastcgi_temp_path temp; uwsgi_temp_path temp; scgi_temp_path temp;
                upstream mcp {{ server {upstream}; keepalive 128; keepalive_requests 1000000000; }}
                server {{
                    listen {address};
                    location / {{
                        proxy_pass http://mcp;
                        proxy_http_version 1.1;
                        proxy_set_header Connection \"\";
                        proxy_buffering off;
                        proxy_buffer_size 256k;
                        proxy_buffers 4 256k;
                    }}
                }}
            }}"
        );
        std::fs::write(&config, settings)?;
        let mut process =
            Process::start(cores.pinned(program()?).arg("-p").arg(folder.path()).arg("-c").arg(config))?;
        process.wait_until_listening(address)?;
        Ok(Nginx { process, address, _folder: folder })
    }
}

pub(super) fn version() -> Result<String> {
    let output = Command::new(program()?).arg("-v").output()?;
    Ok(String::from_utf8_lossy(&output.stderr).trim().trim_start_matches("nginx version: ").to_owned())
}

fn program() -> Result<PathBuf> {
    system_program("nginx", "nginx-light")
}
