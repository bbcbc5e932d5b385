//! A sign-in, as the browser holds it: sealed, so that any process on the database can read it and nobody else.

use std::time::Duration;

use http::StatusCode;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use toolyard_gateway::{Access, Door, Gateway, Turned};
use toolyard_policy::{Denial, KeyHash, PersonRecord, TenantId};
use toolyard_wire::Json;

use crate::Console;
use crate::reply::{self, Problem, Response};
use crate::request::Request;

const COOKIE: &str = "toolyard_session";
const SESSION: &[u8] = b"console session";
const FORM: &[u8] = b"console form";
const LIFETIME: Duration = Duration::from_hours(12);

/// It holds no rights. They are looked up for each request, so revoking a key ends its sessions.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Session {
    pub(crate) id: String,
    pub(crate) holder: Holder,
    /// The tenant that the master key has turned to.
    pub(crate) tenant: Option<TenantId>,
    pub(crate) expires: Timestamp,
}

/// Who has signed in.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Holder {
    /// The master key too, so that replacing it ends its sessions.
    Key(KeyHash),
    Person {
        tenant: TenantId,
        record: PersonRecord,
    },
}

impl Holder {
    fn admit(&self, gateway: &Gateway, tenant: Option<&str>) -> Result<Access, Turned> {
        match self {
            Holder::Key(hash) => gateway.admit_hash(*hash, tenant, Door::Console),
            Holder::Person { tenant, record } => gateway.admit_person(tenant, record, Door::Console),
        }
    }
}

impl Session {
    pub(crate) fn new(holder: Holder) -> Session {
        let expires = Timestamp::now().checked_add(LIFETIME).unwrap_or(Timestamp::MAX);
        Session { id: format!("{:032x}", toolyard_auth::random_id()), holder, tenant: None, expires }
    }

    /// It may have been signed out since.
    pub(crate) fn of(console: &Console, request: &Request) -> Option<Session> {
        let opened = request.cookies(COOKIE).filter_map(|cookie| console.sealer.open(&[SESSION], cookie));
        let mut sessions = opened.filter_map(|text| serde_json::from_slice::<Session>(&text).ok());
        sessions.find(|session| session.expires > Timestamp::now())
    }

    /// The holder as a caller, if it may use the console at this moment.
    pub(crate) fn admit(&self, console: &Console, request: &Request) -> Result<Access, Problem> {
        let (gateway, refuse) =
            (console.admin.gateway(), |why: String| Problem::new(StatusCode::FORBIDDEN, why));
        let admitted = match self.holder.admit(gateway, self.tenant.as_ref().map(TenantId::as_str)) {
            Err(Turned::UnknownTenant) => self.holder.admit(gateway, None),
            other => other,
        };
        let mut access = admitted.map_err(|turned| match turned {
            Turned::UnknownKey => {
                refuse("That key is not known here. Check it, or ask an admin for one".into())
            }
            other => refuse(other.to_string()),
        })?;
        access.set_address(request.address, request.internal);
        access.standing(access.tenant().state().policy())?;
        if access.caller().run.is_some() {
            return Err(Denial::RunToken.into());
        }
        Ok(access)
    }

    pub(crate) fn keep(&self, console: &Console, request: &Request, response: &mut Response) {
        let seconds = Timestamp::now().duration_until(self.expires).as_secs().max(0) as u64;
        let sealed = console.sealer.seal(&[SESSION], Json::of(self).as_bytes());
        reply::set_cookie(response, request, COOKIE, &sealed, seconds);
    }

    pub(crate) fn forget(request: &Request, response: &mut Response) {
        reply::set_cookie(response, request, COOKIE, "", 0);
    }

    /// What each form carries. It is bound to the tenant, so a page from before a switch changes nothing.
    pub(crate) fn form_token(&self, console: &Console, tenant: &TenantId) -> String {
        console.sealer.seal(&[FORM, self.id.as_bytes(), tenant.as_str().as_bytes()], &[])
    }

    pub(crate) fn accepts(&self, console: &Console, tenant: &TenantId, token: &str) -> bool {
        console.sealer.open(&[FORM, self.id.as_bytes(), tenant.as_str().as_bytes()], token).is_some()
    }
}
