//! One tenant as one caller finds it: what every operation starts from.

use std::sync::Arc;

use toolyard_config::{Author, Settings};
use toolyard_gateway::{Access, State};
use toolyard_policy::{Snapshot, Standing, Subject};

use crate::mirror::{Shelf, Stored};
use crate::{Admin, Error, Result};

/// The caller's tenant with every change that any process had committed when it was taken.
pub struct View<'a> {
    pub(crate) admin: &'a Admin,
    pub(crate) access: &'a Access,
    pub(crate) stored: Arc<Stored>,
    pub(crate) shelf: Shelf,
    pub(crate) state: Arc<State>,
    pub(crate) settings: Arc<Settings>,
}

impl Admin {
    /// Fails while the database is away, since nothing then says that this process is up to date.
    pub async fn view<'a>(&'a self, access: &'a Access) -> Result<View<'a>> {
        self.catch_up().await?;
        let (stored, tenant) = (self.stored(), access.tenant());
        let state = tenant.full_state();
        if !self.gateway().tenant(tenant.id()).is_some_and(|now| Arc::ptr_eq(&now, tenant)) {
            return Err(Error::not_found("tenant", tenant.id()));
        }
        let shelf = stored.shelves.get(tenant.id()).cloned().unwrap_or_default();
        let settings = self.gateway().settings().clone();
        let view = View { admin: self, access, stored, shelf, state, settings };
        if view.state.is_suspended() && !view.is_master() {
            return Err(Error::only("the master key may act in a suspended tenant"));
        }
        view.standing()?;
        Ok(view)
    }
}

impl View<'_> {
    pub fn policy(&self) -> &Snapshot {
        self.state.policy()
    }

    pub fn standing(&self) -> Result<Standing<'_>> {
        Ok(self.access.standing(self.policy())?)
    }

    pub(crate) fn is_master(&self) -> bool {
        self.access.caller().subject == Subject::Master
    }

    pub(crate) fn author(&self) -> Author {
        if self.is_master() { Author::Operator } else { Author::TenantAdmin }
    }

    /// `action` completes "only an admin may …".
    pub(crate) fn require_admin(&self, action: &str) -> Result<()> {
        crate::error::require_admin(self.access, action)
    }

    /// As [`View::require_admin`], but a read-only admin will do.
    pub(crate) fn require_reader(&self, action: &str) -> Result<()> {
        let reads = self.standing()?.role().reads_everything();
        reads.then_some(()).ok_or_else(|| Error::only(&format!("an admin may {action}")))
    }
}
