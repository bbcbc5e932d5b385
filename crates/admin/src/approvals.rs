//! Seeing and answering the calls that wait for an approval, and revoking what `always` stored.

use std::sync::Arc;

use toolyard_gateway::replicas::Unreachable;
use toolyard_gateway::{Access, Allowance, Choice};
use toolyard_wire::Json;

use crate::object::{ALLOWANCE, Address, Object};
use crate::plan::Plan;
use crate::{Admin, Error, ErrorKind, Result};

impl Admin {
    /// Those of every replica, the oldest first, as the API shows them. This needs no database.
    pub async fn pending_approvals(&self, access: &Access) -> Result<Vec<Json>> {
        require_onlooker(access)?;
        Ok(access.tenant().pending_approvals().await)
    }

    /// Returns the choice as it counts: without a session, `session` is `once`. Only `always` needs the database.
    pub async fn answer_approval(&self, access: &Access, id: &str, choice: Choice) -> Result<Choice> {
        require_approver(access)?;
        let gone = |more: &str| {
            let why = "No call waits under that id: it was answered or gave up, or its gateway has stopped";
            Error::new(ErrorKind::NotFound, format!("{why}{more}"))
        };
        if choice != Choice::Always {
            return access.answer_approval(id, choice).await?.ok_or_else(|| gone(""));
        }
        let allowance = access.tenant().allowance_for(id).await?.ok_or_else(|| gone(""))?;
        let allow = |plan: &mut Plan<'_>| {
            require_approver(access)?;
            let mut allowance = allowance.clone();
            allowance.created_by = plan.stamp.by.to_string();
            plan.put(Object::Allowance(allowance.into()));
            Ok(())
        };
        self.change(access, "allowance.create", allow).await?;
        access.answer_approval(id, choice).await?.ok_or_else(|| gone(". Its tool is allowed from now on"))
    }

    /// The oldest first.
    pub async fn allowances(&self, access: &Access) -> Result<Vec<Arc<Allowance>>> {
        let view = self.view(access).await?;
        require_onlooker(access)?;
        let mut all: Vec<_> = view.state.allowances().cloned().collect();
        all.sort_by_key(|allowance| allowance.created_at);
        Ok(all)
    }

    pub async fn revoke_allowance(&self, access: &Access, id: &str) -> Result<()> {
        let revoke = |plan: &mut Plan<'_>| {
            require_approver(access)?;
            let address = Address::new(ALLOWANCE, id);
            if !plan.view.shelf.has(&address) {
                return Err(Error::not_found("allowance", id));
            }
            plan.delete(address);
            Ok(())
        };
        self.change(access, "allowance.delete", revoke).await
    }
}

impl From<Unreachable> for Error {
    fn from(cause: Unreachable) -> Error {
        Error::new(ErrorKind::Unavailable, cause.to_string())
    }
}

fn require_approver(access: &Access) -> Result<()> {
    let may = access.standing(access.tenant().state().policy())?.may_approve();
    may.then_some(())
        .ok_or_else(|| Error::only("an admin, or a key with `can_approve`, may handle approvals"))
}

/// A read-only admin may look.
fn require_onlooker(access: &Access) -> Result<()> {
    let reads = access.standing(access.tenant().state().policy())?.role().reads_everything();
    if reads { Ok(()) } else { require_approver(access) }
}
