//! Reads the config files again, and applies what has changed.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use serde::Serialize;
use toolyard_config::{Config, Diagnostic, Environment, Settings};
use toolyard_gateway::{Access, Changes};
use toolyard_policy::{Grant, KeyHash, Principal, PrincipalId, Subject, TenantId};

use crate::error::require_admin;
use crate::{Admin, Error, ErrorKind};

/// Where the configuration comes from.
#[derive(Clone, Default)]
pub struct Sources {
    pub files: Vec<PathBuf>,
    /// A file that holds a key for calling the default tenant's tools. Removing it withdraws that key.
    pub client_key: Option<PathBuf>,
    /// Why the last reading gave nothing usable.
    fault: Arc<Mutex<Option<String>>>,
}

#[derive(Debug, Serialize)]
pub struct Reloaded {
    /// What happened in the caller's own tenant.
    #[serde(flatten)]
    pub(crate) own: Changes,
    /// What happened in the others.
    pub(crate) tenants: BTreeMap<String, Changes>,
    pub diagnostics: Vec<Diagnostic>,
    /// Settings that have changed, and only hold from the next start.
    pub needs_restart: Vec<&'static str>,
}

impl Sources {
    pub fn new(files: Vec<PathBuf>) -> Sources {
        Sources { files, ..Sources::default() }
    }

    pub fn load(&self) -> Result<Config, Diagnostic> {
        let loaded = toolyard_config::load(&self.files, &Environment::of_process());
        *self.fault.lock().unwrap_or_else(PoisonError::into_inner) =
            loaded.as_ref().err().map(ToString::to_string);
        let mut config = loaded?;
        self.add_client_key(&mut config);
        Ok(config)
    }

    pub(crate) fn fault(&self) -> Option<String> {
        self.fault.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn add_client_key(&self, config: &mut Config) {
        let Some(secret) = self.client_key.as_ref().and_then(|path| std::fs::read_to_string(path).ok())
        else {
            return;
        };
        let grant =
            Grant { mcp_servers: [Grant::ALL_SERVERS.to_owned()].into_iter().collect(), ..Grant::default() };
        let mut key = Principal::new(PrincipalId::Key(KeyHash::of(secret.trim())));
        (key.alias, key.grant, key.from_file) = (Some("client.key".into()), Some(grant), true);
        key.allowed_routes = ["mcp_inference_routes".to_owned()].into_iter().collect();
        if let Some(default) = config.tenants.first_mut().filter(|_| !secret.trim().is_empty()) {
            default.keys.push(key);
        }
    }
}

impl Admin {
    /// The master key reloads everything, unless it acts in another tenant. An admin reloads its own tenant.
    pub async fn reload_for(&self, access: &Access, force: bool) -> Result<Reloaded, Error> {
        require_admin(access, "reload the configuration")?;
        let (tenant, is_operator) = (access.tenant().id(), access.caller().subject == Subject::Master);
        let only = (!is_operator || !tenant.is_default()).then_some(tenant);
        // The files are the operator's, and what is wrong with them may name other tenants.
        let mut reloaded = self.reload(only, force).await.map_err(|fault| {
            let why = if is_operator {
                fault.to_string()
            } else {
                "ask the operator, whose log says why".to_owned()
            };
            Error::new(
                ErrorKind::Invalid,
                format!("The configuration cannot be used, so the running one stays: {why}"),
            )
        })?;
        self.note(access, "config.reload", tenant.as_str());
        if !is_operator {
            reloaded.diagnostics.clear();
        }
        Ok(reloaded)
    }

    /// Restarts only the servers that changed, or all if `force`. A broken file changes nothing.
    pub async fn reload(&self, only: Option<&TenantId>, force: bool) -> Result<Reloaded, Diagnostic> {
        let _own_turn = self.reload_turn(&only.cloned().unwrap_or_default()).await;
        if only.is_some_and(|id| self.stored().has_tenant(id)) {
            // The files have nothing for it.
            let (mut changes, diagnostics) = self.apply_files(None, only.cloned(), force).await;
            let own = changes.pop().map(|(_, own)| own).unwrap_or_default();
            return Ok(Reloaded { own, tenants: BTreeMap::new(), diagnostics, needs_restart: Vec::new() });
        }
        let _turn = self.reloading.lock().await;
        let sources = self.sources.clone();
        let loaded = tokio::task::spawn_blocking(move || sources.load()).await;
        let mut config = loaded
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic.into_panic()))
            .inspect_err(|fault| {
                tracing::error!("the configuration cannot be used, so the running one stays: {fault}");
            })?;
        let mut diagnostics = std::mem::take(&mut config.diagnostics);
        diagnostics.iter().for_each(|diagnostic| tracing::warn!("{diagnostic}"));
        let needs_restart = if only.is_none() {
            keep_fixed(&self.gateway.settings(), &mut config.settings)
        } else {
            Vec::new()
        };

        let (changes, refusals) = self.apply_files(Some(config), only.cloned(), force).await;
        diagnostics.extend(refusals);
        let mut tenants: BTreeMap<_, _> =
            changes.into_iter().map(|(id, changes)| (id.to_string(), changes)).collect();
        let own = tenants.remove(only.cloned().unwrap_or_default().as_str()).unwrap_or_default();
        needs_restart
            .iter()
            .for_each(|setting| tracing::warn!("`{setting}` has changed, and holds from the next start"));
        tracing::info!("the configuration was reloaded");
        Ok(Reloaded { own, tenants, diagnostics, needs_restart })
    }
}

/// Puts back the settings that are only read at the start, and names those that the files have changed.
fn keep_fixed(running: &Settings, read: &mut Settings) -> Vec<&'static str> {
    fn keep<T: Clone + PartialEq>(running: &T, read: &mut T, name: &'static str) -> Option<&'static str> {
        (std::mem::replace(read, running.clone()) != *running).then_some(name)
    }
    let changed = [
        keep(&running.master_key, &mut read.master_key, "master_key"),
        keep(&running.secret_key, &mut read.secret_key, "secret_key"),
        keep(&running.database_url, &mut read.database_url, "database_url"),
        keep(&running.redis_url, &mut read.redis_url, "redis_url"),
        keep(&running.limits.redis_wait, &mut read.limits.redis_wait, "limits.redis_wait"),
        keep(&running.osv, &mut read.osv, "osv"),
        keep(&running.audit.retention, &mut read.audit.retention, "audit.retention"),
        keep(&running.audit.max_backlog_bytes, &mut read.audit.max_backlog_bytes, "audit.max_backlog_bytes"),
        keep(&running.audit.when_full, &mut read.audit.when_full, "audit.when_full"),
    ];
    changed.into_iter().flatten().collect()
}
