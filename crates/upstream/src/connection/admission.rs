//! Gets a caller onto a session, or tells it why there is none.

use std::pin::pin;
use std::sync::Arc;
use std::time::Instant;

use toolyard_wire::Object;

use super::{Core, Shared};
use crate::session::{Pending, Role, Session};
use crate::supervisor::{Admission, Demand, Pass};
use crate::{Error, ErrorKind, Request, ServerInfo, State};

impl Shared {
    pub(super) async fn ready(
        self: &Arc<Self>,
        patient: bool,
    ) -> Result<(Arc<Session>, Arc<ServerInfo>), Error> {
        let mut waited = None;
        self.until(|core| {
            let admitted = core.admit(Demand::Session { patient }, &mut waited)?;
            Some(
                admitted.and_then(|(session, _)| Ok((session, core.info.clone().ok_or_else(Error::closed)?))),
            )
        })
        .await
    }

    /// The one place where a request is sent again: once, if it provably never ran or is our own listing.
    pub(super) async fn request(
        self: &Arc<Self>,
        mut request: Request<'_>,
        role: Role,
        deadline: Instant,
    ) -> Result<Object, Error> {
        let mut alarm = pin!(tokio::time::sleep_until(deadline.into()));
        let demand = if role == Role::Call { Demand::Call } else { Demand::Listing };
        let mut first_try = true;
        loop {
            let mut waited = None;
            let admitted = self.until(|core| {
                let admitted = core.admit(demand, &mut waited)?;
                Some(
                    admitted.map(|(session, pass)| Pending::enter(core, session, &request, role, Some(pass))),
                )
            });
            let pending = tokio::select! {
                biased;
                pending = admitted => pending?,
                () = &mut alarm => return Err(self.never_connected(&request)),
            };
            let error = match pending.run(&mut request, alarm.as_mut()).await {
                Ok(result) => return Ok(result),
                Err(error) => error,
            };
            let harmless = role != Role::Call && error.kind() == ErrorKind::Lost;
            if !(std::mem::take(&mut first_try) && (error.is_resendable() || harmless)) {
                return Err(error.redacted(self.redactor()));
            }
        }
    }

    fn never_connected(&self, request: &Request<'_>) -> Error {
        let timeout = request.timeout.unwrap_or(self.config.timeout);
        let message = format!("the server did not connect within the timeout of {timeout:?}");
        Error::new(ErrorKind::Timeout, message).with_remedy("see the server's log for what it is waiting for")
    }
}

impl Core {
    /// `None` means wait. `waited` remembers since when, so that a caller sits out one attempt at most.
    fn admit(
        &mut self,
        demand: Demand,
        waited: &mut Option<u64>,
    ) -> Option<Result<(Arc<Session>, Pass), Error>> {
        let now = Instant::now();
        if self.session.is_none() && waited.is_some_and(|failures| failures != self.failed_attempts) {
            return Some(Err(self.why_down(now)));
        }
        match self.supervisor.admit(now, demand) {
            Admission::Go(pass) => {
                Some(self.session.clone().map(|session| (session, pass)).ok_or_else(Error::closed))
            }
            Admission::Wait => {
                *waited = Some(self.failed_attempts);
                None
            }
            Admission::Down => Some(Err(self.why_down(now))),
            Admission::Broken { failures, retry_in } => {
                let message = format!(
                    "the server's circuit breaker is open after {failures} failures in a row; try again in {} s",
                    retry_in.as_secs() + 1
                );
                let error = Error::new(ErrorKind::Unavailable, message).with_retry_after(Some(retry_in));
                Some(Err(error.with_remedy("mend the server, then wait or reconnect it")))
            }
        }
    }

    fn why_down(&self, now: Instant) -> Error {
        let Some(error) = self.error.clone().filter(|_| self.state != State::Closed) else {
            return Error::closed();
        };
        // The caller's own request was never sent, whatever became of the handshake.
        let kind = match error.kind() {
            kind @ (ErrorKind::Unauthorized
            | ErrorKind::EraRefused
            | ErrorKind::Busy
            | ErrorKind::Timeout) => kind,
            _ => ErrorKind::Unavailable,
        };
        let message = error.to_string();
        error.recast(kind, message).resendable(false).with_retry_after(self.supervisor.retry_in(now))
    }
}
