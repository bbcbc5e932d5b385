//! Stored objects of any kind, and reading them.

mod batch;
mod feed;
mod listener;

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use toolyard_wire::Secret;

pub use batch::Batch;
pub use feed::{Change, Changes, Position, Watch};
pub(crate) use feed::{position, tidy};

use crate::db::{Row, Sql, Value, is_id, params};
use crate::error::{Error, Result};
use crate::keys::Keys;
use crate::store::{Lane, Store};
use crate::time;

/// One stored object. Its tenant, kind, id, names and claims are each 1 to 512 bytes, without NUL.
#[derive(Clone, Debug)]
pub struct Document {
    pub tenant: String,
    pub kind: String,
    pub id: String,
    /// No other document of this tenant and kind has one of these, ignoring case.
    pub names: Vec<String>,
    /// No other document of any tenant or kind has one of these. A key's hash is such a thing.
    pub claims: Vec<String>,
    pub body: Box<RawValue>,
    /// Encrypted at rest.
    pub secrets: Option<Secret>,
    /// From this time on the document does not exist. The change log tells of that only later.
    pub expires: Option<Timestamp>,
    /// The position of the batch that last wrote it; zero if none has.
    pub version: Position,
}

const COLUMNS: &str = "tenant, kind, id, version, names, claims, expires, body, secrets";
const UNEXPIRED: &str = "(expires IS NULL OR expires > $1)";

impl Document {
    pub fn new(tenant: &str, kind: &str, id: &str, body: &(impl Serialize + ?Sized)) -> Result<Document> {
        Ok(Document {
            tenant: tenant.to_owned(),
            kind: kind.to_owned(),
            id: id.to_owned(),
            names: Vec::new(),
            claims: Vec::new(),
            body: serde_json::value::to_raw_value(body)
                .map_err(|cause| Error::invalid(format!("the {kind} cannot be written as JSON: {cause}")))?,
            secrets: None,
            expires: None,
            version: Position::default(),
        })
    }

    pub fn decode<T: DeserializeOwned>(&self) -> Result<T, serde_json::Error> {
        serde_json::from_str(self.body.get())
    }

    fn read(row: Row<'_>, keys: &Keys) -> Result<Document> {
        let (document, damage) = Document::salvage(row, keys);
        damage.map_or(Ok(document), Err)
    }

    /// A damaged document must not keep every tenant from starting, nor vanish with the limits that it held.
    fn read_or_report(row: Row<'_>, keys: &Keys) -> Document {
        let (document, damage) = Document::salvage(row, keys);
        if let Some(error) = damage {
            tracing::error!("{error}");
        }
        document
    }

    /// A damaged document keeps its address. Its body is `null`, and it has no secrets.
    fn salvage(mut row: Row<'_>, keys: &Keys) -> (Document, Option<Error>) {
        let owner @ [tenant, kind, id] = [row.text(), row.text(), row.text()];
        let list = |text: Option<&str>| text.map_or(Ok(Vec::new()), serde_json::from_str);
        let version = Position(row.int());
        let names = list(row.maybe_text()).map_err(|_| "names");
        let claims = list(row.maybe_text()).map_err(|_| "claims");
        let expires = row.maybe_int().map(time::timestamp);
        let body = RawValue::from_string(row.string()).map_err(|_| "JSON");
        let secrets = row.maybe_blob().map(|sealed| keys.decrypt(owner, sealed).ok_or("secrets")).transpose();
        let parts = names.and_then(|names| Ok((names, claims?, body?, secrets?)));
        let damage = parts.as_ref().err().map(|part| {
            Error::internal(format!(
                "{kind} {id} of tenant {tenant} has damaged {part}; delete it and add it again"
            ))
        });
        let (names, claims, body, secrets) = parts.unwrap_or_default();
        let [tenant, kind, id] = owner.map(str::to_owned);
        (Document { tenant, kind, id, names, claims, body, secrets, expires, version }, damage)
    }
}

impl Store {
    /// Every document of every tenant, as of the returned position, in no particular order. Those of the kind
    /// `except` are left out.
    pub async fn load_all(&self, except: Option<&'static str>) -> Result<(Vec<Document>, Position)> {
        self.run(Lane::Read, move |store| {
            let query = format!("SELECT {COLUMNS} FROM documents WHERE {UNEXPIRED} AND kind <> $2");
            let params = params![time::now(), except.unwrap_or_default()];
            store.database.read(|sql| Ok((select(sql, &store.keys, &query, params)?, position(sql)?)))
        })
        .await
    }

    pub async fn get(&self, tenant: &str, kind: &str, id: &str) -> Result<Option<Document>> {
        if ![tenant, kind, id].into_iter().all(is_id) {
            return Ok(None);
        }
        let query = format!(
            "SELECT {COLUMNS} FROM documents WHERE {UNEXPIRED} AND tenant = $2 AND kind = $3 AND id = $4"
        );
        let [tenant, kind, id] = [tenant, kind, id].map(str::to_owned);
        self.run(Lane::Read, move |store| {
            let params = params![time::now(), &tenant, &kind, &id];
            store
                .database
                .read(|sql| sql.one(&query, params, |row| Document::read(row, &store.keys))?.transpose())
        })
        .await
    }

    /// The `most` of a tenant's documents of one kind that were written last, ordered by id.
    pub async fn list(&self, tenant: &str, kind: &str, most: u32) -> Result<Vec<Document>> {
        if !is_id(tenant) || !is_id(kind) {
            return Ok(Vec::new());
        }
        let (tenant, kind) = (tenant.to_owned(), kind.to_owned());
        self.run(Lane::Search, move |store| {
            let query = format!(
                "SELECT {COLUMNS} FROM documents WHERE {UNEXPIRED} AND tenant = $2 AND kind = $3 \
                 ORDER BY version DESC LIMIT {most}"
            );
            let params = params![time::now(), &tenant, &kind];
            let mut documents = store.database.read(|sql| select(sql, &store.keys, &query, params))?;
            documents.sort_unstable_by(|a, b| a.id.cmp(&b.id));
            Ok(documents)
        })
        .await
    }

    /// How many documents a tenant has, by kind. Those with an expiry are not counted.
    pub async fn counts(&self, tenant: &str) -> Result<BTreeMap<String, u64>> {
        if !is_id(tenant) {
            return Ok(BTreeMap::new());
        }
        let tenant = tenant.to_owned();
        self.run(Lane::Read, move |store| store.database.read(|sql| counts(sql, &tenant))).await
    }
}

fn select(sql: &mut dyn Sql, keys: &Keys, query: &str, params: &[Value<'_>]) -> Result<Vec<Document>> {
    sql.all(query, params, |row| Document::read_or_report(row, keys))
}

fn counts(sql: &mut dyn Sql, tenant: &str) -> Result<BTreeMap<String, u64>> {
    let query = "SELECT kind, documents FROM counts WHERE tenant = $1 AND documents > 0";
    Ok(sql.all(query, params![tenant], |mut row| (row.string(), row.int() as u64))?.into_iter().collect())
}
