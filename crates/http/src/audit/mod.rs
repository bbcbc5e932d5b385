//! Reading the audit log, in our shape and in LiteLLM's.

mod query;
mod records;
mod spend_logs;

use http::{Method, StatusCode};
use toolyard_policy::{Denial, Principal, Standing};
use toolyard_store::{ErrorKind, Filter, Page, Paging, Store};

use crate::incoming::Incoming;
use crate::reply::Rejection;
use crate::router::Table;

pub(crate) fn register(table: &mut Table) {
    table.add(Method::GET, "/v1/audit", async |request| {
        records::list(&request).await.map_err(Fault::into_ours)
    });
    table.add(Method::GET, "/spend/logs", async |request| {
        spend_logs::all(&request).await.map_err(Fault::into_litellms)
    });
    table.add(Method::GET, "/spend/logs/v2", async |request| {
        spend_logs::paged(&request).await.map_err(Fault::into_litellms)
    });
}

/// The records that one caller may read and has asked for.
struct Reader<'a> {
    store: &'a Store,
    tenant: &'a str,
    filter: Filter,
    is_admin: bool,
}

/// Whose records count as its own to a key that is no admin's.
#[derive(Clone, Copy, PartialEq)]
enum Own {
    Key,
    User,
}

struct Fault {
    status: StatusCode,
    message: String,
}

impl<'a> Reader<'a> {
    /// Who may read what: an admin or a viewer, all of the tenant's records; any other key, its own.
    ///
    /// On return, every call that this process has answered is in the database.
    async fn open(request: &'a Incoming, mut filter: Filter, own: Own) -> Result<Reader<'a>, Fault> {
        let (access, gateway) = (&request.access, request.app.gateway());
        let is_admin = {
            let state = access.tenant().state();
            let standing = access.standing(state.policy())?;
            let is_admin = standing.role().reads_everything();
            if !is_admin {
                let key = standing.key().ok_or(Denial::KeyRequired)?;
                let acts_for_user = own == Own::User && access.caller().run.is_none();
                if !(acts_for_user && confine_to_user(&mut filter, &standing, key)) {
                    filter.key_hash = Some(key.id.to_string());
                }
            }
            is_admin
        };
        if let Some(journal) = gateway.journal() {
            journal.shipped().await?;
        }
        Ok(Reader { store: gateway.store(), tenant: access.tenant().id().as_str(), filter, is_admin })
    }

    async fn page(&self, paging: Paging, limit: usize) -> Result<Page, Fault> {
        let mut page = self.store.records(self.tenant, &self.filter, paging, limit).await?;
        // A refused call names a server too, and where that is and what it costs are not for everyone.
        for record in page.records.iter_mut().filter(|_| !self.is_admin) {
            (record.origin, record.cost_info) = (None, None);
        }
        Ok(page)
    }

    async fn count(&self) -> Result<u64, Fault> {
        Ok(self.store.count_records(self.tenant, &self.filter).await?)
    }
}

/// Narrows `filter` to the key's user, within the key's team. False, with nothing changed, if the key has no
/// user or a weaker role than its user, or if the filter asks for another user or team.
fn confine_to_user(filter: &mut Filter, standing: &Standing<'_>, key: &Principal) -> bool {
    let (Some(user), team) = (key.user.as_deref(), key.team.as_deref()) else { return false };
    let fits = standing.principals().all(|principal| standing.includes_role_of(principal))
        && filter.user.as_deref().is_none_or(|asked| asked == user)
        && filter.team.as_deref().zip(team).is_none_or(|(asked, team)| asked == team);
    if fits {
        filter.user = Some(user.to_owned());
        filter.team = filter.team.take().or_else(|| team.map(str::to_owned));
    }
    fits
}

impl Fault {
    fn invalid(message: String) -> Fault {
        Fault { status: StatusCode::BAD_REQUEST, message }
    }

    fn into_ours(self) -> Rejection {
        Rejection::sentence(self.status, self.message)
    }

    fn into_litellms(self) -> Rejection {
        let kind = match self.status {
            StatusCode::BAD_REQUEST => "bad_request_error",
            StatusCode::UNAUTHORIZED => "auth_error",
            _ => "internal_server_error",
        };
        Rejection::typed(self.status, kind, self.message)
    }
}

impl From<Denial> for Fault {
    fn from(denial: Denial) -> Fault {
        Fault { status: StatusCode::UNAUTHORIZED, message: format!("{denial}. {}", denial.remedy()) }
    }
}

/// The cause may name the database's host, which is the operator's business alone.
impl From<toolyard_store::Error> for Fault {
    fn from(cause: toolyard_store::Error) -> Fault {
        tracing::warn!("the audit log cannot be read: {cause}");
        let (status, message) = match cause.kind() {
            ErrorKind::Unavailable => {
                (StatusCode::SERVICE_UNAVAILABLE, "The database is unavailable. Try again")
            }
            _ => (
                StatusCode::INTERNAL_SERVER_ERROR,
                "The audit log cannot be read. The gateway's log says why",
            ),
        };
        Fault { status, message: message.to_owned() }
    }
}
