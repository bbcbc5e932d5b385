//! Calls that wait for a person. Each tenant has one desk; whoever takes a call off it decides that call.

mod anywhere;
mod desk;
mod wait;
mod webhook;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use toolyard_policy::{MASTER_USER, ServerId, Subject};
use toolyard_wire::{Json, Object};

pub(crate) use anywhere::DeskErrand;
pub(crate) use desk::Desk;
pub(crate) use wait::{is_needed, is_needed_on, obtain};

use crate::catalog::Target;
use crate::{Access, MASTER_KEY_NAME, Run, reveal};

/// A call on the desk.
pub(crate) struct Pending {
    /// It ends in the id of the replica on whose desk it lies.
    id: String,
    caller: Person,
    end_user: Option<Arc<str>>,
    server_id: ServerId,
    server: Arc<str>,
    tool: String,
    /// What callers know the tool as, if the operator renamed it.
    renamed_to: Option<String>,
    arguments: Json,
    digest: String,
    run: Option<Arc<Run>>,
    /// The run or MCP session for which the choice `session` would hold.
    session: Option<String>,
    created: Timestamp,
    expires: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Choice {
    Once,
    /// This tool, with any arguments, for the rest of the caller's run or MCP session.
    Session,
    /// This tool, with any arguments, for this key until it is revoked.
    Always,
    Deny,
}

/// What the choice `always` leaves behind. It is stored as JSON, so its fields' names must not change.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Allowance {
    /// Follows from the key, the server's id and the tool.
    pub id: String,
    pub key: String,
    pub key_alias: Option<String>,
    pub server_id: ServerId,
    pub server: String,
    pub tool: String,
    pub created_at: Timestamp,
    pub created_by: String,
}

/// Why a call that needs an approval did not run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unapproved {
    #[error("it needs an approval, which was denied. Do not try it again unless asked to")]
    Denied,
    #[error(
        "it needs an approval, and nobody answered within {0:?}. Ask an approver to be ready, and call again"
    )]
    Unanswered(Duration),
    #[error(
        "it needs an approval, and nobody can be asked for one over `toolyard stdio`. Set `approvals.ask_caller` \
         and use a client with elicitation, or connect to a running gateway with `--url`"
    )]
    NobodyToAsk,
    #[error(
        "it needs an approval, and too many calls wait for one (`approvals.max_pending`). Try again later"
    )]
    Crowded,
    #[error("its server was changed while it waited for an approval. Call again")]
    ServerChanged,
    #[error("the gateway stopped while it waited for an approval. Call again")]
    Stopping,
}

/// The holder of a key, as records name them.
#[derive(Serialize, Deserialize)]
pub(crate) struct Person {
    pub(crate) key: String,
    pub(crate) key_alias: Option<String>,
    pub(crate) user: Option<Arc<str>>,
    team: Option<Arc<str>>,
    address: Option<IpAddr>,
}

impl Person {
    pub(crate) fn of(access: &Access) -> Person {
        let (state, caller) = (access.tenant.state(), &access.caller);
        let key = access.standing(state.policy()).ok().and_then(|standing| standing.key());
        let (name, user) = match key {
            Some(key) => (key.id.to_string(), key.user.clone()),
            None if caller.subject == Subject::Master => {
                (MASTER_KEY_NAME.to_owned(), Some(MASTER_USER.into()))
            }
            None => (access.holder_name(), None),
        };
        Person {
            key: name,
            key_alias: key.and_then(|key| key.alias.clone()),
            user,
            team: key.and_then(|key| key.team.clone()),
            address: caller.address,
        }
    }
}

/// Whether the choice `always` covers this caller's calls of `target`.
pub(crate) fn is_always_allowed(access: &Access, target: &Target) -> bool {
    let id = allowance_id(&Person::of(access).key, target.server.id(), target.own_name());
    access.tenant.state().is_allowed(&id)
}

fn allowance_id(key: &str, server: &ServerId, tool: &str) -> String {
    hex::encode(&Sha256::digest(Json::of(&(key, server, tool)).as_bytes())[..16])
}

impl Choice {
    /// Takes Hermes's other words for `once` too, in any case.
    pub fn parse(word: &str) -> Option<Choice> {
        match &*word.trim().to_ascii_lowercase() {
            "once" | "approve" | "approved" | "allow" => Some(Choice::Once),
            "session" => Some(Choice::Session),
            "always" => Some(Choice::Always),
            "deny" => Some(Choice::Deny),
            _ => None,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Choice::Once => "once",
            Choice::Session => "session",
            Choice::Always => "always",
            Choice::Deny => "deny",
        }
    }
}

impl Pending {
    /// As the API shows it, with the very bytes of the arguments that will be sent.
    fn to_json(&self) -> Json {
        self.outline().with("arguments", self.arguments.clone()).into()
    }

    /// What the choice `always` would store, but for who made it.
    fn allowance(&self) -> Allowance {
        Allowance {
            id: self.allowance_id(),
            key: self.caller.key.clone(),
            key_alias: self.caller.key_alias.clone(),
            server_id: self.server_id.clone(),
            server: self.server.to_string(),
            tool: self.tool.clone(),
            created_at: Timestamp::now(),
            created_by: String::new(),
        }
    }

    fn allowance_id(&self) -> String {
        allowance_id(&self.caller.key, &self.server_id, &self.tool)
    }

    /// All but the arguments, which may hold secrets.
    fn outline(&self) -> Object {
        Object::new()
            .with("id", self.id.as_str())
            .with("server", &*self.server)
            .with("server_id", self.server_id.as_str())
            .with("tool", self.tool.as_str())
            .with("renamed_to", Json::of(&self.renamed_to))
            .with("arguments_sha256", self.digest.as_str())
            .with("key", self.caller.key.as_str())
            .with("key_alias", Json::of(&self.caller.key_alias))
            .with("user", Json::of(&self.caller.user))
            .with("end_user", Json::of(&self.end_user))
            .with("run_id", Json::of(&self.run.as_ref().map(|run| run.id())))
            .with("choices", self.choices())
            .with("created_at", format!("{:.6}", self.created))
            .with("expires_at", format!("{:.6}", self.expires))
    }

    fn choices(&self) -> Json {
        let all = [Choice::Once, Choice::Session, Choice::Always, Choice::Deny].into_iter();
        let offered = all.filter(|choice| *choice != Choice::Session || self.session.is_some());
        Json::of(&offered.map(Choice::name).collect::<Vec<_>>())
    }

    /// The question for a person. `arguments` is their text as it may be shown.
    fn prompt(&self, arguments: &str) -> String {
        const MOST_CHARACTERS: usize = 1200;
        let cut = arguments.char_indices().nth(MOST_CHARACTERS).map(|(at, _)| at);
        let more = if cut.is_some() {
            format!("… (cut; {} bytes in all)", self.arguments.as_bytes().len())
        } else {
            String::new()
        };
        let shown = reveal(&arguments[..cut.unwrap_or(arguments.len())]);
        let renamed =
            self.renamed_to.as_ref().map(|name| format!(" (offered as `{name}`)")).unwrap_or_default();
        format!("Run the tool `{}`{renamed} of server `{}` with {shown}{more}?", self.tool, self.server)
    }
}
