//! What would become of a call, told step by step. It asks what the path of a call asks, but counts nothing,
//! records nothing and touches no server.

use std::sync::Arc;

use serde::Serialize;
use toolyard_config::WhenFull;
use toolyard_policy::Denial;
use toolyard_upstream::{Breaker, State};
use toolyard_wire::Json;

use super::arguments::Scrutiny;
use super::{Call, CallError, Failure, Limit, Meters, authorize, check_arguments, with_permit};
use crate::catalog::{Target, resolve_known};
use crate::search::Finder;
use crate::{Access, Trouble, approval};

const LARGEST_JUDGED: usize = 4 << 10;

#[derive(Debug, Serialize)]
pub struct Explanation {
    /// Whether the gateway would send the call, if need be after an approval.
    pub allowed: bool,
    /// False where only the server could settle it.
    pub certain: bool,
    /// For programs: `allowed`, `approval_required`, or the kind of refusal.
    pub code: &'static str,
    pub reason: String,
    pub remedy: Option<String>,
    pub server: Option<String>,
    /// The server's own name for the tool.
    pub tool: Option<String>,
    /// In the order of a call, up to the first that fails.
    pub steps: Vec<Step>,
}

#[derive(Debug, Serialize)]
pub struct Step {
    pub step: &'static str,
    pub outcome: Verdict,
    pub detail: String,
    pub remedy: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Pass,
    Fail,
    /// The call would wait for a person.
    Wait,
    Unknown,
}

/// A step has failed, and is the last.
struct Stop;

/// Explains a call of `tool` on `/mcp`. Unless `candid`, what the grant hides looks as if it did not exist.
pub fn explain(access: &Arc<Access>, tool: &str, arguments: Option<&Json>, candid: bool) -> Explanation {
    let mut told = Explanation {
        allowed: true,
        certain: true,
        code: "allowed",
        reason: "The call would be sent".to_owned(),
        remedy: None,
        server: None,
        tool: None,
        steps: Vec::new(),
    };
    let _ = told.walk(access, tool, arguments, candid);
    if !candid && told.code == "server" {
        // As in status, the cause is for admins: it may quote the server's settings and its output.
        told.steps.pop();
        told.fail("server", "server", "The server is not working", "Ask an admin, whose status says why");
    }
    told
}

impl Verdict {
    pub fn name(self) -> &'static str {
        match self {
            Verdict::Pass => "pass",
            Verdict::Fail => "fail",
            Verdict::Wait => "wait",
            Verdict::Unknown => "unknown",
        }
    }
}

impl Explanation {
    fn walk(
        &mut self,
        access: &Arc<Access>,
        name: &str,
        arguments: Option<&Json>,
        candid: bool,
    ) -> Result<(), Stop> {
        self.caller(access)?;
        if Finder::called(access, &Call::tool(name, None)).is_some() {
            self.reason = "The gateway itself would answer".to_owned();
            self.pass("name", "It is one of the gateway's own search tools");
            return Ok(());
        }
        let target = self.name(access, name, candid)?;
        authorize(access, &target).map_err(|failure| self.refuse("grant", &target, failure))?;
        self.pass("grant", "The key's grant and the server's filters allow the tool");

        let own_name = target.own_name();
        with_permit(access, &target, |_, permit| check_arguments(permit, own_name, arguments))
            .map_err(|failure| self.refuse("arguments", &target, failure))?;
        let scrutiny = Scrutiny::of(access, &Call::tool(name, arguments.cloned()), &target).ok().flatten();
        // This runs on a thread that serves requests.
        let arguments = arguments.filter(|it| scrutiny.is_none() || it.as_bytes().len() <= LARGEST_JUDGED);
        if let Some(scrutiny) = scrutiny.as_ref().filter(|_| arguments.is_some()) {
            scrutiny.judge().map_err(|failure| self.refuse("arguments", &target, failure))?;
        }
        let is_ruled = with_permit(access, &target, |_, permit| {
            Ok(scrutiny.is_some() || permit.restricts_arguments(own_name))
        });
        match (arguments, is_ruled) {
            (Some(_), _) => self.pass("arguments", "No rule refuses these arguments"),
            (None, Ok(true)) => self.doubt(
                "arguments",
                "Rules limit its arguments; give some, up to 4 KiB, to have them checked",
            ),
            (None, _) => self.pass("arguments", "No rule limits its arguments"),
        }

        let is_certain = with_permit(access, &target, |standing, permit| {
            Meters::peek(access, standing, permit.rules()).map_err(Failure::Limit)
        })
        .map_err(|failure| self.refuse("limits", &target, failure))?;
        match is_certain {
            true => self.pass("limits", "No rate, budget or cap on calls in flight is used up"),
            false => {
                self.doubt("limits", "No limit is used up on this replica, but calls to the others count too")
            }
        }

        self.approval(access, &target);
        self.connection(access, &target)?;
        self.journal(access, &target)
    }

    fn caller(&mut self, access: &Access) -> Result<(), Stop> {
        let state = access.tenant.state();
        let standing = access.standing(state.policy()).map_err(|denial| self.deny("key", "key", &denial))?;
        if state.is_suspended() {
            return Err(self.fail(
                "key",
                "suspended",
                "This tenant is suspended",
                "Ask the operator to resume it",
            ));
        }
        let behind: Vec<_> = standing.principals().map(|it| it.id.described().to_string()).collect();
        if behind.is_empty() {
            self.pass("key", "The master key reaches every tool");
        } else {
            self.pass("key", format!("In good standing: {}", behind.join(", ")));
        }
        standing.route("POST", "/mcp").map_err(|denial| self.deny("route", "route", &denial))?;
        self.pass("route", "The key may use `/mcp`");
        Ok(())
    }

    fn name(&mut self, access: &Arc<Access>, name: &str, candid: bool) -> Result<Target, Stop> {
        let error = match resolve_known(access, name) {
            Ok(target) => {
                let (server, tool) = (target.server.handle(), target.own_name());
                (self.server, self.tool) = (Some(server.to_owned()), Some(tool.to_owned()));
                match target.offer() {
                    Some(_) => self.pass("name", format!("It is the tool `{tool}` of server `{server}`")),
                    None => self.doubt("name", format!("Server `{server}` has not listed its tools yet")),
                }
                return Ok(target);
            }
            // Only a key that is granted the tool gets this far.
            Err(error) if matches!(error.failure(), Failure::Hidden(Denial::Withheld { .. })) => error,
            Err(error) if !candid && matches!(error.failure(), Failure::Hidden(_)) => Failure::Unknown.into(),
            Err(error) => error,
        };
        self.server = error.server().map(|server| server.handle().to_owned());
        self.tool = error.own_name().map(str::to_owned);
        let state = access.tenant.state();
        let disabled = state
            .servers()
            .filter(|server| candid && !server.config().enabled)
            .find(|server| !server.namer.prefix().is_empty() && name.starts_with(server.namer.prefix()));
        Err(match (error.failure(), disabled) {
            (Failure::Unknown, Some(server)) => {
                self.server = Some(server.handle().to_owned());
                let detail = format!("Server `{}` is disabled", server.handle());
                self.fail("server", "server", detail, "Set its `enabled` to true")
            }
            (Failure::Hidden(Denial::Withheld { .. }), _) => self.tell("pin", &error),
            (Failure::Hidden(_), _) => self.tell("grant", &error),
            (Failure::Server(Trouble::Credential(_) | Trouble::Account(_)), _) => {
                self.tell("credential", &error)
            }
            (Failure::Server(_), _) => self.tell("server", &error),
            _ => self.tell("name", &error),
        })
    }

    fn approval(&mut self, access: &Access, target: &Target) {
        if !approval::is_needed(target) {
            return self.pass("approval", "It needs no approval");
        }
        if approval::is_always_allowed(access, target) {
            return self.pass("approval", "An approver has allowed it for this key until that is revoked");
        }
        let rule = if target.server.config().rules.requires_approval(target.own_name()) {
            "the server's `require_approval` names the tool"
        } else {
            "the server is untrusted, and the tool is not marked read-only"
        };
        self.code = "approval_required";
        self.reason = format!("The call would wait for an approval: {rule}");
        self.remedy = Some("Have an approver answer it, with `toolyard approval`".to_owned());
        let (detail, remedy) = (self.reason.clone(), self.remedy.clone());
        self.steps.push(Step { step: "approval", outcome: Verdict::Wait, detail, remedy });
    }

    fn connection(&mut self, access: &Access, target: &Target) -> Result<(), Stop> {
        let lane = target.server.likely_lane(access).map_err(|trouble| {
            let step = if matches!(trouble, Trouble::Credential(_) | Trouble::Account(_)) {
                "credential"
            } else {
                "server"
            };
            self.refuse(step, target, Failure::Server(trouble))
        })?;
        self.pass("credential", "No credential is missing");
        let Some(status) = lane.map(|lane| lane.connection.status()) else {
            self.doubt("server", "The call would open a connection of its own");
            return Ok(());
        };
        let server = target.server.handle();
        match (status.state, status.error) {
            _ if status.breaker == Breaker::Open => {
                let detail =
                    format!("Server `{server}` has failed so often that its circuit breaker is open");
                return Err(self.fail(
                    "server",
                    "server",
                    detail,
                    "Mend the server, then wait or reconnect it",
                ));
            }
            (State::Connected, _) => self.pass("server", "It is connected"),
            (state, Some(error)) if state != State::Idle => {
                // A call may bring the next attempt forward.
                self.certain = false;
                let told = error.to_string();
                let (cause, remedy) = match (error.remedy(), told.rsplit_once("; ")) {
                    (None, Some(parts)) => parts,
                    (remedy, _) => (&*told, remedy.unwrap_or("See the server's status and its log")),
                };
                let detail = format!("Server `{server}` is down ({}): {cause}", state.name());
                return Err(self.fail("server", "server", detail, remedy));
            }
            (state, _) => {
                self.doubt("server", format!("It is {}; the call would wait for it to start", state.name()))
            }
        }
        Ok(())
    }

    fn journal(&mut self, access: &Access, target: &Target) -> Result<(), Stop> {
        let common = &access.tenant.common;
        if common.outage.is_too_long() {
            return Err(self.refuse("record", target, Failure::Outdated));
        }
        let full = common.journal.as_ref().and_then(|journal| journal.status().full);
        match full {
            Some(full) if common.settings().audit.when_full != WhenFull::Continue => {
                return Err(self.refuse("record", target, Failure::Unrecorded(full.to_string())));
            }
            Some(full) => self.pass("record", format!("It would go unrecorded: {full}")),
            None => self.pass("record", "The audit log can take its record"),
        }
        Ok(())
    }

    fn pass(&mut self, step: &'static str, detail: impl Into<String>) {
        self.steps.push(Step { step, outcome: Verdict::Pass, detail: detail.into(), remedy: None });
    }

    fn doubt(&mut self, step: &'static str, detail: impl Into<String>) {
        self.certain = false;
        self.steps.push(Step { step, outcome: Verdict::Unknown, detail: detail.into(), remedy: None });
    }

    fn refuse(&mut self, step: &'static str, target: &Target, failure: Failure) -> Stop {
        self.tell(step, &CallError::at(target, failure))
    }

    fn deny(&mut self, step: &'static str, code: &'static str, denial: &Denial) -> Stop {
        self.fail(step, code, denial.to_string(), denial.remedy())
    }

    fn tell(&mut self, step: &'static str, error: &CallError) -> Stop {
        let (code, remedy) = match error.failure() {
            Failure::Caller(denial) => return self.deny(step, "key", denial),
            Failure::Hidden(denial @ Denial::Withheld { .. }) => return self.deny(step, "withheld", denial),
            Failure::Hidden(denial) => return self.deny(step, "not_granted", denial),
            Failure::Argument(denial) => return self.deny(step, "arguments", denial),
            Failure::Unknown => {
                let detail = "No server that this key may use has listed a tool of that name";
                return self.fail(step, "unknown_tool", detail, "`toolyard tools` lists the names");
            }
            Failure::Misfit(_) => ("arguments", "Correct the arguments"),
            Failure::Ambiguous(_) => ("ambiguous", "Use one of those names"),
            Failure::Limit(exceeded) if matches!(exceeded.limit, Limit::Budget(_)) => {
                ("budget", "Raise the budget, or wait for its next period")
            }
            Failure::Limit(_) => ("limit", "Wait, or raise that limit"),
            Failure::Server(Trouble::Account(_)) => ("credential", "Have the key's owner connect an account"),
            Failure::Server(Trouble::Credential(_)) => ("credential", "Supply that credential"),
            Failure::Server(_) => ("server", "Correct the server's settings; `toolyard check` explains them"),
            Failure::Unrecorded(_) => ("unrecorded", "`toolyard status` says what holds the records up"),
            Failure::Outdated => {
                ("outdated", "Bring the database back; `toolyard status` says why it is away")
            }
            _ => ("refused", "Remove that cause"),
        };
        self.fail(step, code, error.to_string(), remedy)
    }

    fn fail(
        &mut self,
        step: &'static str,
        code: &'static str,
        detail: impl Into<String>,
        remedy: &str,
    ) -> Stop {
        (self.allowed, self.code, self.reason) = (false, code, detail.into());
        self.remedy = Some(remedy.to_owned());
        let (detail, remedy) = (self.reason.clone(), self.remedy.clone());
        self.steps.push(Step { step, outcome: Verdict::Fail, detail, remedy });
        Stop
    }
}
