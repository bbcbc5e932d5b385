//! The one way in which anything stored is changed.
//!
//! An operation decides on a [`View`], and notes what to store in a [`Plan`]. The plan is written only if no
//! process has changed the tenant since, and else decided again, so every check holds at the moment of writing.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use toolyard_gateway::Access;
use toolyard_policy::{AccessGroup, MASTER_USER, Principal, Snapshot, TenantId, Toolset};
use toolyard_store::Batch;

use crate::audit::{Act, OPERATOR_LEDGER, describe_all};
use crate::mirror::Shelf;
use crate::notes::{Stamp, annotate};
use crate::object::{ACCESS_GROUP, Address, KINDS, Object, TOOLSET};
use crate::{Admin, Error, ErrorKind, Result, View};

/// How long an operation waits for its turn, and tries again while other processes get in first.
const PATIENCE: Duration = Duration::from_secs(20);
const MOST_OBJECT_MIB: usize = 1;
/// They hold a whole listing.
const MOST_PINS_MIB: usize = 16;

pub(crate) struct Plan<'a> {
    pub(crate) view: &'a View<'a>,
    pub(crate) stamp: Stamp,
    /// The view's policy, with the principals as planned so far.
    pub(crate) policy: Snapshot,
    /// The tenant that is changed.
    tenant: TenantId,
    /// What each address will hold, and in which order the operation came to it.
    steps: BTreeMap<Address, (usize, Option<Object>)>,
    erases_tenant: bool,
    /// Whatever else is written with the objects.
    batch: Batch,
}

impl Admin {
    /// Runs `decide`, stores what it planned, and returns once that holds in this process.
    pub(crate) async fn change<T>(
        &self,
        access: &Access,
        operation: &'static str,
        decide: impl Fn(&mut Plan<'_>) -> Result<T>,
    ) -> Result<T> {
        let deadline = Instant::now() + PATIENCE;
        let turn = tokio::time::timeout(PATIENCE, self.turn(access.tenant().id()).lock()).await;
        let _turn =
            turn.map_err(|_| Error::new(ErrorKind::Unavailable, "Too many changes are waiting; try again"))?;
        loop {
            let view = self.view(access).await?;
            let mut plan = Plan::new(&view)?;
            let outcome = decide(&mut plan)?;
            let Some(batch) = plan.into_batch(operation)? else { return Ok(outcome) };
            match self.gateway().store().write(batch).await {
                Err(error)
                    if error.kind() == toolyard_store::ErrorKind::Stale && Instant::now() < deadline => {}
                Err(error) => return Err(error.into()),
                Ok(_) => {
                    return self.catch_up().await.map(|()| outcome).map_err(|cause| {
                        Error::new(
                            cause.kind(),
                            format!("The change is saved, but does not hold yet: {cause}"),
                        )
                    });
                }
            }
        }
    }
}

impl<'a> Plan<'a> {
    fn new(view: &'a View<'a>) -> Result<Plan<'a>> {
        let key = view.standing()?.key();
        let by = key.map_or(MASTER_USER.to_owned(), |key| {
            key.user.as_deref().or(key.alias.as_deref()).map_or_else(|| key.id.to_string(), str::to_owned)
        });
        Ok(Plan {
            view,
            stamp: Stamp { by, at: Timestamp::now() },
            policy: view.policy().clone(),
            tenant: view.access.tenant().id().clone(),
            steps: BTreeMap::new(),
            erases_tenant: false,
            batch: Batch::new(),
        })
    }

    pub(crate) fn tenant(&self) -> &TenantId {
        &self.tenant
    }

    /// For the master key: changes another tenant than the one that the request came into.
    pub(crate) fn turn_to(&mut self, tenant: &TenantId) {
        self.tenant = tenant.clone();
    }

    pub(crate) fn erase_tenant(&mut self) {
        self.erases_tenant = true;
    }

    pub(crate) fn put(&mut self, object: Object) {
        self.step(object.address(), Some(object));
    }

    pub(crate) fn delete(&mut self, address: Address) {
        address.principal().inspect(|id| drop(self.policy.remove_principal(id)));
        self.step(address, None);
    }

    pub(crate) fn put_principal(&mut self, mut principal: Principal) -> Arc<Principal> {
        annotate(&mut principal.details, |notes| self.stamp.put_on(notes));
        let principal = Arc::new(principal);
        self.policy.put_principal(principal.clone());
        self.put(Object::Principal(principal.clone()));
        principal
    }

    pub(crate) fn put_toolset(&mut self, mut toolset: Toolset) -> Arc<Toolset> {
        annotate(&mut toolset.details, |notes| self.stamp.put_on(notes));
        let toolset = Arc::new(toolset);
        self.put(Object::Toolset(toolset.clone()));
        toolset
    }

    pub(crate) fn put_access_group(&mut self, mut group: AccessGroup) -> Arc<AccessGroup> {
        annotate(&mut group.details, |notes| self.stamp.put_on(notes));
        let group = Arc::new(group);
        self.put(Object::AccessGroup(group.clone()));
        group
    }

    pub(crate) fn also(&mut self, add: impl FnOnce(Batch) -> Batch) {
        self.batch = add(std::mem::take(&mut self.batch));
    }

    fn step(&mut self, address: Address, object: Option<Object>) {
        let next = self.steps.len();
        self.steps.entry(address).or_insert((next, None)).1 = object;
    }

    /// A deleted toolset or access group is kept only for as long as a principal names it.
    fn drop_unreferenced(&mut self, shelf: &Shelf) {
        let mut named = Vec::new();
        for address in self.steps.keys() {
            let Some(Object::Principal(earlier)) = shelf.get(address) else { continue };
            let toolsets = earlier.grant.iter().flat_map(|grant| &grant.mcp_toolsets);
            named.extend(toolsets.map(|id| Address::new(TOOLSET, id)));
            named.extend(earlier.access_groups.iter().map(|id| Address::new(ACCESS_GROUP, id)));
        }
        for address in named {
            let is_forgotten = match shelf.get(&address) {
                Some(Object::Toolset(it)) => it.deleted && self.policy.with_toolset(&it.id).next().is_none(),
                Some(Object::AccessGroup(it)) => {
                    it.deleted && self.policy.with_access_group(&it.id).next().is_none()
                }
                _ => false,
            };
            if is_forgotten {
                self.delete(address);
            }
        }
    }

    /// `None` if there is nothing to write.
    fn into_batch(mut self, operation: &'static str) -> Result<Option<Batch>> {
        let view = self.view;
        let shelf = view.stored.shelves.get(&self.tenant).cloned().unwrap_or_default();
        self.drop_unreferenced(&shelf);
        if self.tenant == *view.access.tenant().id() {
            let planned = self.steps.iter().map(|(address, (_, object))| (address, object.as_ref()));
            Plan::orphaned_accounts(view, planned).into_iter().for_each(|address| self.delete(address));
        }
        let mut steps: Vec<_> = std::mem::take(&mut self.steps).into_iter().collect();
        steps.sort_by_key(|(_, (order, _))| *order);
        let steps: Vec<_> = steps.into_iter().map(|(address, (_, object))| (address, object)).collect();
        if steps.is_empty() && !self.erases_tenant {
            return Ok(None);
        }

        let tenant = self.tenant.as_str();
        let mut batch =
            std::mem::take(&mut self.batch).require_unchanged(tenant, KINDS, view.stored.position);
        if self.erases_tenant {
            batch = batch.delete_tenant(tenant);
        }
        // Deletions come first, and free their names.
        for (address, _) in steps.iter().filter(|(address, object)| object.is_none() && shelf.has(address)) {
            batch = batch.delete(tenant, address.kind, &address.id, None);
        }
        for object in steps.iter().filter_map(|(_, object)| object.as_ref()) {
            let document = object.document(&self.tenant)?;
            let size =
                document.body.get().len() + document.secrets.as_ref().map_or(0, |it| it.expose().len());
            let most = if matches!(object, Object::Pins(_)) { MOST_PINS_MIB } else { MOST_OBJECT_MIB };
            if size > most << 20 {
                return Err(Error::invalid(format!(
                    "The {} would take more than {most} MiB; store less",
                    document.kind
                )));
            }
            batch = batch.put(document);
        }
        if self.tenant == *view.access.tenant().id() {
            batch = batch.quota(tenant, &KINDS[1..], view.state.quotas().stored_objects as u64);
        }
        let act = Act {
            ledger: if self.erases_tenant { OPERATOR_LEDGER } else { tenant },
            operation,
            subject: steps.first().map_or(tenant, |(address, _)| &address.id),
            changes: Some(describe_all(&steps, &shelf, view.settings.audit.max_argument_bytes)),
        };
        Ok(Some(act.recorded(view.access, view.policy(), |record| batch.record(record))))
    }
}
