//! The client sessions that this process holds for a tenant.

use std::sync::Arc;

use toolyard_gateway::mcp::Session;
use toolyard_policy::{Principal, PrincipalId, Subject};

use crate::{Result, View};

#[non_exhaustive]
pub struct SessionView {
    /// In hex, as in audit records. Unlike the session's token, it opens nothing.
    pub id: String,
    pub session: Arc<Session>,
    /// `None` for the master key, and for a key that is gone.
    pub key: Option<Arc<Principal>>,
}

impl View<'_> {
    /// The oldest first.
    pub fn sessions(&self) -> Result<Vec<SessionView>> {
        self.require_reader("list sessions")?;
        let mut sessions = self.access.tenant().sessions();
        sessions.sort_by_key(|session| session.opened());
        let show = |session: Arc<Session>| {
            let key = match session.owner() {
                Subject::Key(hash) => self.policy().principal(&PrincipalId::Key(*hash)).cloned(),
                _ => None,
            };
            SessionView { id: format!("{:032x}", session.id()), session, key }
        };
        Ok(sessions.into_iter().map(show).collect())
    }

    /// Ends the chosen sessions for good, and returns them.
    pub async fn end_sessions(
        &self,
        chosen: &(dyn Fn(&SessionView) -> bool + Sync),
    ) -> Result<Vec<SessionView>> {
        self.require_admin("end sessions")?;
        let mut sessions = self.sessions()?;
        sessions.retain(chosen);
        for shown in &sessions {
            self.access.tenant().end_session(&shown.session).await;
            self.admin.note(self.access, "session.end", &shown.id);
        }
        Ok(sessions)
    }
}
