//! LiteLLM's tables, in memory. Older versions lack some tables and columns, which then count as empty.

use std::collections::HashMap;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use serde::de::DeserializeOwned;
use serde_json::Value;
use toolyard_store::LiteLlmDatabase;
use toolyard_wire::Secret;

use super::decrypt::Decrypter;
use crate::{Error, Fields, Result};

/// A table's name after `LiteLLM_`, and the columns of its primary key.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Table(pub(super) &'static str, &'static [&'static str]);

pub(super) const KEYS: Table = Table("VerificationToken", &["token"]);
pub(super) const REPLACED_KEYS: Table = Table("DeprecatedVerificationToken", &["token"]);
pub(super) const TEAMS: Table = Table("TeamTable", &["team_id"]);
pub(super) const TEAM_MEMBERS: Table = Table("TeamMembership", &["user_id", "team_id"]);
pub(super) const USERS: Table = Table("UserTable", &["user_id"]);
pub(super) const ORGANIZATIONS: Table = Table("OrganizationTable", &["organization_id"]);
pub(super) const ORGANIZATION_MEMBERS: Table =
    Table("OrganizationMembership", &["user_id", "organization_id"]);
pub(super) const END_USERS: Table = Table("EndUserTable", &["user_id"]);
pub(super) const PROJECTS: Table = Table("ProjectTable", &["project_id"]);
pub(super) const GRANTS: Table = Table("ObjectPermissionTable", &["object_permission_id"]);
pub(super) const BUDGETS: Table = Table("BudgetTable", &["budget_id"]);
pub(super) const SERVERS: Table = Table("MCPServerTable", &["server_id"]);
pub(super) const TOOLSETS: Table = Table("MCPToolsetTable", &["toolset_id"]);
pub(super) const ACCESS_GROUPS: Table = Table("AccessGroupTable", &["access_group_id"]);
pub(super) const SETTINGS: Table = Table("Config", &["param_name"]);
pub(super) const GUARDRAILS: Table = Table("GuardrailsTable", &["guardrail_id"]);
pub(super) const TAGS: Table = Table("TagTable", &["tag_name"]);
pub(super) const USER_CREDENTIALS: Table = Table("MCPUserCredentials", &["id"]);
pub(super) const USER_VARIABLES: Table = Table("MCPUserEnvVars", &["id"]);
pub(super) const JWT_MAPPINGS: Table = Table("JWTKeyMapping", &["id"]);

/// Keys come first, so that whatever was made to cap one before it was read is read too.
const TABLES: &[Table] = &[
    KEYS,
    REPLACED_KEYS,
    TEAMS,
    TEAM_MEMBERS,
    USERS,
    ORGANIZATIONS,
    ORGANIZATION_MEMBERS,
    END_USERS,
    PROJECTS,
    GRANTS,
    BUDGETS,
    SERVERS,
    TOOLSETS,
    ACCESS_GROUPS,
    SETTINGS,
    GUARDRAILS,
    TAGS,
    USER_CREDENTIALS,
    USER_VARIABLES,
    JWT_MAPPINGS,
];

pub struct Source {
    tables: HashMap<Table, HashMap<Vec<String>, Row>>,
    pub(super) decrypter: Decrypter,
}

/// The columns that hold something.
pub(super) struct Row(pub(super) Fields);

impl Source {
    /// `secrets` are those that LiteLLM may have encrypted under: its salt key and its master key.
    pub async fn read(url: &Secret, secrets: &[Secret]) -> Result<Source> {
        let database = LiteLlmDatabase::connect(url).await?;
        let mut tables = HashMap::new();
        for &table in TABLES {
            let name = format!("LiteLLM_{}", table.0);
            if !database.tables().contains(&name) {
                continue;
            }
            let rows = database.rows(&name).await?.into_iter().map(Row::new);
            let keyed =
                |row: Row| (table.1.iter().map(|id| row.text(id).unwrap_or_default().into()).collect(), row);
            tables.insert(table, rows.map(keyed).collect());
        }
        if !tables.contains_key(&KEYS) {
            return Err(Error::invalid(
                "this database has no table LiteLLM_VerificationToken; give LiteLLM's own URL, with its `?schema=` if it has one",
            ));
        }
        Ok(Source { tables, decrypter: Decrypter::new(secrets) })
    }

    /// Each with the first part of its primary key. Oldest first, so that the first to have a name keeps it.
    pub(super) fn rows(&self, table: Table) -> Vec<(&str, &Row)> {
        let mut rows: Vec<_> = self.tables.get(&table).into_iter().flatten().collect();
        rows.sort_by_cached_key(|(id, row)| (row.text("created_at"), *id));
        rows.into_iter().map(|(id, row)| (id[0].as_str(), row)).collect()
    }

    pub(super) fn row(&self, table: Table, id: &[&str]) -> Option<&Row> {
        self.tables.get(&table)?.get(&id.iter().map(|&part| part.to_owned()).collect::<Vec<_>>())
    }
}

impl Row {
    pub(super) fn new(row: Value) -> Row {
        let Value::Object(mut columns) = unwrapped(&row) else { return Row(Fields::new()) };
        columns.retain(|_, value| !is_empty(value));
        Row(columns)
    }

    pub(super) fn text(&self, column: &str) -> Option<&str> {
        self.0.get(column)?.as_str()
    }

    /// Null if it holds nothing.
    pub(super) fn json(&self, column: &str) -> Value {
        self.0.get(column).map(unwrapped).filter(|value| !is_empty(value)).unwrap_or_default()
    }

    pub(super) fn has(&self, column: &str) -> bool {
        !matches!(self.json(column), Value::Null | Value::Bool(false))
    }

    pub(super) fn read<T: DeserializeOwned + Default>(&self, column: &str) -> Result<T, String> {
        let value = serde_json::from_value::<Option<T>>(self.json(column));
        value.map(Option::unwrap_or_default).map_err(|_| unreadable(column))
    }

    pub(super) fn time(&self, column: &str) -> Result<Option<Timestamp>, String> {
        let in_utc = |text: &str| Offset::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok();
        let read = |text: &str| text.parse().ok().or_else(|| in_utc(text)).ok_or_else(|| unreadable(column));
        self.text(column).map(read).transpose()
    }

    /// Who made it and when, and these other columns, as the API keeps them.
    pub(super) fn notes(&self, columns: &[&str]) -> Fields {
        let plain = columns.iter().chain(&["created_by", "updated_by"]);
        let plain = plain.filter_map(|&name| Some((name.to_owned(), self.0.get(name)?.clone())));
        let time = |name: &str| Some((name.to_owned(), format!("{:.6}", self.time(name).ok()??).into()));
        plain.chain(["created_at", "updated_at"].into_iter().filter_map(time)).collect()
    }
}

pub(super) fn unreadable(column: &str) -> String {
    format!("its `{column}` cannot be read")
}

/// LiteLLM often stores JSON as a string that holds it.
fn unwrapped(value: &Value) -> Value {
    let text =
        value.as_str().filter(|text| text.trim_start().starts_with(['{', '[', '"']) || *text == "null");
    text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_else(|| value.clone())
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(members) => members.is_empty(),
        _ => false,
    }
}
