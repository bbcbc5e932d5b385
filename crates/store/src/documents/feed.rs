//! The change log.
//!
//! A batch takes its position by updating the one row of `head`, and keeps that row's lock until it
//! commits. So whoever sees a position also sees all before it, and no change can be skipped.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::{Document, listener};
use crate::db::{Database, Dialect, Sql, params};
use crate::error::Result;
use crate::keys::Keys;
use crate::store::{Lane, Store};
use crate::time;

pub(super) const CHANNEL: &str = "toolyard_changes";
pub(super) const WHOLE_TENANT: &str = "";

/// How long the log keeps a change.
const MEMORY: Duration = Duration::from_secs(3600);
/// Past this many changes, loading everything is the quicker way to catch up.
const MOST_CHANGES: i64 = 20_000;
const POLL: Duration = Duration::from_secs(1);

/// A point in the history of the documents. Later batches have greater positions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position(pub(super) i64);

#[derive(Clone, Debug)]
pub enum Changes {
    /// Applied in order, these bring a copy exactly to `position`. They never hold part of a batch.
    Since { changes: Vec<Change>, position: Position },
    /// The reader is too far behind, or the database was restored: start over with [`Store::load_all`].
    Reload,
}

#[derive(Clone, Debug)]
pub enum Change {
    Put(Document),
    /// The reader may never have seen the document.
    Deleted {
        tenant: String,
        kind: String,
        id: String,
    },
    /// All of the tenant's documents are gone. Any that follow belong to a new tenant of that name.
    TenantDeleted(String),
}

/// Says when to call [`Store::changes`].
pub struct Watch(watch::Receiver<()>);

impl Watch {
    /// Returns as soon as any process may have written since the last call, and after a second at the
    /// latest, so that a lost notice or a failed read only delays a change. The first call returns at once.
    pub async fn changed(&mut self) {
        if let Ok(Err(_store_gone)) = tokio::time::timeout(POLL, self.0.changed()).await {
            tokio::time::sleep(POLL).await;
        }
    }
}

impl Store {
    pub fn watch(&self) -> Watch {
        let mut receiver = self.0.changed.subscribe();
        receiver.mark_changed();
        self.0.listening.call_once(|| listener::start(&self.0));
        Watch(receiver)
    }

    /// What has changed after `since`. A document that changed twice comes once, as it is now.
    pub async fn changes(&self, since: Position) -> Result<Changes> {
        self.run(Lane::Read, move |store| store.database.read(|sql| read(sql, &store.keys, since))).await
    }
}

fn read(sql: &mut dyn Sql, keys: &Keys, since: Position) -> Result<Changes> {
    let head = sql.one("SELECT position, pruned FROM head", &[], |mut row| (row.int(), row.int()))?;
    let (latest, pruned) = head.unwrap_or_default();
    if since.0 == latest {
        return Ok(Changes::Since { changes: Vec::new(), position: since });
    }
    let count = "SELECT count(*) FROM (SELECT 1 FROM changes WHERE position > $1 LIMIT $2) c";
    if !(pruned..latest).contains(&since.0)
        || sql.number(count, params![since.0, MOST_CHANGES])? == MOST_CHANGES
    {
        return Ok(Changes::Reload);
    }
    // Within a position, deletions come first, so that a name that moves is never held twice.
    let query = "SELECT c.tenant, c.kind, c.id, d.version, \
                        d.tenant, d.kind, d.id, d.version, names, claims, expires, body, secrets \
                 FROM (SELECT tenant, kind, id, max(position) AS position FROM changes WHERE position > $1 \
                       GROUP BY tenant, kind, id) c \
                 LEFT JOIN documents d ON d.tenant = c.tenant AND d.kind = c.kind AND d.id = c.id \
                      AND (expires IS NULL OR expires > $2) \
                 ORDER BY c.position, d.version IS NOT NULL, c.kind, c.id";
    let changes = sql.all(query, params![since.0, time::now()], |mut row| {
        let (tenant, kind, id) = (row.string(), row.string(), row.string());
        match row.maybe_int().map(|_| Document::read_or_report(row, keys)) {
            Some(document) => Change::Put(document),
            None if kind == WHOLE_TENANT => Change::TenantDeleted(tenant),
            None => Change::Deleted { tenant, kind, id },
        }
    })?;
    Ok(Changes::Since { changes, position: Position(latest) })
}

pub(crate) fn position(sql: &mut dyn Sql) -> Result<Position> {
    sql.number("SELECT position FROM head", &[]).map(Position)
}

/// Starts a write: takes the lock and the next position, and clears expired documents out of the way.
pub(super) fn advance(sql: &mut dyn Sql) -> Result<Position> {
    let position = sql.number("UPDATE head SET position = position + 1 RETURNING position", &[])?;
    let now = time::now();
    let log_expired =
        "INSERT INTO changes SELECT $1, tenant, kind, id, $2 FROM documents WHERE expires <= $2";
    if sql.execute(log_expired, params![position, now])? > 0 {
        sql.execute("DELETE FROM documents WHERE expires <= $1", params![now])?;
    }
    if sql.dialect() == Dialect::Postgres {
        sql.script(&format!("NOTIFY {CHANNEL}"))?;
    }
    Ok(Position(position))
}

pub(super) fn log(sql: &mut dyn Sql, position: Position, [tenant, kind, id]: [&str; 3]) -> Result<()> {
    let insert = "INSERT INTO changes VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING";
    sql.execute(insert, params![position.0, tenant, kind, id, time::now()]).map(drop)
}

/// Removes expired documents and old changes, if there are any.
pub(crate) fn tidy(database: &Database) -> Result<()> {
    let (expired, old) = database.read(|sql| {
        let expired =
            sql.number("SELECT count(*) FROM documents WHERE expires <= $1", params![time::now()])?;
        let old =
            sql.number("SELECT max(position) FROM changes WHERE at < $1", params![time::ago(MEMORY)])?;
        Ok((expired, old))
    })?;
    if expired == 0 && old == 0 {
        return Ok(());
    }
    database.write(|sql| {
        advance(sql)?;
        sql.execute("UPDATE head SET pruned = $1 WHERE pruned < $1", params![old])?;
        sql.execute("DELETE FROM changes WHERE position <= $1", params![old]).map(drop)
    })
}
