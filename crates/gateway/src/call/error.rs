//! Why a call gave no result. Each front door has its own wire form for these.

use std::fmt;
use std::sync::Arc;

use toolyard_policy::Denial;
use toolyard_wire::{Era, Json, RpcError, adapt, code};

use super::Exceeded;
use crate::catalog::Target;
use crate::server::Lane;
use crate::{Access, Server, Trouble, Unapproved};

/// Its text gives cause and remedy, and holds no secret. For [`Failure::Hidden`] it tells more than an MCP client
/// is to learn.
pub struct CallError(Box<Inner>);

struct Inner {
    failure: Failure,
    /// The server and its own name for the thing, as far as they were found.
    target: Option<(Arc<Server>, String)>,
    in_search: bool,
}

#[derive(Clone, Debug)]
pub enum Failure {
    /// The key is no longer good.
    Caller(Denial),
    Unknown,
    Hidden(Denial),
    /// A name without a prefix that several servers have; these are its full forms.
    Ambiguous(Vec<String>),
    Argument(Denial),
    Invalid(RpcError),
    /// The arguments do not fit a tool that the gateway itself reads them for.
    Misfit(String),
    Limit(Exceeded),
    Unapproved(Unapproved),
    /// The audit log cannot take its record.
    Unrecorded(String),
    /// The database has been away for longer than `limits.database_outage`.
    Outdated,
    Server(Trouble),
    /// The server's own error.
    Rpc(RpcError),
    /// A legacy server's demand that the user visit a page, which a modern client needs in another form.
    VisitFirst(RpcError),
}

impl CallError {
    pub(crate) fn at(target: &Target, failure: Failure) -> CallError {
        CallError(Box::new(Inner {
            failure,
            target: Some((target.server.clone(), target.own_name().to_owned())),
            in_search: false,
        }))
    }

    pub(crate) fn in_search(mut self) -> CallError {
        self.0.in_search = true;
        self
    }

    /// Whether it is about the tool that a search tool's arguments name, which could not be found.
    pub fn is_in_search(&self) -> bool {
        self.0.in_search
    }

    pub fn failure(&self) -> &Failure {
        &self.0.failure
    }

    pub fn server(&self) -> Option<&Arc<Server>> {
        self.0.target.as_ref().map(|(server, _)| server)
    }

    pub(super) fn own_name(&self) -> Option<&str> {
        self.0.target.as_ref().map(|(_, name)| name.as_str())
    }
}

impl From<Failure> for CallError {
    fn from(failure: Failure) -> CallError {
        CallError(Box::new(Inner { failure, target: None, in_search: false }))
    }
}

impl Failure {
    pub(crate) fn of_upstream(
        error: toolyard_upstream::Error,
        lane: &Lane,
        method: &str,
        era: Era,
        access: &Access,
    ) -> Failure {
        let Some(mut own) = error.rpc().cloned() else { return Failure::Server(error.into()) };
        if let Some(clean) = lane.scrub(&Json::from(own.message.as_str())) {
            own.message = clean.as_str().unwrap_or_default().into_owned();
        }
        if own.code == code::URL_ELICITATION_REQUIRED {
            if let Some(session) = access.client.legacy_session() {
                let visits = own.data.as_ref().and_then(|data| data.member("elicitations")?.as_array());
                visits.iter().flatten().for_each(|visit| lane.note_visit(visit, Arc::downgrade(session)));
            }
            // Its links carry tokens that are meant for the user.
            return if access.client.era() == Era::Modern {
                Failure::VisitFirst(own)
            } else {
                Failure::Rpc(own)
            };
        }
        own.data = own.data.map(|data| lane.scrub(&data).unwrap_or(data));
        Failure::Rpc(adapt::error(method, own, era, access.client.era()))
    }

    /// Whether the gateway refused the call, rather than tried it and failed.
    pub(super) fn is_refusal(&self) -> bool {
        !matches!(self, Failure::Server(_) | Failure::Rpc(_) | Failure::VisitFirst(_))
    }
}

impl fmt::Display for CallError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let server = self.server().map_or("", |server| server.handle());
        match self.failure() {
            Failure::Caller(denial) | Failure::Hidden(denial) | Failure::Argument(denial) => {
                write!(f, "{denial}. {}", denial.remedy())
            }
            Failure::Unknown => f.write_str("No server that this key may use has that name. List them again"),
            Failure::Ambiguous(names) => {
                write!(f, "Several servers have that name. Call one of: {}", names.join(", "))
            }
            Failure::Invalid(error) | Failure::Rpc(error) | Failure::VisitFirst(error) => {
                f.write_str(&error.message)
            }
            Failure::Misfit(why) => f.write_str(why),
            Failure::Limit(exceeded) => exceeded.fmt(f),
            Failure::Unapproved(why) => write!(f, "The tool did not run: {why}"),
            Failure::Unrecorded(why) => {
                write!(f, "The call was not sent, since it cannot be recorded: {why}")
            }
            Failure::Outdated => f.write_str(
                "The call was not sent: the gateway has been without its database for too long to know which keys \
                 still hold (`limits.database_outage`). Try again later",
            ),
            Failure::Server(trouble) => write!(f, "Server `{server}`: {trouble}"),
        }
    }
}

impl fmt::Debug for CallError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for CallError {}
