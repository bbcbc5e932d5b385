//! Reading the audit log, and who may read which part of it.

use toolyard_gateway::Access;
use toolyard_policy::{Denial, Principal, Standing, Subject};
use toolyard_store::{DailySpend, Filter, Page, Paging, Store, Usage, Window};

use crate::audit::OPERATOR_LEDGER;
use crate::{Admin, Error, ErrorKind, Result};

/// The records that one caller may read and has asked for.
pub struct Ledger<'a> {
    store: &'a Store,
    access: &'a Access,
    tenant: &'a str,
    filter: Filter,
    is_admin: bool,
}

/// Whose records count as its own to a key that is no admin's.
#[derive(Clone, Copy, PartialEq)]
pub enum Own {
    Key,
    User,
}

impl Admin {
    /// Who may read what: an admin or a viewer, all of the tenant's records; any other key, its own.
    ///
    /// On return, every call that this process has answered is in the database.
    pub async fn ledger<'a>(
        &'a self,
        access: &'a Access,
        mut filter: Filter,
        own: Own,
    ) -> Result<Ledger<'a>> {
        let is_admin = {
            let state = access.tenant().state();
            let standing = access.standing(state.policy()).map_err(unauthenticated)?;
            let is_admin = standing.role().reads_everything();
            if !is_admin {
                let key = standing.key().ok_or_else(|| unauthenticated(Denial::KeyRequired))?;
                let acts_for_user = own == Own::User && access.caller().run.is_none();
                if !(acts_for_user && confine_to_user(&mut filter, &standing, key)) {
                    filter.key_hash = Some(key.id.to_string());
                }
            }
            is_admin
        };
        if let Some(journal) = self.gateway.journal() {
            journal.shipped().await.map_err(unreadable)?;
        }
        Ok(Ledger {
            store: self.gateway.store(),
            access,
            tenant: access.tenant().id().as_str(),
            filter,
            is_admin,
        })
    }

    /// The counts of the whole tenant's calls.
    pub async fn usage(&self, access: &Access, window: Window) -> Result<Usage> {
        let ledger = self.ledger(access, Filter::default(), Own::Key).await?;
        if !ledger.is_admin {
            return Err(Error::only("an admin may read what the whole tenant uses"));
        }
        ledger.store.usage(ledger.tenant, window).await.map_err(unreadable)
    }
}

impl Ledger<'_> {
    /// Reads the ledger of this name instead of the tenant's.
    pub fn turn_to(&mut self, name: &str) -> Result<()> {
        if name != "operator" || self.access.caller().subject != Subject::Master {
            let why = "The only `ledger` is `operator`, and only the master key may read it";
            return Err(Error::new(ErrorKind::Forbidden, why));
        }
        self.tenant = OPERATOR_LEDGER;
        Ok(())
    }

    pub async fn page(&self, paging: Paging, limit: usize) -> Result<Page> {
        let mut page =
            self.store.records(self.tenant, &self.filter, paging, limit).await.map_err(unreadable)?;
        // A refused call names a server too, and where that is and what it costs are not for everyone.
        for record in page.records.iter_mut().filter(|_| !self.is_admin) {
            (record.origin, record.cost_info) = (None, None);
        }
        Ok(page)
    }

    pub async fn count(&self) -> Result<u64> {
        self.store.count_records(self.tenant, &self.filter).await.map_err(unreadable)
    }

    pub async fn daily_spend(&self) -> Result<Vec<DailySpend>> {
        self.store.daily_spend(self.tenant, &self.filter).await.map_err(unreadable)
    }
}

/// Narrows `filter` to the key's user, within the key's team. False, with nothing changed, if the key has no
/// user or a weaker role than its user, or if the filter asks for another user or team.
fn confine_to_user(filter: &mut Filter, standing: &Standing<'_>, key: &Principal) -> bool {
    let (Some(user), team) = (key.user.as_deref(), key.team.as_deref()) else { return false };
    let fits = standing.principals().all(|principal| standing.includes_role_of(principal))
        && filter.user.as_deref().is_none_or(|asked| asked == user)
        && filter.team.as_deref().zip(team).is_none_or(|(asked, team)| asked == team);
    if fits {
        filter.user = Some(user.to_owned());
        filter.team = filter.team.take().or_else(|| team.map(str::to_owned));
    }
    fits
}

fn unauthenticated(denial: Denial) -> Error {
    Error::new(ErrorKind::Unauthenticated, format!("{denial}. {}", denial.remedy()))
}

/// The cause may name the database's host, which is the operator's business alone.
fn unreadable(cause: toolyard_store::Error) -> Error {
    tracing::warn!("the audit log cannot be read: {cause}");
    match cause.kind() {
        toolyard_store::ErrorKind::Unavailable => {
            Error::new(ErrorKind::Unavailable, "The database is unavailable. Try again")
        }
        _ => Error::new(ErrorKind::Internal, "The audit log cannot be read. The gateway's log says why"),
    }
}
