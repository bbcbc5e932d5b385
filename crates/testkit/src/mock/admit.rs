//! The checks that a request passes before a mock serves it.

use serde_json::{Value, json};
use toolyard_wire::{Era, Revision};

use super::{Call, List, Received, Server, Transport};
use crate::message::meta;
use crate::{routing, shape};

/// An error, and the HTTP status that goes with it.
pub(super) struct Refusal {
    pub(super) status: u16,
    pub(super) error: Value,
}

fn refusal(status: u16, code: i64, message: &str) -> Refusal {
    Refusal { status, error: json!({"code": code, "message": message}) }
}

impl Server {
    /// A refusal that only a faulty client can earn. Probing for an era is no fault.
    pub(super) fn violation(&self, received: &Received, code: i64, rule: &str) -> Refusal {
        self.violations.lock().push(format!("{rule}: {} {:?}", received.verb, received.message));
        refusal(400, code, rule)
    }

    pub(super) fn admit(&self, call: &Call) -> Result<(), Refusal> {
        shape::params(call).map_err(|rule| self.violation(call, -32602, &rule))?;
        match call.era() {
            Era::Legacy => self.admit_legacy(call)?,
            Era::Modern => self.admit_modern(call)?,
        }
        if call.peer != 0 {
            call.session().state().era = Some(call.era());
        }
        Ok(())
    }

    fn admit_legacy(&self, call: &Call) -> Result<(), Refusal> {
        let options = self.options();
        let mut state = call.session().state();
        if options.legacy.is_none() || state.era == Some(Era::Modern) {
            return Err(unsupported(&call.params()["protocolVersion"]));
        }
        let demand =
            |holds, rule| shape::demand(holds, rule).map_err(|rule| self.violation(call, -32600, &rule));
        let modern_keys = [meta::CAPABILITIES, meta::CLIENT_INFO, meta::LOG_LEVEL];
        demand(
            modern_keys.iter().all(|key| call.meta(key).is_null()),
            "a legacy request has no modern keys",
        )?;
        if call.peer == 0 {
            return demand(!options.sessions || call.method() == "initialize", "a request names its session");
        }
        demand(state.used_ids.insert(call.id().to_string()), "an id is used once in a session")?;
        match (call.method(), state.revision) {
            ("initialize", revision) => demand(revision.is_none(), "a session is initialized once"),
            ("ping", None) => Ok(()),
            (_, None) => demand(false, "initialize comes first"),
            (method, Some(revision)) => {
                demand(state.initialized || method == "ping", "notifications/initialized precedes requests")?;
                let optional = call.transport != Transport::Http || revision < Revision::V2025_06_18;
                let header = call.header("mcp-protocol-version");
                let agrees = header.map_or(optional, |header| header == revision.as_str());
                demand(agrees, "MCP-Protocol-Version names the negotiated revision")
            }
        }
    }

    fn admit_modern(&self, call: &Call) -> Result<(), Refusal> {
        if !self.options().modern || call.session().state().era == Some(Era::Legacy) {
            return Err(match call.transport {
                Transport::Http => refusal(400, -32600, "Bad Request: Unsupported protocol version"),
                _ => refusal(200, -32601, "Method not found"),
            });
        }
        if call.transport == Transport::Http {
            for (name, value) in routing::standard(call) {
                if call.header(&name).and_then(routing::decode) != Some(value) {
                    return Err(self.violation(call, -32020, &format!("{name} repeats the body")));
                }
            }
            self.check_mirrored_arguments(call)?;
        }
        if call.meta(meta::VERSION) != Revision::NEWEST.as_str() {
            return Err(unsupported(call.meta(meta::VERSION)));
        }
        if !call.meta(meta::CAPABILITIES).is_object() {
            return Err(self.violation(call, -32602, "a modern request declares its capabilities"));
        }
        Ok(())
    }

    /// No violation: the client may hold an older schema.
    fn check_mirrored_arguments(&self, call: &Call) -> Result<(), Refusal> {
        let script = self.script.lock();
        let name = call.params()["name"].as_str().filter(|_| call.method() == "tools/call");
        let Some(tool) = name.and_then(|name| script.find(List::Tools, name)) else { return Ok(()) };
        for (name, value) in routing::mirrored(&tool.definition["inputSchema"], call.arguments()) {
            if call.header(&name).and_then(routing::decode) != value {
                return Err(refusal(400, -32020, &format!("{name} does not match its argument")));
            }
        }
        Ok(())
    }
}

fn unsupported(requested: &Value) -> Refusal {
    let mut refusal = refusal(400, -32022, "Unsupported protocol version");
    refusal.error["data"] = json!({"supported": [Revision::NEWEST.as_str()], "requested": requested});
    refusal
}
