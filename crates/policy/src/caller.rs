//! Who is asking, as a front door established it.

use std::net::IpAddr;
use std::sync::Arc;

use crate::{KeyHash, Person, Run, Scope, TenantId};

/// The user that the master key acts as in records and stored accounts, as in LiteLLM.
pub const MASTER_USER: &str = "default_user_id";

/// An authenticated request. It holds no rights: those are looked up for each call, so that a change holds at
/// once, in open sessions too.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Caller {
    pub tenant: TenantId,
    pub subject: Subject,
    /// On whose behalf the key says that it acts. This can only narrow what it reaches.
    pub end_user: Option<Arc<str>>,
    pub address: Option<IpAddr>,
    /// Whether the request came from one of the operator's internal networks.
    pub internal: bool,
    pub scope: Scope,
    /// Set where a run acts for `subject`. It reaches no more than `subject`, and manages nothing.
    pub run: Option<Arc<Run>>,
}

impl Caller {
    /// The caller counts as external, except for [`Subject::Open`], which exists on this machine only.
    pub fn new(tenant: TenantId, subject: Subject) -> Caller {
        let internal = subject == Subject::Open;
        Caller { tenant, subject, end_user: None, address: None, internal, scope: Scope::All, run: None }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Subject {
    Master,
    /// No key, under `--no-auth` or `toolyard stdio`: every tool, and no management.
    Open,
    Key(KeyHash),
    /// Signed in at the tenant's identity provider.
    Person(Arc<Person>),
}
