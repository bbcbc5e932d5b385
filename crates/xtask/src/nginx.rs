//! nginx as a plain reverse proxy, with keep-alive on both sides and no log.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::process::{Process, system_program};

pub(crate) fn program() -> Result<PathBuf> {
    system_program("nginx", "nginx-light")
}

/// `nginx` runs the program. `upstream` and `location` are further directives for those two blocks.
pub(crate) fn start(
    mut nginx: Command,
    folder: &Path,
    address: SocketAddr,
    upstream: &str,
    location: &str,
) -> Result<Process> {
    // Without a master, the one process is the worker. Unbuffered, a large reply stays off the disk.
    let settings = format!(
        "daemon off; master_process off; pid nginx.pid; error_log stderr;
        events {{ worker_connections 1024; }}
        http {{
            access_log off;
            keepalive_requests 1000000000;
            client_body_temp_path temp; proxy_temp_path temp;
            fastcgi_temp_path temp; uwsgi_temp_path temp; scgi_temp_path temp;
            upstream mcp {{ {upstream} keepalive 128; }}
            server {{
                listen {address};
                location / {{
                    proxy_pass http://mcp;
                    proxy_http_version 1.1;
                    proxy_set_header Connection \"\";
                    proxy_buffering off;
                    {location}
                }}
            }}
        }}"
    );
    let config = folder.join("nginx.conf");
    std::fs::write(&config, settings)?;
    let mut process = Process::start(nginx.arg("-p").arg(folder).arg("-c").arg(config))?;
    process.wait_until_listening(address)?;
    Ok(process)
}
