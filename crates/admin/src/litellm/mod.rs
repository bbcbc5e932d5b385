//! Imports a LiteLLM database into the default tenant.
//!
//! Dropping something must never widen access. So a server that cannot be carried whole is left out, which
//! grants then name in vain, and a principal that cannot is stored blocked, since it may be what caps a key.

mod accounts;
mod bundles;
mod decrypt;
mod limits;
mod merge;
mod principals;
mod report;
mod servers;
mod settings;
mod source;

use std::collections::HashSet;

use toolyard_config::Config;
use toolyard_policy::Snapshot;
use toolyard_store::{Batch, Store};

use self::limits::Spent;
use self::merge::Target;
pub use self::report::{Count, Finding, Report};
pub use self::source::Source;
use crate::{Object, Result};

/// What an import would change.
pub struct Import {
    report: Report,
    batch: Option<Batch>,
}

/// LiteLLM's rows on their way to being toolyard's objects.
struct Translation<'a> {
    source: &'a Source,
    config: &'a Config,
    objects: Vec<(Object, Option<Spent>)>,
    /// The servers so far, by which grants are pinned to ids.
    policy: Snapshot,
    /// By kind, in lowercase.
    names: HashSet<(&'static str, String)>,
    /// The ids of access groups that name no MCP server.
    foreign_groups: HashSet<&'a str>,
    report: Report,
}

impl Import {
    /// Compares `source` with the store, if there is one yet. `config` is what the gateway will run with.
    pub async fn plan(source: &Source, config: &Config, store: Option<&Store>) -> Result<Import> {
        let target = match store {
            Some(store) => Target::read(store).await?,
            None => Target::default(),
        };
        let mut translation = Translation {
            source,
            config,
            objects: Vec::new(),
            policy: Snapshot::default(),
            names: target.own_names().collect(),
            foreign_groups: HashSet::new(),
            report: Report::default(),
        };
        translation.check_settings();
        translation.add_servers()?;
        translation.add_toolsets();
        translation.add_access_groups();
        translation.add_principals();
        translation.add_accounts();
        let Translation { objects, mut report, .. } = translation;
        let batch = target.merge(objects, &mut report)?;
        Ok(Import { report, batch })
    }

    pub fn report(&self) -> &Report {
        &self.report
    }

    /// Writes all of it or none, whatever obstacles the report lists. Running gateways take it up at once.
    pub async fn write(self, store: &Store) -> Result<()> {
        if let Some(batch) = self.batch {
            store.write(batch).await?;
        }
        Ok(())
    }
}

impl Translation<'_> {
    /// LiteLLM's names need not be unique ignoring case, so a later one gets the start of its id added.
    fn unique_name(&mut self, kind: &'static str, name: &str, id: &str) -> String {
        let fitting = &name[..name.floor_char_boundary(200)];
        let candidates = [fitting.to_owned(), format!("{fitting}-{id:.8}"), format!("{fitting}-{id:.64}")];
        let free = candidates.into_iter().find(|name| self.names.insert((kind, name.to_lowercase())));
        let free = free.unwrap_or_else(|| id.to_owned());
        if free != name {
            self.report.note(kind, &free, "renamed, since its name was taken or too long");
        }
        free
    }
}
