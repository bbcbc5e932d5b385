//! Reading the audit log, in our shape and in LiteLLM's.

mod query;
mod records;
mod spend_logs;

use http::{Method, StatusCode};
use toolyard_policy::Denial;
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

struct Fault {
    status: StatusCode,
    message: String,
}

impl<'a> Reader<'a> {
    /// Who may read what: an admin or a viewer, all of the tenant's records; any other key, its own.
    ///
    /// On return, every call that this process has answered is in the database.
    async fn open(request: &'a Incoming, mut filter: Filter) -> Result<Reader<'a>, Fault> {
        let (access, gateway) = (&request.access, request.app.gateway());
        let is_admin = {
            let state = access.tenant().state();
            let standing = access.standing(state.policy())?;
            let is_admin = standing.role().reads_everything();
            if !is_admin {
                let own = standing.key().and_then(|key| key.id.key()).ok_or(Denial::KeyRequired)?;
                filter.key_hash = Some(own.to_string());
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
