//! Registering, editing and showing servers.

mod definition;
mod pins;
mod stored;

use std::sync::Arc;

use futures_util::stream::{self, StreamExt};
use serde_json::Value;
use toolyard_config::Author;
use toolyard_gateway::{Access, Health, Pins, Server, Trouble};
use toolyard_policy::{PrincipalId, ServerId, ServerRules};
use toolyard_wire::Json;

use self::definition::Definition;
pub(crate) use self::pins::store_first_pins;
pub(crate) use self::stored::StoredServer;
use crate::notes::Fields;
use crate::object::{Address, Object, SERVER};
use crate::plan::Plan;
use crate::{Admin, Error, ErrorKind, Result, View};

const PROBES_AT_ONCE: usize = 64;
const MOST_IMPORTED: usize = 1000;

/// A server, and how much of it the caller may read.
pub struct ServerView {
    pub server: Arc<Server>,
    pub sight: Sight,
    /// `created_at`, `created_by`, `updated_at` and `updated_by`, unless it is from a file.
    pub stamps: Fields,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sight {
    /// What it is called and what it is for.
    Names,
    /// Also what it offers and who made it, but not where it is.
    Offer,
    /// Everything but its secrets.
    Settings,
}

impl Admin {
    pub async fn create_server(&self, access: &Access, body: &Fields) -> Result<ServerView> {
        let id = self.change(access, "server.create", |plan| plan.create_server(body)).await?;
        self.saved_server(access, &id)
    }

    /// Changes the fields that `body` has, of the server that its `server_id` names.
    pub async fn update_server(&self, access: &Access, body: &Fields) -> Result<ServerView> {
        let update = |plan: &mut Plan<'_>| {
            plan.view.require_admin("edit servers")?;
            let mut update = Definition::from_request(body)?;
            let word = update.text("server_id").ok_or_else(|| Error::malformed("`server_id` is required"))?;
            let id = plan.view.stored_server_id(word)?;
            let old = plan.view.shelf.server(&id).ok_or_else(|| Error::not_found("server", &id))?;
            update.0.shift_remove("server_id");
            // A script that sends a server back does not mean to declare the pins that it was shown.
            let pins = plan.view.state.server_by_id(&id.as_str().into()).map(|server| server.pinned_tools());
            update.0.retain(|name, sent| name != "pinned_tools" || pins.as_ref() != Some(&*sent));
            let mut stamps = old.stamps();
            plan.stamp.put_on(&mut stamps);
            plan.save_server(plan.view.edited(old, &update, &stamps)?)
        };
        let id = self.change(access, "server.update", update).await?;
        self.saved_server(access, &id)
    }

    /// Grants keep the server's id, which then grants nothing.
    pub async fn delete_server(&self, access: &Access, word: &str) -> Result<()> {
        let delete = |plan: &mut Plan<'_>| {
            plan.view.require_admin("delete servers")?;
            let id = plan.view.stored_server_id(word)?;
            plan.delete(Address::new(SERVER, &id));
            plan.delete_pins(&Pins::id_for_stored(&id));
            Ok(())
        };
        self.change(access, "server.delete", delete).await
    }

    /// Registers each entry of a client's `mcpServers` that it can, and gives each one's id or refusal.
    pub async fn import_servers(&self, access: &Access, entries: &Fields) -> Result<Vec<Result<ServerId>>> {
        let import = |plan: &mut Plan<'_>| {
            plan.view.require_admin("register servers")?;
            if entries.len() > MOST_IMPORTED {
                return Err(Error::invalid(format!("Import at most {MOST_IMPORTED} servers at a time")));
            }
            Ok(entries.iter().map(|(name, entry)| plan.create_server(&imported(name, entry)?)).collect())
        };
        self.change(access, "server.import", import).await
    }

    /// Connects to an unsaved server and lists its tools. Where `body` has the `server_id` of a stored
    /// server, it is read as an update of that one.
    pub async fn try_server(&self, access: &Access, body: &Fields) -> Result<Result<Vec<Json>, Trouble>> {
        let view = self.view(access).await?;
        view.require_admin("test connections")?;
        let update = Definition::from_request(body)?;
        let server = match update.text("server_id").and_then(|id| view.shelf.server(id)) {
            Some(old) => view.edited(old, &update, &Fields::new())?,
            None => StoredServer::new(body, view.author(), &Fields::new(), &view.settings)?,
        };
        let config = server.config(&view.settings).map_err(|fault| Error::malformed(fault.to_string()))?;
        access
            .tenant()
            .admit_test()
            .await
            .map_err(|over| Error::new(ErrorKind::RateLimited, over.to_string()))?;
        Ok(access.tenant().try_out(access, config).await)
    }

    /// As [`Admin::try_server`], for one entry of a client's `mcpServers`.
    pub async fn try_import(
        &self,
        access: &Access,
        name: &str,
        entry: &Value,
    ) -> Result<Result<Vec<Json>, Trouble>> {
        self.try_server(access, &imported(name, entry)?).await
    }

    fn saved_server(&self, access: &Access, id: &ServerId) -> Result<ServerView> {
        let server = access.tenant().state().server_by_id(id).cloned();
        let stored = self.stored();
        let stamps = stored.shelves.get(access.tenant().id()).and_then(|shelf| shelf.server(id.as_str()));
        let stamps = stamps.map(|stored| stored.stamps()).unwrap_or_default();
        let server = server.ok_or_else(|| Error::not_found("server", id))?;
        Ok(ServerView { server, sight: Sight::Settings, stamps })
    }
}

impl Plan<'_> {
    fn create_server(&mut self, body: &Fields) -> Result<ServerId> {
        self.view.require_admin("register servers")?;
        let mut stamps = Fields::new();
        self.stamp.put_on(&mut stamps);
        let server = StoredServer::new(body, self.view.author(), &stamps, &self.view.settings)?;
        let id = server.id();
        if self.view.shelf.has(&Address::new(SERVER, id)) || self.policy.server(&id.into()).is_some() {
            return Err(Error::taken(format!(
                "A server with the id `{id}` already exists; choose another id"
            )));
        }
        self.save_server(server)
    }

    fn save_server(&mut self, server: StoredServer) -> Result<ServerId> {
        let id = ServerId::from(server.id());
        self.policy.remove_server(&id);
        if let Some(word) = server.words().find(|word| self.policy.find_server(word).is_some()) {
            return Err(Error::taken(format!(
                "A server called `{word}` already exists; choose another name"
            )));
        }
        let mut rules =
            ServerRules::new(id.clone(), server.definition.text("server_name").unwrap_or(server.id()));
        rules.alias = server.definition.text("alias").map(str::to_owned);
        self.policy.put_server(rules);
        self.put(Object::Server(server.into()));
        Ok(id)
    }
}

impl View<'_> {
    /// The servers that the caller sees, or else those that one of its teams may give its keys, by name.
    pub fn servers(&self, team: Option<&str>) -> Result<Vec<ServerView>> {
        let standing = self.standing()?;
        let mut rules = standing.visible_servers();
        if let Some(team) = team {
            self.principal(&PrincipalId::Team(team.into()))?;
            rules = self.policy().team_servers(team);
            let is_limited = standing.key().is_some_and(|key| key.is_route_limited());
            let is_near =
                |server: &ServerRules| server.available_on_public_internet || self.access.caller().internal;
            rules.retain(|server| standing.sees(&server.id) || (!is_limited && is_near(server)));
            rules.sort_by_cached_key(|server| server.name.to_lowercase());
        }
        rules.iter().filter_map(|rules| self.state.server_by_id(&rules.id)).map(|it| self.show(it)).collect()
    }

    /// By id, alias or name.
    pub fn server(&self, word: &str) -> Result<ServerView> {
        let server = self.state.server(word).ok_or_else(|| Error::not_found("server", word))?;
        if !self.standing()?.sees(server.id()) {
            return Err(Error::only("an admin, or a key that is granted this server, may read it"));
        }
        self.show(server)
    }

    /// Probes the servers that the caller sees: those that `words` name, or all if there are no words.
    pub async fn health(
        &self,
        words: &[String],
        even_without_credential: bool,
    ) -> Result<Vec<(ServerView, Health)>> {
        let named: Vec<_> =
            words.iter().filter_map(|word| self.state.server(word)).map(|it| it.id()).collect();
        let mut servers = self.servers(None)?;
        servers.retain(|shown| words.is_empty() || named.contains(&shown.server.id()));
        let probes = servers.into_iter().map(|shown| async move {
            let health = shown.server.health(even_without_credential).await;
            (shown, health)
        });
        Ok(stream::iter(probes).buffered(PROBES_AT_ONCE).collect().await)
    }

    /// The labels on the servers that the caller sees, sorted.
    pub fn labels(&self) -> Result<Vec<&str>> {
        let servers = self.standing()?.visible_servers();
        let mut labels: Vec<_> = servers.into_iter().flat_map(|it| &it.labels).map(String::as_str).collect();
        labels.sort_unstable();
        labels.dedup();
        Ok(labels)
    }

    fn show(&self, server: &Arc<Server>) -> Result<ServerView> {
        let standing = self.standing()?;
        let sight = match standing.key() {
            Some(key) if key.is_route_limited() && !standing.is_admin() => Sight::Names,
            _ if standing.is_admin() => Sight::Settings,
            _ => Sight::Offer,
        };
        let stored = self.shelf.server(server.id().as_str()).filter(|_| !server.config().from_file);
        let stamps = stored.map(|stored| stored.stamps()).unwrap_or_default();
        Ok(ServerView { server: server.clone(), sight, stamps })
    }

    /// By id, a stored server is found even while it is out of use.
    fn stored_server_id(&self, word: &str) -> Result<String> {
        let has_id = |server: &&Arc<Server>| server.id().as_str() == word;
        let live = self.state.server(word);
        match live {
            _ if live.filter(has_id).is_none() && self.shelf.has(&Address::new(SERVER, word)) => {
                Ok(word.to_owned())
            }
            Some(server) if server.config().from_file => Err(Error::read_only("server", server.name())),
            Some(server) => Ok(server.id().to_string()),
            None => Err(Error::not_found("server", word)),
        }
    }

    /// The operator's trust covers only a URL or command that the operator wrote, as the operator wrote it.
    fn edited(&self, old: &StoredServer, update: &Definition, stamps: &Fields) -> Result<StoredServer> {
        let next = old.definition.updated(update, &old.shown(&self.settings))?;
        let is_moved = next.differences(&old.definition).any(|name| matches!(name, "url" | "command"));
        let author = match self.author() {
            Author::Operator if is_moved && !next.has_urls_beyond(update) => Author::Operator,
            Author::TenantAdmin if next.redirects(&old.definition) => Author::TenantAdmin,
            _ => old.author,
        };
        StoredServer::checked(next, author, stamps, &self.settings)
    }
}

/// Clients' files allow any name, and mean Streamable HTTP by a bare `url`.
fn imported(name: &str, entry: &Value) -> Result<Fields> {
    let entry =
        entry.as_object().ok_or_else(|| Error::new(ErrorKind::Malformed, "The entry must be an object"))?;
    let mut definition = Definition::from_request(entry)?;
    let name = name.trim().replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "_");
    definition.0.entry("server_name").or_insert(name.into());
    if definition.text("url").is_some() && definition.text("transport").is_none() {
        definition.0.insert("transport".into(), "http".into());
    }
    Ok(definition.0)
}
