//! Writing documents: all of a batch or none of it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::{COLUMNS, Document, Position, counts, feed};
use crate::db::{MAX_ID, Sql, Value, is_id, params};
use crate::error::{Error, ErrorKind, Result};
use crate::keys::Keys;
use crate::records::{self, Ending, Payer, Period, Record, Spend, Status, codec};
use crate::store::{Lane, Store};

const PURGE_WAIT: Duration = Duration::from_secs(1);

/// Changes that take effect together, in the order given, along with their audit records.
#[derive(Clone, Debug, Default)]
#[must_use = "a batch does nothing until it is given to `Store::write`"]
pub struct Batch {
    steps: Vec<Step>,
    quotas: Vec<Quota>,
    totals: Vec<Spend>,
    /// Encoded as in the journal.
    records: Vec<u8>,
}

#[derive(Clone, Debug)]
enum Step {
    Save(Document, Expect),
    Delete([String; 3], Expect),
    RequireUnchanged { tenant: String, kinds: Vec<String>, since: Position },
    DeleteTenant(String),
}

#[derive(Clone, Copy, Debug)]
enum Expect {
    Anything,
    Absent,
    Present,
    Version(Position),
}

#[derive(Clone, Debug)]
struct Quota {
    tenant: String,
    kinds: Vec<String>,
    most: u64,
}

impl Batch {
    pub fn new() -> Batch {
        Batch::default()
    }

    /// Fails the batch with `Exists` if the id is taken.
    pub fn create(self, document: Document) -> Batch {
        self.then(Step::Save(document, Expect::Absent))
    }

    /// Fails the batch with `NotFound` or `Stale` unless the stored document has `document.version`.
    pub fn update(self, document: Document) -> Batch {
        let version = document.version;
        self.then(Step::Save(document, Expect::Version(version)))
    }

    /// Creates or replaces, whatever is there.
    pub fn put(self, document: Document) -> Batch {
        self.then(Step::Save(document, Expect::Anything))
    }

    /// Fails the batch with `NotFound` if there is no such document, or `Stale` if it is not at `version`.
    pub fn delete(self, tenant: &str, kind: &str, id: &str, version: Option<Position>) -> Batch {
        let expect = version.map_or(Expect::Present, Expect::Version);
        self.then(Step::Delete([tenant, kind, id].map(str::to_owned), expect))
    }

    /// Fails the batch with `Stale` if the tenant, or any of its documents of these kinds, has been written or
    /// deleted after `since`: for a batch that was decided on a copy of them all.
    pub fn require_unchanged(self, tenant: &str, kinds: &[&str], since: Position) -> Batch {
        let kinds = kinds.iter().map(|&kind| kind.to_owned()).collect();
        self.then(Step::RequireUnchanged { tenant: tenant.to_owned(), kinds, since })
    }

    /// Removes the tenant's documents, records and spend, and whatever journals still hold of it.
    pub fn delete_tenant(self, tenant: &str) -> Batch {
        self.then(Step::DeleteTenant(tenant.to_owned()))
    }

    /// Fails the batch with `Quota` if it adds to the tenant's documents of these kinds and leaves more than
    /// `most`. Documents with an expiry are not counted.
    pub fn quota(mut self, tenant: &str, kinds: &[&str], most: u64) -> Batch {
        let kinds = kinds.iter().map(|&kind| kind.to_owned()).collect();
        self.quotas.push(Quota { tenant: tenant.to_owned(), kinds, most });
        self
    }

    /// Replaces one of a payer's totals: to import it, to carry it over to a regenerated key, or to clear it.
    pub fn set_spend(
        mut self,
        tenant: &str,
        payer: Payer,
        id: &str,
        period: Option<Period>,
        amount: f64,
    ) -> Batch {
        let (tenant, id, amount) = (codec::as_stored(tenant), codec::as_stored(id), codec::as_amount(amount));
        self.totals.push(Spend { tenant, payer, id, period, amount });
        self
    }

    /// Stores a record of the change, as a success, if and only if the batch takes effect.
    pub fn record(mut self, record: &Record<'_>) -> Batch {
        codec::push_begin(&mut self.records, record);
        codec::push_finish(&mut self.records, record.id(), &Ending::now(Status::Success));
        self
    }

    fn then(mut self, step: Step) -> Batch {
        self.steps.push(step);
        self
    }
}

impl Store {
    /// Applies a batch. Its position is the new version of every document that it saved.
    pub async fn write(&self, batch: Batch) -> Result<Position> {
        self.run(Lane::Write, move |store| {
            let position = store.database.write(|sql| apply(sql, &store.keys, &batch))?;
            store.changed.send_replace(());
            // The records are hidden already, and `tidy` removes those that there is no time for here.
            let deadline = Instant::now() + PURGE_WAIT;
            if batch.steps.iter().any(|step| matches!(step, Step::DeleteTenant(_)))
                && let Err(error) = records::purge_erased(&store.database, &|| Instant::now() < deadline)
            {
                tracing::warn!("a deleted tenant's records will be removed later: {error}");
            }
            Ok(position)
        })
        .await
    }
}

fn apply(sql: &mut dyn Sql, keys: &Keys, batch: &Batch) -> Result<Position> {
    let position = feed::advance(sql)?;
    let mut writer = Writer { sql, keys, position, added: BTreeMap::new(), erased: Vec::new() };
    for step in &batch.steps {
        match step {
            Step::Save(document, expect) => writer.save(document, *expect)?,
            Step::Delete(path, expect) => writer.delete(path.each_ref().map(String::as_str), *expect)?,
            Step::RequireUnchanged { tenant, kinds, since } => {
                writer.check_unchanged(tenant, kinds, *since)?
            }
            Step::DeleteTenant(tenant) => writer.delete_tenant(tenant)?,
        }
    }
    writer.count(&batch.quotas)?;
    let amendments = records::Amendments { erased: &writer.erased, totals: &batch.totals };
    records::amend(writer.sql, &amendments, &records::finished(&batch.records))?;
    Ok(position)
}

/// Runs under the lock on `head`, so nothing that it reads can change before it commits.
struct Writer<'w> {
    sql: &'w mut dyn Sql,
    keys: &'w Keys,
    position: Position,
    /// By tenant and kind.
    added: BTreeMap<[&'w str; 2], i64>,
    erased: Vec<&'w str>,
}

struct Existing {
    version: Position,
    counted: bool,
}

const THIS_ONE: &str = "tenant = $1 AND kind = $2 AND id = $3";

impl<'w> Writer<'w> {
    fn check(&mut self, path @ [tenant, kind, id]: [&str; 3], expect: Expect) -> Result<Option<Existing>> {
        let mut existing = None;
        if path.into_iter().all(is_id) {
            let query = format!("SELECT version, expires FROM documents WHERE {THIS_ONE}");
            existing = self.sql.one(&query, params![tenant, kind, id], |mut row| Existing {
                version: Position(row.int()),
                counted: row.maybe_int().is_none(),
            })?;
        }
        let (error, what) = match (expect, &existing) {
            (Expect::Absent, Some(_)) => (ErrorKind::Exists, "exists already; choose another id"),
            (Expect::Present | Expect::Version(_), None) => (ErrorKind::NotFound, "does not exist"),
            (Expect::Version(version), Some(stored)) if stored.version != version => {
                (ErrorKind::Stale, "was changed meanwhile; read it again and retry")
            }
            _ => return Ok(existing),
        };
        Err(Error::new(error, format!("{kind} `{id}` {what}")))
    }

    fn check_unchanged(&mut self, tenant: &str, kinds: &[String], since: Position) -> Result<()> {
        let query = "SELECT DISTINCT kind FROM changes WHERE position > $1 AND position < $2 AND tenant = $3";
        let changed =
            self.sql.all(query, params![since.0, self.position.0, tenant], |mut row| row.string())?;
        let remembered = self.sql.number("SELECT pruned FROM head", &[])?..self.position.0;
        if remembered.contains(&since.0)
            && !changed.iter().any(|kind| kind == feed::WHOLE_TENANT || kinds.contains(kind))
        {
            return Ok(());
        }
        Err(Error::new(ErrorKind::Stale, "something was changed meanwhile; try again"))
    }

    fn delete(&mut self, path @ [tenant, kind, id]: [&'w str; 3], expect: Expect) -> Result<()> {
        if let Some(existing) = self.check(path, expect)? {
            self.sql
                .execute(&format!("DELETE FROM documents WHERE {THIS_ONE}"), params![tenant, kind, id])?;
            *self.added.entry([tenant, kind]).or_default() -= i64::from(existing.counted);
        }
        feed::log(self.sql, self.position, path)
    }

    fn save(&mut self, document: &'w Document, expect: Expect) -> Result<()> {
        let path @ [tenant, kind, id] = [&document.tenant, &document.kind, &document.id].map(String::as_str);
        let names: BTreeMap<_, _> = document.names.iter().map(|name| (name.to_lowercase(), name)).collect();
        let claims: BTreeSet<_> = document.claims.iter().collect();
        let labels = names.keys().chain(claims.iter().copied()).map(String::as_str);
        if !path.into_iter().chain(labels).all(is_id) {
            return Err(Error::invalid(format!(
                "ids and names must be 1 to {MAX_ID} bytes long, without NUL"
            )));
        }
        // Deleting first also gives up the old names and claims.
        self.delete(path, expect)?;

        let list = |list: &[String]| (!list.is_empty()).then(|| serde_json::Value::from(list).to_string());
        let secrets =
            document.secrets.as_ref().map(|secrets| self.keys.encrypt(path, secrets)).transpose()?;
        self.sql.execute(
            &format!("INSERT INTO documents ({COLUMNS}) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)"),
            params![
                tenant,
                kind,
                id,
                self.position.0,
                Value::Text(list(&document.names).as_deref()),
                Value::Text(list(&document.claims).as_deref()),
                Value::Int(document.expires.map(|time| time.as_microsecond())),
                document.body.get(),
                Value::Blob(secrets.as_deref()),
            ],
        )?;
        for (folded, name) in &names {
            if !self.reserve("names", path, folded)? {
                let message = format!("another {kind} is called `{name}`; choose another name");
                return Err(Error::new(ErrorKind::NameTaken, message));
            }
        }
        for claim in claims {
            if !self.reserve("claims", path, claim)? {
                let message = format!("this {kind} is in use already; choose another");
                return Err(Error::new(ErrorKind::ClaimTaken, message));
            }
        }
        *self.added.entry([tenant, kind]).or_default() += i64::from(document.expires.is_none());
        Ok(())
    }

    fn reserve(&mut self, table: &str, [tenant, kind, id]: [&str; 3], label: &str) -> Result<bool> {
        let insert = format!("INSERT INTO {table} VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING");
        Ok(self.sql.execute(&insert, params![tenant, kind, label, id])? == 1)
    }

    fn delete_tenant(&mut self, tenant: &'w str) -> Result<()> {
        if !is_id(tenant) {
            return Err(Error::invalid(format!(
                "a tenant's id must be 1 to {MAX_ID} bytes long, without NUL"
            )));
        }
        for table in ["documents", "counts", "changes", "runs", "transcripts"] {
            self.sql.execute(&format!("DELETE FROM {table} WHERE tenant = $1"), params![tenant])?;
        }
        self.added.retain(|[owner, _], _| *owner != tenant);
        self.erased.push(tenant);
        feed::log(self.sql, self.position, [tenant, feed::WHOLE_TENANT, ""])
    }

    fn count(&mut self, quotas: &[Quota]) -> Result<()> {
        for (&[tenant, kind], &added) in self.added.iter().filter(|(_, added)| **added != 0) {
            let upsert = "INSERT INTO counts VALUES ($1, $2, $3) ON CONFLICT (tenant, kind) \
                          DO UPDATE SET documents = counts.documents + excluded.documents";
            self.sql.execute(upsert, params![tenant, kind, added])?;
        }
        for Quota { tenant, kinds, most } in quotas {
            let added = kinds.iter().filter_map(|kind| self.added.get(&[tenant.as_str(), kind]));
            if added.sum::<i64>() > 0 {
                let counts = counts(self.sql, tenant)?;
                if kinds.iter().filter_map(|kind| counts.get(kind)).sum::<u64>() > *most {
                    let message = format!(
                        "tenant {tenant} may store at most {most} objects; delete some, or have its quota raised"
                    );
                    return Err(Error::new(ErrorKind::Quota, message));
                }
            }
        }
        Ok(())
    }
}
