//! Living beside LiteLLM in PostgreSQL: views under its tables' names, and reading its real tables.

use std::sync::Arc;

use toolyard_wire::Secret;

use crate::db::{Access, Database, Sql, params, postgres};
use crate::error::{Error, ErrorKind, Result};
use crate::schema;
use crate::store::{Lane, Store, blocking};

const IMPORTED: &str = "litellm imported";

/// The relations of one schema whose names are LiteLLM's, given `relkind` letters.
const RELATIONS: &str = "SELECT relname::text FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace \
    WHERE nspname = $1 AND starts_with(relname, 'LiteLLM_') AND strpos($2, relkind::text) > 0 ORDER BY 1";

impl Store {
    /// LiteLLM's own tables in this database, unless [`Store::mark_litellm_imported`] has been called.
    /// While there are any, a gateway should refuse to start: it would not know the keys that they hold.
    pub async fn unimported_litellm_tables(&self) -> Result<Vec<String>> {
        self.run(Lane::Read, |store| {
            let Database::Postgres(pool) = &store.database else { return Ok(Vec::new()) };
            store.database.read(|sql| match schema::setting(sql, IMPORTED)? {
                Some(_) => Ok(Vec::new()),
                None => default_schema(sql, pool).and_then(|schema| tables(sql, &schema)),
            })
        })
        .await
    }

    pub async fn mark_litellm_imported(&self) -> Result<()> {
        self.run(Lane::Write, |store| store.database.write(|sql| schema::set_setting(sql, IMPORTED, &[])))
            .await
    }
}

/// A PostgreSQL database that LiteLLM has used. It is only ever read.
pub struct LiteLlmDatabase {
    database: Arc<Database>,
    schema: String,
    tables: Vec<String>,
}

impl LiteLlmDatabase {
    pub async fn connect(url: &Secret) -> Result<LiteLlmDatabase> {
        let url = url.clone();
        blocking(move || {
            let pool = postgres::Pool::new(&url)?;
            let (schema, tables) = pool.transaction(Access::Read, |sql| {
                let schema = default_schema(sql, &pool)?;
                tables(sql, &schema).map(|tables| (schema, tables))
            })?;
            Ok(LiteLlmDatabase { database: Arc::new(Database::Postgres(pool)), schema, tables })
        })
        .await
    }

    /// The names of LiteLLM's tables. The views that toolyard makes are not among them.
    pub fn tables(&self) -> &[String] {
        &self.tables
    }

    /// Every row of one of [`Self::tables`], as an object by column name. Times look like
    /// `2026-01-31T12:00:00.123`, and are UTC. A table that this LiteLLM lacks gives `NotFound`.
    pub async fn rows(&self, table: &str) -> Result<Vec<serde_json::Value>> {
        if !self.tables.iter().any(|name| name == table) {
            return Err(Error::new(ErrorKind::NotFound, format!("the database has no table {table}")));
        }
        let query = format!("SELECT row_to_json(t)::text FROM {}.{} t", quoted(&self.schema), quoted(table));
        let (database, table) = (self.database.clone(), table.to_owned());
        blocking(move || {
            let rows =
                database.read(|sql| sql.all(&query, &[], |mut row| serde_json::from_str(row.text())))?;
            let rows = rows.into_iter().collect::<Result<_, _>>();
            rows.map_err(|cause| Error::invalid(format!("a row of {table} cannot be read: {cause}")))
        })
        .await
    }
}

/// Repeats our views in the default schema, where their names are free.
pub(crate) fn publish_views(database: &Database) -> Result<()> {
    let Database::Postgres(pool) = database else { return Ok(()) };
    let published = database.write(|sql| {
        schema::lock_postgres(sql)?;
        let schema = default_schema(sql, pool)?;
        let taken = relations(sql, &schema, "rpvmfSiIc")?;
        for view in relations(sql, "toolyard", "v")?.iter().filter(|view| !taken.contains(view)) {
            let (schema, view) = (quoted(&schema), quoted(view));
            sql.script(&format!("CREATE VIEW {schema}.{view} AS SELECT * FROM toolyard.{view}"))?;
        }
        Ok(())
    });
    match published {
        Err(error) if error.kind() != ErrorKind::Unavailable => {
            tracing::warn!("LiteLLM's table names will work only in the schema toolyard: {error}");
            Ok(())
        }
        outcome => outcome,
    }
}

fn default_schema(sql: &mut dyn Sql, pool: &postgres::Pool) -> Result<String> {
    if let Some(named) = pool.named_schema() {
        return Ok(named.to_owned());
    }
    sql.script("SET LOCAL search_path TO DEFAULT")?;
    // For a user called `toolyard`, our own schema comes first in the path.
    let first = "SELECT (array_remove(current_schemas(false), 'toolyard'))[1]::text";
    let schema = sql.one(first, &[], |mut row| row.maybe_string())?.flatten();
    sql.script("SET LOCAL search_path = toolyard")?;
    Ok(schema.unwrap_or_else(|| "public".to_owned()))
}

fn tables(sql: &mut dyn Sql, schema: &str) -> Result<Vec<String>> {
    relations(sql, schema, "rp")
}

fn relations(sql: &mut dyn Sql, schema: &str, kinds: &str) -> Result<Vec<String>> {
    sql.all(RELATIONS, params![schema, kinds], |mut row| row.string())
}

fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
