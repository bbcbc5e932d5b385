//! A tenant's client sessions, in every replica.

use std::sync::Arc;

use jiff::Timestamp;
use toolyard_gateway::mcp::SessionOutline;
use toolyard_policy::{Principal, PrincipalId};

use crate::{Result, View};

pub struct SessionView {
    /// In hex, as in audit records. Unlike the session's token, it opens nothing.
    pub id: String,
    /// `None` for the master key, and for a key that is gone.
    pub key: Option<Arc<Principal>>,
    pub is_master: bool,
    /// The `clientInfo` of its `initialize`, or null.
    pub client_info: serde_json::Value,
    pub opened: Timestamp,
}

impl View<'_> {
    /// The oldest first.
    pub async fn sessions(&self) -> Result<Vec<SessionView>> {
        self.require_reader("list sessions")?;
        let sessions = self.access.tenant().all_sessions().await;
        let show = |SessionOutline { id, key, person, is_master, client_info, opened, .. }| {
            let key = key.and_then(|hash| self.policy().principal(&PrincipalId::Key(hash)).cloned());
            SessionView { id, key: key.or(person.map(Arc::new)), is_master, client_info, opened }
        };
        Ok(sessions.into_iter().map(show).collect())
    }

    /// Ends the chosen sessions for good, and returns them.
    pub async fn end_sessions(
        &self,
        chosen: &(dyn Fn(&SessionView) -> bool + Sync),
    ) -> Result<Vec<SessionView>> {
        self.require_admin("end sessions")?;
        let mut sessions = self.sessions().await?;
        sessions.retain(chosen);
        for shown in &sessions {
            self.access.tenant().end_session_by_id(&shown.id).await;
            self.admin.note(self.access, "session.end", &shown.id);
        }
        Ok(sessions)
    }
}
