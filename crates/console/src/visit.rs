//! A request of somebody who is signed in: what every page starts from.

use std::ops::Deref;
use std::sync::Arc;

use askama::Template;
use http::StatusCode;
use toolyard_admin::{Admin, View};
use toolyard_gateway::Access;
use toolyard_policy::{Standing, Subject};

use crate::reply::{self, Outcome, Problem, Response};
use crate::request::Request;
use crate::routes::Nature;
use crate::session::Session;
use crate::{Console, layout};

const NOTE_COOKIE: &str = "toolyard_note";
const NOTE: &[u8] = b"console note";
const LONGEST_NOTE: usize = 1000;

/// Dereferences to its [`Request`].
pub(crate) struct Visit {
    pub(crate) console: Arc<Console>,
    pub(crate) session: Session,
    pub(crate) access: Access,
    /// For `csrf.html`, in each form.
    pub(crate) csrf: String,
    /// How many calls wait for an approval. `None` if the visitor may not know.
    pub(crate) waiting: Option<usize>,
    request: Request,
}

impl Deref for Visit {
    type Target = Request;

    fn deref(&self) -> &Request {
        &self.request
    }
}

impl Visit {
    /// `None` unless the request has a session that still holds.
    pub(crate) async fn begin(console: &Arc<Console>, request: Request) -> Result<Option<Visit>, Problem> {
        let Some(session) = Session::of(console, &request) else { return Ok(None) };
        if console.admin.is_signed_out(&session.id).await? {
            return Ok(None);
        }
        let Ok(access) = session.admit(console, &request) else { return Ok(None) };
        let csrf = session.form_token(console, access.tenant().id());
        let waiting = console.admin.pending_approvals(&access).await.ok().map(|waiting| waiting.len());
        Ok(Some(Visit { console: console.clone(), session, access, csrf, waiting, request }))
    }

    pub(crate) fn check(&self, is_form: bool, nature: Nature) -> Result<(), Problem> {
        let tenant = self.access.tenant();
        if is_form && !self.session.accepts(&self.console, tenant.id(), self.form.text("csrf")) {
            let why = "This form is from another sign-in or tenant, so nothing was done. Open its page again";
            return Err(Problem::new(StatusCode::FORBIDDEN, why));
        }
        // A page draws on many routes of the API, and would take such a key past those that it has.
        if nature != Nature::Personal && self.is_route_limited() {
            let why = "This key is limited to some routes, such as calling tools. To manage the gateway, sign out and use another";
            return Err(Problem::new(StatusCode::FORBIDDEN, why));
        }
        if nature == Nature::Change {
            self.access.standing(tenant.state().policy())?.route("POST", "/ui")?;
        }
        Ok(())
    }

    pub(crate) fn admin(&self) -> &Admin {
        &self.console.admin
    }

    pub(crate) async fn view(&self) -> Result<View<'_>, Problem> {
        Ok(self.admin().view(&self.access).await?)
    }

    /// Asks the visitor's standing something, to choose what to offer. What is allowed, the operations decide.
    pub(crate) fn stands(&self, test: impl FnOnce(Standing<'_>) -> bool) -> bool {
        self.access.standing(self.access.tenant().state().policy()).is_ok_and(test)
    }

    pub(crate) fn is_admin(&self) -> bool {
        self.stands(|standing| standing.is_admin())
    }

    /// An admin, or a read-only one.
    pub(crate) fn reads_everything(&self) -> bool {
        self.stands(|standing| standing.role().reads_everything())
    }

    pub(crate) fn is_route_limited(&self) -> bool {
        !self.stands(|standing| standing.key().is_none_or(|key| !key.is_route_limited()))
    }

    pub(crate) fn is_master(&self) -> bool {
        self.access.caller().subject == Subject::Master
    }

    /// `body` in the layout, with the menu's entry `section` marked.
    pub(crate) fn page(&self, section: &str, title: &str, body: &impl Template) -> Outcome {
        self.page_with(StatusCode::OK, section, title, body)
    }

    pub(crate) fn page_with(
        &self,
        status: StatusCode,
        section: &str,
        title: &str,
        body: &impl Template,
    ) -> Outcome {
        let sealed = self.cookies(NOTE_COOKIE).next().filter(|_| !self.is_refresh());
        let note =
            sealed.and_then(|sealed| self.console.sealer.open(&[NOTE, self.session.id.as_bytes()], sealed));
        let note = String::from_utf8(note.unwrap_or_default()).unwrap_or_default();
        let mut response = reply::html(status, layout::around(self, section, title, &note, &body.render()?)?);
        if sealed.is_some() {
            reply::set_cookie(&mut response, self, NOTE_COOKIE, "", 0);
        }
        Ok(response)
    }

    /// After a form: goes to the page `to`, which shows `note` once.
    pub(crate) fn done(&self, to: &str, note: &str) -> Response {
        let note = &note.as_bytes()[..note.floor_char_boundary(LONGEST_NOTE)];
        let sealed = self.console.sealer.seal(&[NOTE, self.session.id.as_bytes()], note);
        let mut response = reply::redirect(to);
        reply::set_cookie(&mut response, self, NOTE_COOKIE, &sealed, 60);
        response
    }
}
