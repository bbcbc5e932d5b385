//! Sends a call that has been admitted. For a legacy client and a modern server, this also runs the rounds of
//! `input_required`, putting each question to the client as a request.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use toolyard_upstream::{Error, ListKind, Listener, Request};
use toolyard_wire::{ClientCapabilities, Era, Object, RpcError, code};

use super::request::Headers;
use super::{Call, CallKind, Failure, ROUND_MEMBERS, asks_for_input, authorize};
use crate::catalog::{Target, resolve_name};
use crate::mcp::{Relay, Source};
use crate::server::Lane;
use crate::stand_in::StandIn;
use crate::{Access, assertion};

const MOST_ROUNDS: u32 = 32;
/// Between rounds that ask nothing, in which the server only wants to be called again. It doubles.
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

pub(super) async fn send(
    access: &Arc<Access>,
    mut call: Call,
    target: &Target,
    lane: &Arc<Lane>,
    era: Era,
    headers: Headers,
) -> Result<Object, Failure> {
    let stand_in = StandIn::of(access, &target.server);
    let covered = stand_in.as_ref().map_or(ClientCapabilities::NONE, |stand_in| stand_in.capabilities);
    if stand_in.is_some() && call.relay.is_none() {
        // Nobody reads it: it only leads the server's questions to the stand-in.
        call.relay = Some(Relay::new(access.client.revision, ClientCapabilities::NONE, Duration::ZERO, None));
    }
    if let Some(relay) = &call.relay {
        let asker = target.server.asker(access).cloned();
        let session = access.client.legacy_session().map(Arc::downgrade).unwrap_or_default();
        relay.set_source(Source { target: target.clone(), lane: lane.clone(), asker, session, stand_in });
        relay.set_run(access.run());
    }
    if let Some(secrets) = access.run.as_ref().and_then(|run| run.secrets()) {
        lane.connection.conceal(secrets);
    }
    let hop = Hop { access, target, lane, era, covered };
    if era == Era::Modern {
        let first = hop.request(&call, call.params.clone(), &headers).await;
        return match first {
            Ok(result) if result.str("resultType").is_none_or(|kind| kind == "complete") => {
                hop.read(Ok(result), &call)
            }
            first => Box::pin(hop.go_on(call, headers, first)).await,
        };
    }
    if let Some(level) = access.client.log_level {
        Box::pin(lane.connection.want_logs(level)).await;
    }
    call.params.remove_all(&ROUND_MEMBERS);
    let params = std::mem::take(&mut call.params);
    hop.read(hop.request(&call, params, &[]).await, &call)
}

struct Hop<'a> {
    access: &'a Arc<Access>,
    target: &'a Target,
    lane: &'a Arc<Lane>,
    era: Era,
    /// What the gateway answers in the client's place.
    covered: ClientCapabilities,
}

/// Whether the gateway answers all that this round asks.
fn is_for_stand_in(call: &Call, asking: &Object) -> bool {
    let requests = asking.object("inputRequests").unwrap_or_default();
    let is_taken = |request: Object| {
        let (method, params) = (request.str("method")?, request.object("params").unwrap_or_default());
        call.relay.as_ref()?.stand_in_for(&method, &params).map(drop)
    };
    !requests.is_empty()
        && requests.iter().all(|(_, request)| request.as_object().and_then(is_taken).is_some())
}

impl Hop<'_> {
    async fn request(
        &self,
        call: &Call,
        mut params: Object,
        headers: &[(http::HeaderName, http::HeaderValue)],
    ) -> Result<Object, Error> {
        if let Some(wanted) = &self.target.server.config().assertion {
            assertion::attach(wanted, self.access, &self.target.server, call.kind, &mut params);
        }
        let sending = call.trace.as_ref().map(|parent| {
            let revision = self.lane.connection.info().map(|info| info.revision);
            Box::new(parent.send(call.kind, self.target, revision, &mut params, headers))
        });
        let client = &self.access.client;
        let mut request = Request::new(call.kind.method(), params);
        request.client = self.access.client_id();
        request.capabilities = client
            .capabilities
            .with(self.covered)
            .without(self.target.server.withheld())
            .without(ClientCapabilities::ROOTS_LIST_CHANGED);
        request.log_level = client.log_level;
        request.progress = call.progress;
        request.timeout = self.target.curation().and_then(|tool| tool.timeout);
        request.headers = sending.as_ref().map_or(headers, |sending| &sending.headers);
        request.listener = call.relay.clone().map(|relay| relay as Arc<dyn Listener>);
        let outcome = self.lane.connection.request(request).await;
        if let Some(sending) = sending {
            sending.finish(&outcome);
        }
        outcome
    }

    fn read(&self, outcome: Result<Object, Error>, call: &Call) -> Result<Object, Failure> {
        let result = outcome.map_err(|error| {
            Failure::of_upstream(error, self.lane, call.kind.method(), self.era, self.access)
        })?;
        let required = match call.kind {
            CallKind::Tool => return Ok(result),
            CallKind::Prompt => result.array("messages").map(drop).ok_or("messages"),
            CallKind::Resource => result.array("contents").map(drop).ok_or("contents"),
            _ => result.object("completion").map(drop).ok_or("completion"),
        };
        required.map(|()| result).map_err(|member| self.nonsense(&format!("its result has no `{member}`")))
    }

    fn nonsense(&self, what: &str) -> Failure {
        Failure::Rpc(RpcError::internal(format!(
            "Server `{}` broke the protocol: {what}",
            self.target.server.handle()
        )))
    }

    /// Whatever a modern server may answer other than a complete result.
    async fn go_on(
        &self,
        mut call: Call,
        mut headers: Headers,
        mut outcome: Result<Object, Error>,
    ) -> Result<Object, Failure> {
        if let Err(error) = &outcome
            && error.rpc().is_some_and(|error| error.code == code::HEADER_MISMATCH)
            && error.http_status() == Some(400)
            && let Some(current) = self.fresh_headers(&mut call).await
        {
            // The server refused the request unread, so this is no second run.
            headers = current;
            outcome = self.request(&call, call.params.clone(), &headers).await;
        }
        for round in 0..=MOST_ROUNDS {
            let asking = match outcome {
                Ok(result) if asks_for_input(&result, self.era) && !call.kind.is_completion() => result,
                Ok(result) if result.str("resultType").is_some_and(|kind| kind != "complete") => {
                    return Err(self.nonsense("its result has a `resultType` that cannot be relayed"));
                }
                outcome => return self.read(outcome, &call),
            };
            if asking.object("inputRequests").is_none() && asking.str("requestState").is_none() {
                return Err(self.nonsense("its `input_required` holds neither requests nor state"));
            }
            if self.access.client.era() == Era::Modern && !is_for_stand_in(&call, &asking) {
                return Ok(asking);
            }
            if round == MOST_ROUNDS {
                break;
            }
            self.answer(&mut call, &asking, round).await?;
            authorize(self.access, self.target)?;
            outcome = self.request(&call, call.params.clone(), &headers).await;
        }
        Err(self.nonsense(&format!("it still wants input after {MOST_ROUNDS} rounds")))
    }

    /// The tool's marks have changed since it was listed.
    async fn fresh_headers(&self, call: &mut Call) -> Option<Headers> {
        let tool = self.target.offer().filter(|_| call.kind == CallKind::Tool)?;
        self.lane.connection.refresh(ListKind::Tools).await.ok()?;
        let name = if self.access.view == crate::View::Itself { &tool.bare_name } else { &tool.spare_name };
        let target = resolve_name(self.access, ListKind::Tools, name).await.ok()?;
        call.mirrored_by_client = false;
        call.mirror(self.access, &target).ok()
    }

    /// Collects a legacy client's answers, and puts them and the server's state into the call.
    async fn answer(&self, call: &mut Call, asking: &Object, round: u32) -> Result<(), Failure> {
        let requests = asking.object("inputRequests").unwrap_or_default();
        let answers = try_join_all(requests.iter().map(|(key, request)| {
            let request = request.as_object().unwrap_or_default();
            let (method, params) =
                (request.str("method").unwrap_or_default().into_owned(), request.object("params"));
            let asked = call
                .relay
                .as_ref()
                .map(|relay| relay.ask(&method, params.unwrap_or_default(), relay.asker()));
            async move {
                let nobody = || RpcError::internal("only a client with an MCP session can be asked");
                let answer = async { asked.ok_or_else(nobody)?.await };
                answer.await.map(|answer| (key, answer)).map_err(|error| (method, error))
            }
        }))
        .await
        .map_err(|(method, error)| {
            let server = self.target.server.handle();
            let message = format!(
                "Server `{server}` needs an answer to {method:.100}, and got none: {}",
                error.message
            );
            Failure::Rpc(RpcError { code: code::INTERNAL_ERROR, message, data: error.data })
        })?;

        call.params.remove_all(&ROUND_MEMBERS);
        if answers.is_empty() {
            tokio::time::sleep(FIRST_PAUSE.saturating_mul(1 << round.min(10)).min(LONGEST_PAUSE)).await;
        } else {
            let mut responses = Object::new();
            answers.into_iter().for_each(|(key, answer): (_, Object)| responses.insert(&key, answer));
            call.params.set("inputResponses", responses);
        }
        if let Some(state) = asking.present("requestState") {
            call.params.set("requestState", state.clone());
        }
        call.relay.iter().for_each(|relay| relay.begin_round());
        Ok(())
    }
}
