//! Tenants that are made over the API. Only the master key knows that there is more than one tenant.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use toolyard_config::Quotas;
use toolyard_gateway::Access;
use toolyard_policy::{KeyHash, Principal, PrincipalId, Role, TenantId};
use toolyard_store::{Document, Filter, Paging};

use crate::jwt::StoredJwt;
use crate::notes::Fields;
use crate::object::Object;
use crate::plan::Plan;
use crate::{Admin, Error, Issued, Result, View};

const BACKLOG_WAIT: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct StoredTenant {
    pub(crate) name: TenantId,
    #[serde(default)]
    pub(crate) suspended: bool,
    /// Those that differ from the operator's defaults.
    #[serde(default, deserialize_with = "known_quotas")]
    pub(crate) quotas: Fields,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) jwt: Option<StoredJwt>,
    #[serde(default, rename = "details")]
    pub(crate) notes: Fields,
}

/// What the master key may set on a tenant. `None` leaves a setting as it is.
#[derive(Default)]
pub struct TenantEdit {
    pub suspended: Option<bool>,
    /// By name. A null returns a quota to the default.
    pub quotas: Fields,
    /// Replaces the whole section. A null removes it.
    pub jwt: Option<Value>,
}

#[derive(Serialize)]
pub struct TenantView {
    pub name: TenantId,
    /// `active`, `suspended`, or `dormant`: it has left the config files, and its stored data remains.
    pub status: &'static str,
    pub is_config: bool,
    pub quotas: Quotas,
    /// As it was sent to the API, with the secret masked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) jwt: Option<Value>,
    pub servers: usize,
    pub stored_objects: usize,
    pub processes: usize,
    pub calls_in_flight: usize,
    /// Why its file could not be used.
    pub error: Option<String>,
    #[serde(flatten)]
    pub stamps: Fields,
}

impl StoredTenant {
    pub(crate) fn new(name: TenantId) -> StoredTenant {
        StoredTenant { name, suspended: false, quotas: Fields::new(), jwt: None, notes: Fields::new() }
    }

    pub(crate) fn read(document: &Document) -> serde_json::Result<StoredTenant> {
        let mut tenant: StoredTenant = document.decode()?;
        tenant.jwt.iter_mut().for_each(|jwt| jwt.client_secret = document.secrets.clone());
        Ok(tenant)
    }

    pub(crate) fn quotas_over(&self, defaults: &Quotas) -> Quotas {
        overlay(defaults, &self.quotas).unwrap_or_else(|_| defaults.clone())
    }
}

fn overlay(defaults: &Quotas, own: &Fields) -> Result<Quotas, String> {
    let mut quotas = serde_json::to_value(defaults).map_err(|error| error.to_string())?;
    for (name, value) in own {
        let known = quotas.as_object().map(|all| all.keys().cloned().collect::<Vec<_>>()).unwrap_or_default();
        let quota = quotas.get_mut(name);
        let quota =
            quota.ok_or_else(|| format!("`{name:.64}` is no quota; they are {}", known.join(", ")))?;
        if !value.is_null() {
            let count = value.as_u64().filter(|count| *count <= u32::MAX.into());
            *quota = count.ok_or_else(|| format!("`{name}` must be a whole number, or null"))?.into();
        }
    }
    serde_json::from_value(quotas).map_err(|error| error.to_string())
}

fn known_quotas<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Fields, D::Error> {
    let quotas = Fields::deserialize(from)?;
    overlay(&Quotas::default(), &quotas).map(|_| quotas).map_err(serde::de::Error::custom)
}

impl Admin {
    /// Creates a tenant with one key, which is its admin.
    pub async fn create_tenant(
        &self,
        access: &Access,
        name: &str,
        edit: &TenantEdit,
    ) -> Result<(TenantView, Issued)> {
        let id = self.view(access).await?.tenant_id(name).map_err(|error| match TenantId::new(name) {
            Err(rule) if error.kind() == crate::ErrorKind::NotFound => Error::invalid(rule.to_string()),
            _ => error,
        })?;
        // A namesake's folder may be on its way out.
        self.await_closing(&id).await;
        let has_records = self.has_records(&id).await?;
        let create = |plan: &mut Plan<'_>| {
            if self.gateway().tenant(&id).is_some() {
                return Err(Error::taken(format!("The tenant `{id}` already exists; choose another name")));
            }
            if has_records || plan.view.is_dormant(&id) {
                return Err(Error::taken(format!(
                    "A tenant `{id}` that was in a config file has left data behind; delete that tenant first"
                )));
            }
            plan.save_tenant(StoredTenant::new(id.clone()), edit)?;
            let mut key = Principal::new(PrincipalId::Key(KeyHash::of("")));
            (key.alias, key.role) = (Some("admin".to_owned()), Some(Role::ProxyAdmin));
            plan.mint(key, None)
        };
        let issued = self.change(access, "tenant.create", create).await?;
        Ok((self.view(access).await?.tenant(name)?, issued))
    }

    /// Suspending a tenant ends its sessions and connections, and keeps its data.
    pub async fn update_tenant(&self, access: &Access, name: &str, edit: &TenantEdit) -> Result<TenantView> {
        let update = |plan: &mut Plan<'_>| {
            let id = plan.view.stored_tenant_id(name)?;
            let old = plan.view.stored_tenant(&id).ok_or_else(|| Error::not_found("tenant", name))?;
            plan.save_tenant(StoredTenant::clone(old), edit)
        };
        self.change(access, "tenant.update", update).await?;
        self.view(access).await?.tenant(name)
    }

    /// Returns once its processes have ended here and its folder is gone. Other processes follow.
    pub async fn delete_tenant(&self, access: &Access, name: &str) -> Result<()> {
        let id = self.view(access).await?.stored_tenant_id(name)?;
        let has_records = self.has_records(&id).await?;
        let delete = |plan: &mut Plan<'_>| {
            plan.view.stored_tenant_id(name)?;
            if plan.view.stored_tenant(&id).is_none() && !plan.view.is_dormant(&id) && !has_records {
                return Err(Error::not_found("tenant", name));
            }
            plan.turn_to(&id);
            plan.erase_tenant();
            Ok(())
        };
        self.change(access, "tenant.delete", delete).await?;
        self.await_closing(&id).await;
        Ok(())
    }

    /// As [`View::tenant`], and also finds one that has left nothing but records.
    pub async fn tenant(&self, access: &Access, name: &str) -> Result<TenantView> {
        let view = self.view(access).await?;
        let id = view.tenant_id(name)?;
        let has_records = self.gateway().tenant(&id).is_none() && self.has_records(&id).await?;
        view.describe_tenant(id, has_records)
    }

    async fn has_records(&self, id: &TenantId) -> Result<bool> {
        if let Some(journal) = self.gateway().journal() {
            let _ = tokio::time::timeout(BACKLOG_WAIT, journal.shipped()).await;
        }
        let store = self.gateway().store();
        Ok(!store
            .records(id.as_str(), &Filter::default(), Paging::Newest { skip: 0 }, 1)
            .await?
            .records
            .is_empty())
    }
}

impl Plan<'_> {
    fn save_tenant(&mut self, mut tenant: StoredTenant, edit: &TenantEdit) -> Result<()> {
        tenant.suspended = edit.suspended.unwrap_or(tenant.suspended);
        overlay(&Quotas::default(), &edit.quotas).map_err(Error::malformed)?;
        tenant.quotas.extend(edit.quotas.clone());
        tenant.quotas.retain(|_, value| *value != Value::Null);
        if let Some(sent) = &edit.jwt {
            let gateway = self.view.admin.gateway();
            let checked = || StoredJwt::new(sent, tenant.jwt.as_ref(), gateway, &tenant.name);
            tenant.jwt = (!sent.is_null()).then(checked).transpose()?;
        }
        self.stamp.put_on(&mut tenant.notes);
        self.turn_to(&tenant.name);
        self.put(Object::Tenant(tenant.into()));
        Ok(())
    }
}

impl View<'_> {
    /// By name.
    pub fn tenants(&self) -> Result<Vec<TenantView>> {
        self.require_master()?;
        let open = self.admin.gateway().tenants();
        let with_folders = self.admin.gateway().tenants_with_folders();
        let ids =
            open.iter().map(|tenant| tenant.id()).chain(self.stored.shelves.keys()).chain(&with_folders);
        let ids: std::collections::BTreeSet<_> = ids.collect();
        Ok(ids.into_iter().filter_map(|id| self.tenant(id.as_str()).ok()).collect())
    }

    pub fn tenant(&self, name: &str) -> Result<TenantView> {
        self.describe_tenant(self.tenant_id(name)?, false)
    }

    fn describe_tenant(&self, id: TenantId, has_records: bool) -> Result<TenantView> {
        let open = self.admin.gateway().tenant(&id);
        let state = open.as_ref().map(|tenant| tenant.full_state());
        let status = match &state {
            Some(state) if state.is_suspended() => "suspended",
            Some(_) => "active",
            None if has_records || self.is_dormant(&id) => "dormant",
            None => return Err(Error::not_found("tenant", &id)),
        };
        let stored = self.stored_tenant(&id);
        Ok(TenantView {
            status,
            is_config: state.as_ref().is_some_and(|state| state.is_in_file()),
            quotas: state.as_ref().map_or(&self.settings.quotas, |state| state.quotas()).clone(),
            jwt: stored.and_then(|tenant| Some(tenant.jwt.as_ref()?.shown.clone())),
            servers: state.as_ref().map_or(0, |state| state.policy().servers().len()),
            stored_objects: self
                .stored
                .shelves
                .get(&id)
                .map_or(0, |it| it.len() - usize::from(stored.is_some())),
            processes: open.as_ref().map_or(0, |tenant| tenant.processes()),
            calls_in_flight: open.as_ref().map_or(0, |tenant| tenant.calls_in_flight()),
            error: state.as_ref().and_then(|state| state.fault()).map(str::to_owned),
            stamps: stored.map(|tenant| tenant.notes.clone()).unwrap_or_default(),
            name: id,
        })
    }

    pub fn require_master(&self) -> Result<()> {
        self.is_master().then_some(()).ok_or_else(|| Error::only("the master key may manage tenants"))
    }

    fn tenant_id(&self, name: &str) -> Result<TenantId> {
        self.require_master()?;
        TenantId::new(name).map_err(|_| Error::not_found("tenant", name))
    }

    fn stored_tenant_id(&self, name: &str) -> Result<TenantId> {
        let id = self.tenant_id(name)?;
        if id.is_default() || self.admin.gateway().tenant(&id).is_some_and(|it| it.state().is_in_file()) {
            return Err(Error::read_only("tenant", &id));
        }
        Ok(id)
    }

    fn stored_tenant(&self, id: &TenantId) -> Option<&Arc<StoredTenant>> {
        self.stored.shelves.get(id)?.tenant(id)
    }

    fn is_dormant(&self, id: &TenantId) -> bool {
        self.stored.shelves.get(id).is_some_and(|shelf| !shelf.is_empty())
            || self.admin.gateway().has_folder(id)
    }
}
