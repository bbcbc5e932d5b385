//! What the audit log is told about a management operation. It never holds a secret.

use serde_json::{Value, json};
use toolyard_gateway::{Access, MASTER_KEY_NAME};
use toolyard_policy::{MASTER_USER, Snapshot, Subject};
use toolyard_store::{Kind, Record, Status};
use toolyard_wire::Json;

use crate::Admin;
use crate::mirror::Shelf;
use crate::notes::Fields;
use crate::object::{Address, Object};

/// Holds the records of deleted tenants, which go with no tenant's own. No tenant can have this name.
pub(crate) const OPERATOR_LEDGER: &str = "_operator";

/// In one record. Deleting a team can delete any number of keys.
const MOST_DESCRIBED: usize = 100;

pub(crate) struct Act<'a> {
    /// The tenant whose record it is.
    pub(crate) ledger: &'a str,
    pub(crate) operation: &'static str,
    /// The id of what it was done to.
    pub(crate) subject: &'a str,
    pub(crate) changes: Option<Json>,
}

impl Act<'_> {
    /// Hands `keep` the record of `access` having done this.
    pub(crate) fn recorded<T>(
        &self,
        access: &Access,
        policy: &Snapshot,
        keep: impl FnOnce(&Record<'_>) -> T,
    ) -> T {
        let key = access.standing(policy).ok().and_then(|standing| standing.key());
        let (hash, user) = match (key, &access.caller().subject) {
            (Some(key), _) => (key.id.to_string(), key.user.as_deref()),
            (None, Subject::Key(presented)) => (presented.to_string(), None),
            (None, Subject::Person(person)) => (person.id().to_string(), Some(person.user())),
            (None, _) => (MASTER_KEY_NAME.to_owned(), Some(MASTER_USER)),
        };
        let address = access.caller().address.map(|address| address.to_string());
        let mut record = Record::new(self.ledger, Kind::Management);
        (record.key_hash, record.user) = (Some(hash.as_str()), user);
        record.key_alias = key.and_then(|key| key.alias.as_deref());
        record.team = key.and_then(|key| key.team.as_deref());
        record.address = address.as_deref();
        (record.tool, record.name) = (Some(self.operation), Some(self.subject));
        record.arguments = self.changes.as_ref();
        keep(&record)
    }
}

impl Admin {
    /// Records an operation that stores nothing, and so works while the database is away.
    pub(crate) fn note(&self, access: &Access, operation: &'static str, subject: &str) {
        let Some(journal) = self.gateway.journal() else { return };
        let act = Act { ledger: access.tenant().id().as_str(), operation, subject, changes: None };
        act.recorded(access, access.tenant().state().policy(), |record| {
            journal.note(record, Status::Success, None)
        });
    }
}

/// What `steps` do to `shelf`. Values are left out if they would take more than `most_bytes`.
pub(crate) fn describe_all(steps: &[(Address, Option<Object>)], shelf: &Shelf, most_bytes: usize) -> Json {
    let write = |with_values| {
        let described = steps.iter().take(MOST_DESCRIBED);
        let described = described.map(|(at, new)| describe(at, shelf.get(at), new.as_ref(), with_values));
        Json::of(&json!({"changes": described.collect::<Value>(), "count": steps.len()}))
    };
    Some(write(true)).filter(|changes| changes.as_bytes().len() <= most_bytes).unwrap_or_else(|| write(false))
}

/// Which fields changed and, as far as they are stored in clear and are not free-form, to what.
fn describe(address: &Address, old: Option<&Object>, new: Option<&Object>, with_values: bool) -> Value {
    let action = match (old, new) {
        (_, None) => "deleted",
        (None, _) => "created",
        _ => "updated",
    };
    let mut description = json!({"kind": address.kind, "id": address.id, "action": action});
    let Some(new) = new else { return description };
    let (before, after) = (old.map(Object::body).unwrap_or_default(), new.body());
    let is_told = |name: &&String| {
        !name.starts_with("created_")
            && !name.starts_with("updated_")
            && !["id", "details"].contains(&name.as_str())
    };
    let mut fields = Fields::new();
    for name in
        after.keys().chain(before.keys()).filter(is_told).filter(|it| before.get(*it) != after.get(*it))
    {
        let is_shown = with_values && name != "mcp_info";
        fields
            .insert(name.clone(), if is_shown { after.get(name).cloned().into() } else { "changed".into() });
    }
    if let (Some(Object::Server(old)), Object::Server(new)) = (old, new) {
        for name in new.changed_since(old) {
            fields.entry(name).or_insert_with(|| "changed".into());
        }
    }
    description["fields"] = fields.into();
    description
}
