//! The body of `POST /v1/runs`, checked before any state exists. No error quotes a value.

use std::time::Duration;

use toolyard_policy::Grant;
use toolyard_wire::{Json, Kind, Object, meta};

use crate::Error;

const LARGEST_META: usize = 64 << 10;
const LARGEST_GRANT: usize = 256 << 10;
const LONGEST_LABEL: usize = 256;
const LONGEST_LIFETIME: Duration = Duration::from_hours(30 * 24);
const ROLES: &[&str] = &["system", "developer", "user", "assistant", "tool"];
const SERVER_LISTS: &[&str] = &["mcp_servers", "mcp_access_groups", "mcp_toolsets", "mcp_tool_permissions"];
const OTHER_GRANT_FIELDS: &[&str] =
    &["blocked_tools", "mcp_tool_constraints", "mcp_resources", "mcp_tool_search_enabled"];

pub(crate) struct Request {
    pub(crate) meta: Option<Object>,
    pub(crate) grant: Option<Grant>,
    pub(crate) lifetime: Option<Duration>,
    pub(crate) max_calls: Option<u64>,
    pub(crate) session_id: Option<String>,
    pub(crate) model: Option<String>,
    /// `None` for an external run.
    pub(crate) work: Option<Work>,
}

/// What our own agent is to do. The messages are in the form of the chat API.
pub(crate) struct Work {
    pub(crate) input: Json,
    /// `None` leaves it to the session's transcript.
    pub(crate) history: Option<Vec<Json>>,
    pub(crate) instructions: Option<String>,
    pub(crate) agent: Option<String>,
}

impl Request {
    pub(crate) fn read(body: &Object) -> Result<Request, Error> {
        if body.present("previous_response_id").is_some() {
            let why = "is not supported, since there is no responses API. Use `session_id` or `conversation_history`";
            return Err(Error::invalid("previous_response_id", why));
        }
        let meta = body.present("mcp_meta").map(read_meta).transpose()?;
        let work = match label(body, "driver")?.as_deref() {
            None | Some("agent") => Some(Work::read(body)?),
            Some("external") => None,
            Some(_) => return Err(Error::invalid("driver", "must be `agent` or `external`")),
        };
        let lifetime = body.present("ttl_seconds").map(|seconds| {
            let lifetime = seconds.as_f64().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
            let most = LONGEST_LIFETIME.as_secs();
            (lifetime.filter(|lifetime| !lifetime.is_zero() && *lifetime <= LONGEST_LIFETIME)).ok_or_else(
                || Error::invalid("ttl_seconds", format!("must be a number above 0, up to {most}")),
            )
        });
        let max_calls = body.present("max_calls").map(|most| {
            let most = most.as_i64().and_then(|most| u64::try_from(most).ok());
            most.ok_or_else(|| Error::invalid("max_calls", "must be a whole number, 0 or more"))
        });
        Ok(Request {
            meta,
            grant: body.present("object_permission").map(read_grant).transpose()?,
            lifetime: lifetime.transpose()?,
            max_calls: max_calls.transpose()?,
            session_id: label(body, "session_id")?,
            model: label(body, "model")?,
            work,
        })
    }
}

impl Work {
    fn read(body: &Object) -> Result<Work, Error> {
        let no_input =
            || Error::invalid("input", "must be text, or a list of messages that ends with the user's");
        let input = body.present("input").ok_or_else(no_input)?;
        let (content, earlier) = match input.kind() {
            Kind::String => (Some(input.clone()), Vec::new()),
            Kind::Array => {
                let mut all = messages(input, "input")?;
                (all.pop().and_then(|last| last.member("content")), all)
            }
            _ => return Err(no_input()),
        };
        let says_something = |content: &Json| match content.as_str() {
            Some(text) => !text.trim().is_empty(),
            None => content.as_array().is_some_and(|parts| !parts.is_empty()),
        };
        let content = content.filter(says_something).ok_or_else(no_input)?;
        let given = body.present("conversation_history").map(|list| messages(list, "conversation_history"));
        Ok(Work {
            input: Object::new().with("role", "user").with("content", content).into(),
            history: given.transpose()?.into_iter().chain([earlier]).find(|list| !list.is_empty()),
            instructions: text(body, "instructions")?,
            agent: label(body, "agent")?,
        })
    }
}

fn messages(list: &Json, param: &'static str) -> Result<Vec<Json>, Error> {
    let items = list.as_array().ok_or_else(|| Error::invalid(param, "must be a list of messages"))?;
    let read = |(index, item): (usize, &Json)| {
        let mut message = item.as_object().unwrap_or_default();
        let has_role = message.str("role").is_some_and(|role| ROLES.contains(&&*role));
        let has_content = message.get("content").is_some_and(|content| match content.kind() {
            Kind::Null => message.present("tool_calls").is_some(),
            kind => matches!(kind, Kind::String | Kind::Array),
        });
        if !has_role || !has_content {
            let why =
                format!("has at index {index} an item without `content`, or without a `role` such as `user`");
            return Err(Error::invalid(param, why));
        }
        message.retain(|key, _| matches!(key, "role" | "content" | "name" | "tool_calls" | "tool_call_id"));
        // The run outlasts its request, whose body counts against the tenant's memory.
        Ok(message.to_json().detached())
    };
    items.iter().enumerate().map(read).collect()
}

pub(crate) fn text(body: &Object, param: &'static str) -> Result<Option<String>, Error> {
    let Some(value) = body.present(param) else { return Ok(None) };
    let text =
        value.as_str().ok_or_else(|| Error::invalid(param, format!("must be text, not {}", value.kind())))?;
    Ok(Some(text.into_owned()).filter(|text| !text.trim().is_empty()))
}

fn label(body: &Object, param: &'static str) -> Result<Option<String>, Error> {
    match text(body, param)? {
        Some(text) if text.len() > LONGEST_LABEL || text.contains(char::is_control) => {
            Err(Error::invalid(param, format!("must be one line of at most {LONGEST_LABEL} bytes")))
        }
        label => Ok(label),
    }
}

fn read_meta(value: &Json) -> Result<Object, Error> {
    let refuse = |why: String| Error::invalid("mcp_meta", why);
    if value.as_bytes().len() > LARGEST_META {
        return Err(refuse(format!("may take {LARGEST_META} bytes at most")));
    }
    // Detached, so that a run does not keep its whole request alive.
    let object = value.detached().as_object();
    let object = object.ok_or_else(|| refuse(format!("must be an object, not {}", value.kind())))?;
    if let Some(key) = object.duplicate_key() {
        return Err(refuse(format!("has the key `{key:.100}` twice")));
    }
    if let Some((key, _)) = object.iter().find(|(key, _)| key == meta::PROGRESS_TOKEN || is_reserved(key)) {
        return Err(refuse(format!("may not have the reserved key `{key:.100}`. Choose another")));
    }
    Ok(object)
}

/// Whether a key of `_meta` is the protocol's, or the gateway's.
pub(crate) fn is_reserved(key: &str) -> bool {
    let Some((prefix, _)) = key.split_once('/') else { return false };
    let is_protocols =
        |label: &str| ["mcp", "modelcontextprotocol"].iter().any(|it| it.eq_ignore_ascii_case(label));
    // The specification has reserved any label but the last, and later the second.
    prefix.eq_ignore_ascii_case("dev.toolyard")
        || prefix.rsplit('.').skip(1).chain(prefix.split('.').nth(1)).any(is_protocols)
}

fn read_grant(value: &Json) -> Result<Grant, Error> {
    let refuse = |why: String| Error::invalid("object_permission", why);
    let fields = value.as_object().filter(|_| value.as_bytes().len() <= LARGEST_GRANT);
    let fields =
        fields.ok_or_else(|| refuse(format!("must be an object of at most {LARGEST_GRANT} bytes")))?;
    // A misspelt restriction must not leave the run with more than was meant.
    let is_known = |key: &str| SERVER_LISTS.contains(&key) || OTHER_GRANT_FIELDS.contains(&key);
    if let Some((key, _)) = fields.iter().find(|(key, value)| !is_known(key) && !value.is_null()) {
        let known = [SERVER_LISTS, OTHER_GRANT_FIELDS].concat().join(", ");
        return Err(refuse(format!("has the unknown field `{key:.100}`. It takes: {known}")));
    }
    let mut grant: Grant = value.decode().map_err(|cause| refuse(format!("is malformed: {cause:.200}")))?;
    if SERVER_LISTS.iter().any(|list| fields.present(list).is_some()) && !grant.names_servers() {
        grant.mcp_servers = [Grant::NO_SERVERS.to_owned()].into_iter().collect();
    }
    Ok(grant)
}
