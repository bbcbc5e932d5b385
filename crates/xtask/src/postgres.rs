//! A throwaway PostgreSQL server, and a pooler to put in front of it.

use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use rustix::process::Signal;
use tempfile::TempDir;

use crate::process::{self, Process, free_address, system_program};

/// The user and group `nobody`. PostgreSQL and PgBouncer refuse to run as root.
const NOBODY: u32 = 65534;

pub(crate) struct Postgres {
    /// A superuser's URL, from which tests may create their own databases.
    pub(crate) url: String,
    address: SocketAddr,
    programs: PathBuf,
    server: Option<Process>,
    folder: TempDir,
}

impl Postgres {
    pub(crate) fn start(programs: &Path) -> Result<Postgres> {
        let (folder, address) = (TempDir::new()?, free_address()?);
        if is_root() {
            std::os::unix::fs::chown(folder.path(), Some(NOBODY), Some(NOBODY))?;
        }
        let mut postgres =
            Postgres { url: url(address), address, programs: programs.to_owned(), server: None, folder };
        let options = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"];
        process::run(postgres.command(programs.join("initdb")).args(options))?;
        postgres.resume()?;
        Ok(postgres)
    }

    /// Breaks every connection, and returns when the server has ended.
    pub(crate) fn stop(&mut self) {
        self.server.take().inspect(|server| server.signal(Signal::INT));
    }

    /// Starts the server on its data and port.
    pub(crate) fn resume(&mut self) -> Result<()> {
        let settings = [
            &format!("--port={}", self.address.port()),
            "--listen_addresses=127.0.0.1",
            "--unix_socket_directories=",
            "--fsync=off",
            "--max_connections=300",
        ];
        let mut server = Process::start(self.command(self.programs.join("postgres")).args(settings))?;
        server.wait_for("it took connections", || {
            process::run(self.command(self.programs.join("pg_isready")).args(["--dbname", &self.url])).ok()
        })?;
        self.server = Some(server);
        Ok(())
    }

    /// PgBouncer in transaction mode, with fewer connections than its clients have, and the URL that leads through it.
    pub(crate) fn pooler(&self) -> Result<(Process, String)> {
        let address = free_address()?;
        let settings = format!(
            "[databases]\npostgres = host=127.0.0.1 port={} user=postgres\n\
             [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {}\nunix_socket_dir =\nauth_type = any\n\
             pool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1\n",
            self.address.port(),
            address.port()
        );
        let file = self.folder.path().join("pgbouncer.ini");
        std::fs::write(&file, settings)?;
        let mut pooler = Process::start(self.command(system_program("pgbouncer", "pgbouncer")?).arg(file))?;
        pooler.wait_until_listening(address)?;
        Ok((pooler, url(address)))
    }

    fn command(&self, program: PathBuf) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.folder.path()).env("PGDATA", self.folder.path().join("data"));
        if is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.stop();
    }
}

fn url(address: SocketAddr) -> String {
    format!("postgres://postgres@{address}/postgres")
}

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}
