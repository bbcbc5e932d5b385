//! What the audit log is told about a call.

use std::net::IpAddr;

use http::header::{HeaderName, USER_AGENT};
use jiff::Timestamp;
use toolyard_config::AuditArguments;
use toolyard_policy::{MASTER_USER, PrincipalId, Subject};
use toolyard_store::{Full, Kind, OpenRecord, Payer, Record, Status};
use toolyard_wire::{Json, Object};

use super::{Call, CallError, CallKind, Failure, Reply, Underway};
use crate::catalog::Target;
use crate::{Access, Server};

/// What stands for the master key in records, as in LiteLLM.
pub const MASTER_KEY_NAME: &str = "litellm_proxy_master_key";

static TAGS: HeaderName = HeaderName::from_static("x-litellm-tags");
const MOST_TAGS: usize = 64;
const LONGEST_TAG: usize = 256;

/// The part of a record that is known before the call is.
pub(super) struct Entry<'a> {
    access: &'a Access,
    kind: Kind,
    pub(super) started: Timestamp,
    name: Option<String>,
    arguments: Option<Json>,
    metadata: Option<Json>,
    tags: Vec<String>,
}

/// Records a listing of tools, as LiteLLM does.
pub(crate) fn note_listing(access: &Access, started: Timestamp) {
    let (name, arguments, metadata, tags) = Default::default();
    Entry { access, kind: Kind::Listing, started, name, arguments, metadata, tags }.note(
        None,
        None,
        Status::Success,
        None,
    );
}

impl<'a> Entry<'a> {
    pub(super) fn new(access: &'a Access, call: &mut Call) -> Entry<'a> {
        let kind = match call.kind {
            CallKind::Tool => Kind::ToolCall,
            CallKind::Prompt => Kind::Prompt,
            CallKind::Resource => Kind::ResourceRead,
            CallKind::PromptCompletion | CallKind::TemplateCompletion => Kind::Completion,
        };
        let audit = &access.tenant.common.settings().audit;
        let arguments = call.params.present("arguments").and_then(|arguments| match audit.arguments {
            AuditArguments::Full => Some(arguments.clone()),
            AuditArguments::Redacted => Some(names_only(arguments)),
            AuditArguments::None => None,
        });
        Entry {
            access,
            kind,
            started: Timestamp::now(),
            name: Some(call.name[..call.name.floor_char_boundary(1024)].to_owned()),
            arguments: arguments.map(|arguments| capped(arguments, audit.max_argument_bytes)),
            metadata: call.metadata.take().map(|metadata| capped(metadata, audit.max_argument_bytes)),
            tags: std::mem::take(&mut call.tags),
        }
    }

    /// On return the record would survive the death of the process.
    pub(super) async fn begin(&self, target: &Target) -> Result<Option<OpenRecord>, Full> {
        let Some(journal) = &self.access.tenant.common.journal else { return Ok(None) };
        let (state, texts) = (self.access.tenant.full_state(), self.texts());
        let record = self.record(&state, &texts, Some(&target.server), Some(target.own_name()));
        journal.begin(&record).await.map(Some)
    }

    pub(super) fn finish(&self, Underway { record, charge }: Underway, outcome: &Result<Reply, CallError>) {
        let (status, error, spend) = match outcome {
            Ok(reply) if reply.is_error() => (Status::Failure, Some(self.tool_error(reply)), 0.0),
            Ok(_) => (Status::Success, None, charge.settle()),
            Err(error) => (status_of(error), Some(self.described(error)), 0.0),
        };
        if let Some(record) = record {
            record.finish(status, error.as_deref(), spend);
        }
    }

    /// A search reaches no tool and costs nothing, so it counts as a listing.
    pub(super) fn note_search(self) {
        Entry { kind: Kind::Listing, ..self }.note(None, None, Status::Success, None);
    }

    /// For a call that never went out.
    pub(super) fn note_refusal(&self, error: &CallError) {
        self.note(
            error.server().map(|server| &**server),
            error.own_name(),
            status_of(error),
            Some(&error.to_string()),
        );
    }

    fn note(&self, server: Option<&Server>, tool: Option<&str>, status: Status, error: Option<&str>) {
        if let Some(journal) = &self.access.tenant.common.journal {
            let (state, texts) = (self.access.tenant.state(), self.texts());
            let tool = tool.map(|tool| &tool[..tool.floor_char_boundary(1024)]);
            journal.note(&self.record(&state, &texts, server, tool), status, error);
        }
    }

    /// A server's message often quotes the arguments, so it is only kept where they are.
    fn keeps_messages(&self) -> bool {
        self.access.tenant.common.settings().audit.arguments == AuditArguments::Full
    }

    fn described(&self, error: &CallError) -> String {
        match error.failure() {
            Failure::Rpc(own) | Failure::VisitFirst(own) if !self.keeps_messages() => {
                format!("The server answered with error {}", own.code)
            }
            _ => error.to_string(),
        }
    }

    fn tool_error(&self, reply: &Reply) -> String {
        let blocks = reply.result.array("content").filter(|_| self.keeps_messages()).unwrap_or_default();
        let text = blocks.iter().find_map(|block| Some(block.member("text")?.as_str()?.into_owned()));
        text.unwrap_or_else(|| "The tool reported an error".to_owned())
    }

    fn texts(&self) -> Texts {
        let Access { caller, headers, client, .. } = self.access;
        let header = |name: &HeaderName| headers.get(name).and_then(|value| value.to_str().ok());
        let from_header = header(&TAGS).into_iter().flat_map(|tags| tags.split(',')).map(str::trim);
        let agent = header(&USER_AGENT).filter(|agent| !agent.is_empty());
        let agents = agent
            .and_then(|agent| agent.split_once('/'))
            .map(|(product, _)| product)
            .into_iter()
            .chain(agent);
        let tags = self.tags.iter().map(String::as_str).chain(from_header).filter(|tag| !tag.is_empty());
        let tags =
            tags.take(MOST_TAGS).map(|tag| ("", tag)).chain(agents.map(|agent| ("User-Agent: ", agent)));
        let tags: Vec<String> =
            tags.map(|(label, tag)| [label, &tag[..tag.floor_char_boundary(LONGEST_TAG)]].concat()).collect();
        Texts {
            tags: (!tags.is_empty()).then(|| Json::of(&tags)),
            address: caller.address.map(address_text),
            session: client.session().map(|session| in_hex(&session.id().to_be_bytes())),
            key: std::sync::OnceLock::new(),
        }
    }

    fn record<'r>(
        &'r self,
        state: &'r crate::State,
        texts: &'r Texts,
        server: Option<&'r Server>,
        tool: Option<&'r str>,
    ) -> Record<'r> {
        let caller = &self.access.caller;
        let mut record = Record::started_at(caller.tenant.as_str(), self.kind, self.started);
        let standing = state.policy().standing(caller, self.started).ok().map(|standing| {
            server.zip(tool).map_or(standing, |(server, tool)| standing.acting_on(server.id(), tool))
        });
        match &caller.subject {
            Subject::Master => (record.key_hash, record.user) = (Some(MASTER_KEY_NAME), Some(MASTER_USER)),
            Subject::Key(presented) => {
                // In its grace period an old secret spends as the key that replaced it.
                let key = standing.and_then(|standing| standing.key());
                let hash = key.and_then(|key| key.id.key()).unwrap_or(*presented);
                record.key_hash = std::str::from_utf8(texts.key.get_or_init(|| in_hex(hash.as_bytes()))).ok();
                record.key_alias = key.and_then(|key| key.alias.as_deref());
                record.user = key.and_then(|key| key.user.as_deref());
                record.team = key.and_then(|key| key.team.as_deref());
            }
            Subject::Person(person) => {
                let id = texts.key.get_or_init(|| in_hex(person.id().as_bytes()));
                (record.key_hash, record.user) = (std::str::from_utf8(id).ok(), Some(person.user()));
                record.key_alias = person.key().alias.as_deref();
                record.team = standing.and_then(|standing| standing.team()).map(|team| &**team);
            }
            _ => {}
        }
        for principal in standing.iter().flat_map(|standing| standing.principals()) {
            let payer = match &principal.id {
                PrincipalId::Key(_) => Payer::Key,
                PrincipalId::Team(_) => Payer::Team,
                PrincipalId::User(_) => Payer::User,
                PrincipalId::EndUser(_) => Payer::EndUser,
                PrincipalId::Organization(id) => {
                    record.organization = Some(id);
                    Payer::Organization
                }
            };
            principal
                .limits
                .budget_period_seconds
                .iter()
                .for_each(|seconds| record.set_budget_period(payer, *seconds));
        }
        record.end_user = caller.end_user.as_deref();
        record.run = caller.run.as_ref().map(|run| &**run.id());
        record.server_id = server.map(|server| server.id().as_str());
        record.server_name = server.map(Server::name);
        record.origin = server.and_then(|server| server.origin.as_deref());
        record.cost_info = server.and_then(|server| server.cost_info.as_ref());
        record.tool = tool;
        record.name = self.name.as_deref();
        record.door = Some(self.access.door.name());
        record.address = texts.address.as_deref();
        record.session = texts.session.as_ref().and_then(|session| std::str::from_utf8(session).ok());
        record.tags = texts.tags.as_ref();
        record.metadata = self.metadata.as_ref();
        record.arguments = self.arguments.as_ref();
        record
    }
}

/// What a record borrows that exists nowhere as text.
struct Texts {
    tags: Option<Json>,
    address: Option<String>,
    session: Option<[u8; 32]>,
    key: std::sync::OnceLock<[u8; 64]>,
}

fn in_hex<const DIGITS: usize>(bytes: &[u8]) -> [u8; DIGITS] {
    let mut digits = [b'0'; DIGITS];
    let _ = hex::encode_to_slice(bytes, &mut digits);
    digits
}

/// `Display` takes as long for this as writing the whole record does.
fn address_text(address: IpAddr) -> String {
    let IpAddr::V4(address) = address else { return address.to_string() };
    let mut text = String::with_capacity(16);
    for octet in address.octets() {
        text.push_str(itoa::Buffer::new().format(octet));
        text.push('.');
    }
    text.pop();
    text
}

fn status_of(error: &CallError) -> Status {
    if error.failure().is_refusal() { Status::Denied } else { Status::Failure }
}

fn names_only(arguments: &Json) -> Json {
    let mut object = arguments.as_object().unwrap_or_default();
    object.edit_values(|_, _| Some("[redacted]".into()));
    object.into()
}

fn capped(value: Json, most: usize) -> Json {
    let size = value.as_bytes().len();
    if size <= most {
        return value;
    }
    let beginning = &value.as_bytes()[..most];
    let beginning = beginning.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    Object::new().with("truncated", true).with("bytes", size as u64).with("beginning", beginning).into()
}
