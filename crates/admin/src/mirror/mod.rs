//! Keeps the gateway equal to the files and the store together.
//!
//! Only this module edits tenants. A change made by this process reaches the gateway as any other's does,
//! through the store's change log.

mod claims;
mod shelf;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

use futures_util::future::{BoxFuture, FutureExt, Shared};
use toolyard_auth::Holder;
use toolyard_config::{Config, Diagnostic};
use toolyard_gateway::mcp::TOMBSTONE;
use toolyard_gateway::{Changes, Gateway, SIGNING_KEYS};
use toolyard_policy::{KeyHash, Principal, PrincipalId, TenantId};
use toolyard_store::{Change, Document, Position};

use self::shelf::Precedence;
pub(crate) use self::shelf::Shelf;
use crate::object::{Address, Object, SERVER, TENANT};

pub(crate) struct Mirror {
    gateway: Arc<Gateway>,
    stored: Stored,
    /// When the store was last asked for changes, and answered.
    asked: Option<Instant>,
    /// By tenant in the files, the ids and names of its servers, in lowercase.
    file_servers: HashMap<TenantId, HashSet<String>>,
    file_keys: HashMap<KeyHash, TenantId>,
    /// Tenants whose processes are still ending. A successor of that name waits for them.
    closing: HashMap<TenantId, Closing>,
}

pub(crate) type Closing = Shared<BoxFuture<'static, ()>>;

/// The store's documents as of one position.
#[derive(Clone, Default)]
pub(crate) struct Stored {
    pub(crate) position: Position,
    pub(crate) shelves: imbl::OrdMap<TenantId, Shelf>,
}

impl Stored {
    /// Whether it was made over the API.
    pub(crate) fn has_tenant(&self, id: &TenantId) -> bool {
        !id.is_default() && self.shelves.get(id).is_some_and(|shelf| shelf.tenant(id).is_some())
    }
}

/// What one tenant has to take up.
#[derive(Default)]
struct Update {
    /// It was deleted. Whatever its shelf now holds is a successor's.
    erased: bool,
    touched: Vec<Address>,
    /// The files were read again, and this is its part of them, if it has one.
    file: Option<Option<toolyard_config::Tenant>>,
    force: bool,
}

type Updates = BTreeMap<TenantId, Update>;

impl Mirror {
    /// Loads the files and the store, with one edit for each tenant.
    pub(crate) async fn load(gateway: Arc<Gateway>, config: Config) -> Result<Mirror, toolyard_store::Error> {
        let (documents, position) = gateway.store().load_all(Some(crate::principals::DELETED_KEY)).await?;
        let (stored, asked, file_servers, file_keys, closing) = Default::default();
        let mut mirror = Mirror { gateway, stored, asked, file_servers, file_keys, closing };
        // The store comes first, since the files may claim nothing that is a stored tenant's.
        mirror.take_all(documents, position, &mut Updates::new());
        let (mut updates, _) = mirror.take_files(config, None, false);
        mirror.stored.shelves.keys().for_each(|id| _ = updates.entry(id.clone()).or_default());
        mirror.settle(updates).await;
        Ok(mirror)
    }

    pub(crate) fn stored(&self) -> &Stored {
        &self.stored
    }

    pub(crate) fn closing(&self, tenant: &TenantId) -> Option<Closing> {
        self.closing.get(tenant).cloned()
    }

    /// Takes up every change that was committed before `since`.
    pub(crate) async fn catch_up(&mut self, since: Instant) -> Result<(), toolyard_store::Error> {
        if self.asked.is_some_and(|asked| asked > since) {
            return Ok(());
        }
        let (asked, mut updates) = (Instant::now(), Updates::new());
        match self.gateway.store().changes(self.stored.position).await? {
            toolyard_store::Changes::Since { changes, position } => {
                changes.into_iter().for_each(|change| self.take(change, &mut updates));
                self.stored.position = position;
            }
            toolyard_store::Changes::Reload => {
                let (documents, position) =
                    self.gateway.store().load_all(Some(crate::principals::DELETED_KEY)).await?;
                self.take_all(documents, position, &mut updates);
            }
        }
        self.give_way_to_stored(&mut updates);
        self.settle(updates).await;
        self.asked = Some(asked);
        self.gateway.confirm_current();
        Ok(())
    }

    /// Takes up the files again: all of them, or `only` one tenant's part. Without `config`, only what
    /// that tenant has stored. Also returns what was refused.
    pub(crate) async fn reload(
        &mut self,
        config: Option<Config>,
        only: Option<&TenantId>,
        force: bool,
    ) -> (Vec<(TenantId, Changes)>, Vec<Diagnostic>) {
        let (updates, refusals) = match config {
            Some(config) => self.take_files(config, only, force),
            None => {
                let update =
                    |id: &TenantId| (id.clone(), Update { file: Some(None), force, ..Update::default() });
                (only.into_iter().filter(|id| self.stored.has_tenant(id)).map(update).collect(), Vec::new())
            }
        };
        (self.settle(updates).await, refusals)
    }

    fn take(&mut self, change: Change, updates: &mut Updates) {
        let (tenant, kind, id, document) = match &change {
            Change::Put(document) => (&document.tenant, &document.kind, &document.id, Some(document)),
            Change::Deleted { tenant, kind, id } => (tenant, kind, id, None),
            Change::TenantDeleted(tenant) => {
                let Ok(tenant) = TenantId::new(tenant) else { return };
                let gone = self.stored.shelves.remove(&tenant).unwrap_or_default();
                let update = updates.entry(tenant).or_default();
                update.erased = true;
                update.touched.extend(gone.addresses());
                return;
            }
        };
        let Ok(tenant) = TenantId::new(tenant) else { return };
        if kind == TOMBSTONE {
            self.gateway.tenant(&tenant).inspect(|tenant| tenant.forget_session(id));
        }
        if let Some(keys) = document.filter(|_| kind == SIGNING_KEYS && tenant.is_default()) {
            self.gateway.adopt_signing_keys(keys);
        }
        let Some(address) = Address::parse(kind, id) else { return };
        let shelf = self.stored.shelves.entry(tenant.clone()).or_default();
        match document {
            Some(document) => shelf.put(&tenant, &address, document),
            None => shelf.remove(&address),
        }
        // Tokens are refreshed all day, and an edit would wake every session of the tenant.
        if let Some(Object::Account(account)) = shelf.get(&address)
            && self.gateway.tenant(&tenant).is_some_and(|open| open.state().adopt_refresh(account))
        {
            return;
        }
        updates.entry(tenant).or_default().touched.push(address);
    }

    fn take_all(&mut self, documents: Vec<Document>, position: Position, updates: &mut Updates) {
        let earlier = std::mem::replace(&mut self.stored, Stored { position, ..Stored::default() });
        documents.into_iter().for_each(|document| self.take(Change::Put(document), updates));
        for (id, shelf) in earlier.shelves {
            let birth = |shelf: &Shelf| Some(shelf.tenant(&id)?.notes.get("created_at").cloned());
            let update = updates.entry(id.clone()).or_default();
            update.erased =
                birth(&shelf).is_some() && birth(&shelf) != self.stored.shelves.get(&id).and_then(birth);
            update.touched.extend(shelf.addresses());
        }
    }

    fn take_files(
        &mut self,
        mut config: Config,
        only: Option<&TenantId>,
        force: bool,
    ) -> (Updates, Vec<Diagnostic>) {
        let files = std::mem::take(&mut config.tenants);
        self.gateway.apply(config, only, force);
        let is_meant = |id: &TenantId| only.is_none_or(|only| only == id);
        let mut files: HashMap<_, _> =
            files.into_iter().filter(|file| is_meant(&file.id)).map(|file| (file.id.clone(), file)).collect();
        let mut refusals = self.refuse_stored_names(&mut files);

        // A tenant whose file is broken goes on with what it had.
        let stays = |id: &TenantId| !is_meant(id) || files.get(id).is_some_and(|file| file.fault.is_some());
        self.file_servers.retain(|id, _| stays(id));
        let earlier: Vec<_> = self.file_keys.extract_if(|_, id| !stays(id)).collect();
        refusals.extend(self.refuse_held_keys(&mut files));
        refusals.iter().for_each(|refusal| tracing::error!("{refusal}"));
        for file in files.values() {
            let rules = file.servers.iter().map(|server| &server.rules);
            let words = rules.flat_map(|rules| [rules.id.as_str(), &rules.name, rules.handle()]);
            self.file_servers.entry(file.id.clone()).or_default().extend(words.map(str::to_lowercase));
            for hash in file.keys.iter().flat_map(Principal::key_hashes) {
                // Whoever still holds it has given it up in a sound file.
                self.rival(&hash, &file.id).inspect(|holder| self.evict(&hash, holder));
                self.file_keys.insert(hash, file.id.clone());
            }
        }
        for (hash, holder) in earlier.iter().filter(|(hash, _)| !self.file_keys.contains_key(hash)) {
            self.evict(hash, holder);
        }

        let open = self.gateway.tenants().into_iter().map(|tenant| tenant.id().clone()).filter(is_meant);
        let ids: HashSet<_> = open.chain(files.keys().cloned()).collect();
        let update = |id: TenantId| {
            let update = Update { file: Some(files.remove(&id)), force, ..Update::default() };
            (id, update)
        };
        (ids.into_iter().map(update).collect(), refusals)
    }

    /// The other tenant that holds this key now.
    fn rival(&self, hash: &KeyHash, owner: &TenantId) -> Option<TenantId> {
        match self.gateway.holder(hash)? {
            Holder::Tenant(holder) if holder != *owner => Some(holder),
            _ => None,
        }
    }

    /// A key stays with the first tenant that claims it, so its holder must let go before another can have it.
    fn evict(&self, hash: &KeyHash, holder: &TenantId) {
        if let Some(holder) = self.gateway.tenant(holder) {
            holder.edit(|draft| draft.remove_principal(&PrincipalId::Key(*hash)));
        }
    }

    async fn settle(&mut self, updates: Updates) -> Vec<(TenantId, Changes)> {
        self.closing.retain(|_, closing| closing.peek().is_none());
        // Those that go come first, and give up their keys.
        let mut reloaded = Vec::new();
        for (id, update) in &updates {
            let is_erased = update.erased && !self.file_servers.contains_key(id);
            let leaving = self.gateway.tenant(id).filter(|_| !self.is_served(id));
            if let Some(tenant) = &leaving {
                let mut changes = Changes::default();
                changes.removed = tenant.state().servers().map(|server| server.name().to_owned()).collect();
                reloaded.push((id.clone(), changes));
            }
            if is_erased || leaving.is_some() {
                self.close(id, is_erased).await;
            }
        }
        for (id, update) in updates {
            if self.is_served(&id) {
                self.await_closing(&id).await;
                reloaded.extend(self.edit(&id, update).map(|changes| (id, changes)));
            }
        }
        reloaded
    }

    fn is_served(&self, id: &TenantId) -> bool {
        id.is_default() || self.file_servers.contains_key(id) || self.stored.has_tenant(id)
    }

    /// Returns what the files changed, if they were read.
    fn edit(&mut self, id: &TenantId, Update { mut touched, file, force, .. }: Update) -> Option<Changes> {
        let shelf = self.stored.shelves.entry(id.clone()).or_default();
        if file.is_some() || self.gateway.tenant(id).is_none() {
            touched.retain(|address| !shelf.has(address));
            touched.extend(shelf.addresses());
        }
        // A suspension comes first, so that no server starts only to be stopped.
        if let Some(at) = touched.iter().position(|address| address.kind == TENANT) {
            touched.swap(0, at);
        }
        let settings = self.gateway.settings();
        let file_servers = self.file_servers.get(id);
        let files = Precedence { tenant: id, settings: &settings, file_servers, file_keys: &self.file_keys };
        self.gateway.open_tenant(id).edit(|draft| {
            let changes = file.map(|file| match file {
                Some(file) => draft.apply_file(file, force),
                None => draft.apply_defaults(),
            });
            for address in &touched {
                if force && address.kind == SERVER {
                    shelf::withdraw(address, draft);
                }
                shelf.install(address, draft, &files);
            }
            changes
        })
    }

    /// On return the tenant lets nobody in. Its processes end in the background, so that no other tenant waits.
    async fn close(&mut self, id: &TenantId, erase: bool) {
        self.await_closing(id).await;
        // Only a tenant that is open knows its folder.
        self.gateway.open_tenant(id);
        let (gateway, tenant) = (self.gateway.clone(), id.clone());
        let closing = async move {
            if let Err(cause) = gateway.close_tenant(&tenant, erase).await {
                tracing::error!("the folder of the deleted tenant {tenant} must be removed by hand: {cause}");
            }
        };
        let closing = closing.boxed().shared();
        if closing.clone().now_or_never().is_none() {
            tokio::spawn(closing.clone());
            self.closing.insert(id.clone(), closing);
        }
    }

    async fn await_closing(&mut self, id: &TenantId) {
        if let Some(closing) = self.closing.remove(id) {
            closing.await;
        }
    }
}
