//! A call's spans, as OpenTelemetry's conventions for MCP name them, and the W3C trace context between them.

use std::time::{Instant, SystemTime};

use http::{HeaderName, HeaderValue};
use toolyard_upstream::ErrorKind;
use toolyard_wire::{Json, Object, Revision, meta};

use super::otlp::{Finished, SpanKind};
use super::{Outcome, REQUEST_ID, Tracer};
use crate::catalog::Target;
use crate::{Access, Call, CallError, CallKind, Door, Failure};

const TRACEPARENT: &str = "traceparent";
const TRACESTATE: &str = "tracestate";
/// What the W3C asks everybody to pass on.
const LONGEST_STATE: usize = 512;
const LONGEST_VALUE: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Context {
    pub(super) trace: u128,
    pub(super) span: u64,
    pub(super) sampled: bool,
}

/// Is exported when it is dropped.
pub(crate) struct Span {
    tracer: Tracer,
    began: Instant,
    data: Finished,
}

/// The span under which a call's requests to its server go.
pub(crate) struct Parent {
    tracer: Tracer,
    context: Context,
    state: Option<String>,
}

/// One request to a server.
pub(crate) struct Sending {
    span: Span,
    pub(crate) headers: Vec<(HeaderName, HeaderValue)>,
}

impl Context {
    fn parse(text: &str) -> Option<Context> {
        let mut parts = text.trim().split('-');
        let mut number = |digits| {
            let is_hex = |part: &&str| part.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
            u128::from_str_radix(parts.next().filter(|part| part.len() == digits).filter(is_hex)?, 16).ok()
        };
        let (version, trace, span, flags) = (number(2)?, number(32)?, number(16)? as u64, number(2)?);
        let is_sound = version != 0xff && trace != 0 && span != 0 && (version > 0 || parts.next().is_none());
        is_sound.then_some(Context { trace, span, sampled: flags & 1 == 1 })
    }

    fn text(self) -> String {
        format!("00-{:032x}-{:016x}-{:02x}", self.trace, self.span, u8::from(self.sampled))
    }
}

impl Span {
    /// The parent is in the message's `_meta`, or else in the request's header. With both, the header's is linked.
    pub(super) fn serving(tracer: &Tracer, access: &Access, call: &Call) -> Span {
        let meta = call.params.object("_meta").unwrap_or_default();
        let header = |name| access.headers.get(name).and_then(|value| value.to_str().ok());
        let of_request = header(TRACEPARENT).and_then(Context::parse);
        let (parent, state) = match meta.str(TRACEPARENT).and_then(|text| Context::parse(&text)) {
            Some(parent) => (Some(parent), meta.str(TRACESTATE).map(String::from)),
            None => (of_request, of_request.and(header(TRACESTATE)).map(String::from)),
        };
        let trace = parent.map_or_else(|| toolyard_auth::random_id().max(1), |parent| parent.trace);
        let sampled = tracer.samples(trace, parent.map(|parent| parent.sampled));
        let mut span = Span::new(tracer, SpanKind::Server, call.kind, trace, sampled);
        span.data.parent = parent.map(|parent| parent.span);
        span.data.state = state.filter(|state| state.len() <= LONGEST_STATE);
        span.data.link = of_request.filter(|_| of_request != parent);

        span.set("mcp.protocol.version", access.client.revision.as_str());
        span.set("toolyard.tenant", access.tenant.id().as_str());
        span.set("toolyard.door", access.door.name());
        if access.door != Door::Agent {
            span.set("network.transport", if access.door == Door::Stdio { "pipe" } else { "tcp" });
        }
        for (key, value) in [
            ("mcp.session.id", access.client.session().map(|session| format!("{:032x}", session.id()))),
            ("client.address", access.caller.address.map(|address| address.to_string())),
            ("toolyard.run", access.run().map(|run| run.id().to_string())),
            ("toolyard.request_id", header(REQUEST_ID).map(String::from)),
        ] {
            value.iter().for_each(|value| span.set(key, value));
        }
        span
    }

    fn new(tracer: &Tracer, kind: SpanKind, call: CallKind, trace: u128, sampled: bool) -> Span {
        let context = Context { trace, span: (toolyard_auth::random_id() as u64).max(1), sampled };
        let start = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
        let data = Finished {
            context,
            parent: None,
            link: None,
            state: None,
            kind,
            name: call.method().to_owned(),
            start,
            end: start,
            attributes: Vec::new(),
            error: Some((Outcome::Cancelled.name().to_owned(), String::new())),
        };
        let mut span = Span { tracer: tracer.clone(), began: Instant::now(), data };
        span.set("mcp.method.name", call.method());
        if call == CallKind::Tool {
            span.set("gen_ai.operation.name", "execute_tool");
        }
        span
    }

    pub(super) fn as_parent(&self) -> Parent {
        Parent { tracer: self.tracer.clone(), context: self.data.context, state: self.data.state.clone() }
    }

    pub(super) fn trace_id(&self) -> String {
        format!("{:032x}", self.data.context.trace)
    }

    pub(super) fn set(&mut self, key: &'static str, value: &str) {
        if self.data.context.sampled {
            self.data.attributes.push((key, value[..value.floor_char_boundary(LONGEST_VALUE)].to_owned()));
        }
    }

    /// A URI stays out of the span's name, of which there should be few.
    pub(super) fn name_after(&mut self, kind: CallKind, name: &str) {
        match kind {
            CallKind::Tool => self.set("gen_ai.tool.name", name),
            CallKind::Prompt | CallKind::PromptCompletion => self.set("gen_ai.prompt.name", name),
            _ => return self.set("mcp.resource.uri", name),
        }
        self.data.name = format!("{} {name:.256}", kind.method());
    }

    pub(super) fn end_serving(&mut self, outcome: Outcome, error: Option<&CallError>) {
        self.data.error = None;
        match error.map(|error| (error, error.failure())) {
            Some((_, Failure::Rpc(own) | Failure::VisitFirst(own))) => self.fail_with_code(own.code),
            Some((error, _)) => {
                self.data.error = Some((outcome.name().to_owned(), format!("{:.1024}", described(error))))
            }
            None if outcome == Outcome::ToolError => self.fail(outcome.name()),
            None => {}
        }
    }

    fn fail(&mut self, kind: &str) {
        self.data.error = Some((kind.to_owned(), String::new()));
    }

    fn fail_with_code(&mut self, code: impl ToString) {
        self.set("rpc.response.status_code", &code.to_string());
        self.fail(&code.to_string());
    }
}

/// An error's own text only where it is known to quote neither a server nor the arguments.
fn described(error: &CallError) -> String {
    match error.failure() {
        Failure::Caller(_)
        | Failure::Unknown
        | Failure::Hidden(_)
        | Failure::Ambiguous(_)
        | Failure::Limit(_)
        | Failure::Unrecorded(_)
        | Failure::Outdated => error.to_string(),
        Failure::Server(trouble) => match trouble.http_status() {
            Some(status) => format!("The server answered HTTP {status}"),
            None => format!("The server gave no answer ({})", trouble.outcome()),
        },
        Failure::Unapproved(_) => "The call was not approved".to_owned(),
        _ => "The arguments were refused".to_owned(),
    }
}

impl Drop for Span {
    fn drop(&mut self) {
        if self.data.context.sampled {
            self.data.end = self.data.start + self.began.elapsed().as_nanos() as u64;
            if let Some((kind, _)) = self.data.error.clone() {
                self.set("error.type", &kind);
            }
            let attributes = std::mem::take(&mut self.data.attributes);
            self.tracer.export(Finished { attributes, ..self.data.clone() });
        }
    }
}

impl Parent {
    /// Starts the span of one request, and writes its context into that request's `_meta` and headers.
    pub(crate) fn send(
        &self,
        kind: CallKind,
        target: &Target,
        revision: Option<Revision>,
        params: &mut Object,
        headers: &[(HeaderName, HeaderValue)],
    ) -> Sending {
        let Context { trace, span: parent, sampled } = self.context;
        let mut span = Span::new(&self.tracer, SpanKind::Client, kind, trace, sampled);
        (span.data.parent, span.data.state) = (Some(parent), self.state.clone());
        span.name_after(kind, target.own_name());
        span.set("toolyard.server", target.server.name());
        span.set(
            "network.transport",
            if target.server.config().transport == "stdio" { "pipe" } else { "tcp" },
        );
        revision.iter().for_each(|revision| span.set("mcp.protocol.version", revision.as_str()));
        let origin = target.server.origin.as_deref().and_then(|origin| url::Url::parse(origin).ok());
        origin.iter().filter_map(url::Url::host_str).for_each(|host| span.set("server.address", host));

        let mut headers = headers.to_vec();
        meta::edit(params, |meta| {
            meta.retain(|key, _| key != TRACEPARENT && key != TRACESTATE);
            for (name, value) in
                [(TRACEPARENT, Some(span.data.context.text())), (TRACESTATE, self.state.clone())]
            {
                let Some(value) = value else { continue };
                headers.extend(
                    HeaderValue::try_from(&value).map(|value| (HeaderName::from_static(name), value)),
                );
                meta.set(name, value);
            }
        });
        Sending { span, headers }
    }
}

impl Sending {
    pub(crate) fn finish(mut self, outcome: &Result<Object, toolyard_upstream::Error>) {
        let span = &mut self.span;
        match outcome {
            Ok(result) if result.get("isError") == Some(&Json::TRUE) => span.fail(Outcome::ToolError.name()),
            Ok(_) => span.data.error = None,
            Err(error) => match error.rpc() {
                Some(own) => span.fail_with_code(own.code),
                None if error.kind() == ErrorKind::Timeout => span.fail("timeout"),
                None => span.fail(Outcome::Failure.name()),
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_sound_traceparent_is_continued() {
        let sound = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";
        assert_eq!(Context::parse(sound).unwrap().text(), sound);
        assert_eq!(Context::parse(&format!("cc{}-later", &sound[2..])), Context::parse(sound));
        for unsound in [
            String::new(),
            sound.to_uppercase(),
            format!("{sound}-more"),
            format!("ff{}", &sound[2..]),
            sound.replace("4bf92f3577b34da6a3ce929d0e0e4736", &"0".repeat(32)),
            sound.replace("00f067aa0ba902b7", &"0".repeat(16)),
            sound.replace("00f0", "+0f0"),
            sound.replace("00f0", "éé"),
        ] {
            assert_eq!(Context::parse(&unsound), None, "{unsound}");
        }
    }
}
