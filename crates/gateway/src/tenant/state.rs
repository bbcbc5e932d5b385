//! What is configured for one tenant at one moment. It is never changed, only replaced, and shares most of its
//! memory with the next one.

use std::sync::Arc;

use toolyard_auth::Issuer;
use toolyard_config::{Agent, Approvals, Models, Naming, Quotas, RunSettings, ToolSearch};
use toolyard_policy::{Caller, PrincipalId, ServerId, Snapshot, Subject};

use crate::account::Keeper;
use crate::catalog::Namer;
use crate::{Allowance, Pins, Server};

#[derive(Clone)]
pub struct State {
    pub(super) policy: Snapshot,
    pub(super) servers: imbl::OrdMap<ServerId, Arc<Server>>,
    /// The enabled servers, by how their names begin.
    pub(super) by_stem: imbl::OrdMap<Box<str>, Vec<Arc<Server>>>,
    /// The tenant's section of the file, without its servers and keys.
    pub(super) profile: Arc<toolyard_config::Tenant>,
    /// What the file defined, in its order, so that a reload can tell what is gone.
    pub(super) file_servers: Arc<[ServerId]>,
    pub(super) file_keys: Arc<[PrincipalId]>,
    /// By id.
    pub(super) allowances: imbl::OrdMap<String, Arc<Allowance>>,
    /// By [`Pins::id`]. They outlast a server that leaves the file.
    pub(super) pins: imbl::OrdMap<String, Arc<Pins>>,
    /// By id.
    pub(crate) accounts: imbl::OrdMap<String, Arc<Keeper>>,
    /// The faults in entries whose servers run on as they were.
    pub(super) outlasted: Arc<[String]>,
    pub(super) in_file: bool,
    pub(super) stored_quotas: Option<Quotas>,
    pub(super) suspended: bool,
    pub(super) issuer: Option<Arc<Issuer>>,
}

impl State {
    pub(super) fn new(profile: toolyard_config::Tenant) -> State {
        let mut policy = Snapshot::new();
        policy.set_rules(profile.rules.clone());
        State {
            policy,
            servers: imbl::OrdMap::new(),
            by_stem: imbl::OrdMap::new(),
            profile: Arc::new(profile),
            file_servers: Arc::default(),
            file_keys: Arc::default(),
            allowances: imbl::OrdMap::new(),
            pins: imbl::OrdMap::new(),
            accounts: imbl::OrdMap::new(),
            outlasted: Arc::default(),
            in_file: false,
            stored_quotas: None,
            suspended: false,
            issuer: None,
        }
    }

    pub fn policy(&self) -> &Snapshot {
        &self.policy
    }

    /// By id, alias or name.
    pub fn server(&self, word: &str) -> Option<&Arc<Server>> {
        self.servers.get(&self.policy.find_server(word)?.id)
    }

    pub fn server_by_id(&self, id: &ServerId) -> Option<&Arc<Server>> {
        self.servers.get(id)
    }

    /// In no particular order.
    pub fn servers(&self) -> impl Iterator<Item = &Arc<Server>> {
        self.servers.values()
    }

    /// Those of the file in its order, then the others by name.
    pub fn servers_in_order(&self) -> Vec<&Arc<Server>> {
        let mut stored: Vec<_> = self.servers().filter(|server| !server.config().from_file).collect();
        stored.sort_by_key(|server| server.name());
        let from_file = self.file_servers.iter().filter_map(|id| self.servers.get(id));
        from_file.filter(|server| server.config().from_file).chain(stored).collect()
    }

    /// The servers whose names `name` could be one of. One may come twice.
    pub(crate) fn servers_fitting<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Arc<Server>> {
        Namer::possible_stems(name, self.naming().max_length)
            .filter_map(|stem| self.by_stem.get(stem))
            .flatten()
    }

    pub(crate) fn user_of<'a>(&'a self, caller: &'a Caller) -> Option<&'a str> {
        match &caller.subject {
            Subject::Key(hash) => self.policy.key_of(hash)?.user.as_deref(),
            Subject::Person(person) => Some(person.user()),
            _ => None,
        }
    }

    /// The identity provider whose tokens the tenant accepts.
    pub fn issuer(&self) -> Option<&Arc<Issuer>> {
        self.issuer.as_ref()
    }

    pub(crate) fn naming(&self) -> &Naming {
        &self.profile.naming
    }

    pub fn quotas(&self) -> &Quotas {
        self.stored_quotas.as_ref().unwrap_or(&self.profile.quotas)
    }

    pub fn agents(&self) -> &[Agent] {
        &self.profile.agents
    }

    pub fn models(&self) -> &Models {
        &self.profile.models
    }

    pub fn runs(&self) -> &RunSettings {
        &self.profile.runs
    }

    pub(crate) fn approvals(&self) -> &Approvals {
        &self.profile.approvals
    }

    pub fn allowances(&self) -> impl Iterator<Item = &Arc<Allowance>> {
        self.allowances.values()
    }

    pub(crate) fn is_allowed(&self, allowance: &str) -> bool {
        self.allowances.contains_key(allowance)
    }

    pub(crate) fn search(&self) -> &ToolSearch {
        &self.profile.search
    }

    /// Why the tenant's own file could not be used, the last time that it was read.
    pub fn fault(&self) -> Option<&str> {
        self.profile.fault.as_deref()
    }

    /// A sentence for each server that keeps its earlier connection because its entry has a fault.
    pub fn problems(&self) -> &[String] {
        &self.outlasted
    }

    /// Whether a config file defines the tenant.
    pub fn is_in_file(&self) -> bool {
        self.in_file
    }

    pub fn is_suspended(&self) -> bool {
        self.suspended
    }
}
