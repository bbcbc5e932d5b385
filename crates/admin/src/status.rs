//! The state of a tenant's servers, and restarting one of them.

use serde::Serialize;
use toolyard_gateway::{Access, ServerStatus};
use toolyard_policy::Subject;

use crate::error::require_admin;
use crate::mirror::Shelf;
use crate::{Admin, Error, ErrorKind};

#[derive(Debug, Serialize)]
pub struct Status {
    pub(crate) tenant: String,
    pub(crate) version: &'static str,
    pub servers: Vec<ServerStatus>,
    /// What is wrong beyond any one server.
    pub problems: Vec<String>,
    /// For admins.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) limits: Option<LimitsStatus>,
}

#[derive(Debug, Serialize)]
pub struct LimitsStatus {
    /// `redis`; `shares`, where each replica enforces its own; or `alone`.
    pub(crate) counted: &'static str,
    pub(crate) replicas: usize,
}

impl Admin {
    /// Never connects. A caller who is no admin sees only its own servers, and nothing that they have written.
    pub fn status(&self, access: &Access) -> Result<Status, Error> {
        let state = access.tenant().state();
        let standing = access.standing(state.policy())?;
        let sees_all = standing.role().reads_everything();
        let visible =
            state.servers_in_order().into_iter().filter(|server| sees_all || standing.sees(server.id()));
        let servers = visible.map(|server| if sees_all { server.status() } else { outline(server.status()) });

        let mut problems: Vec<String> =
            state.fault().filter(|_| sees_all).map(str::to_owned).into_iter().collect();
        if sees_all {
            problems.extend_from_slice(state.problems());
            problems.extend(access.tenant().idle_constraints().iter().map(ToString::to_string));
            if let Some(issuer) = state.issuer() {
                problems.extend(issuer.fault());
                let rival = self.gateway.rival_for(access.tenant().id(), issuer.settings());
                problems
                    .extend(rival.map(|_| "another tenant has the same `jwt` issuer and audience".into()));
            }
            let stored = self.stored();
            problems.extend(stored.shelves.get(access.tenant().id()).into_iter().flat_map(Shelf::problems));
        }
        if let Some(cause) = self.lag.load_full().filter(|_| access.caller().subject == Subject::Master) {
            let effect = match self.gateway.is_outdated() {
                true => "calls are refused, since `limits.database_outage` has run out",
                false => "calls go on under the last known keys and servers",
            };
            problems.push(format!("{effect}: {cause}"));
        }
        if access.caller().subject == Subject::Master {
            problems.extend(self.gateway.replicas().problems());
        }
        let sharing = self.gateway.sharing();
        if let (Some(Err(cause)), Subject::Master) = (&sharing.redis, &access.caller().subject) {
            problems.push(format!("each replica enforces its own share of limits: {cause}"));
        }
        let counted = match (&sharing.redis, sharing.replicas) {
            (Some(Ok(())), _) => "redis",
            (_, ..=1) => "alone",
            _ => "shares",
        };
        let limits = sees_all.then_some(LimitsStatus { counted, replicas: sharing.replicas });
        if let Some(fault) = self.sources.fault().filter(|_| access.caller().subject == Subject::Master) {
            problems.push(format!("the last reload failed, so an earlier configuration is running: {fault}"));
        }
        if let Some(journal) = self.gateway.journal().filter(|_| access.caller().subject == Subject::Master) {
            let journal = journal.status();
            problems.extend(journal.full.map(|full| full.to_string()));
            problems.extend(journal.error.map(|cause| format!("records wait in the journal: {cause}")));
            problems.extend(
                (journal.dropped > 0)
                    .then(|| format!("{} records were lost to a full journal", journal.dropped)),
            );
        }
        let (tenant, version) = (access.tenant().id().to_string(), env!("CARGO_PKG_VERSION"));
        Ok(Status { tenant, version, servers: servers.collect(), problems, limits })
    }

    /// Restarts the connections of the server with this id or name, in every replica. Its calls in flight fail.
    pub async fn reconnect(&self, access: &Access, server: &str) -> Result<ServerStatus, Error> {
        require_admin(access, "reconnect a server")?;
        let state = access.tenant().full_state();
        let found = state.server(server).ok_or_else(|| {
            Error::new(
                ErrorKind::NotFound,
                format!("There is no server `{server:.200}`. Status lists those that exist"),
            )
        })?;
        self.note(access, "server.reconnect", found.id().as_str());
        access.tenant().reconnect(found).await;
        Ok(found.status())
    }
}

fn outline(mut status: ServerStatus) -> ServerStatus {
    if status.error.is_some() {
        status.error = Some("The server is not working".to_owned());
        status.remedy = Some("ask an admin, whose status says why".to_owned());
    }
    (status.pid, status.stderr, status.warnings, status.withheld) = Default::default();
    status
}
