//! The one path of a call: resolve the name, decide, count, await approval, connect, record, send.
//!
//! Every front door comes through [`call`]. A plain call makes no database query, takes no lock beyond its
//! tenant's and server's own, and builds no tree of the payload.

mod arguments;
mod cap;
mod error;
mod explain;
mod in_run;
mod limits;
mod record;
mod reply;
mod request;
mod send;
mod utility;

use std::sync::Arc;

use futures_util::future::Either;
use toolyard_policy::{Permit, ServerId, Standing};
use toolyard_upstream::ListKind;
use toolyard_wire::{Era, Json, Kind, Object, RpcError};

pub(crate) use arguments::{Checks, folded};
pub use error::{CallError, Failure};
pub use explain::{Explanation, Step, Verdict, explain};
pub use in_run::ToolSpan;
pub(crate) use limits::Meters;
pub use limits::{Exceeded, Limit, SharedLimits, Sharing};
pub use record::MASTER_KEY_NAME;
pub(crate) use record::note_listing;
pub use reply::Reply;
pub use request::{Call, CallKind};

use self::arguments::Scrutiny;
use self::limits::{Charge, Demand, Slot};
use self::record::Entry;
use crate::catalog::{Target, resolve_name, resolve_template, resolve_uri};
use crate::search::{self, Finder};
use crate::telemetry::Observation;
use crate::{Access, Run, Server, Trouble, View, approval};

/// What a later round of a modern call adds to its `params`.
pub(crate) const ROUND_MEMBERS: [&str; 2] = ["inputResponses", "requestState"];

/// A call that has been counted and recorded, and has not ended.
pub(crate) struct Underway {
    record: Option<toolyard_store::OpenRecord>,
    charge: Charge,
}

/// What a later round of a modern call brings from the earlier one.
pub(crate) struct Continuation {
    /// The server whose state it carries. No other may get that.
    pub(crate) server: ServerId,
    pub(crate) underway: Option<Underway>,
}

pub fn call(access: &Arc<Access>, call: Call) -> impl Future<Output = Result<Reply, CallError>> + Send {
    match &access.run {
        None => Either::Left(carry_out(access, call)),
        Some(run) => Either::Right(Box::pin(in_run::call(access, run, call))),
    }
}

async fn carry_out(access: &Arc<Access>, mut call: Call) -> Result<Reply, CallError> {
    // Before the name is resolved, which can wait for a listing.
    let decided_on = access.tenant.version();
    let mut observation = Observation::begin(access, &mut call);
    let found = match Finder::called(access, &call) {
        Some(finder) => match Box::pin(finder.run(access, &mut call)).await {
            Ok(search::Step::Answered(reply)) => {
                Entry::new(access, &mut call).note_search();
                observation.finish(Ok(&reply));
                return Ok(*reply);
            }
            Ok(search::Step::Send(target)) => Some(Ok(target)),
            Err(error) => Some(Err(error)),
        },
        None => (access.view == View::Proxy).then(|| Err(Failure::Unknown.into())),
    };
    let mut underway = call.continuation.as_mut().and_then(|earlier| earlier.underway.take());
    let entry = Entry::new(access, &mut call);
    let mut outcome = run(access, call, found, decided_on, &entry, &mut underway, &mut observation).await;
    observation.finish(outcome.as_ref());
    match (&mut outcome, underway) {
        (Ok(reply), underway) if reply.needs_input() => reply.underway = underway,
        (outcome, Some(underway)) => entry.finish(underway, outcome),
        (Err(error), None) => entry.note_refusal(error),
        (Ok(_), None) => {}
    }
    outcome
}

async fn run(
    access: &Arc<Access>,
    mut call: Call,
    found: Option<Result<Target, CallError>>,
    decided_on: u64,
    entry: &Entry<'_>,
    underway: &mut Option<Underway>,
    observation: &mut Observation<'_>,
) -> Result<Reply, CallError> {
    let target = match call.kind {
        _ if let Some(found) = found => found?,
        CallKind::Tool => resolve_name(access, ListKind::Tools, &call.name).await?,
        CallKind::Prompt | CallKind::PromptCompletion => {
            resolve_name(access, ListKind::Prompts, &call.name).await?
        }
        CallKind::Resource => Box::pin(resolve_uri(access, &call.name)).await?,
        CallKind::TemplateCompletion => Box::pin(resolve_template(access, &call.name)).await?,
    };
    observation.aim(&target, &call.name);
    let fail = |failure| CallError::at(&target, failure);
    let mut headers = call.prepare(access, &target).map_err(fail)?;
    if let Some(scrutiny) = Scrutiny::of(access, &call, &target).map_err(fail)? {
        Box::pin(scrutiny.in_turn(access)).await.map_err(fail)?;
    }
    let demands = admit(access, &call, &target, underway.is_none()).map_err(fail)?;
    let of_run = access.run.as_deref().filter(|_| underway.is_none() && call.kind == CallKind::Tool);
    let mut slot = Slot::new(&access.tenant);
    let charge = count(&mut slot, demands, of_run).await.map_err(|over| fail(Failure::Limit(over)))?;
    // A later round goes on under the first one's approval. Its state is bound to the arguments, and brings
    // `underway` only once.
    if call.kind == CallKind::Tool && underway.is_none() && approval::is_needed(&target) {
        Box::pin(await_approval(access, &call, &target, entry)).await.map_err(fail)?;
    }
    let (lane, info) =
        target.server.connect(access).await.map_err(|trouble| fail(Failure::Server(trouble)))?;
    if call.kind == CallKind::Tool && (target.server.is_pinned() || access.tenant.version() != decided_on) {
        Box::pin(target.confirm_pin(access, &lane)).await.map_err(fail)?;
    }
    // Connecting can take long, and a change must hold at once.
    if access.tenant.version() != decided_on {
        Box::pin(decide_again(access, &call, &target)).await.map_err(fail)?;
    }
    if call.fix_arguments(&target) {
        headers = call.mirror(access, &target).map_err(fail)?;
    }
    if underway.is_none() {
        let record =
            entry.begin(&target).await.map_err(|full| fail(Failure::Unrecorded(full.to_string())))?;
        *underway = Some(Underway { record, charge });
    }
    if let (Some(session), Some(relay)) = (access.client.legacy_session(), &call.relay) {
        session.warn_of_lost_state(access, &target.server, relay);
    }
    let (kind, asked_for) = (call.kind, std::mem::take(&mut call.name));
    let era = info.revision.era();
    let mut result = match target.offer().and_then(|tool| tool.utility) {
        None => send::send(access, call, &target, &lane, era, headers).await,
        Some(utility) => Box::pin(utility::send(utility, access, call, &target, &lane, era)).await,
    };
    if let Err(Failure::Server(trouble)) = &mut result {
        *trouble = target.server.or_ask(access, trouble.clone());
    }
    if let Some(run) = &access.run {
        in_run::scrub(run, &mut result);
    }
    Ok(Reply::new(access, kind, &asked_for, &target, &lane, era, result.map_err(fail)?))
}

async fn await_approval(
    access: &Access,
    call: &Call,
    target: &Target,
    entry: &Entry<'_>,
) -> Result<(), Failure> {
    approval::obtain(access, call, target, entry.started).await?;
    authorize_call(access, call, target)
}

/// For a call that waited while the tenant was edited.
async fn decide_again(access: &Access, call: &Call, target: &Target) -> Result<(), Failure> {
    authorize_call(access, call, target)?;
    let now = access.tenant.state().server_by_id(target.server.id()).cloned();
    if now.as_ref().is_some_and(|now| !now.config().enabled) {
        return Err(Failure::Server(Trouble::Disabled));
    }
    let has_changed = |now: Arc<Server>| {
        now.config().curation.tools.get(target.own_name()) != target.curation()
            || (approval::is_needed_on(&now, target) && !approval::is_needed(target))
    };
    if call.kind == CallKind::Tool && now.is_some_and(has_changed) {
        return Err(Failure::Misfit("The tool's settings changed while the call waited. Call again".into()));
    }
    match Scrutiny::of(access, call, target)? {
        Some(scrutiny) => scrutiny.in_turn(access).await,
        None => Ok(()),
    }
}

/// Whether the caller may use `target` at this moment.
pub(crate) fn authorize(access: &Access, target: &Target) -> Result<(), Failure> {
    with_permit(access, target, |_, _| Ok(()))
}

/// As [`authorize`], and with these arguments.
fn authorize_call(access: &Access, call: &Call, target: &Target) -> Result<(), Failure> {
    let arguments = call.params.present("arguments").filter(|_| call.kind == CallKind::Tool);
    with_permit(access, target, |_, permit| check_arguments(permit, target.own_name(), arguments))
}

fn with_permit<T>(
    access: &Access,
    target: &Target,
    then: impl FnOnce(&Standing<'_>, &Permit<'_>) -> Result<T, Failure>,
) -> Result<T, Failure> {
    let state = access.tenant.state();
    let standing = access.standing(state.policy()).map_err(Failure::Caller)?;
    let permit = standing.server(target.server.id()).map_err(Failure::Hidden)?;
    target.decide(access, &permit).map_err(Failure::Hidden)?;
    if state.is_suspended() {
        return Err(Failure::Invalid(RpcError::new(crate::mcp::code::DENIED, "This tenant is suspended")));
    }
    then(&standing.acting_on(target.server.id(), target.own_name()), &permit)
}

/// Decides, and gives what to count, so that a denied call costs no quota. A later round is not counted again.
fn admit(access: &Access, call: &Call, target: &Target, is_new: bool) -> Result<Vec<Demand>, Failure> {
    with_permit(access, target, |standing, permit| {
        if call.continuation.as_ref().is_some_and(|earlier| earlier.server != *target.server.id()) {
            return Err(invalid("The name now leads to another server; call anew without the requestState"));
        }
        let arguments = call.params.present("arguments");
        if let Some(kind) = arguments.map(Json::kind).filter(|kind| *kind != Kind::Object) {
            return Err(invalid(format!("`arguments` must be an object, not {kind}")));
        }
        let mut price = 0.0;
        if call.kind == CallKind::Tool {
            check_arguments(permit, target.own_name(), arguments)?;
            if let Some(utility) = target.offer().and_then(|tool| tool.utility) {
                utility::check(utility, call)?;
            }
            price = permit.rules().price(target.own_name());
        }
        if is_new && access.tenant.common.outage.is_too_long() {
            return Err(Failure::Outdated);
        }
        Ok(Demand::of_call(access.tenant.state().quotas(), standing, permit.rules(), is_new.then_some(price)))
    })
}

async fn count(slot: &mut Slot, demands: Vec<Demand>, run: Option<&Run>) -> Result<Charge, Exceeded> {
    run.map_or(Ok(()), Run::count_call)?;
    if demands.is_empty() {
        return Ok(Charge::default());
    }
    Box::pin(slot.meet(demands)).await.inspect_err(|_| run.into_iter().for_each(Run::uncount_call))
}

fn check_arguments(permit: &Permit<'_>, tool: &str, arguments: Option<&Json>) -> Result<(), Failure> {
    let Some(arguments) = arguments else { return Ok(()) };
    if !permit.restricts_arguments(tool) {
        return Ok(());
    }
    let arguments = arguments.as_object().unwrap_or_default();
    let names: Vec<_> = arguments.iter().map(|(name, _)| name).collect();
    permit.arguments(tool, names.iter().map(|name| &**name)).map_err(Failure::Argument)
}

fn invalid(message: impl Into<String>) -> Failure {
    Failure::Invalid(RpcError::invalid_params(message))
}

fn asks_for_input(result: &Object, era: Era) -> bool {
    era == Era::Modern && result.str("resultType").as_deref() == Some("input_required")
}
