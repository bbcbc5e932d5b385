//! A call as a front door hands it over, and how it is addressed to its server.

use std::sync::Arc;

use http::{HeaderName, HeaderValue};
use toolyard_wire::routing::PARAM_PREFIX;
use toolyard_wire::{Json, Object, RpcError, adapt, code, meta};

use super::arguments::is_lookalike;
use super::{Continuation, Failure};
use crate::Access;
use crate::catalog::Target;
use crate::mcp::Relay;
use crate::telemetry::Parent;

/// Keys in `_meta` that only the gateway may set.
const OUR_META_PREFIX: &str = "dev.toolyard/";

pub struct Call {
    pub(crate) kind: CallKind,
    /// The name or URI, as the caller knows it.
    pub(crate) name: String,
    pub(crate) params: Object,
    /// For the record, ahead of those in the request's headers.
    pub tags: Vec<String>,
    /// For the record: LiteLLM's `spend_logs_metadata`.
    pub metadata: Option<Json>,
    /// Whether the server is given a progress token.
    pub progress: bool,
    pub(crate) relay: Option<Arc<Relay>>,
    pub(crate) continuation: Option<Box<Continuation>>,
    /// The client had to mirror marked arguments in headers, so those are checked.
    pub(crate) mirrored_by_client: bool,
    pub(crate) trace: Option<Box<Parent>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallKind {
    Tool,
    Prompt,
    Resource,
    PromptCompletion,
    TemplateCompletion,
}

pub(super) type Headers = Vec<(HeaderName, HeaderValue)>;

impl Call {
    /// `params` are those of the MCP request. The name in them is replaced by the server's own.
    pub(crate) fn new(kind: CallKind, name: String, params: Object) -> Call {
        let (tags, metadata, relay, continuation) = Default::default();
        Call {
            kind,
            name,
            params,
            tags,
            metadata,
            progress: false,
            relay,
            continuation,
            mirrored_by_client: false,
            trace: None,
        }
    }

    pub fn tool(name: &str, arguments: Option<Json>) -> Call {
        let params =
            Object::new().with("name", name).with("arguments", arguments.unwrap_or(Json::EMPTY_OBJECT));
        Call::new(CallKind::Tool, name.to_owned(), params)
    }

    /// Rewrites the envelope for the server, and returns the routing headers that go with it.
    pub(super) fn prepare(&mut self, access: &Access, target: &Target) -> Result<Headers, Failure> {
        let (params, own_name) = (&mut self.params, target.own_name());
        match self.kind {
            CallKind::Tool | CallKind::Prompt => params.set("name", own_name),
            CallKind::Resource => params.set("uri", own_name),
            CallKind::PromptCompletion => adapt::edit_member(params, "ref", |to| to.set("name", own_name)),
            CallKind::TemplateCompletion => adapt::edit_member(params, "ref", |to| to.set("uri", own_name)),
        }
        params.retain(|key, value| match key {
            "name" | "uri" => true,
            "arguments" | "_meta" => !value.is_null(),
            "task" => false,
            // A server that ignores case would read one of these in place of what was decided on.
            _ => !["name", "uri", "arguments", "_meta"].iter().any(|ours| is_lookalike(key, ours)),
        });
        // Encoders that cannot tell an empty object from an empty array.
        if params.get("arguments") == Some(&Json::EMPTY_ARRAY) {
            params.set("arguments", Json::EMPTY_OBJECT);
        }
        if params.get("_meta").is_some() {
            meta::edit(params, |meta| {
                meta.remove_all(&meta::PER_HOP);
                meta.retain(|key, _| !has_our_prefix(key));
            });
        }
        if let Some(run) = &access.run
            && self.kind == CallKind::Tool
        {
            let is_utility = target.offer().is_some_and(|tool| tool.utility.is_some());
            run.stamp(params, target.server.config().forward_run_meta && !is_utility);
        }
        self.mirror(access, target)
    }

    /// Adds the arguments that the operator has fixed, and says whether there are any. This comes last, so that
    /// no record, approver or event is shown them.
    pub(super) fn fix_arguments(&mut self, target: &Target) -> bool {
        let Some(tool) = target.curation().filter(|tool| !tool.fixed_arguments.is_empty()) else {
            return false;
        };
        let mut arguments = self.params.object("arguments").unwrap_or_default();
        tool.fixed_arguments.iter().for_each(|(name, value)| arguments.insert(name, value.expose()));
        self.params.set("arguments", arguments);
        self.mirrored_by_client = false;
        true
    }

    pub(super) fn mirror(&self, access: &Access, target: &Target) -> Result<Headers, Failure> {
        let marked = target.offer().map_or(&[][..], |tool| &tool.mirrored);
        let arguments = self.params.get("arguments").unwrap_or(&Json::EMPTY_OBJECT).clone();
        let mut headers = Headers::new();
        for param in marked {
            let sent =
                access.headers.get(param.header()).map(|value| value.to_str().unwrap_or("=?base64?!?="));
            if self.mirrored_by_client && !param.agrees(sent, &arguments) {
                let message =
                    format!("Header mismatch: `{}` must repeat the argument that it mirrors", param.header());
                return Err(Failure::Invalid(RpcError::new(code::HEADER_MISMATCH, message)));
            }
            let value = param.value(&arguments).and_then(|value| HeaderValue::try_from(value).ok());
            headers.extend(HeaderName::try_from(param.header()).ok().zip(value));
        }
        if self.mirrored_by_client {
            let is_unknown = |name: &str| {
                name.starts_with(PARAM_PREFIX) && marked.iter().all(|param| param.header() != name)
            };
            let unknown = access.headers.iter().filter(|(name, _)| is_unknown(name.as_str()));
            headers.extend(unknown.map(|(name, value)| (name.clone(), value.clone())));
        }
        Ok(headers)
    }
}

fn has_our_prefix(key: &str) -> bool {
    key.get(..OUR_META_PREFIX.len()).is_some_and(|start| start.eq_ignore_ascii_case(OUR_META_PREFIX))
}

impl CallKind {
    pub(crate) fn is_method(method: &str) -> bool {
        matches!(method, "tools/call" | "prompts/get" | "resources/read" | "completion/complete")
    }

    pub(crate) fn method(self) -> &'static str {
        match self {
            CallKind::Tool => "tools/call",
            CallKind::Prompt => "prompts/get",
            CallKind::Resource => "resources/read",
            CallKind::PromptCompletion | CallKind::TemplateCompletion => "completion/complete",
        }
    }

    pub(crate) fn noun(self) -> &'static str {
        match self {
            CallKind::Tool => "tool",
            CallKind::Prompt | CallKind::PromptCompletion => "prompt",
            CallKind::Resource => "resource",
            CallKind::TemplateCompletion => "resource template",
        }
    }

    pub(crate) fn is_completion(self) -> bool {
        matches!(self, CallKind::PromptCompletion | CallKind::TemplateCompletion)
    }
}
