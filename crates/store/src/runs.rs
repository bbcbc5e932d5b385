//! Runs, their events, and the transcripts of their sessions.

use jiff::Timestamp;
use toolyard_wire::Secret;

use crate::db::{Database, Row, Sql, Value, is_id, params};
use crate::error::Result;
use crate::keys::Keys;
use crate::leases::OWNERS;
use crate::store::{Lane, Store};
use crate::time;

#[derive(Clone, Debug, Default)]
pub struct StoredRun {
    pub tenant: String,
    pub id: String,
    pub owner: String,
    /// No other run of this tenant and owner has the same.
    pub idempotency: Option<String>,
    /// The instance in which it is live. `None` once it has ended.
    pub home: Option<String>,
    pub created: Timestamp,
    /// From this time on the run and its events do not exist.
    pub expires: Timestamp,
    pub body: String,
    /// Encrypted at rest, and erased when the run ends.
    pub secrets: Option<Secret>,
}

/// What has become of a stored run.
#[derive(Clone, Debug, Default)]
pub struct RunUpdate {
    pub tenant: String,
    pub id: String,
    /// The update is skipped unless the run is still live there.
    pub home: String,
    pub body: String,
    pub expires: Timestamp,
    pub has_ended: bool,
    /// With their numbers. Those that are stored already are left as they are.
    pub events: Vec<(u64, String)>,
    /// Events up to this number are removed.
    pub forgotten: u64,
}

const COLUMNS: &str = "tenant, id, owner, idempotency, home, created, expires, body, secrets";
const THIS_ONE: &str = "tenant = $1 AND id = $2";

fn select(sql: &mut dyn Sql, keys: &Keys, tail: &str, params: &[Value<'_>]) -> Result<Vec<StoredRun>> {
    sql.all(&format!("SELECT {COLUMNS} FROM runs WHERE {tail}"), params, |mut row: Row<'_>| {
        let (tenant, id) = (row.text(), row.text());
        StoredRun {
            tenant: tenant.to_owned(),
            id: id.to_owned(),
            owner: row.string(),
            idempotency: row.maybe_string(),
            home: row.maybe_string(),
            created: time::timestamp(row.int()),
            expires: time::timestamp(row.int()),
            body: row.string(),
            secrets: row.maybe_blob().and_then(|sealed| keys.decrypt([tenant, "run", id], sealed)),
        }
    })
}

impl Store {
    /// Stores a new run, unless an earlier one has its idempotency key: that one is returned instead.
    pub async fn create_run(&self, run: StoredRun) -> Result<Option<StoredRun>> {
        self.run(Lane::Write, move |store| {
            let encrypt = |secrets| store.keys.encrypt([&run.tenant, "run", &run.id], secrets);
            let secrets = run.secrets.as_ref().map(encrypt).transpose()?;
            let idempotency = Value::Text(run.idempotency.as_deref());
            let namesake = "tenant = $1 AND owner = $2 AND idempotency = $3";
            store.database.write(|sql| {
                if run.idempotency.is_some() {
                    let expired = format!("DELETE FROM runs WHERE {namesake} AND expires <= $4");
                    sql.execute(&expired, params![&run.tenant, &run.owner, idempotency, time::now()])?;
                }
                let insert = format!(
                    "INSERT INTO runs ({COLUMNS}) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9) ON CONFLICT DO NOTHING"
                );
                let values = params![
                    &run.tenant,
                    &run.id,
                    &run.owner,
                    idempotency,
                    Value::Text(run.home.as_deref()),
                    run.created.as_microsecond(),
                    run.expires.as_microsecond(),
                    &run.body,
                    Value::Blob(secrets.as_deref()),
                ];
                if sql.execute(&insert, values)? == 1 {
                    return Ok(None);
                }
                Ok(select(sql, &store.keys, namesake, params![&run.tenant, &run.owner, idempotency])?.pop())
            })
        })
        .await
    }

    /// Applies all in one transaction. An update of a run that is gone is skipped.
    pub async fn update_runs(&self, updates: Vec<RunUpdate>) -> Result<()> {
        self.run(Lane::Write, move |store| {
            store.database.write(|sql| updates.iter().try_for_each(|update| apply(sql, update)))
        })
        .await
    }

    pub async fn stored_run(&self, tenant: &str, id: &str) -> Result<Option<StoredRun>> {
        Ok(self.runs_where(Lane::Read, "tenant = $2 AND id = $3", &[tenant, id]).await?.pop())
    }

    pub async fn idempotent_run(&self, tenant: &str, owner: &str, key: &str) -> Result<Option<StoredRun>> {
        let tail = "tenant = $2 AND owner = $3 AND idempotency = $4";
        Ok(self.runs_where(Lane::Read, tail, &[tenant, owner, key]).await?.pop())
    }

    /// The runs of every tenant that were live in this instance, the oldest first.
    pub async fn runs_at_home(&self, home: &str) -> Result<Vec<StoredRun>> {
        self.runs_where(Lane::Search, "home = $2 ORDER BY created", &[home]).await
    }

    /// Moves to the replica `home` the runs whose replica is gone, and those with secrets, which can go on elsewhere,
    /// of a replica that is leaving. Returns them. PostgreSQL only.
    pub async fn adopt_runs(&self, home: String) -> Result<Vec<StoredRun>> {
        let orphaned = format!(
            "expires > $1 AND home IS NOT NULL AND home NOT IN ({OWNERS}) AND $2 IN ({OWNERS}) \
             AND (secrets IS NOT NULL OR home NOT IN (SELECT id FROM replicas))"
        );
        self.run(Lane::Write, move |store| {
            let params = params![time::now(), &home];
            let count = format!("SELECT count(*) FROM runs WHERE {orphaned}");
            if store.database.read(|sql| sql.number(&count, params))? == 0 {
                return Ok(Vec::new());
            }
            store.database.write(|sql| {
                // One adopter at a time, so that a run and its children stay together.
                sql.script(&format!("SELECT pg_advisory_xact_lock({})", i64::from_be_bytes(*b"adoption")))?;
                let runs =
                    select(sql, &store.keys, &format!("{orphaned} ORDER BY created FOR UPDATE"), params)?;
                for run in &runs {
                    let adopt = format!("UPDATE runs SET home = $3 WHERE {THIS_ONE}");
                    sql.execute(&adopt, params![&run.tenant, &run.id, &home])?;
                }
                Ok(runs)
            })
        })
        .await
    }

    /// The newest first, from the one that follows the run `after`.
    pub async fn list_runs(
        &self,
        tenant: &str,
        owner: Option<&str>,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<StoredRun>> {
        let (mut tail, mut words) = ("tenant = $2".to_owned(), vec![tenant]);
        if let Some(owner) = owner {
            words.push(owner);
            tail += " AND owner = $3";
        }
        if let Some(after) = after {
            words.push(after);
            let at = words.len() + 1;
            tail += &format!(
                " AND (created, id) < (SELECT created, id FROM runs WHERE tenant = $2 AND id = ${at})"
            );
        }
        self.runs_where(Lane::Search, &format!("{tail} ORDER BY created DESC, id DESC LIMIT {limit}"), &words)
            .await
    }

    /// `words` are the parameters from `$2` on.
    async fn runs_where(&self, lane: Lane, tail: &str, words: &[&str]) -> Result<Vec<StoredRun>> {
        if !words.iter().copied().all(is_id) {
            return Ok(Vec::new());
        }
        let tail = format!("expires > $1 AND {tail}");
        let words: Vec<String> = words.iter().map(|&word| word.to_owned()).collect();
        self.run(lane, move |store| {
            let params: Vec<_> =
                [time::now().into()].into_iter().chain(words.iter().map(Value::from)).collect();
            store.database.read(|sql| select(sql, &store.keys, &tail, &params))
        })
        .await
    }

    /// Up to `limit` of the events whose numbers follow `after`.
    pub async fn run_events(
        &self,
        tenant: &str,
        id: &str,
        after: u64,
        limit: usize,
    ) -> Result<Vec<(u64, String)>> {
        let (tenant, id, after) =
            (tenant.to_owned(), id.to_owned(), i64::try_from(after).unwrap_or(i64::MAX));
        let query = format!(
            "SELECT number, body FROM run_events WHERE tenant = $1 AND run = $2 AND number > $3 \
             ORDER BY number LIMIT {limit}"
        );
        self.run(Lane::Search, move |store| {
            let read = |mut row: Row<'_>| (row.int() as u64, row.string());
            store.database.read(|sql| sql.all(&query, params![&tenant, &id, after], read))
        })
        .await
    }

    pub async fn transcript(&self, tenant: &str, id: &str) -> Result<Option<Secret>> {
        let (tenant, id) = (tenant.to_owned(), id.to_owned());
        self.run(Lane::Read, move |store| {
            let query = format!("SELECT messages FROM transcripts WHERE {THIS_ONE} AND expires > $3");
            let open = |mut row: Row<'_>| store.keys.decrypt([&tenant, "transcript", &id], row.blob());
            Ok(store
                .database
                .read(|sql| sql.one(&query, params![&tenant, &id, time::now()], open))?
                .flatten())
        })
        .await
    }

    pub async fn put_transcript(
        &self,
        tenant: &str,
        id: &str,
        messages: Secret,
        expires: Timestamp,
    ) -> Result<()> {
        let (tenant, id) = (tenant.to_owned(), id.to_owned());
        self.run(Lane::Write, move |store| {
            let sealed = store.keys.encrypt([&tenant, "transcript", &id], &messages)?;
            let upsert = "INSERT INTO transcripts VALUES ($1, $2, $3, $4) ON CONFLICT (tenant, id) \
                          DO UPDATE SET expires = excluded.expires, messages = excluded.messages";
            let values = params![&tenant, &id, expires.as_microsecond(), &sealed[..]];
            store.database.write(|sql| sql.execute(upsert, values).map(drop))
        })
        .await
    }
}

fn apply(sql: &mut dyn Sql, update: &RunUpdate) -> Result<()> {
    let RunUpdate { tenant, id, home, body, expires, has_ended, events, forgotten } = update;
    let release = if *has_ended { ", home = NULL, secrets = NULL" } else { "" };
    let change = format!("UPDATE runs SET body = $3, expires = $4{release} WHERE {THIS_ONE} AND home = $5");
    if sql.execute(&change, params![tenant, id, body, expires.as_microsecond(), home])? == 0 {
        return Ok(());
    }
    for (number, event) in events {
        let insert = "INSERT INTO run_events VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING";
        sql.execute(insert, params![tenant, id, *number as i64, event])?;
    }
    if *forgotten > 0 {
        let forget = "DELETE FROM run_events WHERE tenant = $1 AND run = $2 AND number <= $3";
        sql.execute(forget, params![tenant, id, *forgotten as i64])?;
    }
    Ok(())
}

/// Removes what has expired, in transactions short enough not to hold up other writers.
pub(crate) fn tidy(database: &Database, carry_on: &dyn Fn() -> bool) -> Result<()> {
    for table in ["runs", "transcripts"] {
        let some = format!("SELECT tenant, id FROM {table} WHERE expires <= $1 LIMIT 100");
        let delete = format!("DELETE FROM {table} WHERE (tenant, id) IN ({some})");
        let now = params![time::now()];
        while carry_on() && !database.read(|sql| sql.all(&some, now, drop_row))?.is_empty() {
            database.write(|sql| sql.execute(&delete, now))?;
        }
    }
    Ok(())
}

fn drop_row(_: Row<'_>) {}
