//! Looks into a call's arguments, for the grants' constraints, the operator's `curate` and the tool's own schema.
//!
//! The tool's schema only spares a model a wasted call, so where it cannot be checked the arguments pass. A
//! constraint keeps somebody out, so where that cannot be checked they are refused.

use std::sync::Arc;

use serde_json::Value;
use tokio::sync::Semaphore;
use toolyard_policy::{Constraint, Denial, PrincipalId};
use toolyard_wire::{Json, Kind, Object};

use super::{Call, CallKind, Failure, with_permit};
use crate::catalog::{Offer, Target};
use crate::{Access, View};

const LARGEST_VALIDATED: usize = 1 << 20;
/// A pattern takes time in proportion to its own size times the text's, and a run's maker chooses both.
const LARGEST_CONSTRAINED: usize = 64 << 10;

/// One tenant's checks. They come before its limits, so they take turns rather than a thread each.
pub(crate) struct Checks(Arc<Semaphore>);

impl Checks {
    pub(crate) fn new() -> Checks {
        Checks(Arc::new(Semaphore::new(2)))
    }
}

/// All that is to be checked of one call.
pub(super) struct Scrutiny {
    target: Target,
    arguments: Json,
    constraints: Vec<(Option<PrincipalId>, Constraint)>,
    /// Set if the tool's schema is checked: where the caller can read that.
    schema_is_at: Option<&'static str>,
}

impl Scrutiny {
    /// `None` if nothing is, as for most calls.
    pub(super) fn of(
        access: &Access,
        call: &Call,
        target: &Target,
    ) -> Result<Option<Box<Scrutiny>>, Failure> {
        if call.kind != CallKind::Tool {
            return Ok(None);
        }
        let constraints: Vec<_> = with_permit(access, target, |_, permit| {
            let all = permit.constraints(target.own_name());
            Ok(all.map(|(whose, constraint)| (whose.cloned(), constraint.clone())).collect())
        })?;
        let schema_is_at = match access.view {
            View::Proxy => Some(" with get_tool_schema"),
            _ => target.server.config().curation.validate_arguments.then_some(""),
        };
        let reserves = target.curation().is_some_and(|tool| tool.reserved_arguments().next().is_some());
        Ok((reserves || schema_is_at.is_some() || !constraints.is_empty()).then(|| {
            let arguments = call.params.present("arguments").cloned().unwrap_or(Json::EMPTY_OBJECT);
            Box::new(Scrutiny { target: target.clone(), arguments, constraints, schema_is_at })
        }))
    }

    /// [`Scrutiny::judge`], off the threads that serve requests.
    pub(super) async fn in_turn(self: Box<Self>, access: &Access) -> Result<(), Failure> {
        let turn = access.tenant.checks.0.clone().acquire_owned().await;
        let judging = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            self.judge()
        });
        judging.await.unwrap_or_else(|_| Err(Failure::Misfit("The arguments could not be checked".into())))
    }

    pub(super) fn judge(&self) -> Result<(), Failure> {
        // Anything else is refused when the call is admitted.
        let Some(arguments) = self.arguments.as_object() else { return Ok(()) };
        let curated = self.target.curation();
        for name in curated.into_iter().flat_map(|tool| tool.reserved_arguments()) {
            if arguments.iter().any(|(given, _)| given == name || is_lookalike(&given, name)) {
                return Err(Failure::Argument(Denial::ReservedArgument { name: name.to_owned() }));
            }
        }
        // A fixed value is the operator's choice. Checking it would let a run's constraints spell out a secret.
        let is_fixed = |name: &str| curated.is_some_and(|tool| tool.fixed_arguments.contains_key(name));
        for (whose, constraint) in self.constraints.iter().filter(|(_, it)| !is_fixed(it.argument())) {
            self.meets(constraint, &arguments).map_err(|why| {
                Failure::Argument(Denial::Constraint { of: whose.clone(), why: why.into() })
            })?;
        }
        match self.schema_is_at.and_then(|at| Some((at, self.misfits().filter(|faults| !faults.is_empty())?)))
        {
            Some((at, faults)) => Err(Failure::Misfit(format!(
                "Invalid arguments: {}. Read the tool's inputSchema{at}",
                faults.join("; ")
            ))),
            None => Ok(()),
        }
    }

    fn meets(&self, constraint: &Constraint, arguments: &Object) -> Result<(), String> {
        let name = constraint.argument();
        let mut given = arguments.iter().filter(|(given, _)| given == name || is_lookalike(given, name));
        let value = match (given.next(), given.next()) {
            (Some(_), _) if constraint.forbids() => return Err(format!("`{name:.128}` must be left out")),
            (Some((spelt, value)), None) if spelt == name => value,
            (Some(_), _) => return Err(format!("`{name:.128}` must be given once, spelt so")),
            (None, _) if constraint.forbids() || (constraint.is_for_any_tool() && !self.takes(name)) => {
                return Ok(());
            }
            // The server's default could be anything.
            (None, _) => return Err(format!("`{name:.128}` must be given")),
        };
        let readable = Some(value)
            .filter(|value| value.as_bytes().len() <= LARGEST_CONSTRAINED && is_unambiguous(value));
        match readable.and_then(|value| constraint.schema().faults(&value.decode::<Value>().ok()?, name)) {
            Some(faults) if faults.is_empty() => Ok(()),
            Some(faults) => Err(faults.join("; ")),
            None => Err(format!(
                "`{name:.128}` cannot be checked: it is over 64 KiB, too intricate, or repeats a key"
            )),
        }
    }

    /// Whether the tool has such an argument, erring towards yes.
    fn takes(&self, name: &str) -> bool {
        let is_hidden =
            self.target.curation().is_some_and(|tool| tool.reserved_arguments().any(|it| it == name));
        let Some(schema) = self.target.offer().map(Offer::input_schema) else { return true };
        let is_composed =
            ["$ref", "allOf", "anyOf", "oneOf", "if"].iter().any(|it| schema.member(it).is_some());
        is_hidden
            || schema.member("properties").is_some_and(|properties| properties.member(name).is_some())
            || (is_composed && schema.text().contains(Json::from(name).text()))
    }

    /// `None` where there is no telling.
    fn misfits(&self) -> Option<Vec<String>> {
        let tool = self.target.offer().filter(|_| self.arguments.as_bytes().len() <= LARGEST_VALIDATED)?;
        tool.compiled_schema().ok()?.faults(&self.arguments.decode().ok()?, "arguments")
    }
}

/// Whether `given` is not `name`, and a server could take it for that: Go's JSON reader ignores case.
pub(super) fn is_lookalike(given: &str, name: &str) -> bool {
    match given.is_ascii() && name.is_ascii() {
        true => given != name && given.eq_ignore_ascii_case(name),
        false => given != name && folded(given).eq(folded(name)),
    }
}

pub(crate) fn folded(text: &str) -> impl Iterator<Item = char> {
    text.chars().flat_map(char::to_uppercase).flat_map(char::to_lowercase)
}

/// Readers differ on which of two like keys counts.
fn is_unambiguous(value: &Json) -> bool {
    match value.kind() {
        Kind::Object => {
            let (members, mut seen) =
                (value.as_object().unwrap_or_default(), std::collections::HashSet::new());
            members
                .iter()
                .all(|(key, member)| seen.insert(folded(&key).collect::<String>()) && is_unambiguous(member))
        }
        Kind::Array => value.as_array().unwrap_or_default().iter().all(is_unambiguous),
        _ => true,
    }
}
