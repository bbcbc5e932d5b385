//! Seeing and answering the calls that wait for an approval, and revoking what `always` stored.

use std::sync::Arc;

use toolyard_gateway::{Access, Allowance, Choice, Pending};

use crate::object::{ALLOWANCE, Address, Object};
use crate::plan::Plan;
use crate::{Admin, Error, ErrorKind, Result};

impl Admin {
    /// Those that wait in this process, the oldest first. This needs no database.
    pub fn pending_approvals(&self, access: &Access) -> Result<Vec<Arc<Pending>>> {
        require_onlooker(access)?;
        Ok(access.tenant().pending_approvals())
    }

    /// Returns the choice as it counts: without a session, `session` is `once`. Only `always` needs the database.
    pub async fn answer_approval(&self, access: &Access, id: &str, choice: Choice) -> Result<Choice> {
        require_approver(access)?;
        let gone = |more: &str| {
            let why =
                "No call waits under that id here: it was answered, gave up, or waits in another instance";
            Error::new(ErrorKind::NotFound, format!("{why}{more}"))
        };
        let pending = access.tenant().pending_approval(id).ok_or_else(|| gone(""))?;
        if choice != Choice::Always {
            return access.answer_approval(id, choice).ok_or_else(|| gone(""));
        }
        let allow = |plan: &mut Plan<'_>| {
            require_approver(access)?;
            let allowance = pending.allowance(&plan.stamp.by);
            plan.put(Object::Allowance(allowance.into()));
            Ok(())
        };
        self.change(access, "allowance.create", allow).await?;
        access.answer_approval(id, choice).ok_or_else(|| gone(". Its tool is allowed from now on"))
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
