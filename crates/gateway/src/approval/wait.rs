//! One call's wait, from the question to the record of its answer.

use std::future::pending as forever;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use toolyard_config::AuditArguments;
use toolyard_store::{Kind, Record, Status};
use toolyard_upstream::Listener;
use toolyard_wire::{ClientCapabilities, Json, Object};

use super::desk::Answer;
use super::{Choice, Pending, Person, Unapproved, webhook};
use crate::call::{Call, Failure, authorize};
use crate::catalog::Target;
use crate::mcp::Relay;
use crate::{Access, Door, Server, canonical};

/// Often enough for clients that start their timeout afresh on progress.
const PROGRESS_EVERY: Duration = Duration::from_secs(5);

/// Whether a call of the tool `target` needs an approval.
pub(crate) fn is_needed(target: &Target) -> bool {
    is_needed_on(&target.server, target)
}

/// The same under the settings of `server`, which may be a later edition of the target's.
pub(crate) fn is_needed_on(server: &Server, target: &Target) -> bool {
    let config = server.config();
    (config.untrusted && !target.offer().is_some_and(|tool| tool.read_only))
        || config.rules.requires_approval(target.own_name())
}

/// Returns once `call` is approved. It holds the call meanwhile, so nothing else can be sent in its place.
pub(crate) async fn obtain(
    access: &Access,
    call: &Call,
    target: &Target,
    started: Timestamp,
) -> Result<(), Failure> {
    let tenant = &access.tenant;
    let settings = tenant.state().approvals().clone();
    let pending = Arc::new(describe(access, call, target, started, settings.timeout));
    if tenant.state().is_allowed(&pending.allowance_id()) || tenant.desk.remembers(&pending) {
        return Ok(());
    }
    // Whoever holds a run's token is the very agent that is being checked.
    let may_ask = settings.ask_caller
        && access.run.is_none()
        && access.client.capabilities.contains(ClientCapabilities::ELICITATION_FORM);
    // That process has no API to answer on.
    if access.door == Door::Stdio && !may_ask {
        return Err(Failure::Unapproved(Unapproved::NobodyToAsk));
    }

    let mut ticket = tenant.desk.put(&pending, settings.max_pending).map_err(Failure::Unapproved)?;
    let relay = call.relay.as_deref();
    let meanwhile = async {
        tokio::join!(
            report_progress(relay.filter(|_| call.progress), &pending),
            ask_caller(access, relay.filter(|_| may_ask), &pending),
            webhook::announce(settings.webhook.as_ref(), tenant.id(), &pending),
        );
        forever::<Option<Answer>>().await
    };
    let answer = tokio::select! {
        biased;
        failure = loss_of_grounds(access, target) => return Err(failure),
        answer = &mut ticket.answer => answer.ok(),
        () = tenant.draining.cancelled() => return Err(Failure::Unapproved(Unapproved::Stopping)),
        () = tokio::time::sleep(settings.timeout) => None,
        never = meanwhile => never,
    };
    let answer = answer.or_else(|| ticket.withdraw("timeout"));
    let answer = answer.ok_or(Failure::Unapproved(Unapproved::Unanswered(settings.timeout)))?;
    record(access, &pending, target, &answer);
    if answer.choice == Choice::Deny {
        return Err(Failure::Unapproved(Unapproved::Denied));
    }
    relay.iter().for_each(|relay| relay.begin_round());
    check_grounds(access, target)
}

fn describe(access: &Access, call: &Call, target: &Target, started: Timestamp, timeout: Duration) -> Pending {
    let arguments = call.params.present("arguments");
    let session = || access.client.session().map(|session| format!("{:032x}", session.id()));
    Pending {
        id: format!("{:016x}{}", toolyard_auth::random_id() as u64, access.tenant.common.replicas.id()),
        caller: Person::of(access),
        end_user: access.caller.end_user.clone(),
        server_id: target.server.id().clone(),
        server: target.server.handle.clone(),
        tool: target.own_name().to_owned(),
        renamed_to: target.server.config().rules.renamed.get(target.own_name()).cloned(),
        arguments: arguments.cloned().unwrap_or(Json::EMPTY_OBJECT),
        digest: hex::encode(canonical::digest(arguments)),
        run: access.run.clone(),
        session: access.run().map(|run| run.id().to_string()).or_else(session),
        created: started,
        expires: Timestamp::now().checked_add(timeout).unwrap_or(Timestamp::MAX),
    }
}

/// Whether the caller may still make the call, and it would still go where the approver was told.
fn check_grounds(access: &Access, target: &Target) -> Result<(), Failure> {
    authorize(access, target)?;
    match access.tenant.state().server_by_id(target.server.id()) {
        Some(now) if Arc::ptr_eq(now, &target.server) || now.shares_pool_with(&target.server) => Ok(()),
        _ => Err(Failure::Unapproved(Unapproved::ServerChanged)),
    }
}

/// Spares approvers the calls that could not run anyway.
async fn loss_of_grounds(access: &Access, target: &Target) -> Failure {
    let mut changes = access.tenant.changes();
    loop {
        if let Err(failure) = check_grounds(access, target) {
            return failure;
        }
        let _ = changes.changed().await;
    }
}

async fn report_progress(relay: Option<&Relay>, pending: &Pending) {
    let Some(relay) = relay else { return };
    let message = format!("Waiting for the approval {}", pending.id);
    for count in 0..u64::MAX {
        relay.progress(Object::new().with("progress", count).with("message", message.as_str()));
        tokio::time::sleep(PROGRESS_EVERY).await;
    }
}

/// The question goes the way of a legacy server's. So a modern client's call is parked, and only a retry with
/// its sealed state can bring the answer. A client that fails to answer leaves the call to the approvers.
async fn ask_caller(access: &Access, relay: Option<&Relay>, pending: &Pending) {
    let Some(relay) = relay else { return };
    // Some clients accept a form without fields unseen.
    let field = json!({"type": "boolean", "title": "Approve this call", "default": false});
    let schema = json!({"type": "object", "properties": {"approve": field}, "required": ["approve"]});
    let form = Object::new().with("message", pending.prompt(pending.arguments.text()));
    let asked = relay.ask("elicitation/create", form.with("requestedSchema", Json::from(schema)), None);
    let Ok(result) = asked.await else { return };
    let is_ticked =
        result.object("content").is_some_and(|content| content.get("approve") == Some(&Json::TRUE));
    let is_approved = is_ticked && result.str("action").as_deref() == Some("accept");
    let choice = if is_approved { Choice::Once } else { Choice::Deny };
    access.tenant.desk.settle(&pending.id, Answer { choice, by: Person::of(access), via: "elicitation" });
}

/// A record of the approver's own. It enters the journal ahead of the call's.
fn record(access: &Access, pending: &Pending, target: &Target, Answer { choice, by, via }: &Answer) {
    let common = &access.tenant.common;
    let Some(journal) = &common.journal else { return };
    let mut call = pending.outline().with("via", *via);
    call.remove("choices");
    // Short arguments can be guessed from their digest.
    if common.settings().audit.arguments != AuditArguments::Full {
        call.remove("arguments_sha256");
    }
    let (operation, call) = (format!("approval.{}", choice.name()), call.to_json());
    let address = by.address.map(|address| address.to_string());
    let mut record = Record::new(access.tenant.id().as_str(), Kind::Management);
    record.key_hash = Some(&by.key);
    record.key_alias = by.key_alias.as_deref();
    record.user = by.user.as_deref();
    record.team = by.team.as_deref();
    record.address = address.as_deref();
    record.server_id = Some(pending.server_id.as_str());
    record.server_name = Some(target.server.name());
    record.run = access.run().map(|run| &**run.id());
    record.tool = Some(&operation);
    record.name = Some(&pending.id);
    record.arguments = Some(&call);
    journal.note(&record, Status::Success, None);
}
