//! The toolyard that is measured: its one server, its stored key, and what else its store holds.

use std::process::Command;

use anyhow::{Context, Result};
use rusqlite::Connection;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::Bench;
use super::api::Api;
use super::load::{Generator, KEY, LEGACY, Load, Work};
use super::stored;
use super::upstream::Upstream;
use crate::gateway::{Gateway, write_config};
use crate::parts::Parts;
use crate::postgres::Postgres;
use crate::process::run;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Setup {
    Plain,
    /// The server speaks only the era that the client does not.
    OtherEra,
    /// The server is a legacy child process.
    Stdio,
    Postgres,
    LargeStore,
}

pub(super) struct Subject<'a> {
    bench: &'a Bench,
    upstream: &'a Upstream,
    setup: Setup,
    postgres: Option<Postgres>,
    /// While no gateway runs on it.
    folder: Option<TempDir>,
}

impl<'a> Subject<'a> {
    pub(super) fn prepare(bench: &'a Bench, upstream: &'a Upstream, setup: Setup) -> Result<Subject<'a>> {
        let postgres = (setup == Setup::Postgres).then(|| Postgres::start(&Parts::open()?.postgres()?));
        let mut subject = Subject {
            bench,
            upstream,
            setup,
            postgres: postgres.transpose()?,
            folder: Some(TempDir::new()?),
        };
        let gateway = subject.start(LEGACY)?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let mut key = stored::granting("bench");
        key["key"] = KEY.into();
        runtime.block_on(async {
            Api::open(gateway.address).await?.send("POST", "/key/generate", &key).await
        })?;
        let database = gateway.data.join("toolyard.db");
        if setup == Setup::LargeStore {
            let (keys, servers) = stored::large(bench);
            runtime.block_on(stored::fill(&gateway, upstream, keys, servers))?;
            let one_call = Load { work: Work::SmallCall, revision: LEGACY, connections: 1 };
            Generator::connect(one_call, gateway.address, "bench-")?;
        }
        subject.keep(gateway)?;
        if setup == Setup::LargeStore {
            multiply_last_record(&Connection::open(database)?, 100 * stored::large(bench).0)?;
        }
        Ok(subject)
    }

    /// A new process, for clients of this revision.
    pub(super) fn start(&mut self, revision: &str) -> Result<Gateway> {
        let folder = self.folder.take().context("a gateway runs on the folder")?;
        let limits = json!({"page_size": 100_000});
        write_config(
            folder.path(),
            &json!({"mcp_servers": {"bench": self.server(revision)?}, "limits": limits}),
        )?;
        let arguments: Vec<_> = self.postgres.iter().flat_map(|it| ["--database-url", &it.url]).collect();
        Gateway::start_in(folder, self.bench.cores.pinned(&self.bench.binary), &arguments)
    }

    /// Stops the gateway, for another start on the same data.
    pub(super) fn keep(&mut self, gateway: Gateway) -> Result<()> {
        self.folder = Some(gateway.stop()?);
        Ok(())
    }

    fn server(&self, revision: &str) -> Result<Value> {
        let url = format!("http://{}/mcp", self.upstream.address);
        Ok(match self.setup {
            Setup::OtherEra => {
                json!({"url": url, "protocol": if revision == LEGACY { "modern" } else { "legacy" }})
            }
            Setup::Stdio => {
                // Not its path: cargo may have replaced that file since this program started.
                let program = format!("/proc/{}/exe", std::process::id());
                json!({"command": "taskset", "args": self.bench.cores.beside_harness(&[&program, "bench-upstream"])})
            }
            _ => json!({"url": url}),
        })
    }

    /// Reads the database itself: a restarted gateway would first store what the measured one had left undone.
    pub(super) fn calls_on_record(&self, gateway: &Gateway) -> Result<usize> {
        let count = "SELECT count(*) FROM records WHERE kind = 'tool_call' AND status = 'success'";
        let Some(postgres) = &self.postgres else {
            let database = Connection::open(gateway.data.join("toolyard.db"))?;
            return Ok(database.query_row(count, [], |row| row.get::<_, i64>(0))?.try_into()?);
        };
        let mut psql = Command::new(Parts::open()?.postgres()?.join("psql"));
        psql.env("PGOPTIONS", "-c search_path=toolyard").args(["-XAt", "-c", count, &postgres.url]);
        Ok(run(&mut psql)?.trim().parse()?)
    }
}

/// The copies' ids are a day old, so that new records come after them in the index, as they would in use.
fn multiply_last_record(database: &Connection, copies: usize) -> Result<()> {
    let others =
        "SELECT group_concat(name) FROM pragma_table_info('records') WHERE name NOT IN ('seq', 'id')";
    let others: String = database.query_row(others, [], |row| row.get(0))?;
    let last: i64 = database.query_row("SELECT max(seq) FROM records", [], |row| row.get(0))?;
    Ok(database.execute_batch(&format!(
        "WITH RECURSIVE copy(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM copy WHERE n < {copies})
        INSERT INTO records (seq, id, {others})
        SELECT seq + n, unhex(printf('%012x%020x', started / 1000 - 86400000 + n, n)), {others}
        FROM copy, records WHERE seq = {last};
        UPDATE ledgers SET issued = issued + {copies} WHERE number = {last} >> 40;"
    ))?)
}
