//! A tenant's sessions: how they are found, how many there may be, and when they end.
//!
//! A session's token holds its handshake, sealed. So another process on the same database, or this one after a
//! restart, can take the session up again unless a tombstone says that it was ended.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use toolyard_policy::{KeyHash, Subject};
use toolyard_store::{Batch, Document};
use toolyard_wire::{ClientCapabilities, Json, Revision};

use super::session::{Handshake, Session};
use crate::replicas::{Errand, ReplicaId};
use crate::{Access, Tenant};

/// The kind of the stored documents that mark ended sessions. Their ids are the sessions', in hex.
pub const TOMBSTONE: &str = "ended_session";

/// How long after its `initialize` a session can be taken up by another process.
const REVIVAL_PERIOD: Duration = Duration::from_secs(24 * 3600);

#[derive(Default)]
pub(crate) struct Sessions(Mutex<Table>);

#[derive(Default)]
struct Table {
    by_token: HashMap<Arc<str>, Arc<Session>>,
    by_owner: HashMap<Subject, HashMap<u128, Arc<Session>>>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SessionError {
    #[error("Session not found: it has ended or never existed. Send `initialize` to open a new one")]
    Unknown,
    #[error("This session belongs to another key")]
    NotYours,
    #[error(
        "Too many sessions are open (the limit is {limit}, set by `{setting}`); close some and try again"
    )]
    TooMany { limit: usize, setting: &'static str },
    #[error("The session cannot be looked up while the database is away; try again shortly")]
    StoreDown,
    /// It would list its own tools again and again.
    #[error("This server is the gateway itself. Remove its entry from the gateway's servers")]
    Itself,
}

/// The session's id, where it came from, its revision and its client's capabilities.
#[derive(Serialize, Deserialize)]
struct Sealed(u128, Origin, String, serde_json::Value);

/// The process that opened a session, when, and the first characters of its owner's name.
#[derive(Serialize, Deserialize)]
struct Origin(ReplicaId, i64, String);

/// A session as an operator sees it.
#[derive(Serialize, Deserialize)]
pub struct SessionOutline {
    /// In hex, as in audit records. Unlike the session's token, it opens nothing.
    pub id: String,
    pub key: Option<KeyHash>,
    /// The key that stands for a person.
    pub person: Option<toolyard_policy::Principal>,
    pub is_master: bool,
    pub client_info: serde_json::Value,
    pub opened: Timestamp,
}

fn owner_mark(access: &Access) -> String {
    access.holder_name().chars().take(32).collect()
}

fn context(access: &Access) -> [&[u8]; 2] {
    [b"session", access.caller.tenant.as_str().as_bytes()]
}

impl Access {
    /// Continues the session that `token` names.
    pub async fn resume_session(&mut self, token: &str) -> Result<Arc<Session>, SessionError> {
        let live = self.tenant.sessions.0.lock().by_token.get(token).cloned();
        let session = match live {
            Some(session) => session,
            None => Box::pin(self.revive(token)).await?,
        };
        if !session.is_owned_by(self) {
            return Err(SessionError::NotYours);
        }
        self.client = session.client();
        Ok(session)
    }

    /// The id of this caller's session, and the replica that opened it.
    pub(crate) fn session_origin(&self, token: &str) -> Option<(u128, ReplicaId)> {
        let Sealed(id, Origin(opener, _, owner), ..) = self.unseal_session(token)?;
        (owner == owner_mark(self)).then_some((id, opener))
    }

    fn unseal_session(&self, token: &str) -> Option<Sealed> {
        serde_json::from_slice(&self.tenant.common.sealer.open(&context(self), token)?).ok()
    }

    async fn revive(&self, token: &str) -> Result<Arc<Session>, SessionError> {
        let common = &self.tenant.common;
        let Sealed(id, Origin(opener, opened, owner), revision, capabilities) =
            self.unseal_session(token).ok_or(SessionError::Unknown)?;
        let age = Timestamp::now().as_second() - opened;
        if opener == common.replicas.id() || age > REVIVAL_PERIOD.as_secs() as i64 {
            return Err(SessionError::Unknown);
        }
        if owner != owner_mark(self) {
            return Err(SessionError::NotYours);
        }
        let tombstone = common.store.get(self.caller.tenant.as_str(), TOMBSTONE, &format!("{id:032x}")).await;
        if tombstone.map_err(|_| SessionError::StoreDown)?.is_some() {
            return Err(SessionError::Unknown);
        }
        let handshake = Handshake {
            id,
            revision: Revision::parse(&revision).ok_or(SessionError::Unknown)?,
            capabilities: ClientCapabilities::read(&Json::from(capabilities).as_object().unwrap_or_default()),
            client_info: None,
        };
        self.tenant.sessions.admit(self, Session::new(self, handshake, token.into(), true))
    }

    pub(super) fn open_session(&mut self, handshake: Handshake) -> Result<Arc<Session>, SessionError> {
        let common = &self.tenant.common;
        let origin = Origin(common.replicas.id(), Timestamp::now().as_second(), owner_mark(self));
        let capabilities = handshake.capabilities.to_json().decode().unwrap_or_default();
        let sealed = Json::of(&Sealed(handshake.id, origin, handshake.revision.to_string(), capabilities));
        let token = common.sealer.seal(&context(self), sealed.as_bytes());
        let session = self.tenant.sessions.admit(self, Session::new(self, handshake, token.into(), false))?;
        self.client = session.client();
        Ok(session)
    }
}

impl Tenant {
    /// The sessions that this process holds.
    pub fn sessions(&self) -> Vec<Arc<Session>> {
        self.sessions.0.lock().by_token.values().cloned().collect()
    }

    /// Those of every replica that answers, the oldest first.
    pub async fn all_sessions(&self) -> Vec<SessionOutline> {
        let errand = Errand::Sessions(self.id().clone());
        let others = self.common.replicas.ask_all::<Vec<SessionOutline>>(&errand).await;
        let mut all = self.session_outlines();
        all.extend(others.into_iter().flat_map(|(_, theirs)| theirs));
        all.sort_by_key(|session| session.opened);
        all
    }

    pub(crate) fn session_outlines(&self) -> Vec<SessionOutline> {
        let outline = |session: Arc<Session>| SessionOutline {
            id: format!("{:032x}", session.id()),
            key: if let Subject::Key(hash) = session.owner() { Some(*hash) } else { None },
            person: if let Subject::Person(it) = session.owner() { Some(it.key().clone()) } else { None },
            is_master: *session.owner() == Subject::Master,
            client_info: session.client_info().and_then(|info| info.decode().ok()).unwrap_or_default(),
            opened: session.opened().try_into().unwrap_or_default(),
        };
        self.sessions().into_iter().map(outline).collect()
    }

    /// Ends the session with this id for good, whichever process has it.
    pub async fn end_session_by_id(&self, id: &str) {
        self.forget_session(id);
        if let Ok(id) = u128::from_str_radix(id, 16) {
            self.raise_tombstone(id).await;
        }
    }

    /// Ends a session for good, in every process.
    pub async fn end_session(&self, session: &Session) {
        self.sessions.forget(session);
        self.raise_tombstone(session.id()).await;
    }

    /// Ends this process's part of a session whose [`TOMBSTONE`] another process has stored.
    pub fn forget_session(&self, tombstone_id: &str) {
        let Ok(id) = u128::from_str_radix(tombstone_id, 16) else { return };
        let found = self.sessions.0.lock().by_owner.values().find_map(|owned| owned.get(&id).cloned());
        found.iter().for_each(|session| self.sessions.forget(session));
    }

    async fn raise_tombstone(&self, id: u128) {
        let stored = async {
            let mut tombstone =
                Document::new(self.id().as_str(), TOMBSTONE, &format!("{id:032x}"), &Json::EMPTY_OBJECT)?;
            tombstone.expires = Timestamp::now().checked_add(REVIVAL_PERIOD).ok();
            self.common.store.write(Batch::new().put(tombstone)).await
        };
        if let Err(cause) = stored.await {
            tracing::warn!(
                "the end of a session could not be stored, so another process may revive it: {cause}"
            );
        }
    }
}

impl Sessions {
    pub(crate) fn has(&self, token: &str) -> bool {
        self.0.lock().by_token.contains_key(token)
    }

    fn admit(&self, access: &Access, session: Arc<Session>) -> Result<Arc<Session>, SessionError> {
        let mut table = self.0.lock();
        if let Some(raced) = table.by_token.get(&session.token) {
            return Ok(raced.clone());
        }
        let owned = table.by_owner.get(&session.owner);
        // Only a key's own sessions make room, so that no key can push out another's.
        let evicted = match check_room(access, owned.map_or(0, HashMap::len), table.by_token.len()) {
            Ok(()) => None,
            Err(refusal) => {
                let idle =
                    owned.into_iter().flatten().filter_map(|(_, other)| Some((other.idle_for()?, other)));
                Some(idle.max_by_key(|(idle, _)| *idle).ok_or(refusal)?.1.clone())
            }
        };
        evicted.iter().for_each(|evicted| table.remove(evicted));
        table.by_token.insert(session.token.clone(), session.clone());
        table.by_owner.entry(session.owner.clone()).or_default().insert(session.id(), session.clone());
        drop(table);
        evicted.iter().for_each(|evicted| expire(&access.tenant, evicted));
        Ok(session)
    }

    pub(super) fn forget(&self, session: &Session) {
        self.0.lock().remove(session);
        session.end();
    }

    pub(crate) fn sweep(&self, tenant: &Arc<Tenant>, idle_limit: Duration) {
        for session in tenant.sessions() {
            session.replays.sweep();
            if session.has_outlived_its_run() || session.idle_for().is_some_and(|idle| idle >= idle_limit) {
                self.0.lock().remove(&session);
                expire(tenant, &session);
            }
        }
    }

    pub(crate) fn end_all(&self) {
        let all = std::mem::take(&mut *self.0.lock());
        all.by_token.values().for_each(|session| session.end());
    }
}

/// Whether the caller may have one more than its `owned` ones, of the tenant's `total`.
pub(super) fn check_room(access: &Access, owned: usize, total: usize) -> Result<(), SessionError> {
    let per_key = access.tenant.common.settings().limits.sessions_per_key;
    let per_tenant = access.tenant.state().quotas().sessions;
    if owned >= per_key {
        Err(SessionError::TooMany { limit: per_key, setting: "limits.sessions_per_key" })
    } else if total >= per_tenant {
        Err(SessionError::TooMany { limit: per_tenant, setting: "quotas.sessions" })
    } else {
        Ok(())
    }
}

/// A token of this process's own is refused once it has left the table. Any other would be revived.
fn expire(tenant: &Arc<Tenant>, session: &Session) {
    session.end();
    if session.revived {
        let (tenant, id) = (tenant.clone(), session.id());
        tokio::spawn(async move { tenant.raise_tombstone(id).await });
    }
}

impl Table {
    fn remove(&mut self, session: &Session) {
        self.by_token.remove(&session.token);
        if let Some(owned) = self.by_owner.get_mut(&session.owner) {
            owned.remove(&session.id());
            if owned.is_empty() {
                self.by_owner.remove(&session.owner);
            }
        }
    }
}
