//! One authenticated request: who sent it, through which door, and what their client can do.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use http::HeaderMap;
use jiff::Timestamp;
use tokio_util::sync::CancellationToken;
use toolyard_policy::{Caller, Denial, Scope, Snapshot, Standing, Subject, TenantId};
use toolyard_upstream::ClientId;
use toolyard_wire::{ClientCapabilities, Era, Json, LogLevel, Revision, Secret};

use crate::mcp::Session;
use crate::{Run, Tenant};

/// A caller let into its tenant. Nothing reaches a server without one.
#[derive(Clone)]
pub struct Access {
    pub(crate) tenant: Arc<Tenant>,
    pub(crate) caller: Caller,
    /// What is alive of the caller's run.
    pub(crate) run: Option<Arc<Run>>,
    /// The JWT for the gateway that the caller came with.
    pub(crate) token: Option<Secret>,
    pub door: Door,
    pub view: View,
    /// The request's headers, without the key. A server gets only those that its settings ask for.
    pub headers: HeaderMap,
    pub client: Client,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Door {
    Http,
    Sse,
    Stdio,
    Rest,
    /// The gateway's own agent, in a run.
    Agent,
    Console,
}

/// How the servers in scope are shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum View {
    /// Side by side, under prefixed names.
    Merged,
    /// The one server in scope as itself, with its own names and URIs.
    Itself,
    /// Behind three tools, which find a tool, describe it and run it.
    Proxy,
}

/// What the program at the other end has said about itself.
#[derive(Clone)]
pub struct Client {
    pub(crate) revision: Revision,
    pub(crate) capabilities: ClientCapabilities,
    pub(crate) log_level: Option<LogLevel>,
    pub(crate) info: Option<Json>,
    pub(crate) session: Option<Arc<Session>>,
}

/// Whose private connection, sealed state or remembered link something is.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Identity {
    tenant: TenantId,
    subject: Subject,
    end_user: Option<Arc<str>>,
    run: Option<RootRun>,
    /// An admin who acts as a key in the console must not get into that key's own connections.
    is_console: bool,
}

/// The first run of a family. It keeps nothing of the run alive.
#[derive(Clone, Debug)]
struct RootRun {
    id: Arc<str>,
    ended: CancellationToken,
}

impl PartialEq for RootRun {
    fn eq(&self, other: &RootRun) -> bool {
        self.id == other.id
    }
}

impl Eq for RootRun {}

impl Hash for RootRun {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id.hash(state);
    }
}

impl Identity {
    /// Whether it was a run's, and nobody can have it again.
    pub(crate) fn is_over(&self) -> bool {
        self.run.as_ref().is_some_and(|run| run.ended.is_cancelled())
    }
}

impl Access {
    pub(crate) fn new(tenant: Arc<Tenant>, subject: Subject, door: Door) -> Access {
        let caller = Caller::new(tenant.id().clone(), subject);
        let client = Client::unannounced(Revision::NEWEST_LEGACY);
        Access {
            tenant,
            caller,
            run: None,
            token: None,
            door,
            view: View::Merged,
            headers: HeaderMap::new(),
            client,
        }
    }

    pub(crate) fn of_run(tenant: Arc<Tenant>, run: Arc<Run>, door: Door) -> Access {
        let caller = run.caller().clone();
        Access { caller, run: Some(run), ..Access::new(tenant, Subject::Open, door) }
    }

    /// A plain request on `/mcp` by another caller of this tenant, from the same address. Whether this caller may
    /// act so is not checked here.
    pub fn as_if(&self, subject: Subject) -> Access {
        let mut other = Access::new(self.tenant.clone(), subject, Door::Http);
        (other.caller.address, other.caller.internal) = (self.caller.address, self.caller.internal);
        other
    }

    pub fn run(&self) -> Option<&Arc<Run>> {
        self.run.as_ref()
    }

    pub fn tenant(&self) -> &Arc<Tenant> {
        &self.tenant
    }

    pub fn caller(&self) -> &Caller {
        &self.caller
    }

    /// The JWT for the gateway that the caller came with, as its key or beside it. Only a token exchange may use it.
    pub fn token(&self) -> Option<&Secret> {
        self.token.as_ref()
    }

    pub fn set_token(&mut self, token: &str) {
        self.token = Some(token.into());
    }

    pub fn narrow(&mut self, scope: Scope) {
        self.caller.scope = scope;
    }

    /// A run keeps the end user that it was started for.
    pub fn set_end_user(&mut self, name: &str) {
        if self.run.is_none() {
            self.caller.end_user = Some(name.into());
        }
    }

    pub fn set_address(&mut self, address: std::net::IpAddr, internal: bool) {
        (self.caller.address, self.caller.internal) = (Some(address), internal);
    }

    /// The caller's rights at this moment, under `policy`.
    pub fn standing<'a>(&'a self, policy: &'a Snapshot) -> Result<Standing<'a>, Denial> {
        if self.run.as_ref().is_some_and(|run| run.has_ended()) {
            return Err(Denial::RunEnded);
        }
        policy.standing(&self.caller, Timestamp::now())
    }

    /// Whether the request addresses one server and no other.
    pub(crate) fn addresses_one_server(&self) -> bool {
        match &self.caller.scope {
            Scope::Server(_) => true,
            Scope::Names(names) => matches!(&**names, [name] if self.tenant.state().server(name).is_some()),
            _ => false,
        }
    }

    pub(crate) fn identity(&self) -> Identity {
        let Caller { tenant, subject, end_user, .. } = &self.caller;
        let root = self.run.as_deref().map(Run::root);
        let run = root.map(|root| RootRun { id: root.id().clone(), ended: root.end_signal().clone() });
        let is_console = self.door == Door::Console;
        Identity {
            tenant: tenant.clone(),
            subject: subject.clone(),
            end_user: end_user.clone(),
            run,
            is_console,
        }
    }

    /// Tells this client's calls from others' on a shared connection. Without a session, two programs with one
    /// key and one name look alike, so the id is not certain.
    pub(crate) fn client_id(&self) -> ClientId {
        if let Some(session) = &self.client.session {
            return ClientId { id: session.id(), certain: true };
        }
        let Caller { tenant, subject, end_user, .. } = &self.caller;
        let run = self.run.as_deref().map(Run::id);
        let id = self.tenant.common.hasher.hash_one((tenant, subject, end_user, run, &self.client.info));
        ClientId { id: id.into(), certain: self.door == Door::Agent }
    }

    /// Seals `contents` so that only this same caller can bring them back, and only for `purpose`.
    pub(crate) fn seal(&self, purpose: &[u8], contents: &[u8]) -> String {
        self.tenant.common.sealer.seal(&[purpose, self.binding().as_bytes()], contents)
    }

    pub(crate) fn unseal(&self, purpose: &[u8], token: &str) -> Option<Vec<u8>> {
        self.tenant.common.sealer.open(&[purpose, self.binding().as_bytes()], token)
    }

    pub(crate) fn binding(&self) -> String {
        let end_user = self.caller.end_user.as_deref().unwrap_or_default();
        format!("{}/{}/{end_user}", self.caller.tenant, self.holder_name())
    }

    /// The caller's name in sealed tokens, which outlive a restart. A run is not its key.
    pub(crate) fn holder_name(&self) -> String {
        match (&self.run, &self.caller.subject) {
            (Some(run), _) => run.id().to_string(),
            (_, Subject::Key(hash)) => hash.to_string(),
            (_, Subject::Person(person)) => person.id().to_string(),
            (_, Subject::Master) => "master".into(),
            _ => "open".into(),
        }
    }
}

impl Client {
    /// A legacy client that skipped the handshake, and so can be asked nothing.
    pub fn unannounced(revision: Revision) -> Client {
        Client {
            revision,
            capabilities: ClientCapabilities::NONE,
            log_level: None,
            info: None,
            session: None,
        }
    }

    pub fn revision(&self) -> Revision {
        self.revision
    }

    pub fn era(&self) -> Era {
        self.revision.era()
    }

    pub fn session(&self) -> Option<&Arc<Session>> {
        self.session.as_ref()
    }

    /// The session that `initialize` opened. A modern client on a two-way channel has one only to cancel by.
    pub(crate) fn legacy_session(&self) -> Option<&Arc<Session>> {
        self.session().filter(|_| self.era() == Era::Legacy)
    }
}

impl Door {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Door::Http => "http",
            Door::Sse => "sse",
            Door::Stdio => "stdio",
            Door::Rest => "rest",
            Door::Agent => "agent",
            Door::Console => "console",
        }
    }
}
